//! One limit and how it is enforced.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::rate::{MAX_MS, MAX_UNITS, Rate};
use super::route_name;
use crate::Error;

/// How a rule counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Algorithm {
    /// An exact sliding window (`RL.FIXED`).
    #[default]
    Log,
    /// An estimated sliding window, for large limits in constant memory (`RL.SLIDE`).
    Slide,
    /// A token bucket, for bursts and pacing (`RL.BUCKET`).
    Bucket,
    /// A calendar period in UTC, or one that the application ends (`RL.QUOTA`).
    Quota,
}

impl Algorithm {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Slide => "slide",
            Self::Bucket => "bucket",
            Self::Quota => "quota",
        }
    }
}

impl FromStr for Algorithm {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        [Self::Log, Self::Slide, Self::Bucket, Self::Quota]
            .into_iter()
            .find(|algorithm| text.trim().eq_ignore_ascii_case(algorithm.name()))
            .ok_or_else(|| {
                Error::Invalid(format!(
                    "bad algorithm {text:?}: expected log, slide, bucket or quota"
                ))
            })
    }
}

/// What becomes of a hit that Redis doesn't answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnError {
    /// It is allowed.
    #[default]
    Allow,
    /// It is refused; the layer answers 503.
    Deny,
}

/// A rate and its options. It is cheap to clone, and checked when it joins [`Rules`](crate::Rules)
/// or a layer.
///
/// ```
/// use redis_rl::{Algorithm, Rule};
/// use std::time::Duration;
///
/// let login = Rule::new("5/minute")?.name("login").ban(Duration::from_secs(900));
/// let paced = Rule::new("10/second")?.algorithm(Algorithm::Bucket).burst(1);
/// # Ok::<(), redis_rl::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Rule {
    pub(crate) spec: Arc<Spec>,
    pub(crate) cost: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub rate: Rate,
    pub algorithm: Algorithm,
    pub name: Option<String>,
    pub route: Option<String>,
    pub burst: Option<u64>,
    pub ban: Option<Duration>,
    pub period_end: Option<SystemTime>,
    pub on_error: Option<OnError>,
    pub shadow: bool,
}

impl Rule {
    /// A rule for a [`Rate`] as people write it. `Rule::from` takes one made of numbers.
    pub fn new(rate: &str) -> Result<Self, Error> {
        rate.parse::<Rate>().map(Self::from)
    }

    /// How to count. The default is [`Algorithm::Log`].
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        self.change(|spec| spec.algorithm = algorithm)
    }

    /// Gives the rule a count of its own, and names it in costs and metrics.
    pub fn name(self, name: impl Into<String>) -> Self {
        self.change(|spec| spec.name = Some(name.into()))
    }

    /// Names the count that a per-route layer keeps for this rule on one route, to peek at it or
    /// reset it: `route("POST", "/users/{id}")`.
    pub fn route(self, method: &str, template: &str) -> Self {
        let route = route_name(&method.trim().to_ascii_uppercase(), template);
        self.change(|spec| spec.route = Some(route))
    }

    /// The most that an [`Algorithm::Bucket`] admits at once. The default is the limit.
    pub fn burst(self, burst: u64) -> Self {
        self.change(|spec| spec.burst = Some(burst))
    }

    /// After a denial, goes on denying that identity for `length`.
    pub fn ban(self, length: Duration) -> Self {
        self.change(|spec| spec.ban = Some(length))
    }

    /// Ends the period of an [`Algorithm::Quota`] at `end`, such as a customer's billing date.
    /// Should `end` pass before it is replaced, periods of the rate's window follow it.
    pub fn period_end(self, end: SystemTime) -> Self {
        self.change(|spec| spec.period_end = Some(end))
    }

    /// Overrides the limiter's outage policy.
    pub fn on_error(self, policy: OnError) -> Self {
        self.change(|spec| spec.on_error = Some(policy))
    }

    /// Counts and reports, but never refuses or bans: for trying a limit on real traffic.
    pub fn shadow(self) -> Self {
        self.change(|spec| spec.shadow = true)
    }

    /// The units that a hit takes. The default is 1.
    pub fn cost(mut self, cost: u64) -> Self {
        // The module would answer more with an error, and the outage policy could then allow it.
        self.cost = cost.min(MAX_UNITS);
        self
    }

    /// The limit and the window.
    pub fn rate(&self) -> Rate {
        self.spec.rate
    }

    /// Whether this is a [`shadow`](Self::shadow) rule.
    pub fn is_shadow(&self) -> bool {
        self.spec.shadow
    }

    fn change(mut self, change: impl FnOnce(&mut Spec)) -> Self {
        change(Arc::make_mut(&mut self.spec));
        self
    }

    /// The ban that a denial sets.
    pub(crate) fn enforced_ban(&self) -> Option<Duration> {
        self.spec.ban.filter(|_| !self.spec.shadow)
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        match self.spec.fault() {
            Some(cause) => Err(Error::Invalid(format!("bad rule {self}: {cause}"))),
            None => Ok(()),
        }
    }
}

impl Spec {
    fn fault(&self) -> Option<&'static str> {
        let longest = Duration::from_millis(MAX_MS);
        if self.name.as_deref() == Some("") {
            return Some("the name is empty");
        }
        if let Some(burst) = self.burst {
            if self.algorithm != Algorithm::Bucket {
                return Some("a burst needs Algorithm::Bucket");
            }
            if !(1..=MAX_UNITS).contains(&burst) {
                return Some("the burst must be from 1 to 2^53 - 1");
            }
            let Rate {
                limit, window_ms, ..
            } = self.rate;
            let product = |a: u64, b: u64| u128::from(a) * u128::from(b);
            if limit > 0 && product(burst, window_ms) > product(limit, MAX_MS) {
                return Some("the burst would take more than 366 days to refill");
            }
        }
        if let Some(ban) = self.ban
            && !(Duration::from_millis(1)..=longest).contains(&ban)
        {
            return Some("the ban must be from 1 ms to 366 days");
        }
        if let Some(end) = self.period_end {
            if self.algorithm != Algorithm::Quota {
                return Some("a period end needs Algorithm::Quota");
            }
            if end > SystemTime::now() + longest {
                return Some("the period must end within 366 days");
            }
        }
        None
    }
}

impl From<Rate> for Rule {
    fn from(rate: Rate) -> Self {
        let spec = Arc::new(Spec {
            rate,
            algorithm: Algorithm::default(),
            name: None,
            route: None,
            burst: None,
            ban: None,
            period_end: None,
            on_error: None,
            shadow: false,
        });
        Self { spec, cost: 1 }
    }
}

impl fmt::Display for Rule {
    /// The name or, without one, the rate: a label for metrics.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.spec.name {
            Some(name) => f.write_str(name),
            None => self.spec.rate.fmt(f),
        }
    }
}

/// A [`Rule`], or a rate to make one of.
pub trait IntoRule {
    /// Fails on a bad rate.
    fn into_rule(self) -> Result<Rule, Error>;
}

impl IntoRule for Rule {
    fn into_rule(self) -> Result<Rule, Error> {
        Ok(self)
    }
}

impl IntoRule for Rate {
    fn into_rule(self) -> Result<Rule, Error> {
        Ok(self.into())
    }
}

impl<T: AsRef<str>> IntoRule for T {
    fn into_rule(self) -> Result<Rule, Error> {
        Rule::new(self.as_ref())
    }
}
