//! One rule: its text for the module, and the settings that only the client needs.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use rl_core::{MAX_COUNT, policy};

use super::{Algorithm, OnError, Rate, names};
use crate::Error;

/// How far ahead the module takes the end of a quota's period.
const FARTHEST_PERIOD_END: Duration = Duration::from_secs(366 * 86_400);

/// One rule of a policy. It is cheap to clone, and what its methods set is checked when it joins
/// [`Rules`](crate::Rules) or a layer.
///
/// ```
/// use redis_rl::{Algorithm, Rule};
/// use std::time::Duration;
///
/// let login = Rule::new("login=5/minute ban 15m")?;
/// let same = Rule::new("5/minute")?.name("login").ban(Duration::from_secs(900));
/// assert_eq!(login.text(), same.text());
///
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
    /// The rate as it was written, with single spaces.
    pub(super) written_rate: String,
    rate: Rate,
    name: Option<String>,
    scope: Option<String>,
    algorithm: Option<Algorithm>,
    limit: Option<u64>,
    burst: Option<u64>,
    ban: Option<Duration>,
    pub lease: Option<Duration>,
    zone: Option<String>,
    period_end: Option<SystemTime>,
    shadow: bool,
    pub on_error: Option<OnError>,
    compiled: OnceLock<Compiled>,
}

/// A rule's text and id. Both leave out the scope and the cost, which can differ for each request.
#[derive(Clone, Debug)]
struct Compiled {
    text: String,
    /// Equal for rules that share a count.
    id: Result<Vec<u8>, Error>,
}

impl Rule {
    /// One rule as a policy writes it: `100/minute`, `paid=50000/month quota`, `8 concurrent`.
    /// `Rule::from` takes a [`Rate`] made of numbers.
    pub fn new(text: &str) -> Result<Self, Error> {
        Ok(Self::parsed(&text.parse()?, text))
    }

    pub(super) fn parsed(rule: &policy::Rule, text: &str) -> Self {
        let written_rate = written_rate(text);
        let mut spec = Spec {
            name: rule.name.clone(),
            scope: rule.scope.clone(),
            limit: rule.call_limit,
            ban: rule.ban_ms.map(Duration::from_millis),
            shadow: rule.shadow,
            ..Spec::new(Rate::of(rule, &written_rate), written_rate)
        };
        match &rule.algorithm {
            policy::Algorithm::Log => {}
            policy::Algorithm::Slide => spec.algorithm = Some(Algorithm::Slide),
            policy::Algorithm::Bucket { burst } => {
                (spec.algorithm, spec.burst) = (Some(Algorithm::Bucket), *burst);
            }
            policy::Algorithm::Quota { zone, until_ms, .. } => {
                spec.algorithm = Some(Algorithm::Quota);
                spec.zone = zone.as_ref().map(ToString::to_string);
                spec.period_end =
                    until_ms.map(|ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms));
            }
            policy::Algorithm::Concurrent { lease_ms } => {
                spec.lease = Some(Duration::from_millis(*lease_ms));
            }
        }
        Self {
            spec: Arc::new(spec),
            cost: rule.cost.unwrap_or(1),
        }
    }

    /// How to count. The default is [`Algorithm::Log`].
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        self.change(|spec| spec.algorithm = Some(algorithm))
    }

    /// Names the rule in costs, refusals and metrics. A named rule keeps its count when its limit
    /// changes. Any text will do.
    pub fn name(self, name: impl Into<String>) -> Self {
        self.change(|spec| spec.name = Some(names::name(&name.into())))
    }

    /// Gives the rule a count of its own for a group of routes or calls. Any text will do.
    pub fn scope(self, scope: &str) -> Self {
        self.change(|spec| spec.scope = Some(names::scope(scope)))
    }

    /// The scope that a per-route layer gives this rule on one route, to peek at its count or reset
    /// it: `route("POST", "/users/{id}")`.
    pub fn route(self, method: &str, template: &str) -> Self {
        let route = names::route(&method.trim().to_ascii_uppercase(), template);
        self.change(|spec| spec.scope = Some(route))
    }

    /// This limit in place of the rate's, on the same count: for limits that depend on the caller.
    pub fn limit(self, limit: u64) -> Self {
        self.change(|spec| spec.limit = Some(limit))
    }

    /// The most that an [`Algorithm::Bucket`] admits at once. The default is the limit.
    pub fn burst(self, burst: u64) -> Self {
        self.change(|spec| spec.burst = Some(burst))
    }

    /// After a denial, goes on denying that identity for `length`.
    pub fn ban(self, length: Duration) -> Self {
        self.change(|spec| spec.ban = Some(length))
    }

    /// How long a `concurrent` rule's slot outlasts its last renewal. The default is a minute.
    pub fn lease(self, length: Duration) -> Self {
        self.change(|spec| spec.lease = Some(length))
    }

    /// The time zone whose calendar an [`Algorithm::Quota`] follows: `Asia/Tokyo`, or `+09:00`.
    pub fn zone(self, zone: &str) -> Self {
        self.change(|spec| spec.zone = Some(zone.trim().into()))
    }

    /// Ends the period of an [`Algorithm::Quota`] at `end`, such as a customer's billing date.
    /// Further periods follow it by the calendar.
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

    /// The units that a hit takes. The default is 1. A `concurrent` rule takes one slot regardless.
    pub fn cost(mut self, cost: u64) -> Self {
        // The module would answer more with an error, and the outage policy could then allow it.
        self.cost = cost.min(MAX_COUNT);
        self
    }

    /// The limit and the window that the rule was written with.
    pub fn rate(&self) -> Rate {
        self.spec.rate
    }

    /// The name, as the module knows it.
    pub fn get_name(&self) -> Option<&str> {
        self.spec.name.as_deref()
    }

    /// The scope, as the module knows it.
    pub fn get_scope(&self) -> Option<&str> {
        self.spec.scope.as_deref()
    }

    /// Whether this is a [`shadow`](Self::shadow) rule.
    pub fn is_shadow(&self) -> bool {
        self.spec.shadow
    }

    /// Whether the rule counts slots, like `8 concurrent`.
    pub fn is_concurrent(&self) -> bool {
        self.spec.rate.window_ms == 0
    }

    /// The whole rule, as the commands take it.
    pub fn text(&self) -> String {
        self.text_in(self.get_scope()).into_owned()
    }

    pub(crate) fn text_in(&self, scope: Option<&str>) -> Cow<'_, str> {
        let mut text = Cow::from(&self.compiled().text);
        if let Some(scope) = scope {
            text = [&text, " on ", scope].concat().into();
        }
        if self.cost != 1 && !self.is_concurrent() {
            text = format!("{text} cost {}", self.cost).into();
        }
        text
    }

    /// The name or, without one, the rate as it was written. `Display` gives the same.
    pub fn label(&self) -> &str {
        self.get_name().unwrap_or(&self.spec.written_rate)
    }

    /// The limit in force, unless an operator has overridden it.
    pub(crate) fn own_limit(&self) -> u64 {
        self.spec.limit.unwrap_or(self.spec.rate.limit)
    }

    /// Whether the two would share a count in one key and scope.
    pub(crate) fn counts_with(&self, other: &Self) -> bool {
        self.compiled().id.as_ref().ok() == other.compiled().id.as_ref().ok()
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let fault = |cause| Err(Error::Invalid(format!("bad rule {self}: {cause}")));
        let spec = &self.spec;
        if self.get_name() == Some("") || self.get_scope() == Some("") {
            return fault("its name or scope is empty");
        }
        if spec.period_end > Some(SystemTime::now() + FARTHEST_PERIOD_END) {
            return fault("the period must end within 366 days");
        }
        // On its own, so that text from a user's profile can't add settings to the rule.
        if let Some(zone) = &spec.zone {
            zone.parse::<policy::Zone>()?;
        }
        self.compiled().id.as_ref().map(drop).map_err(Error::clone)
    }

    fn compiled(&self) -> &Compiled {
        self.spec.compiled.get_or_init(|| {
            let text = self.spec.text();
            let id = text.parse().map(|rule: policy::Rule| rule.id());
            let id = id.map_err(Error::from);
            Compiled { text, id }
        })
    }

    fn change(mut self, change: impl FnOnce(&mut Spec)) -> Self {
        let spec = Arc::make_mut(&mut self.spec);
        spec.compiled.take();
        change(spec);
        self
    }
}

