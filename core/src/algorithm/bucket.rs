//! A token bucket.
//!
//! Use is counted in drops, `window` of them to a token, so that the bucket regains exactly
//! `limit` drops a millisecond and nothing is ever rounded in storage.

use super::{Meter, use_too_large};
use crate::decision::Wait;
use crate::{Error, MAX_COUNT, MAX_DURATION, Result};

/// The tokens that a bucket has charged are counted modulo 2^63.
const CHARGED: u64 = u64::MAX >> 1;

pub struct Bucket {
    /// Drops regained per millisecond.
    rate: u64,
    window: u64,
    /// In drops.
    capacity: u128,
    pub level: Level,
}

/// What is in use. It drains oldest first.
#[derive(Clone, Copy, Default)]
pub struct Level {
    pub drops: u128,
    /// The oldest of the drops, which a higher limit than the bucket's present one allowed.
    pub older: u128,
    /// That limit, at which they drain.
    pub older_rate: u64,
}

/// Running totals, from which a settlement works out how much is left of its hit.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    /// In tokens.
    pub charged: u64,
    /// In drops.
    pub given_back: u128,
}

#[inline]
pub fn product(a: u64, b: u64) -> u128 {
    u128::from(a) * u128::from(b)
}

/// Nearly every count of drops fits in 64 bits, whose division needs no call.
#[inline(always)]
fn quotient(drops: u128, divisor: u64) -> u128 {
    u64::try_from(drops).map_or_else(
        |_| drops / u128::from(divisor),
        |drops| (drops / divisor).into(),
    )
}

/// The drops that are left of `used` after `ms` at `limit`.
#[inline]
pub fn drained(used: u128, ms: u64, limit: u64) -> u128 {
    used.saturating_sub(product(ms, limit))
}

#[inline]
fn wait_to_regain(drops: u128, limit: u64) -> Wait {
    match (drops, limit) {
        (0, _) => Wait::NONE,
        (_, 0) => Wait::NEVER,
        _ => Wait::of(quotient(drops - 1, limit) + 1),
    }
}

#[inline]
pub fn fills_in_time(limit: u64, burst: u64, window: u64) -> bool {
    limit == 0 || product(burst, window) <= product(limit, MAX_DURATION)
}

impl Level {
    #[inline]
    pub fn of(drops: u128) -> Self {
        Self {
            drops,
            ..Self::default()
        }
    }

    /// What is left after `ms` in a bucket that regains `rate`.
    #[inline(always)]
    pub fn after(self, ms: u64, rate: u64) -> Self {
        if self.older == 0 {
            return Self::of(drained(self.drops, ms, rate));
        }
        let newer = self.drops - self.older;
        match drained(self.older, ms, self.older_rate.max(rate)) {
            0 => Self::of(drained(newer, ms - self.older_ms(rate) as u64, rate)),
            older => Self {
                drops: older + newer,
                older,
                ..self
            },
        }
    }

    /// The time that the older drops take to drain.
    fn older_ms(self, rate: u64) -> u128 {
        self.older.div_ceil(self.older_rate.max(rate).max(1).into())
    }

    /// The time until `drops` have drained.
    #[inline(always)]
    pub fn wait_to_lose(self, drops: u128, rate: u64) -> Wait {
        if self.older == 0 {
            wait_to_regain(drops, rate)
        } else if drops <= self.older {
            wait_to_regain(drops, self.older_rate.max(rate))
        } else {
            wait_to_regain(drops - self.older, rate)
                .later_by(self.older_ms(rate).min(MAX_COUNT.into()) as u64)
        }
    }

    /// The same use in a bucket whose rate goes `from` one figure `to` another. It will have
    /// drained no later than it would have.
    #[cold]
    fn at_rate(self, from: u64, to: u64) -> Self {
        let older_rate = if self.older > 0 {
            self.older_rate.max(from)
        } else {
            from
        };
        if self.drops == 0 || to >= older_rate {
            return Self::of(self.drops);
        } else if to >= from {
            return self;
        }
        // Two earlier rates become one, at which the whole takes as long.
        let older_rate = match self.wait_to_lose(self.drops, from).ms() {
            Some(ms) if (1..self.drops).contains(&self.older) => {
                (self.drops.div_ceil(ms.into())).clamp(from.into(), older_rate.into()) as u64
            }
            _ => older_rate,
        };
        Self {
            older: self.drops,
            older_rate,
            ..self
        }
    }
}

