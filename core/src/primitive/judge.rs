//! What the modes and bans mean, for one rule or for several, all or nothing.

use arrayvec::ArrayVec;

use super::keyed::Keyed;
use super::rule::{Ban, Mode, Parameters, Rule};
use crate::Result;
use crate::algorithm::Meter;
use crate::algorithm::bucket::Bucket;
use crate::decision::{Decision, Wait};
use crate::host::{Stored, Value, Write};

/// A decision and the changes that go with it.
pub struct Effects {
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

/// Leaves each rule's effects in `all_effects`, which starts empty. After an error none of them may
/// be applied.
#[inline(always)]
pub fn judge<const RULES: usize>(
    rules: &[Rule],
    mode: Mode,
    keys: &[Stored],
    server_now: u64,
    all_effects: &mut ArrayVec<Effects, RULES>,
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
            match judge_rule(rule, action, keys, server_now, all_effects) {
                Err(error) if rules.len() > 1 => return Err(error.in_rule(index)),
                result => result?,
            }
        }
        if action != Action::Check || all_effects.iter().any(|effects| !effects.decision.allowed) {
            return Ok(());
        }
        all_effects.clear();
        action = Action::Hit;
    }
}

/// Adds the rule's effects to `all`. They are large, so they are made where they lie.
#[inline(always)]
fn judge_rule<const RULES: usize>(
    rule: &Rule,
    action: Action,
    keys: &[Stored],
    now: u64,
    all: &mut ArrayVec<Effects, RULES>,
) -> Result<()> {
    let (key, limit) = (keys[rule.key], rule.limit);
    match &rule.parameters {
        Parameters::Slide(slide) => decide(
            slide.read(key, keys[rule.key + 1].value, limit)?,
            rule,
            action,
            all,
        ),
        Parameters::Fixed(fixed) => decide(fixed.read(key, limit, now)?, rule, action, all),
        Parameters::Bucket(_) if limit == 0 && action == Action::Force => {
            Err(Bucket::never_refills())
        }
        Parameters::Bucket(bucket) => decide(bucket.read(key, limit, now)?, rule, action, all),
        Parameters::Quota(quota) => decide(quota.read(key, limit)?, rule, action, all),
    }?;
    if let (Some(ban), Action::Peek | Action::Check, Some(effects)) =
        (rule.ban, action, all.last_mut())
    {
        enforce(ban, &keys[ban.key], rule.cost, action, effects);
    }
    Ok(())
}

#[inline(always)]
fn decide<const RULES: usize>(
    mut keyed: impl Keyed,
    rule: &Rule,
    action: Action,
    all: &mut ArrayVec<Effects, RULES>,
) -> Result<()> {
    let (cost, room) = (rule.cost, keyed.meter().room());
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
        limit: rule.limit,
        shadow: false,
        ban_ms: 0,
        key_ban_ms: 0,
        is_booked: false,
    };
    all.push(Effects {
        decision,
        write,
        starts_ban: false,
    });
    Ok(())
}

/// Amends a rule's effects for the ban that stands, or that its denial starts.
fn enforce(ban: Ban, key: &Stored, cost: u64, action: Action, effects: &mut Effects) {
    let decision = &mut effects.decision;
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
        effects.starts_ban = true;
    }
}
