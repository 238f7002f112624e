//! Rules: as text, with options, or built by methods. `rl-core` parses and checks them all.

mod choices;
mod cost;
pub mod names;
mod options;
mod rate;
mod single;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub use rl_core::policy::MAX_RULES;
use rl_core::policy::Policy;

pub use choices::{Algorithm, Missing, OnError};
pub(crate) use cost::require_name;
pub use cost::{Cost, Costs};
pub use rate::Rate;
pub use single::Rule;
pub(crate) use single::check_period_end;

use crate::{Error, Result};

/// A policy: from 1 to 32 rules that are charged together or not at all. Build it once; a clone is
/// cheap.
///
/// ```
/// # use rl_client_core::{Rule, Rules};
/// let api: Rules = "10/second; 1000/day".parse()?;
/// let model = Rules::new([Rule::new("60/minute")?, Rule::new("90000/minute")?.name("tokens")])?;
/// let this_call = model.with_cost([("tokens", 4000)])?;
/// assert_eq!(this_call.to_string(), "60/minute; tokens=90000/minute cost 4000");
/// # Ok::<(), rl_client_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Rules(Arc<[Rule]>);

impl Rules {
    /// Fails on a bad rule, and on two that would share a count.
    pub fn new(rules: impl IntoIterator<Item = impl IntoRule>) -> Result<Self> {
        let mut all = Vec::new();
        for some in rules {
            all.extend(some.into_rules()?);
        }
        check_number(all.len())?;
        for (position, rule) in all.iter().enumerate() {
            rule.validate()?;
            if all[..position]
                .iter()
                .any(|earlier| earlier.is_twin_of(rule))
            {
                return Err(given_twice(rule));
            }
        }
        Ok(Self(all.into()))
    }

    /// The same rules at another cost. Fails on a name that no rate has.
    pub fn with_cost(&self, cost: impl Cost) -> Result<Self> {
        let costs = cost.into_costs();
        costs.check(self.iter())?;
        let priced = |(position, rule): (usize, &Rule)| {
            let cost = costs.of(rule, position).unwrap_or(rule.get_cost());
            rule.clone().cost(cost)
        };
        Ok(Self(self.iter().enumerate().map(priced).collect()))
    }

    /// The one check that needs the time: a quota's period ends within 366 days.
    pub fn check(&self, unix_ms: u64) -> Result<()> {
        (self.iter()).try_for_each(|rule| check_period_end(rule.period_end_ms(), unix_ms))
    }

    /// The rules, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Rule> + Clone {
        self.0.iter()
    }
}

pub(crate) fn check_number(rules: usize) -> Result<()> {
    match (1..=MAX_RULES).contains(&rules) {
        true => Ok(()),
        false => Err(Error::invalid(format_args!(
            "give from 1 to {MAX_RULES} rules, not {rules}"
        ))),
    }
}

#[cold]
pub(crate) fn given_twice(rule: &Rule) -> Error {
    Error::invalid(format_args!(
        "the rule {rule} is given twice, and both would share a count: give them different names"
    ))
}

impl FromStr for Rules {
    type Err = Error;

    fn from_str(policy: &str) -> Result<Self> {
        Self::new([policy])
    }
}

impl fmt::Display for Rules {
    /// The policy, as the commands take it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(Rule::text).collect::<Vec<_>>().join("; "))
    }
}

/// A policy's text, a [`Rule`], a [`Rate`] or [`Rules`].
pub trait IntoRule {
    /// Fails on bad text.
    fn into_rules(self) -> Result<Vec<Rule>>;
}

impl IntoRule for Rule {
    fn into_rules(self) -> Result<Vec<Rule>> {
        Ok(vec![self])
    }
}

impl IntoRule for Rate {
    fn into_rules(self) -> Result<Vec<Rule>> {
        Ok(vec![self.into()])
    }
}

impl IntoRule for Rules {
    fn into_rules(self) -> Result<Vec<Rule>> {
        Ok(self.0.to_vec())
    }
}

impl<T: AsRef<str>> IntoRule for T {
    fn into_rules(self) -> Result<Vec<Rule>> {
        let policy = Policy::parse(self.as_ref())?;
        let rules = policy.rules().iter().zip(split(self.as_ref()));
        Ok(rules.map(|(rule, text)| Rule::parsed(rule, text)).collect())
    }
}

/// The text of each rule of a policy.
fn split(policy: &str) -> impl Iterator<Item = &str> {
    (policy.split([';', ',']).map(str::trim)).filter(|text| !text.is_empty())
}
