//! The rules of one hit, checked to work together, and their costs.

use std::sync::Arc;

use super::keys;
use super::rule::{IntoRule, Rule};
use crate::Error;

/// The most rules that `RL.ALL` takes.
pub(crate) const MAX_RULES: usize = 32;

/// From 1 to 32 rules that are charged together or not at all. Build them once; a clone is cheap.
///
/// ```
/// use redis_rl::{Rule, Rules};
///
/// let api = Rules::new(["10/second", "1000/day"])?;
/// let model = Rules::new([Rule::new("60/minute")?, Rule::new("90000/minute")?.name("tokens")])?;
/// let this_call = model.with_cost([("tokens", 4000)])?;
///
/// assert!(Rules::new(["10/minute", "20/minute"]).is_err(), "they would share a key");
/// # Ok::<(), redis_rl::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Rules(pub(crate) Arc<[Rule]>);

impl Rules {
    /// Fails on a bad rate or option, and on two rules that would share a key.
    pub fn new(rules: impl IntoIterator<Item = impl IntoRule>) -> Result<Self, Error> {
        let rules = rules.into_iter().map(IntoRule::into_rule);
        let rules = rules.collect::<Result<Arc<[Rule]>, _>>()?;
        if !(1..=MAX_RULES).contains(&rules.len()) {
            let count = rules.len();
            return Err(Error::Invalid(format!(
                "expected from 1 to {MAX_RULES} rules, got {count}"
            )));
        }
        let parts: Vec<_> = rules.iter().map(keys::rule_part).collect();
        for (position, rule) in rules.iter().enumerate() {
            rule.validate()?;
            if let Some(twin) = parts[..position].iter().position(|p| *p == parts[position]) {
                return Err(Error::Invalid(format!(
                    "the rules {} and {rule} would share a key: give them different names",
                    rules[twin]
                )));
            }
        }
        Ok(Self(rules))
    }

    /// The same rules at another cost. Fails on a name that no rule has.
    pub fn with_cost(&self, cost: impl Cost) -> Result<Self, Error> {
        let costs = cost.per_rule(self.0.iter())?;
        let rules = self.0.iter().zip(costs);
        let priced = rules.map(|(rule, cost)| rule.clone().cost(cost.unwrap_or(rule.cost)));
        Ok(Self(priced.collect()))
    }
}

/// A cost: one number for every rule, or pairs such as `[("tokens", 4000)]` for the rules of those
/// names.
pub trait Cost: sealed::PerRule {}

impl<T: sealed::PerRule> Cost for T {}

pub(crate) mod sealed {
    use crate::{Error, Rule};

    pub trait PerRule {
        /// The cost of each rule, or `None` where it is left as it is.
        fn per_rule<'a>(
            &self,
            rules: impl Iterator<Item = &'a Rule> + Clone,
        ) -> Result<Vec<Option<u64>>, Error>;
    }

    impl PerRule for u64 {
        fn per_rule<'a>(
            &self,
            rules: impl Iterator<Item = &'a Rule> + Clone,
        ) -> Result<Vec<Option<u64>>, Error> {
            Ok(rules.map(|_| Some(*self)).collect())
        }
    }

    impl PerRule for &[(&str, u64)] {
        fn per_rule<'a>(
            &self,
            rules: impl Iterator<Item = &'a Rule> + Clone,
        ) -> Result<Vec<Option<u64>>, Error> {
            let named = |rule: &Rule, name: &str| rule.spec.name.as_deref() == Some(name);
            for (name, _) in *self {
                if !rules.clone().any(|rule| named(rule, name)) {
                    return Err(Error::Invalid(format!(
                        "bad cost: no rule is named {name:?}"
                    )));
                }
            }
            let cost = |rule| self.iter().find(|(name, _)| named(rule, name));
            Ok(rules.map(|rule| Some(cost(rule)?.1)).collect())
        }
    }

    impl<const N: usize> PerRule for [(&str, u64); N] {
        fn per_rule<'a>(
            &self,
            rules: impl Iterator<Item = &'a Rule> + Clone,
        ) -> Result<Vec<Option<u64>>, Error> {
            self.as_slice().per_rule(rules)
        }
    }
}
