//! What a hit costs: one number, or a number for each name.

use super::{Rule, names};
use crate::Error;

/// A cost: one number for every rate, or pairs such as `[("tokens", 4000)]` for the rates of those
/// names.
pub trait Cost: sealed::IntoCosts {}

impl<T: sealed::IntoCosts> Cost for T {}

pub(crate) use sealed::Costs;

mod sealed {
    #[derive(Debug)]
    pub enum Costs {
        Every(u64),
        Named(Vec<(String, u64)>),
    }

    pub trait IntoCosts {
        fn into_costs(self) -> Costs;
    }
}

impl sealed::IntoCosts for u64 {
    fn into_costs(self) -> Costs {
        Costs::Every(self)
    }
}

impl sealed::IntoCosts for &[(&str, u64)] {
    fn into_costs(self) -> Costs {
        let pairs = self.iter().map(|(name, cost)| (names::name(name), *cost));
        Costs::Named(pairs.collect())
    }
}

impl<const N: usize> sealed::IntoCosts for [(&str, u64); N] {
    fn into_costs(self) -> Costs {
        self.as_slice().into_costs()
    }
}

impl Costs {
    /// Fails on a name that none of the rates has.
    pub fn check<'a>(&self, rules: impl Iterator<Item = &'a Rule> + Clone) -> Result<(), Error> {
        let Self::Named(pairs) = self else {
            return Ok(());
        };
        for (name, _) in pairs {
            let mut rates = rules.clone().filter(|rule| !rule.is_concurrent());
            if !rates.any(|rule| rule.get_name() == Some(name)) {
                return Err(Error::Invalid(format!(
                    "bad cost: no rate is named {name:?}"
                )));
            }
        }
        Ok(())
    }

    /// `None` for a rule that these costs leave as it is.
    pub fn of(&self, rule: &Rule) -> Option<u64> {
        let cost = match self {
            _ if rule.is_concurrent() => return None,
            Self::Every(cost) => *cost,
            Self::Named(pairs) => {
                pairs
                    .iter()
                    .find(|(name, _)| rule.get_name() == Some(name))?
                    .1
            }
        };
        Some(cost.min(rl_core::MAX_COUNT))
    }
}
