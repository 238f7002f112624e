//! What a rule answers.

use super::{MAX_COUNT, Write};

/// A time to wait. [`Wait::NEVER`] is longer than any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait(u64);

impl Wait {
    pub const NONE: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    /// Waits beyond 285,000 years are cut, so that every client can read them.
    pub fn of(ms: impl TryInto<u64>) -> Self {
        Self(ms.try_into().map_or(MAX_COUNT, |ms| ms.min(MAX_COUNT)))
    }

    pub fn ms(self) -> Option<u64> {
        (self != Self::NEVER).then_some(self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub allowed: bool,
    pub remaining: u64,
    pub retry_after: Wait,
    pub reset_after: Wait,
}

/// A decision and the changes that go with it.
#[derive(Debug)]
pub struct Outcome {
    pub decision: Decision,
    pub write: Write,
    pub starts_ban: bool,
}
