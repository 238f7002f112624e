//! The one path of every limiting command: parse, open the keys, decide, write, reply.

use arrayvec::ArrayVec;

use super::stats;
use crate::server::{Call, Content, Key, KeyAccess};
use rl_core::parse::{AllRequest, Request, SingleRequest};
use rl_core::{
    Algorithm, Decision, Error, Mode, Outcome, Result, State, Stored, Value, Wait, Write,
};

#[inline(always)]
pub fn single(call: &Call, algorithm: &'static Algorithm) -> Result<()> {
    let mut request = SingleRequest::empty();
    request.parse_single(algorithm, call.arguments())?;
    if let (None, Some(count)) = (request.mode, algorithm.count) {
        let mut keys = ArrayVec::new();
        let now = open(call, &request, &mut keys)?;
        let rule = &request.rules[0];
        let (count, write) = count(rule, &State::of(rule, &stored(&request, &keys), now)?)?;
        apply(&mut keys[rule.key], &write);
        call.reply_integer(count as i64);
    } else {
        let mut outcomes = ArrayVec::new();
        decide(call, &request, &mut outcomes)?;
        reply_decision(call, &outcomes[0].decision);
    }
    Ok(())
}

pub fn all(call: &Call) -> Result<()> {
    let mut request = AllRequest::empty();
    let parsed = request.parse_all(call.arguments());
    let keys = request.keys.iter().map(|key| match key.read_only {
        true => (key.position, KeyAccess::Read),
        false => (key.position, KeyAccess::Update),
    });
    if !call.declare_keys(keys) {
        return Ok(());
    }
    parsed?;

    let mut outcomes = ArrayVec::new();
    decide(call, &request, &mut outcomes)?;
    let decisions = || outcomes.iter().map(|outcome| &outcome.decision);
    let longest_wait = decisions().map(|decision| decision.retry_after).max();
    call.reply_array(3);
    call.reply_integer(decisions().all(|decision| decision.allowed).into());
    reply_wait(call, longest_wait.unwrap_or(Wait::NONE));
    call.reply_array(outcomes.len());
    decisions().for_each(|decision| reply_decision(call, decision));
    Ok(())
}

/// Nothing is written until every rule has its outcome, so an error changes no key.
#[inline(always)]
fn decide<const RULES: usize, const KEYS: usize>(
    call: &Call,
    request: &Request<RULES, KEYS>,
    outcomes: &mut ArrayVec<Outcome, RULES>,
) -> Result<()> {
    let mode = request.mode.unwrap_or(Mode::Hit);
    let mut keys = ArrayVec::new();
    let now = open(call, request, &mut keys)?;
    rl_core::judge(&request.rules, mode, &stored(request, &keys), now, outcomes)?;

    for (rule, outcome) in request.rules.iter().zip(outcomes.iter()) {
        apply(&mut keys[rule.key], &outcome.write);
        if let (true, Some(ban)) = (outcome.starts_ban, rule.ban) {
            apply(&mut keys[ban.key], &ban.write());
        }
        if mode == Mode::Hit && !outcome.decision.allowed {
            stats::record_denied_key(keys[rule.key].name(), now);
        }
    }
    if mode == Mode::Hit {
        stats::record_command(outcomes);
    }
    Ok(())
}

/// Returns the command's one reading of the server's clock.
#[inline(always)]
fn open<'a, const RULES: usize, const KEYS: usize>(
    call: &'a Call,
    request: &Request<RULES, KEYS>,
    keys: &mut ArrayVec<Key<'a>, KEYS>,
) -> Result<u64> {
    call.open_keys(request.keys.iter().map(|key| key.position), keys)
        .ok_or_else(|| Error::invalid("the keys of one command must all be different"))
}

#[inline(always)]
fn stored<'a, const RULES: usize, const KEYS: usize>(
    request: &Request<RULES, KEYS>,
    keys: &'a ArrayVec<Key, KEYS>,
) -> ArrayVec<Stored<'a>, KEYS> {
    let mut stored = ArrayVec::new();
    for (key, argument) in keys.iter().zip(&request.keys) {
        // An expiry may cost a look-up, and that of a key which is only read decides nothing.
        let (content, ttl) = if argument.read_only {
            (key.content(), None)
        } else {
            key.read()
        };
        let value = match content {
            Content::Absent => Value::Absent,
            Content::String(bytes) => Value::String(bytes),
            Content::OtherType => Value::OtherType,
        };
        stored.push(Stored { value, ttl });
    }
    stored
}

#[inline(always)]
fn apply(key: &mut Key, write: &Write) {
    match *write {
        Write::Nothing => {}
        Write::Counter { from, to } => key.change_counter(from, to),
        Write::Patch {
            offset,
            ref bytes,
            ttl,
        } => {
            key.set_range(offset, bytes);
            if let Some(ttl) = ttl {
                key.expire(ttl);
            }
        }
        Write::Replace { ref bytes, ttl } => key.set(bytes, ttl),
        Write::Expire { ttl } => key.expire(ttl),
    }
}

#[inline(always)]
fn reply_decision(call: &Call, decision: &Decision) {
    call.reply_array(4);
    call.reply_integer(decision.allowed.into());
    call.reply_integer(decision.remaining as i64);
    reply_wait(call, decision.retry_after);
    reply_wait(call, decision.reset_after);
}

#[inline(always)]
fn reply_wait(call: &Call, wait: Wait) {
    call.reply_integer(wait.ms().map_or(-1, |ms| ms as i64));
}