impl Bucket {
    /// `rate` is the limit, unless a higher one allowed the present use.
    #[inline]
    pub fn new(limit: u64, burst: u64, window: u64, (level, rate): (Level, u64)) -> Self {
        Self {
            rate,
            window,
            capacity: match limit {
                0 => 0,
                _ => product(burst, window),
            },
            level,
        }
    }

    #[inline]
    fn drops(&self, tokens: u64) -> u128 {
        product(tokens, self.window)
    }

    /// Lets the use from now on drain at `rate`.
    #[inline(always)]
    pub fn set_rate(&mut self, rate: u64) {
        if rate != self.rate {
            self.level = self.level.at_rate(self.rate, rate);
            self.rate = rate;
        }
    }

    #[inline]
    pub fn charge(&mut self, cost: u64) -> Result<()> {
        self.level.drops += self.drops(cost);
        if self.level.drops > self.drops(MAX_COUNT) {
            return Err(use_too_large());
        }
        Ok(())
    }

    /// The highest cost that leaves the bucket at most 366 days in debt, if it drains at `rate`.
    pub fn most_to_force(&self, rate: u64) -> u64 {
        let level = self.level.at_rate(self.rate, rate);
        let ms = u128::from(MAX_DURATION).saturating_sub(level.older_ms(rate)) as u64;
        let most = (level.older + self.capacity + product(rate, ms)).min(self.drops(MAX_COUNT));
        (most.saturating_sub(level.drops) / u128::from(self.window)) as u64
    }

    /// Charges a hit that may be settled. Returns the mark for [`Self::give_back`].
    #[inline(always)]
    pub fn charge_hit(&mut self, cost: u64, totals: &mut Totals) -> Result<Totals> {
        let before = self.level.drops;
        self.charge(cost)?;
        totals.charged = (totals.charged + cost) & CHARGED;
        Ok(Totals {
            given_back: totals.given_back + before,
            ..*totals
        })
    }

    /// Gives back up to `cost` of the hit with that `mark`. Returns whether any of it was left.
    pub fn give_back(&mut self, cost: u64, mark: Totals, totals: &mut Totals) -> bool {
        // Use drains oldest first, so what is left of this hit is the present use less all that
        // later hits charged. Refunds since this hit may have come out of those later charges, so
        // they are added back, except for as much as the use before this hit could account for.
        let Level { drops, older, .. } = self.level;
        let later = self.drops(totals.charged.wrapping_sub(mark.charged) & CHARGED);
        let own = (drops + totals.given_back.saturating_sub(mark.given_back)).saturating_sub(later);
        let back = self.drops(cost).min(own).min(drops);
        let of_newer = back.min((drops - older).saturating_sub(later));
        self.level.drops -= back;
        self.level.older = older.saturating_sub(back - of_newer);
        totals.given_back += back;
        back > 0
    }

    /// Refuses a forced charge that puts the bucket more than 366 days in debt.
    #[inline]
    pub fn check_debt(&self) -> Result<()> {
        match self.rate {
            0 => Err(Self::never_refills()),
            rate if self.level.drops > self.capacity + product(rate, MAX_DURATION) => Err(
                Error::invalid("COST would put the bucket more than 366 days in debt"),
            ),
            _ => Ok(()),
        }
    }

    pub fn never_refills() -> Error {
        Error::invalid("FORCE needs a LIMIT above 0: this bucket would never refill")
    }

    /// Gives back what has not yet been regained of a cost that was charged `age` ago.
    pub fn refund(&mut self, cost: u64, age: u64) {
        let back = drained(self.drops(cost), age, self.rate);
        self.level = Level::of(self.level.drops.saturating_sub(back));
    }
}

impl Meter for Bucket {
    #[inline]
    fn room(&self) -> Option<u64> {
        Some(quotient(self.capacity.checked_sub(self.level.drops)?, self.window) as u64)
    }

    #[inline(always)]
    fn fits(&self, cost: u64) -> bool {
        self.level.drops + self.drops(cost) <= self.capacity
    }

    fn wait_for(&self, cost: u64) -> Wait {
        match self.capacity.checked_sub(self.drops(cost)) {
            Some(may_stay) => self
                .level
                .wait_to_lose(self.level.drops - may_stay, self.rate),
            None => Wait::NEVER,
        }
    }

    #[inline(always)]
    fn wait_until_idle(&self) -> Wait {
        self.level.wait_to_lose(self.level.drops, self.rate)
    }

    fn used(&self) -> u64 {
        self.level.drops.div_ceil(self.window.into()) as u64
    }
}
