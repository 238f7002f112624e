//! The result of a hit.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::charge::Charge;
use super::rule::Rule;
use crate::command::Verdict;

/// The wait advised when an outage is the only reason for a refusal.
const OUTAGE_RETRY: Duration = Duration::from_secs(1);

/// Whether a hit is allowed, and the figures of its tightest rule.
///
/// The tightest rule is the one with the longest wait or, if none denied, with the least remaining.
/// Shadow rules never are. Clones share one record of what was refunded or settled.
#[derive(Clone, Debug)]
#[must_use = "a hit that was denied must not go ahead"]
pub struct Decision(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    allowed: bool,
    rules: Vec<RuleDecision>,
}

/// One rule's part in a [`Decision`].
#[derive(Debug)]
pub struct RuleDecision {
    pub(crate) charge: Charge,
    pub(crate) outcome: Outcome,
    closed: AtomicBool,
}

/// What one rule said, as a label for metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The rule had room.
    Allowed,
    /// The rule had none. For a shadow rule, the hit went ahead all the same.
    Denied,
    /// Redis gave no answer, so the outage policy applied.
    Degraded,
    /// The rule was not asked, because one in another slot of the cluster had refused.
    Skipped,
}

impl Decision {
    pub(crate) fn new(allowed: bool, rules: Vec<RuleDecision>) -> Self {
        Self(Arc::new(Inner { allowed, rules }))
    }

    /// Whether the caller may go ahead.
    pub fn allowed(&self) -> bool {
        self.0.allowed
    }

    /// Whether the outage policy stood in for Redis on any rule, shadow rules aside.
    pub fn degraded(&self) -> bool {
        self.enforced()
            .any(|rule| rule.outcome == Outcome::Degraded)
    }

    /// The limit of the tightest rule; `None` if Redis answered for no rule.
    pub fn limit(&self) -> Option<u64> {
        self.tightest().map(|(rule, _)| rule.rate().limit())
    }

    /// What the tightest rule has left; `None` if Redis answered for no rule.
    pub fn remaining(&self) -> Option<u64> {
        self.tightest().map(|(_, verdict)| verdict.remaining)
    }

    /// The wait until the same hit is allowed: zero if it was, `None` if it never will be, and a
    /// second if only an outage refused it.
    pub fn retry_after(&self) -> Option<Duration> {
        match self.denial() {
            Some(verdict) => verdict.retry_after,
            None if self.allowed() => Some(Duration::ZERO),
            None => Some(OUTAGE_RETRY),
        }
    }

    /// The wait until the tightest rule has nothing in use; `None` if that is unknown or never.
    pub fn reset_after(&self) -> Option<Duration> {
        self.tightest()?.1.reset_after
    }

    /// Each rule's part, in the order of the rules.
    pub fn rules(&self) -> &[RuleDecision] {
        &self.0.rules
    }

    /// Whether the hit was refused by [`OnError::Deny`](crate::OnError::Deny), and by no limit.
    pub fn refused_by_outage(&self) -> bool {
        !self.allowed() && self.denial().is_none()
    }

    fn denial(&self) -> Option<Verdict> {
        let (_, verdict) = self.tightest()?;
        (!verdict.allowed).then_some(verdict)
    }

    fn enforced(&self) -> impl Iterator<Item = &RuleDecision> {
        self.rules().iter().filter(|part| !part.rule().is_shadow())
    }

    pub(crate) fn tightest(&self) -> Option<(&Rule, Verdict)> {
        let longest = |wait: Option<Duration>| Reverse(wait.unwrap_or(Duration::MAX));
        self.enforced()
            .filter_map(|part| Some((part.rule(), part.verdict()?)))
            .min_by_key(|(_, v)| (longest(v.retry_after), v.remaining, longest(v.reset_after)))
    }
}

impl RuleDecision {
    pub(crate) fn new(charge: Charge, outcome: Outcome) -> Self {
        Self {
            charge,
            outcome,
            closed: AtomicBool::new(false),
        }
    }

    /// The rule. Its `Display` is a label for metrics.
    pub fn rule(&self) -> &Rule {
        &self.charge.rule
    }

    /// What the rule said.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// The module's answer, if it gave one.
    pub fn verdict(&self) -> Option<Verdict> {
        Some(self.charge.answer?.verdict)
    }

    /// True for the one caller who may refund or settle this charge.
    pub(crate) fn close(&self) -> bool {
        !self.closed.swap(true, Ordering::Relaxed)
    }
}

impl Outcome {
    /// `allowed`, `denied`, `degraded` or `skipped`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Denied => "denied",
            Self::Degraded => "degraded",
            Self::Skipped => "skipped",
        }
    }
}
