//! What a hit costs: one number, or a number for each name.

use rl_core::MAX_COUNT;

use super::Rule;
use crate::{Error, Result};

/// A cost: one number for every rate, or pairs such as `[("tokens", 4000)]` for the rates of those
/// names.
pub trait Cost {
    fn into_costs(self) -> Costs;
}

/// The costs of some of a hit's rates. A `concurrent` rule has none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Costs {
    Every(u64),
    /// For settling a request: the rates of the decision at this index of its
    /// [`Record`](crate::Record), and those that share a count or a name with them.
    EveryOf(usize, u64),
    Named(Vec<(String, u64)>),
    /// By each rule's [position](crate::Charge::position).
    At(Vec<(usize, u64)>),
}

impl Cost for Costs {
    fn into_costs(self) -> Costs {
        self
    }
}

impl Cost for u64 {
    fn into_costs(self) -> Costs {
        Costs::Every(self)
    }
}

impl Cost for &[(&str, u64)] {
    fn into_costs(self) -> Costs {
        Costs::Named(
            self.iter()
                .map(|&(name, cost)| (name.into(), cost))
                .collect(),
        )
    }
}

impl<const N: usize> Cost for [(&str, u64); N] {
    fn into_costs(self) -> Costs {
        self.as_slice().into_costs()
    }
}

impl Costs {
    /// Fails on a name that none of the rates has.
    pub(crate) fn check<'a>(&self, rules: impl Iterator<Item = &'a Rule> + Clone) -> Result<()> {
        match self {
            Self::Named(pairs) => {
                (pairs.iter()).try_for_each(|(name, _)| require_name("cost", name, rules.clone()))
            }
            _ => Ok(()),
        }
    }

    /// `None` for a rule that these costs leave as it is.
    pub(crate) fn of(&self, rule: &Rule, position: usize) -> Option<u64> {
        let cost = match self {
            _ if rule.is_concurrent() => return None,
            Self::Every(cost) | Self::EveryOf(_, cost) => *cost,
            Self::Named(pairs) => pairs.iter().find(|(name, _)| rule.is_named(name))?.1,
            Self::At(pairs) => pairs.iter().find(|(at, _)| *at == position)?.1,
        };
        Some(cost.min(MAX_COUNT))
    }
}

/// Fails unless a rule that takes this setting has this name.
pub(crate) fn require_name<'a>(
    setting: &str,
    name: &str,
    mut rules: impl Iterator<Item = &'a Rule>,
) -> Result<()> {
    if rules.any(|rule| rule.is_named(name) && (setting != "cost" || !rule.is_concurrent())) {
        return Ok(());
    }
    Err(Error::invalid(format_args!(
        "a `{setting}` is given for {name:?}, but no rule that takes one has that name"
    )))
}
