//! `BUCKET`: a token bucket.
//!
//! Use is counted in drops, `window` of them to a token, so that the bucket regains exactly
//! `limit` drops a millisecond and nothing is ever rounded in storage.

use std::ops::Range;

use super::meter::{self, Action, Meter};
use super::storage::{Bytes, Tag, read_field, write_field};
use super::{Algorithm, Clock, Error, MAX_COUNT, MAX_DURATION, Result, Rule, State, Wait, Write};

pub const ALGORITHM: Algorithm = Algorithm {
    name: "BUCKET",
    summary: "Limits hits with a token bucket that refills continuously.",
    complexity: "O(1)",
    clock: Clock::ServerOrNow,
    takes_burst: true,
    decide: |rule, state, action| {
        check(rule, action)?;
        meter::decide(Bucket::read(rule, state)?, rule.cost, action)
    },
    count: None,
};

const TAG: Tag = Tag {
    bytes: *b"RLB\x01",
    command: "RL.BUCKET",
};
const TIME: Range<usize> = 4..10;
const WINDOW: Range<usize> = 10..15;
const USED: Range<usize> = 15..26;
const SIZE: usize = USED.end;

struct Bucket {
    /// Drops regained per millisecond.
    rate: u64,
    window: u64,
    /// In drops, like `used`.
    capacity: u128,
    used: u128,
    /// The caller's time or that of the last write, whichever is later.
    time: u64,
    /// How far the caller's clock is behind `time`.
    behind: u64,
    ttl: Option<u64>,
}

#[inline]
fn product(a: u64, b: u64) -> u128 {
    u128::from(a) * u128::from(b)
}

#[inline]
fn check(rule: &Rule, action: Action) -> Result<()> {
    match rule.limit {
        0 if action == Action::Force => Err(Error::invalid(
            "FORCE needs a LIMIT above 0: this bucket would never refill",
        )),
        1.. if product(rule.burst, rule.window) > product(rule.limit, MAX_DURATION) => Err(
            Error::invalid("BURST is too large: the bucket must fill within 366 days"),
        ),
        _ => Ok(()),
    }
}

/// The time of the last write, and the use then in drops of `window`.
#[inline]
fn decode(value: &[u8], window: u64) -> Result<(u64, u128)> {
    TAG.check(value)?;
    let value: &[u8; SIZE] = value.try_into().map_err(|_| TAG.damaged())?;
    let stored_window = read_field(&value[WINDOW]) as u64;
    let mut used = read_field(&value[USED]);
    if !(1..=MAX_DURATION).contains(&stored_window) || used > product(MAX_COUNT, stored_window) {
        return Err(TAG.damaged());
    }
    if stored_window != window {
        used = (used * u128::from(window)).div_ceil(stored_window.into());
    }
    Ok((read_field(&value[TIME]) as u64, used))
}

impl Bucket {
    #[inline]
    fn read(rule: &Rule, state: &State) -> Result<Self> {
        let (written, used) = match state.value {
            Some(value) => decode(value, rule.window)?,
            None => (state.now, 0),
        };
        let time = state.now.max(written);
        Ok(Self {
            rate: rule.limit,
            window: rule.window,
            capacity: match rule.limit {
                0 => 0,
                _ => product(rule.burst, rule.window),
            },
            used: used.saturating_sub(product(time - written, rule.limit)),
            time,
            behind: time - state.now,
            ttl: state.ttl,
        })
    }

    #[inline]
    fn wait_to_regain(&self, drops: u128) -> Wait {
        match (drops, self.rate) {
            (0, _) => Wait::NONE,
            (_, 0) => Wait::NEVER,
            (_, rate) => Wait::of(drops.div_ceil(rate.into()) + u128::from(self.behind)),
        }
    }

    #[inline]
    fn store(&self) -> Write {
        let mut value = [0; 32];
        value[..TIME.start].copy_from_slice(&TAG.bytes);
        write_field(&mut value[TIME], self.time);
        write_field(&mut value[WINDOW], self.window);
        write_field(&mut value[USED], self.used);
        let bytes = Bytes::from_buf_and_len(value, SIZE);

        // A bucket that never refills keeps the expiry of the last limit that did.
        let needed = (self.wait_until_idle().ms().or(self.ttl))
            .map_or(self.window, |ms| ms.clamp(self.window, MAX_COUNT));
        // With some time to spare, most hits on a busy key need not move its expiry.
        let ample = needed + self.window / 2;
        match self.ttl {
            Some(ttl) if (needed..=ample).contains(&ttl) => Write::Patch {
                offset: 0,
                bytes,
                ttl: None,
            },
            _ => Write::Replace { bytes, ttl: ample },
        }
    }
}

impl Meter for Bucket {
    #[inline]
    fn room(&self) -> Option<u64> {
        Some((self.capacity.checked_sub(self.used)? / u128::from(self.window)) as u64)
    }

    fn wait_for(&self, cost: u64) -> Wait {
        match self.capacity.checked_sub(product(cost, self.window)) {
            Some(may_stay) => self.wait_to_regain(self.used - may_stay),
            None => Wait::NEVER,
        }
    }

    #[inline]
    fn wait_until_idle(&self) -> Wait {
        self.wait_to_regain(self.used)
    }

    #[inline]
    fn charge(&mut self, cost: u64) -> Result<Write> {
        self.used += product(cost, self.window);
        if self.used > product(MAX_COUNT, self.window) {
            return Err(meter::use_too_large());
        }
        if self.used > self.capacity + product(self.rate, MAX_DURATION) {
            return Err(Error::invalid(
                "COST would put the bucket more than 366 days in debt",
            ));
        }
        Ok(self.store())
    }

    fn refund(&mut self, cost: u64, _age: u64) -> Write {
        if self.used == 0 {
            return Write::Nothing;
        }
        self.used = self.used.saturating_sub(product(cost, self.window));
        self.store()
    }
}
