//! A rule applied to an identity, and the commands for one or several of them.

use std::time::{Instant, SystemTime};

use redis::{Cmd, FromRedisValue, RedisResult, Value};

use super::keys::Keys;
use super::rule::{Algorithm, Rule};
use crate::command::{All, AllVerdict, Bucket, Check, Fixed, Mode, Quota, Slide, Verdict};

#[derive(Clone, Debug)]
pub(crate) struct Charge {
    pub rule: Rule,
    pub keys: Keys,
    pub slot: u16,
    /// The moment for which the keys were built.
    pub now: SystemTime,
    /// Its place among the request's rules.
    pub position: usize,
    /// The position of the first charge that goes in the same command.
    pub turn: usize,
    pub answer: Option<Answer>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Answer {
    pub verdict: Verdict,
    /// When the reply came, if the hit was recorded.
    pub recorded: Option<Instant>,
}

impl Charge {
    pub fn check(&self) -> Check<'_> {
        let (Keys { key, window, .. }, spec) = (&self.keys, &*self.rule.spec);
        let limit = spec.rate.limit;
        let check = match spec.algorithm {
            Algorithm::Log => Fixed::new(key, *window).limit(limit),
            Algorithm::Quota => Quota::new(key, *window).limit(limit),
            Algorithm::Bucket => {
                let bucket = Bucket::new(key, *window);
                let sized = spec.burst.map_or(bucket, |burst| bucket.burst(burst));
                sized.limit(limit)
            }
            Algorithm::Slide => {
                let previous = self.keys.previous_key.as_deref().unwrap_or_default();
                Slide::new(key, previous, *window, self.now).limit(limit)
            }
        };
        check.cost(self.rule.cost)
    }

    /// The same rule and identity in the present window; `None` if its quota's period has ended.
    pub fn renewed(&self) -> Option<Self> {
        let mut charge = self.clone();
        charge.now = SystemTime::now();
        charge.keys.move_to(&charge.rule, charge.now);
        let ended =
            self.rule.spec.algorithm == Algorithm::Quota && charge.keys.key != self.keys.key;
        (!ended).then_some(charge)
    }
}

/// The charge, if the algorithm's own command will do for these. Only `RL.ALL` takes a ban.
fn alone(charges: &[Charge]) -> Option<&Charge> {
    match charges {
        [charge] if charge.rule.enforced_ban().is_none() => Some(charge),
        _ => None,
    }
}

/// The one command that decides on `charges`, which share a slot.
pub(super) fn command(charges: &[Charge], mode: Mode) -> Cmd {
    if let Some(charge) = alone(charges) {
        return charge.check().command(mode).into();
    }
    let ban = |charge: &Charge| Some((charge.rule.enforced_ban()?, charge.keys.ban_key()));
    let bans: Vec<_> = charges.iter().map(ban).collect();
    let mut all = All::new();
    for (charge, ban) in charges.iter().zip(&bans) {
        all = match ban {
            Some((length, key)) => all.and_with_ban(charge.check(), key, *length),
            None => all.and(charge.check()),
        };
    }
    all.command(mode).into()
}

/// Notes the reply to [`command`] in each charge, and says whether it allowed them.
pub(super) fn note_reply(charges: &mut [Charge], mode: Mode, reply: Value) -> RedisResult<bool> {
    let single = alone(charges).is_some();
    let mut note = |allowed: bool, verdicts: &[Verdict]| {
        let recorded = (allowed && mode == Mode::Hit).then(Instant::now);
        for (charge, &verdict) in charges.iter_mut().zip(verdicts) {
            charge.answer = Some(Answer { verdict, recorded });
        }
        Ok(allowed)
    };
    if single {
        let verdict = Verdict::from_redis_value(reply)?;
        note(verdict.allowed, &[verdict])
    } else {
        let all = AllVerdict::from_redis_value(reply)?;
        note(all.allowed, &all.verdicts)
    }
}
