//! What the modes and bans mean, for one rule or for several, all or nothing.

use arrayvec::ArrayVec;

use super::rule::{Ban, Mode, Parameters, Rule};
use crate::Result;
use crate::algorithm::Meter;
use crate::algorithm::bucket::Bucket;
use crate::decision::{Decision, Wait};
use crate::host::{Stored, Value, Write};

/// An algorithm together with the key that holds its use.
pub trait Keyed {
    fn meter(&self) -> &impl Meter;

    /// How far the caller's clock is behind the meter's.
    fn behind(&self) -> u64 {
        0
    }

    /// Adds `cost`, at least 1, whether or not it fits.
    fn charge(&mut self, cost: u64) -> Result<Write>;

    /// Takes back up to `cost`, at least 1.
    fn refund(&mut self, cost: u64, age: u64) -> Write;

    /// What must be written even though nothing is charged.
    fn repair(&self) -> Write {
        Write::Nothing
    }
}

/// A decision and the changes that go with it.
pub struct Outcome {
    pub decision: Decision,
    pub write: Write,
    pub starts_ban: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Peek,
    /// A real hit that is not charged, because another rule or a ban may deny it.
    Check,
    Hit,
    Force,
    Refund {
        age: u64,
    },
}

/// Leaves one outcome per rule in `outcomes`, which starts empty. After an error none of them may
/// be applied.
#[inline(always)]
pub fn judge<const RULES: usize>(
    rules: &[Rule],
    mode: Mode,
    keys: &[Stored],
    server_now: u64,
    outcomes: &mut ArrayVec<Outcome, RULES>,
) -> Result<()> {
    // Checking first, rather than dropping the writes of a denied call, keeps a flood of denials
    // from paying for the same list's rewrite again and again.
    let mut action = match mode {
        Mode::Hit if matches!(rules, [Rule { ban: None, .. }]) => Action::Hit,
        Mode::Hit => Action::Check,
        Mode::Peek => Action::Peek,
        Mode::Force => Action::Force,
        Mode::Refund { age } => Action::Refund { age },
    };
    loop {
        for (index, rule) in rules.iter().enumerate() {
            match judge_rule(rule, action, keys, server_now) {
                Ok(outcome) => outcomes.push(outcome),
                Err(error) if rules.len() > 1 => return Err(error.in_rule(index)),
                Err(error) => return Err(error),
            }
        }
        if action != Action::Check || outcomes.iter().any(|outcome| !outcome.decision.allowed) {
            return Ok(());
        }
        outcomes.clear();
        action = Action::Hit;
    }
}

#[inline(always)]
fn judge_rule(rule: &Rule, action: Action, keys: &[Stored], now: u64) -> Result<Outcome> {
    let (key, limit, cost) = (keys[rule.key], rule.limit, rule.cost);
    let mut outcome = match &rule.parameters {
        Parameters::Slide(slide) => decide(
            slide.read(key, keys[rule.key + 1].value, limit)?,
            cost,
            action,
        ),
        Parameters::Fixed(fixed) => decide(fixed.read(key, limit, now)?, cost, action),
        Parameters::Bucket(_) if limit == 0 && action == Action::Force => {
            Err(Bucket::never_refills())
        }
        Parameters::Bucket(bucket) => decide(bucket.read(key, limit, now)?, cost, action),
        Parameters::Quota(quota) => decide(quota.read(key, limit)?, cost, action),
    }?;
    if let (Some(ban), Action::Peek | Action::Check) = (rule.ban, action) {
        enforce(ban, &keys[ban.key], cost, action, &mut outcome);
    }
    Ok(outcome)
}

#[inline(always)]
fn decide(mut keyed: impl Keyed, cost: u64, action: Action) -> Result<Outcome> {
    let room = keyed.meter().room();
    let allowed = match action {
        Action::Force | Action::Refund { .. } => true,
        Action::Peek | Action::Check | Action::Hit => room.is_some_and(|room| cost <= room),
    };
    let mut remaining = room.unwrap_or(0);
    let write = match action {
        _ if cost == 0 => Write::Nothing,
        Action::Peek => Write::Nothing,
        Action::Hit | Action::Force if allowed => {
            remaining = remaining.saturating_sub(cost);
            keyed.charge(cost)?
        }
        Action::Refund { age } => {
            let write = keyed.refund(cost, age);
            remaining = keyed.meter().room().unwrap_or(0);
            write
        }
        Action::Check | Action::Hit | Action::Force => keyed.repair(),
    };
    let decision = Decision {
        allowed,
        remaining,
        retry_after: match allowed {
            true => Wait::NONE,
            false => keyed.meter().wait_for(cost).later_by(keyed.behind()),
        },
        reset_after: keyed.meter().wait_until_idle().later_by(keyed.behind()),
    };
    Ok(Outcome {
        decision,
        write,
        starts_ban: false,
    })
}

/// Amends a rule's outcome for the ban that stands, or that its denial starts.
fn enforce(ban: Ban, key: &Stored, cost: u64, action: Action, outcome: &mut Outcome) {
    let decision = &mut outcome.decision;
    match (key.value, key.ttl) {
        // The server keeps a key through the millisecond of its expiry.
        (Value::Absent, _) | (_, Some(0)) => {}
        (_, ttl) => return decision.lock(ttl.map_or(Wait::NEVER, Wait::of)),
    }
    if decision.allowed || cost == 0 {
        return;
    }
    if action == Action::Peek {
        decision.foretell(Wait::of(ban.duration));
    } else {
        decision.lock(Wait::of(ban.duration));
        outcome.starts_ban = true;
    }
}