impl Spec {
    fn new(rate: Rate, written_rate: String) -> Self {
        Self {
            written_rate,
            rate,
            name: None,
            scope: None,
            algorithm: None,
            limit: None,
            burst: None,
            ban: None,
            lease: None,
            zone: None,
            period_end: None,
            shadow: false,
            on_error: None,
            compiled: OnceLock::new(),
        }
    }

    fn text(&self) -> String {
        let unix_seconds = |end: SystemTime| {
            let time = end.duration_since(SystemTime::UNIX_EPOCH);
            let time = time.unwrap_or_default();
            format!("{}.{:09}", time.as_secs(), time.subsec_nanos())
        };
        let whole_ms = |length: Duration| format!("{}ms", length.as_millis());
        // So that adding `shadow()` is all it takes to try out a rule that bans.
        let ban = self.ban.filter(|_| !self.shadow);
        let settings = [
            ("", self.algorithm.map(|algorithm| algorithm.name().into())),
            ("limit ", self.limit.map(|limit| limit.to_string())),
            ("burst ", self.burst.map(|burst| burst.to_string())),
            ("ban ", ban.map(whole_ms)),
            ("lease ", self.lease.map(whole_ms)),
            ("in ", self.zone.clone()),
            ("until ", self.period_end.map(unix_seconds)),
            ("", self.shadow.then(|| "shadow".into())),
        ];
        let mut text = self.name.clone().map_or(String::new(), |name| name + "=");
        text.push_str(&self.written_rate);
        for (word, value) in settings {
            if let Some(value) = value {
                text.extend([" ", word, &value]);
            }
        }
        text
    }
}

/// The rate as it was written: the shortest run of words after the name that parses as a rule.
fn written_rate(rule: &str) -> String {
    let unnamed = rule.split_once('=').map_or(rule, |(_, rest)| rest);
    let mut rate = String::new();
    for word in unnamed.split_whitespace() {
        rate.push_str(word);
        if rate.parse::<policy::Rule>().is_ok() {
            break;
        }
        rate.push(' ');
    }
    rate
}

impl From<Rate> for Rule {
    fn from(rate: Rate) -> Self {
        let spec = Arc::new(Spec::new(rate, rate.to_string()));
        Self { spec, cost: 1 }
    }
}

impl fmt::Display for Rule {
    /// The name or, without one, the rate as it was written: a label for metrics.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.label())
    }
}
