//! One rule: its text for the module, and the settings that only a client needs.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use rl_core::{MAX_COUNT, MAX_DURATION, policy};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Algorithm, Missing, OnError, Rate, names};
use crate::setting::seconds_text;
use crate::{Error, Result};

/// One rule of a policy. It is cheap to clone, and what its methods set is checked when it joins
/// [`Rules`](crate::Rules) or a guard.
///
/// ```
/// # use rl_client_core::{Algorithm, Rule};
/// use std::time::Duration;
///
/// let login = Rule::new("login=5/minute ban 15m")?;
/// let same = Rule::new("5/minute")?.name("login").ban(Duration::from_secs(900));
/// assert_eq!(login.text(), same.text());
///
/// let paced = Rule::new("10/second")?.algorithm(Algorithm::Bucket).burst(1);
/// # Ok::<(), rl_client_core::Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Rule {
    spec: Arc<Spec>,
    cost: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Spec {
    /// The rate as it was written, with single spaces.
    written_rate: String,
    rate: Rate,
    name: Option<String>,
    /// The name as it was given, if a policy can't hold that.
    written_name: Option<String>,
    scope: Option<String>,
    algorithm: Option<Algorithm>,
    limit: Option<u64>,
    burst: Option<u64>,
    ban_ms: Option<u64>,
    longest_ban_ms: Option<u64>,
    lease_ms: Option<u64>,
    zone: Option<String>,
    period_end_ms: Option<u64>,
    shadow: bool,
    missing: Missing,
    on_error: Option<OnError>,
    #[serde(skip)]
    compiled: OnceLock<Compiled>,
}

/// What is worked out from a [`Spec`], once.
#[derive(Clone, Debug)]
struct Compiled {
    /// Without what can differ for each hit: the scope, cost, limit and period's end.
    text: String,
    text_hash: u64,
    /// Equal for rules that share a count.
    id_hash: u64,
    parsed: Result<policy::Rule>,
}

impl Rule {
    /// One rule as a policy writes it: `100/minute`, `paid=50000/month quota`, `8 concurrent`.
    /// `Rule::from` takes a [`Rate`] made of numbers.
    pub fn new(text: &str) -> Result<Self> {
        Ok(Self::parsed(&text.parse()?, text))
    }

    pub(super) fn parsed(rule: &policy::Rule, text: &str) -> Self {
        let written_rate = written_rate(text);
        let mut spec = Spec {
            name: rule.name.clone(),
            scope: rule.scope.clone(),
            limit: rule.call_limit,
            ban_ms: rule.ban_ms,
            longest_ban_ms: rule.longest_ban_ms,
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
                spec.period_end_ms = *until_ms;
            }
            policy::Algorithm::Concurrent { lease_ms } => spec.lease_ms = Some(*lease_ms),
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
        let written = name.into();
        let fitted = names::name(&written);
        self.change(|spec| {
            spec.written_name = (written != fitted).then_some(written);
            spec.name = Some(fitted);
        })
    }

    /// Gives the rule a count of its own for a group of routes or calls. Any text will do.
    pub fn scope(self, scope: &str) -> Self {
        self.change(|spec| spec.scope = Some(names::scope(scope)))
    }

    /// The scope that a route's guard gives this rule, to peek at its count or reset it:
    /// `route("POST", "/users/{id}")`.
    pub fn route(self, method: &str, template: &str) -> Self {
        self.change(|spec| spec.scope = Some(names::route(method, template)))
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
        self.change(|spec| (spec.ban_ms, spec.longest_ban_ms) = (Some(whole_ms(length)), None))
    }

    /// A ban of `first`, which doubles up to `longest` for an identity that is soon banned again.
    pub fn growing_ban(self, first: Duration, longest: Duration) -> Self {
        (self.ban(first)).change(|spec| spec.longest_ban_ms = Some(whole_ms(longest)))
    }

    /// How long a `concurrent` rule's slot outlasts its last renewal. The default is a minute.
    pub fn lease(self, length: Duration) -> Self {
        self.change(|spec| spec.lease_ms = Some(whole_ms(length)))
    }

    /// The time zone whose calendar an [`Algorithm::Quota`] follows: `Asia/Tokyo`, or `+09:00`.
    pub fn zone(self, zone: &str) -> Self {
        self.change(|spec| spec.zone = Some(zone.trim().into()))
    }

