//! What the modes mean, for every algorithm.

use super::{Decision, Error, MAX_COUNT, Outcome, Result, Wait, Write};

/// One rule's use at one instant. An algorithm is an implementation of this.
pub trait Meter {
    /// The whole units that still fit; `None` when use exceeds the limit.
    fn room(&self) -> Option<u64>;

    /// The shortest wait after which `cost` fits. Asked only when it does not fit now.
    fn wait_for(&self, cost: u64) -> Wait;

    /// The shortest wait after which nothing is in use.
    fn wait_until_idle(&self) -> Wait;

    /// Adds `cost`, at least 1, whether or not it fits.
    fn charge(&mut self, cost: u64) -> Result<Write>;

    /// Takes back up to `cost`, at least 1.
    fn refund(&mut self, cost: u64, age: u64) -> Write;

    /// What must be written even though nothing is charged.
    fn repair(&self) -> Write {
        Write::Nothing
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Peek,
    /// A real hit that is not charged, because another rule or a ban may deny it.
    Check,
    Hit,
    Force,
    Refund {
        age: u64,
    },
}

#[inline(always)]
pub fn decide(mut meter: impl Meter, cost: u64, action: Action) -> Result<Outcome> {
    let room = meter.room();
    let allowed = match action {
        Action::Force | Action::Refund { .. } => true,
        Action::Peek | Action::Check | Action::Hit => room.is_some_and(|room| cost <= room),
    };
    let mut remaining = room.unwrap_or(0);
    let write = match action {
        _ if cost == 0 => Write::Nothing,
        Action::Peek => Write::Nothing,
        Action::Hit | Action::Force if allowed => {
            remaining = remaining.saturating_sub(cost);
            meter.charge(cost)?
        }
        Action::Refund { age } => {
            let write = meter.refund(cost, age);
            remaining = meter.room().unwrap_or(0);
            write
        }
        Action::Check | Action::Hit | Action::Force => meter.repair(),
    };
    let decision = Decision {
        allowed,
        remaining,
        retry_after: if allowed {
            Wait::NONE
        } else {
            meter.wait_for(cost)
        },
        reset_after: meter.wait_until_idle(),
    };
    Ok(Outcome {
        decision,
        write,
        starts_ban: false,
    })
}

/// `used + cost`, if that is still a count.
#[inline]
pub fn add_use(used: u64, cost: u64) -> Result<u64> {
    used.checked_add(cost)
        .filter(|&sum| sum <= MAX_COUNT)
        .ok_or_else(use_too_large)
}

pub fn use_too_large() -> Error {
    Error::invalid("COST would take the key's use past 2^53 - 1")
}
