//! The commands, on keys that never expire.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use rl_core::policy::{Algorithm, Rule};

use super::count::Count;
use crate::support::{Fields, Usage};

/// A rule of a call, with its key.
pub type Line = (&'static str, Rule);

#[derive(Clone, Debug)]
pub enum Mode {
    Hit,
    Peek,
    Force,
    Wait(i64),
    Settle(Receipt),
    Renew(Receipt),
    Release(Receipt),
}

#[derive(Clone, Debug)]
pub struct Receipt {
    hit: usize,
    /// For each rule, unless the hit passed it over.
    charged: Vec<Option<i64>>,
}

#[derive(Clone, Debug, Default)]
pub struct Costs {
    pub all: Option<i64>,
    pub named: BTreeMap<String, i64>,
}

impl Costs {
    fn given(&self, rule: &Rule) -> Option<i64> {
        let named = rule.name.as_ref().and_then(|name| self.named.get(name));
        named.copied().or(self.all).filter(|_| rule.is_rate())
    }

    fn of(&self, rule: &Rule) -> i64 {
        self.given(rule).unwrap_or(rule.cost.unwrap_or(1) as i64)
    }
}

/// What a rule is known by in a key.
pub fn identity(rule: &Rule) -> String {
    let algorithm = match &rule.algorithm {
        Algorithm::Log => "log".into(),
        Algorithm::Slide => "slide".into(),
        Algorithm::Bucket { .. } => "bucket".into(),
        Algorithm::Quota { months, zone, .. } => {
            format!(
                "quota {months} {:?}",
                zone.as_ref().map(|it| it.to_string())
            )
        }
        Algorithm::Concurrent { .. } => "concurrent".into(),
    };
    let name = rule.name.as_ref().ok_or(rule.limit);
    let (window, scope, shadow) = (rule.window_ms, &rule.scope, rule.shadow);
    format!("{name:?} {algorithm} {window} {scope:?} {shadow}")
}

#[derive(Clone, Default)]
pub struct Keys {
    /// By key and identity, each with a rule that names it.
    counts: BTreeMap<(&'static str, String), (Rule, Count)>,
    banned_until: BTreeMap<&'static str, i64>,
    hits: usize,
}

impl Keys {
    /// A rule's count, as a call at `now` finds it.
    fn count(&self, (key, rule): &Line, now: i64) -> Cow<'_, Count> {
        let found = self.counts.get(&(key, identity(rule)));
        let mut count = found.map_or_else(Cow::default, |(_, count)| Cow::Borrowed(count));
        if count.starts_afresh(rule, now) {
            count.to_mut().reset();
            count.to_mut().last_write = 0;
        }
        count
    }

    fn change(&mut self, line: &Line, now: i64, change: impl FnOnce(&mut Count)) {
        let mut count = self.count(line, now).into_owned();
        change(&mut count);
        (self.counts).insert((line.0, identity(&line.1)), (line.1.clone(), count));
    }

    pub fn key_ban(&self, key: &str, now: i64) -> i64 {
        self.banned_until.get(key).map_or(0, |end| end - now).max(0)
    }

    /// What is left of the bans that hold for a rule.
    fn ban(&self, line: &Line, now: i64) -> i64 {
        let count = self.count(line, now);
        match line.1.shadow {
            true => 0,
            false => count
                .left(count.banned_until, now)
                .max(self.key_ban(line.0, now)),
        }
    }

    /// Replies as under `EACH`.
    pub fn hit(
        &mut self,
        lines: &[Line],
        costs: &Costs,
        mode: &Mode,
        now: i64,
    ) -> (Option<Receipt>, Vec<Fields>) {
        self.hits += 1;
        let (mut receipt, mut lapsed) = (None, vec![false; lines.len()]);
        match mode {
            Mode::Hit | Mode::Peek | Mode::Wait(_) => return self.judge(lines, costs, mode, now),
            Mode::Force => {
                let charged = lines.iter().map(|line| {
                    (line.1.is_rate()).then(|| self.charge(line, costs.of(&line.1), now, now))
                });
                let charged = charged.collect();
                let hit = self.hits;
                receipt = Some(Receipt { hit, charged });
            }
            Mode::Settle(receipt) => self.settle(lines, costs, receipt, now),
            Mode::Renew(receipt) => lapsed = self.renew(lines, receipt, now),
            Mode::Release(receipt) => self.release(lines, receipt, now),
        }
        let row = |(line, lapsed): (&Line, bool)| self.row(line, !lapsed, Some(0), 0, now);
        (receipt, lines.iter().zip(lapsed).map(row).collect())
    }

    fn judge(
        &mut self,
        lines: &[Line],
        costs: &Costs,
        mode: &Mode,
        now: i64,
    ) -> (Option<Receipt>, Vec<Fields>) {
        let wait = |line: &Line| self.count(line, now).wait(&line.1, costs.of(&line.1), now);
        let waits: Vec<_> = lines.iter().map(wait).collect();
        let patience = if let Mode::Wait(ms) = mode { *ms } else { 0 };
        let mut sleep = Some(0);
        for (line, wait) in lines.iter().zip(&waits).filter(|it| !it.0.1.shadow) {
            let patience = if line.1.is_rate() { patience } else { 0 };
            let wait = wait.filter(|&wait| wait <= patience && self.ban(line, now) == 0);
            sleep = longer(sleep, wait);
        }
        let sleep =
            (self.when_all_fit(lines, costs, sleep, now)).filter(|&sleep| sleep <= patience);

        if let (Some(sleep), Mode::Hit | Mode::Wait(_)) = (sleep, mode) {
            let (mut charged, mut rows) = (Vec::new(), Vec::new());
            for (line, wait) in lines.iter().zip(waits) {
                let passes = !line.1.shadow || wait == Some(0);
                let moment = if line.1.shadow && line.1.is_rate() {
                    now
                } else {
                    now + sleep
                };
                charged.push(passes.then(|| self.charge(line, costs.of(&line.1), now, moment)));
                let wait = if passes || matches!(mode, Mode::Wait(_)) {
                    Some(sleep)
                } else {
                    wait
                };
                rows.push(self.row(line, passes, wait, 0, now));
            }
            let hit = self.hits;
            return (Some(Receipt { hit, charged }), rows);
        }

        let row = |(line, wait): (&Line, Option<i64>)| {
            let mut ban = self.ban(line, now);
            let count = self.count(line, now);
            let is_at_fault = !count.is_booked(now) && count.override_at(now) != Some(0);
            let may_ban = ban == 0 && costs.of(&line.1) > 0 && is_at_fault;
            let new_ban = line.1.ban_ms.filter(|_| may_ban && wait != Some(0));
            let behind = self.count(line, now).present(now) - now;
            let new_ban = new_ban.map_or(0, |ms| behind + ms as i64);
            let wait = longer(wait, Some(ban.max(new_ban)));
            if new_ban > 0 && !matches!(mode, Mode::Peek) {
                ban = new_ban;
                self.change(line, now, |count| {
                    count.banned_until = now + ban;
                    count.mark(&line.1, now);
                });
            }
            self.row(line, wait == Some(0), wait, ban, now)
        };
        let mut rows: Vec<Fields> = lines.iter().zip(waits).map(row).collect();
        let denials =
            (lines.iter().zip(&mut rows)).filter(|(line, row)| !line.1.shadow && row[0] == 0);
        if let Some((_, row)) = denials.max_by_key(|(_, row)| row[2] as u64) {
            let wait = (row[2] >= 0).then_some(row[2]);
            row[2] = self.when_all_fit(lines, costs, wait, now).unwrap_or(-1);
        }
        (None, rows)
    }

    /// The least wait, from `wait` on, after which the enforced rates all have room.
    fn when_all_fit(
        &self,
        lines: &[Line],
        costs: &Costs,
        wait: Option<i64>,
        now: i64,
    ) -> Option<i64> {
        let mut longest = wait?;
        for line in lines
            .iter()
            .filter(|line| line.1.is_rate() && !line.1.shadow)
        {
            longest =
                (self.count(line, now)).wait_from(&line.1, costs.of(&line.1), now, longest)?;
        }
        match Some(longest) == wait {
            true => wait,
            false => self.when_all_fit(lines, costs, Some(longest), now),
        }
    }

    fn charge(&mut self, line: &Line, cost: i64, now: i64, moment: i64) -> i64 {
        let hit = self.hits;
        if cost > 0 {
            self.change(line, now, |it| it.charge(&line.1, cost, hit, now, moment));
        }
        cost
    }

    fn settle(&mut self, lines: &[Line], costs: &Costs, receipt: &Receipt, now: i64) {
        for (line, charged) in lines.iter().zip(&receipt.charged) {
            let (Some(charged), Some(cost)) = (*charged, costs.given(&line.1)) else {
                continue;
            };
            if cost > charged {
                self.charge(line, cost - charged, now, now);
            } else if let Some(after) = (self.count(line, now)).given_back(
                &line.1,
                receipt.hit,
                charged,
                charged - cost,
                now,
            ) {
                self.change(line, now, |count| *count = after);
            }
        }
    }

    fn holds(&self, line: &Line, receipt: &Receipt, now: i64) -> bool {
        let count = self.count(line, now);
        (count.slots.get(&receipt.hit)).is_some_and(|&end| count.time(now) < end)
    }

    /// Returns whether each rule's slot has lapsed.
    fn renew(&mut self, lines: &[Line], receipt: &Receipt, now: i64) -> Vec<bool> {
        let has_lapsed = |(line, charged): (&Line, &Option<i64>)| {
            charged.is_some() && !line.1.is_rate() && !self.holds(line, receipt, now)
        };
        let lapsed: Vec<_> = lines.iter().zip(&receipt.charged).map(has_lapsed).collect();
        if (lines.iter().zip(&lapsed)).any(|(line, &lapsed)| lapsed && !line.1.shadow) {
            return lapsed;
        }
        for line in lines {
            if let Algorithm::Concurrent { lease_ms } = line.1.algorithm
                && self.holds(line, receipt, now)
            {
                self.change(line, now, |count| {
                    let end = count.time(now) + lease_ms as i64;
                    if end > count.slots[&receipt.hit] {
                        count.slots.insert(receipt.hit, end);
                        count.last_write = count.present(now);
                    }
                });
            }
        }
        lapsed
    }

    fn release(&mut self, lines: &[Line], receipt: &Receipt, now: i64) {
        for line in lines {
            if self.holds(line, receipt, now) {
                self.change(line, now, |count| {
                    count.slots.remove(&receipt.hit);
                    count.last_write = count.present(now);
                });
            }
        }
    }

    fn row(&self, line: &Line, allowed: bool, wait: Option<i64>, ban: i64, now: i64) -> Fields {
        let (count, rule) = (self.count(line, now), &line.1);
        [
            allowed.into(),
            if ban > 0 {
                0
            } else {
                count.remaining(rule, now)
            },
            wait.unwrap_or(-1),
            longer(count.reset_after(rule, now), Some(ban)).unwrap_or(-1),
            count.limit(rule, now),
        ]
    }

    pub fn set_override(&mut self, line: &Line, limit: i64, ms: i64, now: i64) {
        let mut twin = line.clone();
        twin.1.shadow = !line.1.shadow;
        let in_force = |line: &Line| {
            let count = self.count(line, now);
            count.override_at(now).and(count.overridden)
        };
        let count = self.count(&twin, now);
        let is_trial = line.1.shadow && count.used(&as_last_charged(&twin.1, &count), now) == 0;
        let follows = in_force(&twin).map_or(is_trial, |its| Some(its) == in_force(line));
        let new = (ms > 0).then(|| (limit, self.count(line, now).present(now) + ms));
        for line in [line, &twin].into_iter().take(1 + usize::from(follows)) {
            if ms == 0 && self.count(line, now).override_at(now).is_none() {
                continue;
            }
            self.change(line, now, |count| {
                let rule = as_last_charged(&line.1, count);
                let bucket = count.bucket_at(&rule, now);
                count.overridden = new;
                if let Algorithm::Bucket { .. } = rule.algorithm {
                    count.keep(&rule, now, bucket);
                }
                count.mark(&rule, now);
            });
        }
    }

    pub fn set_ban(&mut self, key: &'static str, ms: i64, now: i64) {
        self.banned_until
            .insert(key, if ms > 0 { now + ms } else { 0 });
    }

    pub fn reset(&mut self, key: &'static str, rules: Option<&[Rule]>) {
        let named: Option<Vec<_>> = rules.map(|rules| rules.iter().map(identity).collect());
        for ((its_key, identity), (_, count)) in &mut self.counts {
            if *its_key == key && named.as_ref().is_none_or(|it| it.contains(identity)) {
                count.reset();
            }
        }
        if rules.is_none() {
            self.banned_until.remove(key);
        }
    }

    /// Rules stand as their identities, in order.
    pub fn usage(&self, key: &'static str, now: i64) -> Usage {
        let mut rows = Vec::new();
        for ((_, identity), (rule, _)) in self.counts.iter().filter(|it| it.0.0 == key) {
            let count = self.count(&(key, rule.clone()), now);
            let row @ [_, used, _, ban, overridden] = usage_row(rule, &count, now);
            if used > 0 || ban > 0 || overridden > 0 {
                rows.push((identity.clone(), row));
            }
        }
        (self.key_ban(key, now), rows)
    }

    /// Forgets the rules that hold nothing any more, and returns them.
    pub fn forget_ended(&mut self, now: i64) -> Vec<Line> {
        let mut ended = Vec::new();
        self.counts.retain(|(key, _), (rule, count)| {
            let is_live = usage_row(rule, count, now)[1..] != [0; 4];
            ended.extend((!is_live).then(|| (*key, rule.clone())));
            is_live
        });
        ended
    }

    /// How long a key must last, and the longest window of its rules that have not ended.
    pub fn needs(&self, key: &str, now: i64) -> (i64, i64) {
        let (mut needed, mut window) = (self.key_ban(key, now), 0);
        for (_, (rule, count)) in self.counts.iter().filter(|it| it.0.0 == key) {
            let [_, _, reset_after, ban, overridden] = usage_row(rule, count, now);
            let left = reset_after.max(ban).max(overridden);
            needed = needed.max(left);
            window = window.max(if left > 0 { rule.window_ms as i64 } else { 0 });
        }
        (needed, window)
    }
}

fn usage_row(rule: &Rule, count: &Count, now: i64) -> [i64; 5] {
    let rule = as_last_charged(rule, count);
    [
        count.limit(&rule, now),
        count.used(&rule, now),
        count.reset_after(&rule, now).unwrap_or(-1),
        count.left(count.banned_until, now),
        count.left(count.overridden.map_or(0, |(_, end)| end), now),
    ]
}

/// The rule as an operator's command sees it, which has no caller's settings to go by.
fn as_last_charged(rule: &Rule, count: &Count) -> Rule {
    let mut rule = rule.clone();
    rule.call_limit = count.last_limit.map(|limit| limit as u64);
    if let Algorithm::Quota { until_ms, .. } = &mut rule.algorithm {
        *until_ms = None;
    }
    rule
}

/// `None` is never.
fn longer(a: Option<i64>, b: Option<i64>) -> Option<i64> {
    Some(a?.max(b?))
}

/// The reply without `EACH`.
pub fn tightest(lines: &[Line], rows: &[Fields]) -> Fields {
    let enforced =
        (lines.iter().zip(rows)).filter_map(|(line, row)| (!line.1.shadow).then_some(row));
    // As an unsigned number, -1 is the longest.
    let tightest = enforced.min_by_key(|&&[allowed, remaining, wait, reset, _]| {
        let remaining = if allowed == 1 { remaining } else { 0 };
        (
            allowed,
            Reverse(wait as u64),
            remaining,
            Reverse(reset as u64),
        )
    });
    let [_, remaining, _, reset, limit] = rows[0];
    tightest.copied().unwrap_or([1, remaining, 0, reset, limit])
}
