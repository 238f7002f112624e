//! The core's rules, checked against this machine's clock.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use rl_client_core as core;

use crate::limiter::unix_ms;
use crate::{Cost, Error, IntoRule, Rule};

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
pub struct Rules(core::Rules);

impl Rules {
    /// Fails on a rule that the module would refuse, and on two that would share a count.
    pub fn new(rules: impl IntoIterator<Item = impl IntoRule>) -> Result<Self, Error> {
        let rules = core::Rules::new(rules)?;
        rules.check(unix_ms(SystemTime::now()))?;
        Ok(Self(rules))
    }

    /// The same rules at another cost. Fails on a name that no rate has.
    pub fn with_cost(&self, cost: impl Cost) -> Result<Self, Error> {
        Ok(Self(self.0.with_cost(cost)?))
    }

    /// The rules, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Rule> + Clone {
        self.0.iter()
    }
}

impl IntoRule for Rules {
    fn into_rules(self) -> core::Result<Vec<Rule>> {
        self.0.into_rules()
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
        self.0.fmt(f)
    }
}
