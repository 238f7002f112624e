//! Seeded random calls, in every mode, give the model's four fields.

use std::collections::BTreeMap;
use std::time::Instant;

use fastrand::Rng;

use crate::model::{Ask, Mode, Model, Use};
use crate::support::{Client, Fields, Server, seconds};

const LONG_WINDOWS: [i64; 4] = [600_000, 3_600_001, 86_400_000, 2_592_000_000];
const SHORT_WINDOWS: [i64; 5] = [1, 2, 7, 127, 1000];

struct Limit {
    key: String,
    model: Model,
    limit: i64,
    burst: i64,
    /// Costs are around this size.
    unit: i64,
}

impl Limit {
    fn random(rng: &mut Rng, algorithm: &str, key: String, window: i64) -> Self {
        let state = match algorithm {
            "SLIDE" => Use::Slide(BTreeMap::new()),
            "FIXED" => Use::Fixed(Vec::new()),
            "BUCKET" => Use::Bucket(0, 0),
            _ => Use::Quota(0),
        };
        let unit = rng.choice([1, 1, 1, 3, 1000, 1 << 40]).unwrap();
        let size = rng.choice([3, 10, 200]).unwrap();
        let limit = unit * rng.i64(1..=size);
        Self {
            key,
            model: Model { window, state },
            limit,
            burst: rng.choice([limit, limit, unit, 2 * limit]).unwrap(),
            unit,
        }
    }

    fn ask(&self, rng: &mut Rng, now: i64, mode: Mode) -> Ask {
        let limit = match rng.u8(0..30) {
            0 if mode != Mode::Force => 0,
            1 => self.limit / 2 + 1,
            2 => self.limit * 2,
            _ => self.limit,
        };
        let cost = match rng.u8(0..20) {
            0 => 0,
            1 if mode != Mode::Force => rng.i64(0..=2 * self.limit),
            2..6 => rng.i64(1..=2 * self.unit),
            _ => self.unit,
        };
        let burst = self.burst;
        Ask {
            now,
            limit,
            burst,
            cost,
        }
    }

    /// The key that a call at `now` writes, the algorithm, and the other arguments.
    fn words(&self, ask: Ask) -> (String, &'static str, String) {
        let (key, now, window) = (&self.key, seconds(ask.now), seconds(self.model.window));
        let limit = format!("LIMIT {} COST {}", ask.limit, ask.cost);
        let idx = ask.now / self.model.window;
        match self.model.state {
            Use::Slide(_) => (
                format!("{key}:{idx}"),
                "SLIDE",
                format!("{key}:{} {window} {idx} {now} {limit}", idx - 1),
            ),
            Use::Fixed(_) => (key.clone(), "FIXED", format!("{window} NOW {now} {limit}")),
            Use::Bucket(..) => (
                key.clone(),
                "BUCKET",
                format!("{window} {limit} BURST {} NOW {now}", ask.burst),
            ),
            Use::Quota(_) => (key.clone(), "QUOTA", format!("{window} {limit}")),
        }
    }

    fn command(&self, ask: Ask, mode: Mode) -> String {
        let (key, algorithm, rest) = self.words(ask);
        format!("RL.{algorithm} {key} {rest} {}", mode_words(mode))
    }

    /// A quota's waits shrink by the real time that the test has taken.
    fn check(&self, reply: Fields, expected: Fields, started: Instant, line: &str) {
        let slack = match self.model.state {
            Use::Quota(_) => started.elapsed().as_millis() as i64 + 2,
            _ => 0,
        };
        let close = |field: usize| (expected[field] - reply[field]).abs() <= slack;
        let is_wait = |field: usize| expected[field] > 0;
        let agrees =
            |field| reply[field] == expected[field] || field > 1 && is_wait(field) && close(field);
        assert!((0..4).all(agrees), "{line}: {reply:?}, not {expected:?}");
    }
}

fn mode_words(mode: Mode) -> String {
    match mode {
        Mode::Hit => String::new(),
        Mode::Peek => "PEEK".into(),
        Mode::Force => "FORCE".into(),
        Mode::Refund { age: 0 } => "REFUND".into(),
        Mode::Refund { age } => format!("REFUND AGE {}", seconds(age)),
    }
}

struct Timeline {
    now: i64,
    latest: i64,
    /// A refund can uncover hits that a list has not yet dropped, should the clock step back
    /// past it. Either answer is right then, so the clock does not.
    floor: i64,
}

impl Timeline {
    fn new(rng: &mut Rng) -> Self {
        let now = rng
            .choice([0, 1_740_000_030_250, 90_000_000_000_000])
            .unwrap();
        Self {
            now,
            latest: now,
            floor: now,
        }
    }

    fn next(&mut self, rng: &mut Rng, limit: &Limit) -> Mode {
        let window = limit.model.window;
        let pace = window / (limit.limit / limit.unit) + 1;
        self.now += match rng.u8(0..100) {
            0 => window + rng.i64(-1..=1),
            1 => rng.i64(0..=3 * window),
            2..6 => -rng.i64(0..=3 * pace),
            6..30 => 0,
            30..40 => 1,
            _ => rng.i64(0..=2 * pace),
        };
        self.now = self.now.max(self.floor);
        self.latest = self.latest.max(self.now);
        let mode = match rng.u8(0..30) {
            0..3 => Mode::Peek,
            3 => Mode::Force,
            4 => Mode::Refund { age: 0 },
            5 => Mode::Refund {
                age: rng.i64(0..=window),
            },
            _ => Mode::Hit,
        };
        if let Mode::Refund { .. } = mode {
            self.floor = self.latest;
        }
        mode
    }
}

