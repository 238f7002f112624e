//! Random histories of every command, in which each reply must be the model's.

use fastrand::Rng;
use rl_core::memory::Reply;
use rl_core::policy::Rule;

use super::keys::{Keys, Line, Mode, Receipt, identity, tightest};
use super::random::{self, Mix, pick};
use crate::support::{self, MINUTE, Store, instant, seconds, seeds};

const KEYS: [&str; 2] = ["j", "k"];

/// A hit that can be settled, renewed or released.
#[derive(Clone)]
struct Made {
    /// Each rule's key and its text without settings.
    rules: Vec<(&'static str, String)>,
    receipt: Receipt,
    token: String,
    is_settled: bool,
}

struct History {
    random: Rng,
    mix: Mix,
    rules: Vec<String>,
    store: Store,
    model: Keys,
    now: i64,
    made: Vec<Made>,
    /// The calls so far, for the message of a failure.
    log: Vec<String>,
}

impl History {
    fn new(seed: u64, mix: Mix) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut rules: Vec<_> = (0..random.usize(1..6))
            .map(|_| random::rule(&mut random, mix))
            .collect();
        rules.sort_by_key(|rule| identity(&rule.parse().unwrap()));
        rules.dedup_by_key(|rule| identity(&rule.parse().unwrap()));
        let now = instant("2026-01-01T00:00Z") + random.i64(0..700 * support::DAY);
        Self {
            random,
            mix,
            rules,
            store: Store::at(now),
            model: Keys::default(),
            now,
            made: Vec::new(),
            log: vec![format!("seed {seed}")],
        }
    }

    fn step(&mut self) -> Result<(), String> {
        self.drop_what_has_ended()?;
        self.move_clock();
        self.drop_what_has_ended()?;
        let (key, now) = (pick(&mut self.random, &KEYS), self.now);
        let rule = pick(&mut self.random, &self.rules);
        let parsed: Rule = rule.parse().unwrap();
        let ms = self
            .random
            .i64(-self.mix.scale()..3 * self.mix.scale())
            .max(0);
        let mut before = self.store.stored(key).map(|(_, expiry)| expiry);
        let kind = self.random.u8(..100);
        match kind {
            0..3 if self.mix.changing_limits => {
                let limit = pick(&mut self.random, &[0, 1, 4, 30]);
                self.model.set_override(&(key, parsed), limit, ms, now);
                self.send(format!(
                    "RL.OVERRIDE {key} '{rule}' {limit} {}{}",
                    seconds(ms),
                    self.now_option()
                ))?;
            }
            3 => {
                self.model.set_ban(key, ms / 2, now);
                self.send(format!(
                    "RL.BAN {key} {}{}",
                    seconds(ms / 2),
                    self.now_option()
                ))?;
            }
            4 => {
                self.model.reset(key, None);
                self.send(format!("RL.RESET {key}"))?;
            }
            5 => {
                self.model.reset(key, Some(&[parsed]));
                self.send(format!("RL.RESET {key} '{rule}'"))?;
            }
            6..36 if !self.made.is_empty() => self.follow_up()?,
            _ => self.new_hit(key)?,
        }
        self.compare_usage(key)?;
        // RL.RESET reads no clock, so it cannot tell how much of an expiry is spare.
        if matches!(kind, 4 | 5) {
            before = self.store.stored(key).map(|(_, expiry)| expiry);
        }
        self.check_expiry(key, before)
    }

    /// A call that has set a key's expiry must have kept it within bounds.
    fn check_expiry(&self, key: &str, before: Option<i64>) -> Result<(), String> {
        let expiry = self.store.stored(key).map(|(_, expiry)| expiry);
        let (needed, window) = self.model.needs(key, self.now);
        let ttl = expiry.map_or(0, |expiry| expiry - self.now);
        let is_right = ttl >= needed && (expiry == before || ttl <= needed + needed.max(window));
        match is_right || self.mix.steps_back {
            true => Ok(()),
            false => Err(format!("{key} expires in {ttl} ms, and needs {needed}")),
        }
    }

