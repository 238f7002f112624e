//! The operators' commands, by identity. They have no outage policy.

use rl_core::MAX_COUNT;
use rl_core::policy::{MAX_SLOTS, Policy};

use super::job::{Work, or_lost};
use super::{Job, Limiter, Now, Outcome, Step};
use crate::rule::names;
use crate::setting::{self, seconds_text};
use crate::{Charge, Command, Error, Identity, Reply, Result, Rule};

/// How long an override lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Term {
    /// At most 366 days. 0 removes the override.
    Ms(u64),
    Forever,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// What is left of a ban on the whole identity, or 0.
    pub ban_ms: u64,
    pub rules: Vec<RuleUsage>,
}

/// One rule that an identity has used. Times are what is left, and `None` never ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleUsage {
    /// Text that an override and a reset accept.
    pub rule: String,
    pub name: Option<String>,
    pub limit: u64,
    pub used: u64,
    pub reset_after_ms: Option<u64>,
    pub ban_ms: u64,
    pub override_ms: Option<u64>,
}

pub(super) struct Operation {
    identity: Identity,
    /// `None` once it has been sent.
    command: Option<Command>,
    effect: Effect,
}

/// What this process must bear in mind afterwards.
enum Effect {
    Usage,
    /// With the new limit, unless the override is removed.
    Override(Charge, Option<u64>),
    Ban {
        ms: u64,
        is_only_longer: bool,
    },
    Reset(Vec<Charge>),
}

impl std::str::FromStr for Term {
    type Err = Error;

    /// Seconds, a duration such as `15m`, or `forever` or infinity.
    fn from_str(text: &str) -> Result<Self> {
        match &*text.trim().to_ascii_lowercase() {
            "forever" | "inf" | "infinity" => Ok(Self::Forever),
            _ => setting::duration_ms("seconds", text, 0).map(Self::Ms),
        }
    }
}

/// Each of these ends as [`Outcome::Failed`] unless the store has done it.
impl Limiter {
    /// It ends as [`Outcome::Usage`].
    pub fn usage(&self, identity: &Identity) -> Job {
        self.operate(b"RL.USAGE", identity, &[], Effect::Usage)
    }

    /// Gives a rule another limit for one identity. `route` is any text.
    pub fn override_limit(
        &self,
        identity: &Identity,
        rule: &Rule,
        route: Option<&str>,
        limit: u64,
        term: Term,
    ) -> Result<Job> {
        let charge = charge(identity, rule, route)?;
        let most = if rule.is_concurrent() {
            MAX_SLOTS
        } else {
            MAX_COUNT
        };
        setting::count_up_to("limit", &limit.to_string(), most)?;
        let in_force = (term != Term::Ms(0)).then_some(limit);
        let term = match term {
            Term::Ms(ms) => checked_seconds(ms)?,
            Term::Forever => "FOREVER".into(),
        };
        let words = [charge.text(), limit.to_string(), term];
        Ok(self.operate(
            b"RL.OVERRIDE",
            identity,
            &words,
            Effect::Override(charge, in_force),
        ))
    }

    /// Bans an identity's key for so long, or lifts its ban with 0. With `is_only_longer`, a ban
    /// that would end later stays.
    pub fn ban(&self, identity: &Identity, ms: u64, is_only_longer: bool) -> Result<Job> {
        let mut words = vec![checked_seconds(ms)?];
        words.extend(is_only_longer.then(|| "GT".into()));
        let effect = Effect::Ban { ms, is_only_longer };
        Ok(self.operate(b"RL.BAN", identity, &words, effect))
    }

