//! The keys that a limiter's layers use, so that two limits on one count fail at start-up.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::{Limiter, Rule, keys};
use crate::Error;

#[derive(Default)]
pub(super) struct Claims(Mutex<Vec<Weak<Claim>>>);

/// A rule's hold on its keys for one kind of identity. It lasts as long as its layer.
pub(crate) struct Claim {
    kind: String,
    rule: Rule,
}

impl Limiter {
    /// Fails if another layer has another limit on the same keys: traffic under the higher one
    /// would use up the lower.
    pub(crate) fn claim(&self, kind: &str, rule: &Rule) -> Result<Arc<Claim>, Error> {
        let claims = self.0.claims.0.lock();
        let mut claims = claims.unwrap_or_else(PoisonError::into_inner);
        claims.retain(|claim| claim.strong_count() > 0);
        let size = |rule: &Rule| (rule.rate().limit(), rule.spec.burst);
        let rival = claims.iter().filter_map(Weak::upgrade).find(|other| {
            other.kind == kind
                && size(&other.rule) != size(rule)
                && keys::rule_part(&other.rule) == keys::rule_part(rule)
        });
        if let Some(rival) = rival {
            return Err(Error::Invalid(format!(
                "the rule {rule} would share a key with {} of another layer: give them different \
                 names, or make one layer per_route",
                rival.rule
            )));
        }
        let (kind, rule) = (kind.into(), rule.clone());
        let claim = Arc::new(Claim { kind, rule });
        claims.push(Arc::downgrade(&claim));
        Ok(claim)
    }
}
