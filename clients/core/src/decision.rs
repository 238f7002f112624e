//! What a limiter answers.

use rl_core::MAX_COUNT;
use serde::{Deserialize, Serialize};

use crate::{Charge, Rule};

/// The wait that is advised when an outage is the only reason for a refusal.
const OUTAGE_RETRY_MS: u64 = 1000;

/// Whether a hit may go ahead, with each rule's verdict. To settle it, put it in a
/// [`Record`](crate::Record).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Decision {
    pub(crate) verdicts: Vec<Verdict>,
    pub(crate) receipts: Vec<Receipt>,
    pub(crate) left_out: Vec<Rule>,
    /// Equal for limiters with the same store and prefix, in any process.
    pub(crate) store: u64,
    /// The limiter whose memory has what was charged in an outage.
    pub(crate) limiter: u64,
    /// Whether the application has settled or refunded it, which it can do once.
    pub(crate) is_settled: bool,
    pub(crate) is_remembered: bool,
}

/// One rule's part in a [`Decision`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub charge: Charge,
    pub origin: Origin,
    pub figures: Figures,
    /// An earlier guard of the request has judged the rule, and these are its figures.
    pub is_repeat: bool,
    /// What this decision put on the count. An earlier guard may have paid the rest of the cost.
    pub(crate) paid: u64,
    /// Whether `paid` can still be corrected.
    pub(crate) is_open: bool,
    pub(crate) owing: Option<Owing>,
}

/// What judged a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Origin {
    /// Redis, or the store of `memory://`.
    Store,
    /// This process's memory, in an outage.
    Local,
    /// The outage policy `allow` or `deny`.
    Policy,
    /// The request lacks the rule's identity.
    Missing,
    /// The request's cost is not a whole number in range.
    Cost,
    /// All of the call's rules are unlimited for this caller.
    Unlimited,
    /// The request's address is on the ban list.
    Listed,
    /// Nothing: a rule in an earlier command had refused the hit.
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Figures {
    /// Whether the rule had room. A shadow without room doesn't refuse the hit.
    pub allowed: bool,
    pub limit: u64,
    pub remaining: u64,
    /// `None` if the hit can never fit.
    pub retry_after_ms: Option<u64>,
    /// The wait until nothing is in use, or `None` if that never comes.
    pub reset_after_ms: Option<u64>,
    /// What is left of a ban that holds the rule, or 0.
    pub ban_ms: u64,
    /// What is left of the ban of the whole identity, or 0.
    pub key_ban_ms: u64,
    /// Whether nothing remains only because waiting hits have booked the rule.
    pub is_booked: bool,
    /// The Unix time from which the waits count, by the clock of whatever judged the rule.
    pub at_ms: u64,
}

/// One command that charged a hit, and what its store needs to find that hit again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub text: String,
    /// Its verdicts, in the order of the command.
    pub members: Vec<usize>,
    /// Whether it is of the limiter's own memory, in an outage.
    pub is_local: bool,
    pub holds_slots: bool,
}

/// How a charge made in an outage is owed to Redis.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Owing {
    /// When the debt lapses: the end of a quota's period.
    pub until_ms: Option<u64>,
    /// The hit may have reached Redis, so only what a settlement adds is owed.
    pub may_have_run: bool,
}

impl Decision {
    /// A decision that holds no receipts, from verdicts that the client has obtained itself.
    pub fn new(verdicts: Vec<Verdict>) -> Self {
        Self {
            verdicts,
            ..Self::default()
        }
    }

    pub fn allowed(&self) -> bool {
        !self.verdicts.iter().any(Verdict::refuses)
    }

    /// Each rule's part, in the order of the rules. There is none if no rule applied.
    pub fn verdicts(&self) -> &[Verdict] {
        &self.verdicts
    }

    /// The denial with the longest wait, or else the rule with the least room. It is a shadow only
    /// if all rules are.
    pub fn tightest(&self) -> Option<&Verdict> {
        self.tightest_index().map(|index| &self.verdicts[index])
    }

    /// Where [`tightest`](Self::tightest) is among the verdicts.
    pub fn tightest_index(&self) -> Option<usize> {
        match self.verdicts.len() {
            1 => Some(0),
            all => (0..all)
                .rev()
                .max_by_key(|index| self.verdicts[*index].tightness()),
        }
    }

    /// The wait until the same hit is allowed: 0 if it was, `None` if it can never fit.
    pub fn retry_after_ms(&self) -> Option<u64> {
        let refusing = self.tightest().filter(|verdict| verdict.refuses());
        refusing.map_or(Some(0), |verdict| verdict.figures.retry_after_ms)
    }

    /// Whether the outage policy stood in for Redis, on an enforced rule if there is one.
    pub fn degraded(&self) -> bool {
        let is_shadow = |verdict: &Verdict| verdict.rule().is_shadow();
        let counts = |verdict| !is_shadow(verdict) || self.verdicts.iter().all(is_shadow);
        (self.verdicts.iter()).any(|verdict| verdict.degraded() && counts(verdict))
    }

    /// Whether this process answered from memory, as it does under a flood.
    pub fn is_remembered(&self) -> bool {
        self.is_remembered
    }

