//! Decides one rule or several, all or nothing.

use arrayvec::ArrayVec;

use super::meter::Action;
use super::{Mode, Outcome, Result, Rule, State, Stored, ban};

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
fn judge_rule(rule: &Rule, action: Action, keys: &[Stored], server_now: u64) -> Result<Outcome> {
    let state = State::of(rule, keys, server_now)?;
    let mut outcome = (rule.algorithm.decide)(rule, &state, action)?;
    if let Some(ban) = rule.ban {
        ban::enforce(ban, &keys[ban.key], rule.cost, action, &mut outcome);
    }
    Ok(outcome)
}