    /// Forgets these rules' use and bans or, without any, all of the identity's.
    pub fn reset(&self, identity: &Identity, rules: &[Rule], route: Option<&str>) -> Result<Job> {
        if route.is_some() && rules.is_empty() {
            return Err(Error::invalid("with a `route`, name the rules to reset"));
        }
        let charges = rules.iter().map(|rule| charge(identity, rule, route));
        let charges: Vec<_> = charges.collect::<Result<_>>()?;
        let policy = Vec::from_iter(charges.iter().map(Charge::text)).join(";");
        let words = Vec::from_iter((!charges.is_empty()).then_some(policy));
        for policy in &words {
            Policy::parse(policy)?;
        }
        Ok(self.operate(b"RL.RESET", identity, &words, Effect::Reset(charges)))
    }

    fn operate(&self, name: &[u8], identity: &Identity, more: &[String], effect: Effect) -> Job {
        let key = self.key(identity);
        let words: Vec<_> = [name, &key]
            .into_iter()
            .chain(more.iter().map(String::as_bytes))
            .collect();
        Job::new(Work::Operate(Box::new(Operation {
            identity: identity.clone(),
            command: Some(Command::new(&words)),
            effect,
        })))
    }
}

impl Operation {
    pub fn step(&mut self, limiter: &mut Limiter, reply: Option<Reply>, now: Now) -> Step {
        let (identity, keeps_watch) = (&self.identity, !limiter.is_in_memory);
        if let Some(command) = self.command.take() {
            // A login that succeeds in an outage resets the count that stands in for Redis's.
            if let (Effect::Reset(charges), true) = (&self.effect, keeps_watch) {
                limiter.seen.forget(identity, charges);
                limiter.call_memory(&command, now.unix_ms);
            }
            return Step::Send(command);
        }
        let reply = or_lost(reply);
        if !matches!(self.effect, Effect::Usage) {
            limiter.floods.forget(identity);
        }
        if let Some(cause) = reply.failure() {
            return Step::Done(Outcome::Failed(Error::Store(cause.into())));
        }
        match &self.effect {
            Effect::Usage => {
                let odd = || Outcome::Failed(Error::Store("RL.USAGE gave an unknown reply".into()));
                return Step::Done(read_usage(&reply).map_or_else(odd, Outcome::Usage));
            }
            _ if !keeps_watch => {}
            Effect::Override(charge, limit) => {
                limiter.seen.note_override(charge, *limit, now.unix_ms)
            }
            Effect::Ban { ms, is_only_longer } => {
                limiter
                    .seen
                    .note_ban(identity, *ms, *is_only_longer, now.unix_ms);
            }
            Effect::Reset(charges) => limiter.seen.forget(identity, charges),
        }
        Step::Done(Outcome::Done(true))
    }
}

fn charge(identity: &Identity, rule: &Rule, route: Option<&str>) -> Result<Charge> {
    rule.validate()?;
    let route = names::scope_of(route);
    Ok(Charge::new(identity.clone(), rule.clone(), route))
}

fn checked_seconds(ms: u64) -> Result<String> {
    setting::duration_ms("seconds", &seconds_text(ms), 0).map(seconds_text)
}

fn read_usage(reply: &Reply) -> Option<Usage> {
    use Reply::{Array, Bytes, Integer};
    let read_row = |row: &Reply| {
        let Array(fields) = row else { return None };
        let [
            Bytes(rule),
            Integer(limit),
            Integer(used),
            Integer(reset),
            Integer(ban),
            Integer(overridden),
            ..,
        ] = &fields[..]
        else {
            return None;
        };
        let rule = String::from_utf8_lossy(rule).into_owned();
        Some(RuleUsage {
            name: rule.split_once('=').map(|(name, _)| name.into()),
            rule,
            limit: (*limit).try_into().ok()?,
            used: (*used).try_into().ok()?,
            reset_after_ms: (*reset).try_into().ok(),
            ban_ms: (*ban).try_into().ok()?,
            override_ms: (*overridden).try_into().ok(),
        })
    };
    let Array(parts) = reply else { return None };
    let [Integer(ban), Array(rows)] = &parts[..] else {
        return None;
    };
    Some(Usage {
        ban_ms: (*ban).try_into().ok()?,
        rules: rows.iter().map(read_row).collect::<Option<_>>()?,
    })
}
