//! A token bucket.
//!
//! Use is counted in drops, `window` of them to a token, so that the bucket regains exactly
//! `limit` drops a millisecond and nothing is ever rounded in storage.

use super::{Meter, use_too_large};
use crate::decision::Wait;
use crate::{Error, MAX_COUNT, MAX_DURATION, Result};

pub struct Bucket {
    /// Drops regained per millisecond.
    rate: u64,
    window: u64,
    /// In drops, like `used`.
    capacity: u128,
    pub used: u128,
}

#[inline]
pub fn product(a: u64, b: u64) -> u128 {
    u128::from(a) * u128::from(b)
}

/// The drops that are left of `used` after `ms` at `limit`.
#[inline]
pub fn drained(used: u128, ms: u64, limit: u64) -> u128 {
    used.saturating_sub(product(ms, limit))
}

#[inline]
pub fn wait_to_regain(drops: u128, limit: u64) -> Wait {
    match (drops, limit) {
        (0, _) => Wait::NONE,
        (_, 0) => Wait::NEVER,
        _ => Wait::of(drops.div_ceil(limit.into())),
    }
}

#[inline]
pub fn fills_in_time(limit: u64, burst: u64, window: u64) -> bool {
    limit == 0 || product(burst, window) <= product(limit, MAX_DURATION)
}

impl Bucket {
    #[inline]
    pub fn new(limit: u64, burst: u64, window: u64, used: u128) -> Self {
        Self {
            rate: limit,
            window,
            capacity: match limit {
                0 => 0,
                _ => product(burst, window),
            },
            used,
        }
    }

    #[inline]
    pub fn drops(&self, tokens: u64) -> u128 {
        product(tokens, self.window)
    }

    #[inline]
    pub fn charge(&mut self, cost: u64) -> Result<()> {
        self.used += self.drops(cost);
        if self.used > self.drops(MAX_COUNT) {
            return Err(use_too_large());
        }
        Ok(())
    }

    /// Refuses a forced charge that puts the bucket more than 366 days in debt.
    #[inline]
    pub fn check_debt(&self) -> Result<()> {
        match self.rate {
            0 => Err(Self::never_refills()),
            rate if self.used > self.capacity + product(rate, MAX_DURATION) => Err(Error::invalid(
                "COST would put the bucket more than 366 days in debt",
            )),
            _ => Ok(()),
        }
    }

    pub fn never_refills() -> Error {
        Error::invalid("FORCE needs a LIMIT above 0: this bucket would never refill")
    }

    /// Gives back what has not yet been regained of a cost that was charged `age` ago.
    pub fn refund(&mut self, cost: u64, age: u64) {
        self.used = (self.used).saturating_sub(drained(self.drops(cost), age, self.rate));
    }
}

impl Meter for Bucket {
    #[inline]
    fn room(&self) -> Option<u64> {
        Some((self.capacity.checked_sub(self.used)? / u128::from(self.window)) as u64)
    }

    fn wait_for(&self, cost: u64) -> Wait {
        match self.capacity.checked_sub(self.drops(cost)) {
            Some(may_stay) => wait_to_regain(self.used - may_stay, self.rate),
            None => Wait::NEVER,
        }
    }

    #[inline]
    fn wait_until_idle(&self) -> Wait {
        wait_to_regain(self.used, self.rate)
    }

    fn used(&self) -> u64 {
        self.used.div_ceil(self.window.into()) as u64
    }
}