    /// The store may drop what has ended at any time. A clock that steps back would show whether it
    /// has, so such histories leave no doubt.
    fn drop_what_has_ended(&mut self) -> Result<(), String> {
        if !self.mix.steps_back {
            return Ok(());
        }
        let now = seconds(self.now);
        for (key, rule) in self.model.forget_ended(self.now) {
            // An override that has lapsed can only be removed by way of another.
            for term in [1, 0] {
                (self.model).set_override(&(key, rule.clone()), 1, 1000 * term, self.now);
                (self.store).call(&format!("RL.OVERRIDE {key} '{rule}' 1 {term} NOW {now}"));
            }
            self.send(format!("RL.RESET {key} '{rule}'"))?;
        }
        self.model.forget_ended(self.now);
        for key in KEYS {
            if self.model.key_ban(key, self.now) == 0 {
                self.model.set_ban(key, 0, self.now);
                self.store.call(&format!("RL.BAN {key} 0 NOW {now}"));
            }
        }
        Ok(())
    }

    fn move_clock(&mut self) {
        let scale = self.mix.scale();
        self.now += match self.random.u8(..40) {
            0..12 => 0,
            12..16 => 1,
            16 => self.random.i64(0..8 * scale),
            17..20 if self.mix.steps_back => -self.random.i64(0..scale),
            20 if self.mix.steps_back => -self.random.i64(MINUTE..MINUTE + 6 * scale),
            _ => self.random.i64(0..scale / 4),
        };
        // Where the store's clock moves, a key that expires too soon shows as a wrong reply.
        if !self.mix.steps_back {
            self.store.now = self.now;
        }
    }

    fn now_option(&self) -> String {
        match self.mix.steps_back {
            true => format!(" NOW {}", seconds(self.now)),
            false => String::new(),
        }
    }

    fn send(&mut self, line: String) -> Result<Reply, String> {
        self.log.push(format!("{} {line}", self.now));
        self.store
            .try_call(&line)
            .map_err(|error| error.to_string())
    }

    fn new_hit(&mut self, key: &'static str) -> Result<(), String> {
        let is_multiple = self.random.u8(..5) == 0;
        let mut rules = Vec::new();
        for key in KEYS.iter().filter(|it| is_multiple || **it == key) {
            self.random.shuffle(&mut self.rules);
            let count = self.random.usize(1..=self.rules.len());
            rules.extend(self.rules[..count].iter().map(|rule| (*key, rule.clone())));
        }
        let (mode, words) = match self.random.u8(..12) {
            0 => (Mode::Peek, "PEEK".into()),
            1 => (Mode::Force, "FORCE".into()),
            2..6 if self.mix.queues && !is_multiple => {
                let ms = self.random.i64(0..5) * self.mix.scale();
                (Mode::Wait(ms), format!("WAIT {}", seconds(ms)))
            }
            _ => (Mode::Hit, String::new()),
        };
        self.hit(rules, mode, words)
    }

    fn follow_up(&mut self) -> Result<(), String> {
        let index = self.made.len() - 1 - self.random.usize(..self.made.len().min(6));
        let made = self.made[index].clone();
        let (mode, word) = match self.random.u8(..4) {
            0 | 1 if !made.is_settled => {
                self.made[index].is_settled = true;
                (Mode::Settle(made.receipt), "SETTLE")
            }
            0 | 2 => (Mode::Renew(made.receipt), "RENEW"),
            _ => (Mode::Release(made.receipt), "RELEASE"),
        };
        self.hit(made.rules, mode, format!("{word} {}", made.token))
    }

