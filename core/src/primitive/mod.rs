//! The commands that keep one rule in each key: `RL.SLIDE`, `RL.FIXED`, `RL.BUCKET`, `RL.QUOTA`,
//! and `RL.ALL` for several at once.
//!
//! They all go one way: parse, open the keys, decide, write, reply. `arguments` always starts with
//! the command's name.

mod bucket;
mod counter;
mod fixed;
mod judge;
mod keyed;
mod parse;
mod quota;
mod rule;
mod slide;

use arrayvec::ArrayVec;

use judge::Effects;
pub use parse::{AllRequest, MAX_KEYS};
use parse::{Request, SingleRequest};
pub use rule::Primitive;
use rule::{Mode, Parameters};

use crate::Result;
use crate::decision::Wait;
use crate::host::{self, Bytes, Event, Host, Stored, Write};

#[inline(always)]
pub fn single(
    primitive: Primitive,
    arguments: &[impl AsRef<[u8]>],
    host: &mut impl Host,
) -> Result<()> {
    let mut request = SingleRequest::empty();
    request.parse_single(primitive, arguments)?;
    if request.mode.is_none() {
        return count(&request, host);
    }
    let mut all_effects = ArrayVec::new();
    decide(&request, host, &mut all_effects)?;
    host.reply_array(4);
    all_effects[0].decision.reply(host);
    Ok(())
}

/// Takes a request that has been parsed, since the module must first check its keys.
pub fn all(request: &AllRequest, host: &mut impl Host) -> Result<()> {
    let mut all_effects = ArrayVec::new();
    decide(request, host, &mut all_effects)?;
    let decisions = || all_effects.iter().map(|effects| &effects.decision);
    let longest_wait = decisions().map(|decision| decision.retry_after).max();
    host.reply_array(3);
    host.reply_integer(decisions().all(|decision| decision.allowed).into());
    host.reply_integer(longest_wait.unwrap_or(Wait::NONE).reply());
    host.reply_array(all_effects.len());
    for decision in decisions() {
        host.reply_array(4);
        decision.reply(host);
    }
    Ok(())
}

/// The form without `LIMIT`: records one hit and replies with the use that includes it.
#[inline(always)]
fn count(request: &SingleRequest, host: &mut impl Host) -> Result<()> {
    let now = host::open(host, &request.keys)?;
    let (count, write) = {
        let keys = read(request, host);
        match &request.rules[0].parameters {
            Parameters::Slide(slide) => slide.count(keys[0], keys[1].value)?,
            Parameters::Fixed(fixed) => fixed.count(keys[0], now)?,
            Parameters::Bucket(_) | Parameters::Quota(_) => unreachable!("these need LIMIT"),
        }
    };
    host.write(0, &write);
    host.reply_integer(count as i64);
    Ok(())
}

/// Nothing is written until every rule has its effects, so an error changes no key.
#[inline(always)]
fn decide<const RULES: usize, const KEYS: usize>(
    request: &Request<RULES, KEYS>,
    host: &mut impl Host,
    all_effects: &mut ArrayVec<Effects, RULES>,
) -> Result<()> {
    let mode = request.mode.unwrap_or(Mode::Hit);
    let now = host::open(host, &request.keys)?;
    judge::judge(&request.rules, mode, &read(request, host), now, all_effects)?;

    for (rule, effects) in request.rules.iter().zip(all_effects.iter()) {
        host.write(rule.key, &effects.write);
        if let (true, Some(ban)) = (effects.starts_ban, rule.ban) {
            // Only the key's presence matters, not its value.
            let (bytes, ttl) = (Bytes::from_slice(b"1"), ban.duration);
            host.write(ban.key, &Write::Replace { bytes, ttl });
        }
        if mode == Mode::Hit && !effects.decision.allowed {
            host.count_key(rule.key, Event::Denied, 1);
        }
    }
    if mode != Mode::Hit {
        return Ok(());
    }
    if all_effects.iter().all(|effects| effects.decision.allowed) {
        host.count(Event::Allowed, 1);
    } else {
        host.count(Event::Denied, 1);
        if all_effects.iter().any(|effects| effects.starts_ban) {
            host.count(Event::Banned, 1);
        }
    }
    Ok(())
}

#[inline(always)]
fn read<'a, const RULES: usize, const KEYS: usize>(
    request: &Request<RULES, KEYS>,
    host: &'a impl Host,
) -> ArrayVec<Stored<'a>, KEYS> {
    let mut stored = ArrayVec::new();
    for (key, argument) in request.keys.iter().enumerate() {
        // The expiry of a key that is only read decides nothing.
        stored.push(match argument.read_only {
            true => Stored {
                value: host.value(key),
                ttl: None,
            },
            false => host.read(key),
        });
    }
    stored
}
