//! Keys in memory. They take writes as the server does, and panic on any that it could not take.

use arrayvec::ArrayVec;

use rl_core::{MAX_COUNT, Mode, Outcome, Result, Rule, State, Stored, Value, Wait, Write, judge};

const MAX_VALUE: usize = 4 << 20;

#[derive(Clone, Default)]
pub struct Key {
    pub value: Option<Vec<u8>>,
    pub ttl: Option<u64>,
}

impl Key {
    fn stored(&self) -> Stored<'_> {
        Stored {
            value: self.value.as_deref().map_or(Value::Absent, Value::String),
            ttl: self.value.as_ref().and(self.ttl),
        }
    }

    fn apply(&mut self, write: &Write) {
        let new_ttl = match write {
            Write::Nothing => return,
            Write::Counter { from, to } => {
                let old = self.value.replace(to.to_string().into());
                assert_eq!(old, Some(from.to_string().into()), "a replica would differ");
                assert!(*to <= MAX_COUNT);
                None
            }
            Write::Patch { offset, bytes, ttl } => {
                self.value.as_mut().unwrap()[*offset..][..bytes.len()].copy_from_slice(bytes);
                *ttl
            }
            Write::Replace { bytes, ttl } => {
                self.value = Some(bytes.to_vec());
                Some(*ttl)
            }
            Write::Expire { ttl } => Some(*ttl),
        };
        assert!(new_ttl.is_none_or(|ttl| (1..2 * MAX_COUNT).contains(&ttl)));
        self.ttl = new_ttl.or(self.ttl);
        assert!(self.ttl.is_some(), "a written key must expire");
        assert!(self.value.as_ref().unwrap().len() < MAX_VALUE);
    }
}

/// Runs a command. `mode` is `None` for the form without `LIMIT`.
pub fn run(rules: &[Rule], mode: Option<Mode>, keys: &mut [Key], now: u64) -> Result<()> {
    match mode {
        Some(mode) => decide(rules, mode, keys, now)?,
        None => count(&rules[0], keys, now)?,
    }
    decide(rules, Mode::Peek, keys, now).expect("what a command wrote must be readable");
    Ok(())
}

fn count(rule: &Rule, keys: &mut [Key], now: u64) -> Result<()> {
    let stored: Vec<_> = keys.iter().map(Key::stored).collect();
    let (count, write) = rule.algorithm.count.unwrap()(rule, &State::of(rule, &stored, now)?)?;
    assert!((1..=2 * MAX_COUNT).contains(&count));
    keys[rule.key].apply(&write);
    Ok(())
}

fn decide(rules: &[Rule], mode: Mode, keys: &mut [Key], now: u64) -> Result<()> {
    let stored: Vec<_> = keys.iter().map(Key::stored).collect();
    let mut outcomes = ArrayVec::<Outcome, 32>::new();
    judge(rules, mode, &stored, now, &mut outcomes)?;
    let allowed = outcomes.iter().all(|outcome| outcome.decision.allowed);
    for (rule, outcome) in rules.iter().zip(&outcomes) {
        assert!(outcome.decision.remaining <= MAX_COUNT);
        assert!(!outcome.decision.allowed || outcome.decision.retry_after == Wait::NONE);
        match outcome.write {
            Write::Nothing => {}
            Write::Expire { .. } => assert!(mode != Mode::Peek),
            _ => assert!(allowed && mode != Mode::Peek && rule.cost > 0),
        }
        keys[rule.key].apply(&outcome.write);
        if outcome.starts_ban {
            let ban = rule.ban.unwrap();
            keys[ban.key].apply(&ban.write());
        }
    }
    Ok(())
}
