//! A key's life: calls with any valid arguments, and damage in between.

use arbitrary::Arbitrary;

use crate::keys::{self, Key};
use rl_core::{ALGORITHMS, Algorithm, Clock, MAX_COUNT, MAX_DURATION, Mode, Rule};

const LATEST_TIME: u64 = 100_000_000_000_000;

/// Small numbers and those at the limit are rare among random ones.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Number {
    Small(u8),
    Shifted(u8, u8),
    BelowMost(u8),
    Any(u64),
}

impl Number {
    fn up_to(self, most: u64) -> u64 {
        match self {
            Self::Small(number) => number.into(),
            Self::Shifted(number, bits) => (u64::from(number) << (bits % 56)).min(most),
            Self::BelowMost(distance) => most - u64::from(distance),
            Self::Any(number) => number % (most + 1),
        }
    }
}

#[derive(Arbitrary, Debug)]
pub enum Step {
    Count,
    Hit,
    /// One a millisecond.
    Hits(u8),
    Peek,
    Force,
    Refund(Number),
    Window(Number),
    Limit(Number),
    Cost(Number),
    Burst(Number),
    Idx(Number),
    Time(Number),
    Wait(Number),
    Ttl(Option<Number>),
    Overwrite(u16, u8),
    Resize(u8),
    /// The key becomes `prevkey`, and the other way round.
    Swap,
}

/// Plays `steps` on a key that starts as `value`.
pub fn play(algorithm: &str, value: Option<Vec<u8>>, steps: &[Step]) {
    let algorithm = ALGORITHMS.iter().find(|each| each.name == algorithm);
    let mut rule = first_rule(algorithm.unwrap());
    let mut keys = [Key { value, ttl: None }, Key::default()];
    let mut now = 0;
    for step in steps {
        match *step {
            Step::Count if rule.algorithm.count.is_some() => call(rule, None, &mut keys, now),
            Step::Count | Step::Hit => call(rule, Some(Mode::Hit), &mut keys, now),
            Step::Hits(hits) => {
                for _ in 0..hits {
                    now = LATEST_TIME.min(now + 1);
                    call(rule, Some(Mode::Hit), &mut keys, now);
                }
            }
            Step::Peek => call(rule, Some(Mode::Peek), &mut keys, now),
            Step::Force => call(rule, Some(Mode::Force), &mut keys, now),
            Step::Refund(age) => {
                let age = age.up_to(MAX_DURATION);
                call(rule, Some(Mode::Refund { age }), &mut keys, now);
            }
            Step::Window(window) => rule.window = window.up_to(MAX_DURATION).max(1),
            Step::Limit(limit) => rule.limit = limit.up_to(MAX_COUNT),
            Step::Cost(cost) => rule.cost = cost.up_to(MAX_COUNT),
            Step::Burst(burst) => rule.burst = burst.up_to(MAX_COUNT),
            Step::Idx(idx) => rule.idx = idx.up_to(MAX_COUNT),
            Step::Time(time) => now = time.up_to(LATEST_TIME),
            Step::Wait(wait) => now = LATEST_TIME.min(now + wait.up_to(MAX_DURATION)),
            Step::Ttl(ttl) => keys[0].ttl = ttl.map(|ttl| ttl.up_to(i64::MAX as u64)),
            Step::Overwrite(offset, byte) => {
                let value = keys[0].value.as_deref_mut().unwrap_or_default();
                if !value.is_empty() {
                    value[usize::from(offset) % value.len()] = byte;
                }
            }
            Step::Resize(len) => keys[0].value.get_or_insert_default().resize(len.into(), 0),
            Step::Swap => keys.swap(0, 1),
        }
    }
}

fn first_rule(algorithm: &'static Algorithm) -> Rule {
    Rule {
        algorithm,
        key: 0,
        window: 1000,
        limit: 1000,
        cost: 1,
        burst: 1000,
        now: None,
        now_seconds: 0.0,
        idx: 0,
        ban: None,
    }
}

fn call(mut rule: Rule, mode: Option<Mode>, keys: &mut [Key], now: u64) {
    if rule.algorithm.clock == Clock::Caller {
        rule.now_seconds = now as f64 / 1000.0;
    }
    // A refusal is a right answer to damage.
    let _ = keys::run(&[rule], mode, keys, now);
}