    fn hit(
        &mut self,
        rules: Vec<(&'static str, String)>,
        mode: Mode,
        words: String,
    ) -> Result<(), String> {
        let (mut lines, mut pairs) = (Vec::<Line>::new(), Vec::new());
        for group in rules.chunk_by(|a, b| a.0 == b.0) {
            let texts: Vec<_> = (group.iter())
                .map(|(_, rule)| random::with_settings(&mut self.random, rule, self.mix, self.now))
                .collect();
            lines.extend(texts.iter().map(|it| (group[0].0, it.parse().unwrap())));
            pairs.push(format!("{} '{}'", group[0].0, texts.join("; ")));
        }
        let (costs, cost_words) = loop {
            let (costs, words) = random::costs(&mut self.random, lines.iter().map(|it| &it.1));
            if !words.is_empty() || !matches!(mode, Mode::Settle(_)) {
                break (costs, words);
            }
        };
        let has_each = self.random.u8(..4) > 0;
        let each = if has_each { " EACH" } else { "" };
        let words = format!("{cost_words}{}{each} {words}", self.now_option());
        let reply = self.send(match &pairs[..] {
            [pair] => format!("RL.HIT {pair}{words}"),
            _ => format!("RL.MHIT {} '{words}'", pairs.join(" ")),
        })?;

        let (receipt, rows) = self.model.hit(&lines, &costs, &mode, self.now);
        if !has_each {
            let expected = tightest(&lines, &rows);
            return same(support::numbers(support::items(&reply)), expected);
        }
        let (token, found) = support::receipt_and_rows(&reply);
        self.log.push(format!("  {token} {found:?}"));
        same((token != "-", found), (receipt.is_some(), rows))?;
        self.made.extend(receipt.map(|receipt| Made {
            rules,
            receipt,
            token,
            is_settled: false,
        }));
        Ok(())
    }

    fn compare_usage(&mut self, key: &'static str) -> Result<(), String> {
        let (ban, mut rows) = self.store.usage(&format!("{key}{}", self.now_option()));
        assert!(rows.is_sorted(), "{rows:?}");
        for (rule, _) in &mut rows {
            *rule = identity(&rule.parse().unwrap());
        }
        rows.sort();
        same((key, (ban, rows)), (key, self.model.usage(key, self.now)))
    }
}

fn same<T: PartialEq + std::fmt::Debug>(store: T, model: T) -> Result<(), String> {
    match store == model {
        true => Ok(()),
        false => Err(format!("store: {store:?}\nmodel: {model:?}")),
    }
}

/// Reports the shortest history that goes wrong.
fn check(mix: Mix) {
    let failures = seeds(25).filter_map(|seed| {
        let mut history = History::new(seed, mix);
        let error = (0..150).try_for_each(|_| history.step()).err()?;
        history.log.push(error);
        Some(history.log)
    });
    let failures: Vec<_> = failures.collect();
    if let Some(log) = failures.iter().min_by_key(|log| log.len()) {
        panic!(
            "{} histories went wrong:\n{}",
            failures.len(),
            log.join("\n")
        );
    }
}

const PLAIN: Mix = Mix {
    queues: false,
    changing_limits: false,
    steps_back: false,
    calendars: false,
};

#[test]
fn hits_bans_slots_and_settlements() {
    check(PLAIN);
}

#[test]
fn queues() {
    check(Mix {
        queues: true,
        ..PLAIN
    });
}

#[test]
fn overrides_and_changing_limits() {
    check(Mix {
        changing_limits: true,
        ..PLAIN
    });
}

#[test]
fn overrides_and_changing_limits_in_queues() {
    check(Mix {
        changing_limits: true,
        queues: true,
        ..PLAIN
    });
}

#[test]
fn calendars() {
    check(Mix {
        calendars: true,
        queues: true,
        ..PLAIN
    });
}

#[test]
fn clocks_that_step_back() {
    check(Mix {
        steps_back: true,
        ..PLAIN
    });
}

#[test]
fn everything_at_once() {
    check(Mix {
        queues: true,
        changing_limits: true,
        steps_back: true,
        calendars: false,
    });
}