    /// Ends the period of an [`Algorithm::Quota`] at `end`, such as a customer's billing date.
    /// Further periods follow it by the calendar.
    pub fn period_end(self, end: SystemTime) -> Self {
        let since_epoch = end
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        let rounded = since_epoch.saturating_add(Duration::from_micros(500));
        self.change(|spec| spec.period_end_ms = Some(whole_ms(rounded)))
    }

    /// Overrides the limiter's outage policy.
    pub fn on_error(self, policy: OnError) -> Self {
        self.change(|spec| spec.on_error = Some(policy))
    }

    /// What a guard does with a request that lacks the rule's identity.
    pub fn missing(self, missing: Missing) -> Self {
        self.change(|spec| spec.missing = missing)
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

    fn change(mut self, change: impl FnOnce(&mut Spec)) -> Self {
        let spec = Arc::make_mut(&mut self.spec);
        spec.compiled.take();
        change(spec);
        self
    }
}

/// What a rule is set to.
impl Rule {
    /// The limit and the window that the rule was written with.
    pub fn rate(&self) -> Rate {
        self.spec.rate
    }

    /// The name, as the module knows it.
    pub fn get_name(&self) -> Option<&str> {
        self.spec.name.as_deref()
    }

    /// The name, as it was given.
    pub fn written_name(&self) -> Option<&str> {
        self.spec.written_name.as_deref().or(self.get_name())
    }

    /// The name or, without one, the rate as it was written. `Display` gives the same.
    pub fn label(&self) -> &str {
        self.written_name().unwrap_or(&self.spec.written_rate)
    }

    /// The scope, as the module knows it.
    pub fn get_scope(&self) -> Option<&str> {
        self.spec.scope.as_deref()
    }

    /// `None` for a `concurrent` rule.
    pub fn get_algorithm(&self) -> Option<Algorithm> {
        let implied = self.spec.burst.map(|_| Algorithm::Bucket);
        (!self.is_concurrent()).then(|| self.spec.algorithm.or(implied).unwrap_or_default())
    }

    /// The limit in force, unless an operator has overridden it.
    pub fn get_limit(&self) -> u64 {
        self.spec.limit.unwrap_or(self.spec.rate.limit)
    }

    /// The units that a hit takes.
    pub fn get_cost(&self) -> u64 {
        if self.is_concurrent() { 1 } else { self.cost }
    }

    /// The rule's own outage policy.
    pub fn get_on_error(&self) -> Option<OnError> {
        self.spec.on_error
    }

    /// What a guard does with a request that lacks the rule's identity.
    pub fn get_missing(&self) -> Missing {
        self.spec.missing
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
        let mut text = String::new();
        self.write(&mut text, None, None, None);
        match self.get_cost() {
            1 => text,
            cost => format!("{text} cost {cost}"),
        }
    }

    /// Appends the rule without its cost. A hit's limit and period's end replace the rule's own,
    /// and its route stands in for a scope.
    pub(crate) fn write(
        &self,
        text: &mut String,
        route: Option<&str>,
        limit: Option<u64>,
        period_end_ms: Option<u64>,
    ) {
        text.push_str(&self.compiled().text);
        if let Some(limit) = limit.or(self.spec.limit) {
            text.extend([" limit ", itoa::Buffer::new().format(limit)]);
        }
        if let Some(end) = period_end_ms.or(self.spec.period_end_ms) {
            text.extend([" until ", &seconds_text(end)]);
        }
        if let Some(scope) = self.get_scope().or(route) {
            text.extend([" on ", scope]);
        }
    }

    pub(super) fn written_rate(&self) -> &str {
        &self.spec.written_rate
    }

    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.written_name() == Some(name) || self.get_name() == Some(name)
    }

    pub(crate) fn is_quota(&self) -> bool {
        self.spec.algorithm == Some(Algorithm::Quota)
    }

    pub(crate) fn bans(&self) -> bool {
        self.spec.ban_ms.is_some() && !self.spec.shadow
    }

    /// Whether the module would refuse some limits for this rule.
    pub(crate) fn bounds_its_limit(&self) -> bool {
        self.is_concurrent() || self.spec.burst.is_some()
    }

