//! Numbers for arguments.

use arbitrary::Arbitrary;

/// In Unix milliseconds.
pub const LATEST_TIME: u64 = 99_999_999_999_999;

/// Small numbers and those at the limit are rare among random ones.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Number {
    Small(u8),
    Shifted(u8, u8),
    BelowMost(u8),
    Any(u64),
}

impl Number {
    pub fn up_to(self, most: u64) -> u64 {
        match self {
            Self::Small(number) => number.into(),
            Self::Shifted(number, bits) => (u64::from(number) << (bits % 56)).min(most),
            Self::BelowMost(distance) => most - u64::from(distance),
            Self::Any(number) => number % (most + 1),
        }
    }
}

/// Milliseconds, written as seconds.
pub fn seconds(ms: u64) -> String {
    format!("{}.{:03}", ms / 1000, ms % 1000)
}
