//! One rule of a policy, and its text.

use std::fmt;
use std::str::FromStr;

use super::units::{Duration, Window};
use super::{Id, Policy, Zone, period_end};
use crate::{Error, Result};

pub const DEFAULT_LEASE: u64 = 60_000;

/// To check a rule that was built by hand, parse its text.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: Option<String>,
    /// The limit in the rate.
    pub limit: u64,
    /// 0 for a `concurrent` rule. A month is 30 days here, and a year 365.
    pub window_ms: u64,
    pub algorithm: Algorithm,
    /// The setting `limit n`, which takes the place of the rate's.
    pub call_limit: Option<u64>,
    pub cost: Option<u64>,
    pub ban_ms: Option<u64>,
    /// What a ban may grow to, as in `ban 1m to 1d`. It needs `ban_ms`, and is no shorter.
    pub longest_ban_ms: Option<u64>,
    pub scope: Option<String>,
    pub shadow: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Algorithm {
    Log,
    Slide,
    Bucket {
        burst: Option<u64>,
    },
    Quota {
        /// 0 unless the window is in months or years.
        months: u32,
        /// `None` is UTC.
        zone: Option<Zone>,
        until_ms: Option<u64>,
    },
    Concurrent {
        lease_ms: u64,
    },
}

impl Rule {
    /// Bytes that are equal for rules which share a count.
    pub fn id(&self) -> Vec<u8> {
        Id::of(self).bytes().to_vec()
    }

    /// The limit that this rule asks for. An override may set another.
    #[inline]
    pub fn asked_limit(&self) -> u64 {
        self.call_limit.unwrap_or(self.limit)
    }

    /// For a quota: the end of the period that a first charge at `now_ms` would begin.
    pub fn period_end(&self, now_ms: u64) -> Option<u64> {
        let Algorithm::Quota {
            months,
            zone,
            until_ms,
        } = &self.algorithm
        else {
            return None;
        };
        Some(period_end(
            self.window_ms,
            *months,
            zone.as_ref(),
            *until_ms,
            now_ms,
        ))
    }

    #[inline]
    pub fn is_rate(&self) -> bool {
        !matches!(self.algorithm, Algorithm::Concurrent { .. })
    }
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Policy::parse(text)?.only_rule().cloned()
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.name {
            write!(f, "{name}=")?;
        }
        let (limit, ms) = (self.limit, self.window_ms);
        let window = Window { ms, months: 0 };
        match &self.algorithm {
            Algorithm::Log => write!(f, "{limit}/{window}")?,
            Algorithm::Slide => write!(f, "{limit}/{window} slide")?,
            Algorithm::Bucket { burst } => {
                write!(f, "{limit}/{window} bucket")?;
                setting(f, "burst", *burst)?;
            }
            &Algorithm::Quota {
                months,
                ref zone,
                until_ms,
            } => {
                write!(f, "{limit}/{} quota", Window { ms, months })?;
                setting(f, "in", zone.as_ref())?;
                setting(f, "until", until_ms.map(|ms| ms as f64 / 1000.0))?;
            }
            &Algorithm::Concurrent { lease_ms } => {
                write!(f, "{limit} concurrent")?;
                let lease = (lease_ms != DEFAULT_LEASE).then_some(Duration(lease_ms));
                setting(f, "lease", lease)?;
            }
        }
        setting(f, "limit", self.call_limit)?;
        setting(f, "cost", self.cost)?;
        setting(f, "ban", self.ban_ms.map(Duration))?;
        setting(f, "to", self.longest_ban_ms.map(Duration))?;
        setting(f, "on", self.scope.as_ref())?;
        f.write_str(if self.shadow { " shadow" } else { "" })
    }
}

fn setting(f: &mut fmt::Formatter, word: &str, value: Option<impl fmt::Display>) -> fmt::Result {
    value.map_or(Ok(()), |value| write!(f, " {word} {value}"))
}
