//! What a rule answers.

use crate::MAX_COUNT;
use crate::host::Host;

/// A time to wait. [`Wait::NEVER`] is longer than any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait(u64);

impl Wait {
    pub const NONE: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    /// Waits beyond 285,000 years are cut, so that every client can read them.
    #[inline]
    pub fn of(ms: impl TryInto<u64>) -> Self {
        Self(ms.try_into().map_or(MAX_COUNT, |ms| ms.min(MAX_COUNT)))
    }

    #[inline]
    pub fn ms(self) -> Option<u64> {
        (self != Self::NEVER).then_some(self.0)
    }

    /// The same wait for a caller whose clock is `behind` the rule's time.
    #[inline]
    pub fn later_by(self, behind: u64) -> Self {
        match self {
            Self::NONE | Self::NEVER => self,
            Self(ms) => Self::of(ms + behind),
        }
    }

    /// As a reply has it: -1 stands for never.
    #[inline]
    pub fn reply(self) -> i64 {
        self.0 as i64
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub allowed: bool,
    pub remaining: u64,
    pub retry_after: Wait,
    pub reset_after: Wait,
}

impl Decision {
    /// Makes this the answer of a rule that is locked for `left`, as by a ban.
    pub fn lock(&mut self, left: Wait) {
        *self = Self {
            allowed: false,
            remaining: 0,
            retry_after: self.retry_after.max(left),
            reset_after: self.reset_after.max(left),
        };
    }

    /// Makes this denial foretell the ban that the real call would start, for `PEEK`.
    pub fn foretell(&mut self, ban: Wait) {
        self.retry_after = self.retry_after.max(ban);
    }

    /// The four fields, inside an array that the caller has begun.
    #[inline(always)]
    pub fn reply(&self, host: &mut impl Host) {
        host.reply_integer(self.allowed.into());
        host.reply_integer(self.remaining as i64);
        host.reply_integer(self.retry_after.reply());
        host.reply_integer(self.reset_after.reply());
    }
}
