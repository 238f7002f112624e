//! The life of a primitive's key: calls with any valid arguments, and damage in between.

use arbitrary::Arbitrary;
use rl_core::memory::Reply;
use rl_core::{MAX_COUNT, MAX_DURATION};

use crate::number::{LATEST_TIME, Number, seconds};
use crate::store::{Store, decision};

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
    Ttl(Number),
    Overwrite(u16, u8),
    Resize(u8),
    /// The key becomes `prevkey`, and the other way round.
    Swap,
}

struct Caller {
    algorithm: &'static str,
    keys: [&'static str; 2],
    window: u64,
    limit: u64,
    cost: u64,
    burst: u64,
    idx: u64,
    now: u64,
}

/// Plays `steps` on a key that starts as `value`.
pub fn play(algorithm: &'static str, value: Option<Vec<u8>>, steps: &[Step]) {
    let mut store = Store::default();
    if let Some(value) = value {
        store.set("k", value, 1000);
    }
    let mut caller = Caller {
        algorithm,
        keys: ["k", "p"],
        window: 1000,
        limit: 1000,
        cost: 1,
        burst: 1000,
        idx: 0,
        now: 0,
    };
    steps.iter().for_each(|step| caller.take(step, &mut store));
}

impl Caller {
    fn take(&mut self, step: &Step, store: &mut Store) {
        let key = self.keys[0];
        match *step {
            Step::Count if matches!(self.algorithm, "SLIDE" | "FIXED") => self.count(store),
            Step::Count | Step::Hit => self.decide(store, ""),
            Step::Hits(hits) => {
                for _ in 0..hits {
                    self.now = LATEST_TIME.min(self.now + 1);
                    store.unchecked(&words(&self.line("")));
                }
                self.decide(store, "");
            }
            Step::Peek => self.decide(store, "PEEK"),
            Step::Force => self.decide(store, "FORCE"),
            Step::Refund(age) => {
                self.decide(
                    store,
                    &format!("REFUND AGE {}", seconds(age.up_to(MAX_DURATION))),
                );
            }
            Step::Window(window) => self.window = window.up_to(MAX_DURATION).max(1),
            Step::Limit(limit) => self.limit = limit.up_to(MAX_COUNT),
            Step::Cost(cost) => self.cost = cost.up_to(MAX_COUNT),
            Step::Burst(burst) => self.burst = burst.up_to(MAX_COUNT),
            Step::Idx(idx) => self.idx = idx.up_to(MAX_COUNT),
            Step::Time(time) => self.now = time.up_to(LATEST_TIME),
            Step::Wait(wait) => self.now = LATEST_TIME.min(self.now + wait.up_to(MAX_DURATION)),
            Step::Ttl(ttl) => {
                if let Some(value) = store.value(key) {
                    store.set(key, value, ttl.up_to(1 << 62));
                }
            }
            Step::Overwrite(offset, byte) => store.overwrite(key, offset, byte),
            Step::Resize(len) => store.damage(key, |value| value.resize(len.into(), 0)),
            Step::Swap => self.keys.swap(0, 1),
        }
    }

    fn without_limit(&self) -> String {
        let ([key, previous], idx) = (self.keys, self.idx);
        let (window, now) = (seconds(self.window), seconds(self.now));
        match self.algorithm {
            "SLIDE" => format!("RL.SLIDE {key} {previous} {window} {idx} {now}"),
            "QUOTA" => format!("RL.QUOTA {key} {window}"),
            name => format!("RL.{name} {key} {window} NOW {now}"),
        }
    }

    fn line(&self, mode: &str) -> String {
        let burst = (self.algorithm == "BUCKET").then(|| format!("BURST {}", self.burst));
        let (start, burst) = (self.without_limit(), burst.unwrap_or_default());
        format!(
            "{start} LIMIT {} COST {} {burst} {mode}",
            self.limit, self.cost
        )
    }

    fn count(&self, store: &mut Store) {
        if let Ok(reply) = store.call(&words(&self.without_limit())) {
            assert!(matches!(reply, Reply::Integer(1..)));
            self.read_back(store);
        }
    }

    fn decide(&self, store: &mut Store, mode: &str) {
        // A refusal is a right answer to damage.
        if let (Ok(reply), has_changed) = store.call_and_compare(&words(&self.line(mode))) {
            let fields = decision(&reply);
            assert!(fields[0] == 0 || fields[2] == 0);
            assert!(!has_changed || fields[0] == 1 && mode != "PEEK" && self.cost > 0);
            self.read_back(store);
        }
    }

    fn read_back(&self, store: &mut Store) {
        assert!(
            store
                .value(self.keys[0])
                .is_none_or(|it| it.len() < 4 << 20)
        );
        (store.call(&words(&self.line("PEEK")))).expect("what a command wrote must be readable");
    }
}

fn words(line: &str) -> Vec<&str> {
    line.split_ascii_whitespace().collect()
}
