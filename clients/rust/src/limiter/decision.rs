//! The result of a hit.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::settle::Receipt;
use crate::Rule;
use crate::command::{RuleVerdict, Verdict};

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
    receipts: Vec<Receipt>,
    /// Set once something after the hit has refused it.
    taken_back: AtomicBool,
}

/// One rule's part in a [`Decision`].
#[derive(Clone, Debug)]
pub struct RuleDecision {
    pub(super) key: Arc<str>,
    rule: Rule,
    /// The layer's scope, for a rule that has none of its own.
    route: Option<Arc<str>>,
    pub(super) outcome: Outcome,
    pub(super) allowed: bool,
    pub(super) answer: Option<RuleVerdict>,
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
    pub(super) fn new(allowed: bool, rules: Vec<RuleDecision>, receipts: Vec<Receipt>) -> Self {
        Self(Arc::new(Inner {
            allowed,
            rules,
            receipts,
            taken_back: false.into(),
        }))
    }

    /// The refusal of a request that lacks the identity which `rule` needs.
    #[cfg(feature = "tower")]
    pub(crate) fn unidentified(rule: &Rule) -> Self {
        let verdict = Verdict {
            allowed: false,
            remaining: 0,
            retry_after: None,
            reset_after: None,
        };
        let limit = rule.own_limit();
        let part = RuleDecision {
            outcome: Outcome::Denied,
            allowed: false,
            answer: Some(RuleVerdict { verdict, limit }),
            ..RuleDecision::new(&"".into(), rule, None)
        };
        Self::new(false, vec![part], Vec::new())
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

    /// The limit of the tightest rule; `None` if no store judged any rule.
    pub fn limit(&self) -> Option<u64> {
        self.tightest().map(|(_, answer)| answer.limit)
    }

    /// What the tightest rule has left; `None` if no store judged any rule.
    pub fn remaining(&self) -> Option<u64> {
        self.tightest().map(|(_, answer)| answer.verdict.remaining)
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
        self.tightest()?.1.verdict.reset_after
    }

    /// Each rule's part, in the order of the rules.
    pub fn rules(&self) -> &[RuleDecision] {
        &self.0.rules
    }

    /// Whether the hit was refused by [`OnError::Deny`](crate::OnError::Deny), and by no limit.
    pub fn refused_by_outage(&self) -> bool {
        !self.allowed() && self.denial().is_none()
    }

    pub(super) fn receipts(&self) -> &[Receipt] {
        &self.0.receipts
    }

    pub(super) fn mark_taken_back(&self) {
        self.0.taken_back.store(true, Relaxed);
    }

    #[cfg(feature = "tower")]
    pub(crate) fn was_taken_back(&self) -> bool {
        self.0.taken_back.load(Relaxed)
    }

    /// The rule to name in a refusal.
    #[cfg(feature = "tower")]
    pub(crate) fn refusing_rule(&self) -> Option<&Rule> {
        match self.denial() {
            Some(_) => Some(self.tightest()?.0),
            None => Some(self.rules().iter().find(|part| part.refuses())?.rule()),
        }
    }

    fn denial(&self) -> Option<Verdict> {
        let verdict = self.tightest()?.1.verdict;
        (!verdict.allowed).then_some(verdict)
    }

    fn enforced(&self) -> impl Iterator<Item = &RuleDecision> {
        self.rules().iter().filter(|part| !part.rule().is_shadow())
    }

    pub(crate) fn tightest(&self) -> Option<(&Rule, RuleVerdict)> {
        let longest = |wait: Option<Duration>| Reverse(wait.unwrap_or(Duration::MAX));
        self.enforced()
            .filter_map(|part| Some((part.rule(), part.answer?)))
            .min_by_key(|(_, RuleVerdict { verdict: v, .. })| {
                let wait = longest(v.retry_after);
                (v.allowed, wait, v.remaining, longest(v.reset_after))
            })
    }
}

impl RuleDecision {
    /// A rule that has yet to be asked.
    pub(crate) fn new(key: &Arc<str>, rule: &Rule, route: Option<&Arc<str>>) -> Self {
        Self {
            key: Arc::clone(key),
            rule: rule.clone(),
            route: route.cloned(),
            outcome: Outcome::Skipped,
            allowed: true,
            answer: None,
        }
    }

    /// The rule. Its `Display` is a label for metrics.
    pub fn rule(&self) -> &Rule {
        &self.rule
    }

    /// The rule's own scope, or else the one that its layer gave it.
    pub fn scope(&self) -> Option<&str> {
        self.rule.get_scope().or(self.route.as_deref())
    }

    /// What the rule said.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// False if the rule had no room, or if its outage policy refused the hit.
    pub fn allowed(&self) -> bool {
        self.allowed
    }

    /// The answer of Redis or, under [`OnError::Local`](crate::OnError::Local), of this process.
    pub fn verdict(&self) -> Option<Verdict> {
        Some(self.answer?.verdict)
    }

    /// The limit that the rule was judged by.
    pub fn limit(&self) -> Option<u64> {
        Some(self.answer?.limit)
    }

    pub(super) fn refuses(&self) -> bool {
        !self.allowed && !self.rule.is_shadow()
    }

    /// Joins the rules of a hit. A count that is there already is charged once, at the higher cost
    /// and under the lower limit.
    pub(crate) fn join(self, parts: &mut Vec<Self>) {
        let Some(twin) = parts.iter_mut().find(|other| other.counts_with(&self)) else {
            return parts.push(self);
        };
        let cost = twin.rule.cost.max(self.rule.cost);
        if self.rule.own_limit() < twin.rule.own_limit() {
            *twin = self;
        }
        twin.rule.cost = cost;
    }

    /// Takes off the cost that `earlier` hits of the same request have paid on this count. False if
    /// that leaves nothing to judge.
    #[cfg(feature = "tower")]
    pub(crate) fn deduct<'a>(&mut self, earlier: impl Iterator<Item = &'a Self>) -> bool {
        let (mut paid, mut lowest_limit) = (0, None::<u64>);
        for twin in earlier.filter(|other| other.counts_with(self)) {
            paid = twin.rule.cost.saturating_add(paid);
            lowest_limit = Some(twin.rule.own_limit().min(lowest_limit.unwrap_or(u64::MAX)));
        }
        let Some(lowest_limit) = lowest_limit else {
            return true;
        };
        self.rule.cost = self.rule.cost.saturating_sub(paid);
        // A slot can't be judged again without taking another.
        !self.rule.is_concurrent() && (self.rule.cost > 0 || self.rule.own_limit() < lowest_limit)
    }

    fn counts_with(&self, other: &Self) -> bool {
        self.key == other.key && self.scope() == other.scope() && self.rule.counts_with(&other.rule)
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