/// Keys with short windows would expire on the server's clock, so they lose their expiry.
fn call(client: &mut Client, limit: &Limit, ask: Ask, mode: Mode) -> Fields {
    let line = limit.command(ask, mode);
    if limit.model.window >= LONG_WINDOWS[0] {
        return client.decide(&line);
    }
    let mut transaction = redis::pipe();
    transaction.atomic().add_command(Client::command(&line));
    transaction.cmd("PERSIST").arg(limit.words(ask).0).ignore();
    let (reply,) = transaction.query(&mut client.connection).unwrap();
    reply
}

fn agrees_with_the_model(algorithm: &str, windows: &[i64]) {
    let server = Server::start();
    let mut client = server.client();
    let mut waits_checked = 0;
    for seed in 0..36 {
        let (mut rng, started) = (Rng::with_seed(seed), Instant::now());
        let window = windows[seed as usize % windows.len()];
        let mut limit = Limit::random(&mut rng, algorithm, format!("{{t}}seed{seed}"), window);
        let mut timeline = Timeline::new(&mut rng);
        for _ in 0..400 {
            let mode = timeline.next(&mut rng, &limit);
            let ask = limit.ask(&mut rng, timeline.now, mode);
            let reply = call(&mut client, &limit, ask, mode);
            let expected = limit.model.apply(ask, mode);
            limit.check(reply, expected, started, &limit.command(ask, mode));

            // Windows that the clock has stepped back from would count as other traffic.
            let undisturbed = algorithm != "SLIDE" || timeline.now == timeline.latest;
            if algorithm != "QUOTA" && reply[2] > 0 && undisturbed && rng.u8(0..4) == 0 {
                let mut allowed_after = |wait| {
                    let now = ask.now + wait;
                    call(&mut client, &limit, Ask { now, ..ask }, Mode::Peek)[0]
                };
                assert_eq!([reply[2] - 1, reply[2]].map(&mut allowed_after), [0, 1]);
                waits_checked += 1;
            }
        }
    }
    assert!(algorithm == "QUOTA" || waits_checked > 100);
}

#[test]
fn slide() {
    agrees_with_the_model("SLIDE", &[&LONG_WINDOWS[..], &SHORT_WINDOWS].concat());
}

#[test]
fn fixed() {
    agrees_with_the_model("FIXED", &[&LONG_WINDOWS[..], &SHORT_WINDOWS].concat());
}

#[test]
fn bucket() {
    agrees_with_the_model("BUCKET", &[&LONG_WINDOWS[..3], &SHORT_WINDOWS].concat());
}

#[test]
fn quota() {
    agrees_with_the_model("QUOTA", &LONG_WINDOWS);
}

#[test]
fn mixed_rules_are_charged_all_or_nothing() {
    let server = Server::start();
    let mut client = server.client();
    let mut partly_denied = 0;
    for seed in 0..40 {
        let (mut rng, started) = (Rng::with_seed(seed), Instant::now());
        let mut limits: Vec<_> = (0..rng.usize(1..=5))
            .map(|index| {
                let algorithm = rng.choice(["SLIDE", "FIXED", "BUCKET", "QUOTA"]).unwrap();
                let window = rng.choice(&LONG_WINDOWS[..2]).unwrap();
                Limit::random(&mut rng, algorithm, format!("{{t}}{seed}.{index}"), *window)
            })
            .collect();
        let mut timeline = Timeline::new(&mut rng);
        for _ in 0..150 {
            let mode = timeline.next(&mut rng, &limits[0]);
            let asks: Vec<_> = (limits.iter())
                .map(|limit| limit.ask(&mut rng, timeline.now, mode))
                .collect();
            let rules: Vec<_> = (limits.iter().zip(&asks))
                .map(|(limit, &ask)| limit.words(ask))
                .map(|(key, algorithm, rest)| format!("{key} {algorithm} {rest}"))
                .collect();
            let line = format!("RL.ALL {} {}", rules.join(" AND "), mode_words(mode));
            let (allowed, wait, replies) = client.decide_all(&line);

            let all_fit = (limits.iter().zip(&asks)).all(|(limit, &ask)| limit.model.has_room(ask));
            let applied = match mode {
                Mode::Hit if !all_fit => Mode::Peek,
                _ => mode,
            };
            assert_eq!(replies.len(), limits.len());
            for ((limit, &ask), &reply) in limits.iter_mut().zip(&asks).zip(&replies) {
                let expected = limit.model.apply(ask, applied);
                limit.check(reply, expected, started, &line);
            }
            let waits = replies.iter().map(|reply| reply[2]);
            assert_eq!(Some(wait), waits.max_by_key(|&wait| wait as u64), "{line}");
            assert_eq!(Some(allowed), replies.iter().map(|reply| reply[0]).min());
            partly_denied += i32::from(allowed == 0 && replies.iter().any(|reply| reply[0] == 1));
        }
    }
    assert!(partly_denied > 500);
}
