//! The result of a hit.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rl_client_core::{self as core, Figures, Origin};

use super::record::SharedRecord;
use crate::Rule;
use crate::command::Verdict;

/// Whether a hit is allowed, and the figures of its tightest rule.
///
/// The tightest rule is the one with the longest wait or, if none denied, with the least remaining.
/// Shadow rules never are. Clones share one record of what was refunded or settled, and so do the
/// decisions of all the layers of a request.
#[derive(Clone)]
#[must_use = "a hit that was denied must not go ahead"]
pub struct Decision(Arc<Inner>);

struct Inner {
    judged: core::Decision,
    /// A call without a request has none until it needs one.
    record: OnceLock<SharedRecord>,
    /// A layer's place in its request's record.
    place: Option<usize>,
    rules: OnceLock<Vec<RuleDecision>>,
}

/// One rule's part in a [`Decision`].
#[derive(Clone, Debug)]
pub struct RuleDecision(core::Verdict);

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
    pub(crate) fn new(judged: core::Decision, request: Option<(SharedRecord, usize)>) -> Self {
        let (record, place) = request.unzip();
        Self(Arc::new(Inner {
            judged,
            record: record.map_or_else(OnceLock::new, OnceLock::from),
            place,
            rules: OnceLock::new(),
        }))
    }

    /// Whether the caller may go ahead.
    pub fn allowed(&self) -> bool {
        self.0.judged.allowed()
    }

    /// Whether the outage policy stood in for Redis on any enforced rule.
    pub fn degraded(&self) -> bool {
        self.0.judged.degraded()
    }

    /// The limit of the tightest rule; `None` if no store judged it.
    pub fn limit(&self) -> Option<u64> {
        Some(self.figures()?.limit)
    }

    /// What the tightest rule has left; `None` if no store judged it.
    pub fn remaining(&self) -> Option<u64> {
        Some(self.figures()?.remaining)
    }

    /// The wait until the same hit is allowed: zero if it was, `None` if it never will be, and a
    /// second if only an outage refused it.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.judged.retry_after_ms().map(Duration::from_millis)
    }

    /// The wait until the tightest rule has nothing in use; `None` if that is unknown or never.
    pub fn reset_after(&self) -> Option<Duration> {
        self.figures()?.reset_after_ms.map(Duration::from_millis)
    }

    /// Each rule's part, in the order of the rules.
    pub fn rules(&self) -> &[RuleDecision] {
        let verdicts = self.0.judged.verdicts().iter().cloned();
        (self.0.rules).get_or_init(|| verdicts.map(RuleDecision).collect())
    }

    /// Whether the hit was refused by [`OnError::Deny`](crate::OnError::Deny), and by no limit.
    pub fn refused_by_outage(&self) -> bool {
        let tightest = self.0.judged.tightest();
        tightest.is_some_and(|it| it.refuses() && it.origin == Origin::Policy)
    }

    pub(crate) fn record(&self) -> &SharedRecord {
        (self.0.record).get_or_init(|| SharedRecord::new(self.0.judged.clone().into()))
    }

    pub(crate) fn place(&self) -> Option<usize> {
        self.0.place
    }

    fn figures(&self) -> Option<&Figures> {
        let tightest = self.0.judged.tightest()?;
        (tightest.has_figures() && !tightest.rule().is_shadow()).then_some(&tightest.figures)
    }
}

#[doc(hidden)]
impl AsRef<core::Decision> for Decision {
    fn as_ref(&self) -> &core::Decision {
        &self.0.judged
    }
}

impl fmt::Debug for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.judged.fmt(f)
    }
}

impl RuleDecision {
    /// The rule. Its `Display` is a label for metrics.
    pub fn rule(&self) -> &Rule {
        self.0.rule()
    }

    /// The rule's own scope, or else the one that its layer gave it.
    pub fn scope(&self) -> Option<&str> {
        self.0.charge.scope()
    }

    /// What the rule said.
    pub fn outcome(&self) -> Outcome {
        match self.0.origin {
            _ if self.0.degraded() => Outcome::Degraded,
            Origin::Skipped => Outcome::Skipped,
            _ if self.allowed() => Outcome::Allowed,
            _ => Outcome::Denied,
        }
    }

    /// False if the rule had no room, or if its outage policy refused the hit.
    pub fn allowed(&self) -> bool {
        self.0.figures.allowed
    }

    /// The answer of Redis or, under [`OnError::Local`](crate::OnError::Local), of this process.
    pub fn verdict(&self) -> Option<Verdict> {
        let figures = &self.0.figures;
        self.0.has_figures().then(|| Verdict {
            allowed: figures.allowed,
            remaining: figures.remaining,
            retry_after: figures.retry_after_ms.map(Duration::from_millis),
            reset_after: figures.reset_after_ms.map(Duration::from_millis),
        })
    }

    /// The limit that the rule was judged by.
    pub fn limit(&self) -> Option<u64> {
        self.0.has_figures().then_some(self.0.figures.limit)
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
