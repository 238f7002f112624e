//! A node's limit as rules, and the protocol's units.

use std::sync::Arc;

use anyhow::{Result, bail};
use rl_client_core::{OnError, Rule, Rules};
use rl_core::policy::parse_duration;

use super::counts::NodeCounts;
use super::messages::Unit;

const DAY: u64 = 86_400;
/// Each with its name and its seconds, as a rule's window has them.
const UNITS: [(Unit, &str, u64); 7] = [
    (Unit::Second, "second", 1),
    (Unit::Minute, "minute", 60),
    (Unit::Hour, "hour", 3600),
    (Unit::Day, "day", DAY),
    (Unit::Week, "week", 7 * DAY),
    (Unit::Month, "month", 30 * DAY),
    (Unit::Year, "year", 365 * DAY),
];
const UNIT_NAMES: &str = "second, minute, hour, day, week, month or year";

#[derive(Clone)]
pub struct Limit {
    pub kind: Kind,
    /// What `replaces` knows it by. It may be empty.
    pub name: String,
    pub replaces: Vec<String>,
    pub counts: Arc<NodeCounts>,
}

#[derive(Clone)]
pub enum Kind {
    /// Its rule counts nothing, and only serves to ask for a ban.
    Unlimited(Rules),
    /// One quota, which also takes reports of use and gives costs back.
    RateLimit(Rules),
    Policy(Rules),
}

/// What each rule of a limit is set to.
#[derive(Clone, Copy)]
pub struct Defaults {
    pub on_error: OnError,
    pub shadow: bool,
}

impl Kind {
    pub fn unlimited(defaults: Defaults) -> Result<Self> {
        let rules = defaults.rules(&format!("requests={}/second quota", u32::MAX))?;
        Ok(Self::Unlimited(rules))
    }

    pub fn rate_limit(requests: u64, unit: Unit, defaults: Defaults) -> Result<Self> {
        let Some((_, unit, _)) = UNITS.iter().find(|(it, ..)| *it == unit) else {
            bail!("a rate_limit needs a unit: {UNIT_NAMES}");
        };
        // With a name, a rule keeps its count when its limit changes.
        let rules = defaults.rules(&format!("requests={requests}/{unit} quota"))?;
        Ok(Self::RateLimit(rules))
    }

    pub fn policy(text: &str, defaults: Defaults) -> Result<Self> {
        defaults.rules(text).map(Self::Policy)
    }

    pub fn rules(&self) -> Option<&Rules> {
        match self {
            Self::Unlimited(_) => None,
            Self::RateLimit(rules) | Self::Policy(rules) => Some(rules),
        }
    }
}

impl Defaults {
    fn rules(self, policy: &str) -> Result<Rules> {
        let written: Rules = policy.parse()?;
        let set = |rule: &Rule| match rule.clone().on_error(self.on_error) {
            rule if self.shadow => rule.shadow(),
            rule => rule,
        };
        Ok(Rules::new(written.iter().map(set))?)
    }
}

/// Generated files give an unlimited `rate_limit` the unit `UNKNOWN`, or an empty one.
pub fn unit_named(name: &str) -> Result<Unit> {
    let ms = parse_duration(&format!("1 {name}")).ok();
    match ms.map_or(Unit::Unknown, |ms| unit_of(ms.into())) {
        _ if name.is_empty() || name.eq_ignore_ascii_case("unknown") => Ok(Unit::Unknown),
        Unit::Unknown => bail!("bad unit {name:?}: expected {UNIT_NAMES}"),
        unit => Ok(unit),
    }
}

/// `Unknown` unless the window is one unit.
pub fn unit_of(window_ms: u128) -> Unit {
    let found = (UNITS.iter()).find(|(.., seconds)| u128::from(*seconds) * 1000 == window_ms);
    found.map_or(Unit::Unknown, |(unit, ..)| *unit)
}
