//! `QUOTA`: a counter that lasts one window from its first hit.

use super::counter::Counter;
use super::meter::{self, Meter};
use super::{Algorithm, Clock, Result, Rule, State, Wait, Write};

pub const ALGORITHM: Algorithm = Algorithm {
    name: "QUOTA",
    summary: "Limits hits with a counter that lasts one window from its first hit.",
    complexity: "O(1)",
    clock: Clock::Server,
    takes_burst: false,
    decide: |rule, state, action| meter::decide(Quota::read(rule, state)?, rule.cost, action),
    count: None,
};

struct Quota {
    limit: u64,
    counter: Counter,
    time_left: u64,
    lost_expiry: bool,
}

impl Quota {
    #[inline]
    fn read(rule: &Rule, state: &State) -> Result<Self> {
        // The server keeps a key through the millisecond of its expiry. Ending the period one
        // millisecond before that makes every wait equal to `PTTL`.
        let (value, ttl) = match state.ttl {
            Some(0) => (None, None),
            ttl => (state.value, ttl),
        };
        Ok(Self {
            limit: rule.limit,
            counter: Counter::read(value, ttl, rule.window)?,
            time_left: ttl.unwrap_or(rule.window),
            lost_expiry: value.is_some() && ttl.is_none(),
        })
    }
}

impl Meter for Quota {
    fn room(&self) -> Option<u64> {
        self.limit.checked_sub(self.counter.count)
    }

    fn wait_for(&self, cost: u64) -> Wait {
        if cost > self.limit {
            return Wait::NEVER;
        }
        Wait::of(self.time_left)
    }

    fn wait_until_idle(&self) -> Wait {
        match self.counter.count {
            0 => Wait::NONE,
            _ => Wait::of(self.time_left),
        }
    }

    fn charge(&mut self, cost: u64) -> Result<Write> {
        self.counter.add(cost)
    }

    fn refund(&mut self, cost: u64, _age: u64) -> Write {
        self.counter.subtract(cost)
    }

    /// A full counter without an expiry would deny for ever.
    fn repair(&self) -> Write {
        if !self.lost_expiry {
            return Write::Nothing;
        }
        Write::Expire {
            ttl: self.time_left,
        }
    }
}
