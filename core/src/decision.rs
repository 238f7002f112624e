//! What a rule answers.

use std::cmp::Reverse;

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

    /// The inverse of [`Self::reply`].
    #[inline]
    pub fn from_reply(ms: i64) -> Self {
        if ms < 0 { Self::NEVER } else { Self::of(ms) }
    }

    /// `None` stands for never.
    #[inline]
    pub fn ms(self) -> Option<u64> {
        (self != Self::NEVER).then_some(self.0)
    }

    /// The same wait for a caller whose clock is `behind` the rule's time.
    #[inline]
    pub(crate) fn later_by(self, behind: u64) -> Self {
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

/// One rule's answer to a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub allowed: bool,
    pub remaining: u64,
    pub retry_after: Wait,
    pub reset_after: Wait,
    /// The limit in force.
    pub limit: u64,
    pub shadow: bool,
    /// The time left to the ban that holds the rule, its own or its key's, whichever ends last.
    /// It is 0 without a ban, for a shadow, and for a ban that `PEEK` only foretells.
    pub ban_ms: u64,
    /// The time left to the ban of the whole key, or 0.
    pub key_ban_ms: u64,
    /// Whether a queued hit has booked the rule, so that `remaining` is 0 whatever is in use.
    pub is_booked: bool,
}

impl Decision {
    /// The index of the enforced rule that denies for longest, or else has least left; then of the
    /// one that is in use for longest; then of the first. `None` if all are shadows.
    #[inline]
    pub fn tightest(decisions: impl IntoIterator<Item = Self>) -> Option<usize> {
        let slack = |(_, it): &(usize, Self)| {
            let (wait, remaining) = match it.allowed {
                true => (Wait::NONE, it.remaining),
                false => (it.retry_after, 0),
            };
            (
                it.allowed,
                Reverse(wait),
                remaining,
                Reverse(it.reset_after),
            )
        };
        let enforced = decisions.into_iter().enumerate().filter(|it| !it.1.shadow);
        enforced.min_by_key(slack).map(|(index, _)| index)
    }

    /// Makes this the answer of a rule that is locked for `left`, as by a ban.
    pub(crate) fn lock(&mut self, left: Wait) {
        (self.allowed, self.remaining) = (false, 0);
        self.retry_after = self.retry_after.max(left);
        self.reset_after = self.reset_after.max(left);
    }

    /// Makes this denial foretell the ban that the real call would start, for `PEEK`.
    pub(crate) fn foretell(&mut self, ban: Wait) {
        self.retry_after = self.retry_after.max(ban);
    }

    /// The first four fields, inside an array that the caller has begun.
    #[inline(always)]
    pub(crate) fn reply(&self, host: &mut impl Host) {
        host.reply_integer(self.allowed.into());
        host.reply_integer(self.remaining as i64);
        host.reply_integer(self.retry_after.reply());
        host.reply_integer(self.reset_after.reply());
    }
}