    /// The most that it admits at once under this limit.
    pub(crate) fn capacity(&self, limit: u64) -> u64 {
        self.spec.burst.unwrap_or(limit)
    }

    pub(crate) fn period_end_ms(&self) -> Option<u64> {
        self.spec.period_end_ms
    }

    pub(crate) fn window_ms(&self) -> u64 {
        self.spec.rate.window_ms
    }

    /// Equal for rules that share a count in one key and scope.
    pub(crate) fn id_hash(&self) -> u64 {
        self.compiled().id_hash
    }

    pub(crate) fn text_hash(&self) -> u64 {
        self.compiled().text_hash
    }

    pub(crate) fn is_twin_of(&self, other: &Self) -> bool {
        self.id_hash() == other.id_hash() && self.get_scope() == other.get_scope()
    }

    /// The rule as the module reads it, without its scope and cost.
    pub(crate) fn terms(&self) -> Option<&policy::Rule> {
        self.compiled().parsed.as_ref().ok()
    }

    /// Fails on whatever the module would refuse at any time.
    pub fn validate(&self) -> Result<()> {
        if self.get_name() == Some("") || self.get_scope() == Some("") {
            return Err(Error::invalid(format_args!(
                "bad rule {self}: its name or scope is empty"
            )));
        }
        // On its own, so that text from a user's profile can't add settings to the rule.
        if let Some(zone) = &self.spec.zone {
            zone.parse::<policy::Zone>()?;
        }
        self.compiled()
            .parsed
            .as_ref()
            .map(drop)
            .map_err(Error::clone)
    }

    fn compiled(&self) -> &Compiled {
        self.spec.compiled.get_or_init(|| self.spec.compile())
    }
}

impl Spec {
    fn new(rate: Rate, written_rate: String) -> Self {
        Self {
            written_rate,
            rate,
            name: None,
            written_name: None,
            scope: None,
            algorithm: None,
            limit: None,
            burst: None,
            ban_ms: None,
            longest_ban_ms: None,
            lease_ms: None,
            zone: None,
            period_end_ms: None,
            shadow: false,
            missing: Missing::default(),
            on_error: None,
            compiled: OnceLock::new(),
        }
    }

    fn compile(&self) -> Compiled {
        let duration = |ms: u64| format!("{ms}ms");
        // So that adding `shadow()` is all it takes to try out a rule that bans.
        let ban = |ms: Option<u64>| ms.filter(|_| !self.shadow).map(duration);
        let mut text = self.name.clone().map_or(String::new(), |name| name + "=");
        text.push_str(&self.written_rate);
        append(&mut text, "", self.algorithm.map(Algorithm::name));
        append(&mut text, "burst ", self.burst);
        append(&mut text, "ban ", ban(self.ban_ms));
        append(&mut text, "to ", ban(self.longest_ban_ms));
        append(&mut text, "lease ", self.lease_ms.map(duration));
        append(&mut text, "in ", self.zone.as_ref());
        append(&mut text, "", self.shadow.then_some("shadow"));

        let mut whole = text.clone();
        append(&mut whole, "limit ", self.limit);
        append(&mut whole, "until ", self.period_end_ms.map(seconds_text));
        let parsed = whole.parse::<policy::Rule>().map_err(Error::from);
        Compiled {
            text_hash: xxh3_64(whole.as_bytes()),
            id_hash: parsed.as_ref().map_or(0, |rule| xxh3_64(&rule.id())),
            text,
            parsed,
        }
    }
}

fn append(text: &mut String, word: &str, value: Option<impl ToString>) {
    if let Some(value) = value {
        text.extend([" ", word, &value.to_string()]);
    }
}

fn whole_ms(length: Duration) -> u64 {
    length.as_millis().try_into().unwrap_or(u64::MAX)
}

/// The module takes the end of a quota's period only so far ahead.
pub(crate) fn check_period_end(end_ms: Option<u64>, unix_ms: u64) -> Result<()> {
    match end_ms > Some(unix_ms.saturating_add(MAX_DURATION)) {
        true => Err(Error::invalid(
            "`period_end`, or a rule's until, must be within the next 366 days",
        )),
        false => Ok(()),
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