    /// Whether `on_decision` should see it: it has a verdict that no earlier guard gave.
    pub fn is_news(&self) -> bool {
        self.verdicts.iter().any(|verdict| !verdict.is_repeat)
    }

    /// Whether it holds slots that have not been released.
    pub fn holds_slots(&self) -> bool {
        self.receipts.iter().any(|receipt| receipt.holds_slots)
    }

    /// Whether its indices are in range, as they may not be in damaged bytes.
    pub(crate) fn is_sound(&self) -> bool {
        let is_member = |index: &usize| *index < self.verdicts.len();
        (self.receipts.iter()).all(|it| !it.members.is_empty() && it.members.iter().all(is_member))
    }
}

impl Verdict {
    pub fn new(charge: Charge, origin: Origin, figures: Figures) -> Self {
        Self {
            paid: charge.cost(),
            charge,
            origin,
            figures,
            is_repeat: false,
            is_open: false,
            owing: None,
        }
    }

    /// The verdict of a client that has asked no store.
    pub(crate) fn unasked(charge: Charge, origin: Origin, unix_ms: u64) -> Self {
        let figures = match origin {
            Origin::Skipped => Figures::unknown(charge.limit(), unix_ms),
            Origin::Unlimited => Figures::unknown(MAX_COUNT, unix_ms),
            _ => Figures::unknown(charge.limit(), unix_ms).refusing(None, None),
        };
        Self::new(charge, origin, figures)
    }

    pub(crate) fn decide_by_policy(&mut self, is_allowed: bool, unix_ms: u64) {
        let figures = Figures::unknown(self.charge.limit(), unix_ms);
        self.origin = Origin::Policy;
        self.figures = match is_allowed {
            true => figures,
            false => figures.refusing(Some(OUTAGE_RETRY_MS), Some(0)),
        };
    }

    pub fn rule(&self) -> &Rule {
        self.charge.rule()
    }

    /// Whether it stops the hit.
    pub fn refuses(&self) -> bool {
        !self.figures.allowed && !self.rule().is_shadow()
    }

    pub fn degraded(&self) -> bool {
        matches!(self.origin, Origin::Local | Origin::Policy)
    }

    /// Whether its limit and what remains describe a count, and don't just stand in for one.
    pub fn has_figures(&self) -> bool {
        matches!(self.origin, Origin::Store | Origin::Local | Origin::Missing)
    }

    /// Greatest for the denial with the longest wait, or else for the rule with the least room.
    pub fn tightness(&self) -> (u8, bool, u64, u64) {
        let figures = &self.figures;
        let is_known = !matches!(self.origin, Origin::Policy | Origin::Skipped);
        let reset = figures.reset_after_ms.unwrap_or(u64::MAX);
        let wait = figures.retry_after_ms.unwrap_or(u64::MAX);
        match figures.allowed {
            _ if self.rule().is_shadow() => (0, false, 0, 0),
            true => (1, is_known, u64::MAX - figures.remaining, reset),
            false => (2, is_known, wait, reset),
        }
    }
}

impl Origin {
    /// `store`, `local`, `policy`, `missing`, `cost`, `unlimited`, `listed` or `skipped`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Store => "store",
            Self::Local => "local",
            Self::Policy => "policy",
            Self::Missing => "missing",
            Self::Cost => "cost",
            Self::Unlimited => "unlimited",
            Self::Listed => "listed",
            Self::Skipped => "skipped",
        }
    }
}

impl Figures {
    pub(crate) fn of(row: rl_core::Decision, at_ms: u64) -> Self {
        Self {
            allowed: row.allowed,
            limit: row.limit,
            remaining: row.remaining,
            retry_after_ms: row.retry_after.ms(),
            reset_after_ms: row.reset_after.ms(),
            ban_ms: row.ban_ms,
            key_ban_ms: row.key_ban_ms,
            is_booked: row.is_booked,
            at_ms,
        }
    }

    /// Those of a rule whose count nobody has looked at.
    fn unknown(limit: u64, at_ms: u64) -> Self {
        Self {
            allowed: true,
            limit,
            remaining: limit,
            retry_after_ms: Some(0),
            reset_after_ms: Some(0),
            ban_ms: 0,
            key_ban_ms: 0,
            is_booked: false,
            at_ms,
        }
    }

    fn refusing(self, retry_after_ms: Option<u64>, reset_after_ms: Option<u64>) -> Self {
        Self {
            allowed: false,
            remaining: 0,
            retry_after_ms,
            reset_after_ms,
            ..self
        }
    }

    /// The same count under a ban of which so much is left.
    pub(crate) fn banned(self, ban_ms: u64) -> Self {
        let at_least = |wait: Option<u64>| wait.map(|wait| wait.max(ban_ms));
        let figures = self.refusing(at_least(self.retry_after_ms), at_least(self.reset_after_ms));
        Self { ban_ms, ..figures }
    }

    /// The same figures, `ms` later.
    pub(crate) fn after(self, ms: u64) -> Self {
        let left = |wait: u64| wait.saturating_sub(ms);
        Self {
            retry_after_ms: self.retry_after_ms.map(left),
            reset_after_ms: self.reset_after_ms.map(left),
            ban_ms: left(self.ban_ms),
            key_ban_ms: left(self.key_ban_ms),
            at_ms: self.at_ms + ms,
            ..self
        }
    }
}
