//! Rules, as text or built by methods. The core crate parses and checks both.

mod choices;
mod cost;
pub(crate) mod names;
mod rate;
mod rule;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use rl_core::policy::{MAX_RULES, Policy};

pub use choices::{Algorithm, OnError};
pub use cost::Cost;
pub(crate) use cost::Costs;
pub use rate::Rate;
pub use rule::Rule;

use crate::Error;

/// A policy: from 1 to 32 rules that are charged together or not at all. Build it once; a clone is
/// cheap.
///
/// ```
/// use redis_rl::{Rule, Rules};
///
/// let api: Rules = "10/second; 1000/day".parse()?;
/// let model = Rules::new([Rule::new("60/minute")?, Rule::new("90000/minute")?.name("tokens")])?;
/// let this_call = model.with_cost([("tokens", 4000)])?;
/// assert_eq!(this_call.to_string(), "60/minute; tokens=90000/minute cost 4000");
/// # Ok::<(), redis_rl::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Rules(Arc<[Rule]>);

impl Rules {
    /// Fails on a bad rule, and on two that would share a count.
    pub fn new(rules: impl IntoIterator<Item = impl IntoRule>) -> Result<Self, Error> {
        let mut all = Vec::new();
        for some in rules {
            all.extend(some.into_rules()?);
        }
        if !(1..=MAX_RULES).contains(&all.len()) {
            let count = all.len();
            return Err(Error::Invalid(format!(
                "expected from 1 to {MAX_RULES} rules, got {count}"
            )));
        }
        for (position, rule) in all.iter().enumerate() {
            rule.validate()?;
            let is_twin = |it: &&Rule| it.counts_with(rule) && it.get_scope() == rule.get_scope();
            if let Some(twin) = all[..position].iter().find(is_twin) {
                return Err(Error::Invalid(format!(
                    "the rules {twin} and {rule} would share a count: give them different names"
                )));
            }
        }
        Ok(Self(all.into()))
    }

    /// The same rules at another cost. Fails on a name that no rate has.
    pub fn with_cost(&self, cost: impl Cost) -> Result<Self, Error> {
        let costs = cost.into_costs();
        costs.check(self.iter())?;
        let priced = |rule: &Rule| rule.clone().cost(costs.of(rule).unwrap_or(rule.cost));
        Ok(Self(self.iter().map(priced).collect()))
    }

    /// The rules, in order.
    pub fn iter(&self) -> impl Iterator<Item = &Rule> + Clone {
        self.0.iter()
    }
}

impl FromStr for Rules {
    type Err = Error;

    fn from_str(policy: &str) -> Result<Self, Error> {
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
    fn into_rules(self) -> Result<Vec<Rule>, Error>;
}

impl IntoRule for Rule {
    fn into_rules(self) -> Result<Vec<Rule>, Error> {
        Ok(vec![self])
    }
}

impl IntoRule for Rate {
    fn into_rules(self) -> Result<Vec<Rule>, Error> {
        Ok(vec![self.into()])
    }
}

impl IntoRule for Rules {
    fn into_rules(self) -> Result<Vec<Rule>, Error> {
        Ok(self.0.to_vec())
    }
}

impl<T: AsRef<str>> IntoRule for T {
    fn into_rules(self) -> Result<Vec<Rule>, Error> {
        let policy = Policy::parse(self.as_ref())?;
        let texts = self.as_ref().split([';', ',']);
        let texts = texts.filter(|text| !text.trim().is_empty());
        let rules = policy.rules().iter().zip(texts);
        Ok(rules.map(|(rule, text)| Rule::parsed(rule, text)).collect())
    }
}
