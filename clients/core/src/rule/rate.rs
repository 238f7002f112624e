//! A limit per window, as numbers.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use rl_core::policy;
use serde::{Deserialize, Serialize};

use crate::Error;

/// A limit per window: `100/minute`, `100 per minute`, `5/10s`, `1000 / 2 Hours`.
///
/// ```
/// # use std::time::Duration;
/// let rate: rl_client_core::Rate = "5/10s".parse()?;
/// assert_eq!((rate.limit(), rate.window()), (5, Duration::from_secs(10)));
/// # Ok::<(), rl_client_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    pub(super) limit: u64,
    pub(super) window_ms: u64,
    /// Zero unless the window was given in months or years.
    pub(super) months: u32,
}

impl Rate {
    /// A limit of at most 2^53 - 1, per window of whole milliseconds from 1 ms to 366 days.
    pub fn new(limit: u64, window: Duration) -> Result<Self, Error> {
        format!("{limit}/{}", exact(window)).parse()
    }

    /// The units allowed per window.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// The window, with 30 days to a month and 365 to a year. It is zero for a `concurrent` rule.
    pub fn window(&self) -> Duration {
        Duration::from_millis(self.window_ms)
    }

    /// `written` is the rule's rate without its name and settings.
    pub(super) fn of(rule: &policy::Rule, written: &str) -> Self {
        // Only a quota remembers that its window was given in months.
        let as_quota = format!("{written} quota").parse::<policy::Rule>();
        let months = match as_quota.map(|quota| quota.algorithm) {
            Ok(policy::Algorithm::Quota { months, .. }) => months,
            _ => 0,
        };
        Self {
            limit: rule.limit,
            window_ms: rule.window_ms,
            months,
        }
    }
}

/// A duration as a policy spells it, without rounding: the parser judges what is too fine.
fn exact(duration: Duration) -> String {
    match (duration.as_millis(), duration.subsec_nanos() % 1_000_000) {
        (ms, 0) => format!("{ms}ms"),
        (ms, nanos) => format!("{ms}.{nanos:06}ms"),
    }
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let rule = super::Rule::new(text)?;
        let words = text.split_whitespace();
        if rule.is_concurrent() || !words.eq(rule.written_rate().split(' ')) {
            return Err(Error::Invalid(format!(
                "bad rate {text:?}: write a limit and a window alone, such as 100/minute"
            )));
        }
        Ok(rule.rate())
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = self.limit;
        match (self.months, self.window_ms) {
            (0, 0) => write!(f, "{limit} concurrent"),
            (0, ms) => {
                let rule = format!("{limit}/{ms}ms").parse::<policy::Rule>();
                rule.map_err(|_| fmt::Error)?.fmt(f)
            }
            (1, _) => write!(f, "{limit}/month"),
            (12, ms) if ms > 360 * 86_400_000 => write!(f, "{limit}/year"),
            (months, _) => write!(f, "{limit}/{months}mo"),
        }
    }
}
