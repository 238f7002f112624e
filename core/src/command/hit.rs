//! `RL.HIT` and `RL.MHIT`.

use std::sync::Arc;

use arrayvec::ArrayVec;
use smallvec::SmallVec;

use super::judge::{Decisions, Judge};
use super::receipt;
use super::request::{Form, Mode, Request};
use crate::host::{self, Event, Host, KeyArgument, Patches, Write};
use crate::ledger::Ledger;
use crate::policy::{Cache, MAX_POLICY, MAX_RULES, Policy, too_many_rules};
use crate::syntax::{self, Cursor};
use crate::{Decision, Error, Result, Wait, packed};

#[inline(always)]
pub fn hit(arguments: &[impl AsRef<[u8]>], cache: &mut Cache, host: &mut impl Host) -> Result<()> {
    let mut cursor = Cursor::at(arguments, 1);
    let key = KeyArgument::at(cursor.skip("key")?);
    let policy = cache.get(cursor.take("policy")?)?;
    let mut request = Request::empty();
    request.add(0, policy)?;
    if arguments.len() > 3 {
        request.parse(&syntax::HIT, cursor)?;
    }
    run::<1>(&request, &[key], &[policy.digest], host)
}

pub fn mhit(arguments: &[impl AsRef<[u8]>], cache: &mut Cache, host: &mut impl Host) -> Result<()> {
    let (pairs, words) = match arguments {
        [_, pairs @ .., words] if !pairs.is_empty() && pairs.len() % 2 == 0 => {
            (pairs, words.as_ref())
        }
        _ => {
            return Err(Error::invalid(
                "wrong number of arguments: RL.MHIT takes keys with their policies, then its \
                 options as one argument, which may be empty",
            ));
        }
    };
    if pairs.len() > 2 * MAX_RULES {
        return Err(too_many_rules());
    } else if words.len() > MAX_POLICY {
        return Err(Error::invalid("the options may have at most 16 KiB"));
    }
    let mut policies = ArrayVec::<Arc<Policy>, MAX_RULES>::new();
    for pair in pairs.chunks_exact(2) {
        policies.push(cache.get(pair[1].as_ref())?.clone());
    }
    let words = words.split(u8::is_ascii_whitespace);
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let mut request = Request::empty();
    for (key, policy) in policies.iter().enumerate() {
        request.add(key, policy)?;
    }
    request.parse(&syntax::MHIT, Cursor::at(&words, 0))?;
    let keys: ArrayVec<_, MAX_RULES> = (0..policies.len())
        .map(|key| KeyArgument::at(1 + 2 * key))
        .collect();
    let digests: ArrayVec<_, MAX_RULES> = policies.iter().map(|policy| policy.digest).collect();
    run::<MAX_RULES>(&request, &keys, &digests, host)
}

/// The reply to a call with up to this many rules is made in small buffers, which are quick to clear.
const FEW: usize = 3;

type Text = SmallVec<[u8; longest_text(FEW)]>;

const fn longest_text(rules: usize) -> usize {
    packed::size(rules) + (4 * receipt::longest(rules)).div_ceil(3)
}

/// All that a call writes and replies.
struct Effects<const KEYS: usize> {
    decisions: Decisions,
    writes: ArrayVec<Write, KEYS>,
    /// The reply under `PACKED`, or the receipt under `EACH`.
    text: Text,
    started_ban: bool,
}

#[inline(always)]
fn run<const KEYS: usize>(
    request: &Request,
    keys: &[KeyArgument],
    digests: &[u64],
    host: &mut impl Host,
) -> Result<()> {
    // What follows up on a hit takes few bytes or none, and a full server must not lose it.
    if matches!(request.mode, Mode::Hit { .. } | Mode::Force) && host.is_full() {
        return Err(Error::out_of_memory());
    }
    let server_now = host::open(host, keys)?;
    let mut effects = Effects::<KEYS> {
        decisions: Decisions::new(),
        writes: ArrayVec::new(),
        text: Text::default(),
        started_ban: false,
    };
    decide(
        request,
        digests,
        host,
        request.now.unwrap_or(server_now),
        &mut effects,
    )?;
    let Effects {
        decisions,
        writes,
        text,
        started_ban,
    } = &effects;
    for (key, write) in writes.iter().enumerate() {
        host.write(key, write);
    }
    if let Mode::Hit { .. } = request.mode {
        count(request, decisions, *started_ban, host);
    }
    if request.refused > 0 {
        count_refused(request, decisions, host);
    }
    match request.form {
        Form::Tightest => reply(&tightest(decisions), host),
        Form::Each => {
            host.reply_array(1 + decisions.len());
            host.reply_bytes(if text.is_empty() { receipt::NONE } else { text });
            decisions.iter().for_each(|it| reply(it, host));
        }
        Form::Packed => host.reply_bytes(text),
    }
    Ok(())
}

#[inline(always)]
fn decide<const KEYS: usize>(
    request: &Request,
    digests: &[u64],
    host: &impl Host,
    now: u64,
    effects: &mut Effects<KEYS>,
) -> Result<()> {
    let mut ledgers = ArrayVec::<_, KEYS>::new();
    for key in 0..digests.len() {
        ledgers.push(Ledger::open(host.read(key))?);
    }
    let subject = || {
        let fold = |subject, (key, &digest)| receipt::subject(subject, host.name(key), digest);
        digests.iter().enumerate().fold(0, fold)
    };
    let (decisions, nonce) = (&mut effects.decisions, || host.nonce());
    let mut judge = Judge::new(request, &ledgers, now);
    judge.open()?;
    let has_receipt = match request.mode {
        Mode::Hit { .. } | Mode::Peek => judge.hit(decisions, nonce)? && !request.is_peek(),
        Mode::Force => judge.force(decisions, nonce).map(|()| true)?,
        Mode::Refund => judge.refund(decisions).map(|()| false)?,
        Mode::Settle(text) | Mode::Renew(text) | Mode::Release(text) => {
            let parts = receipt::read(text, request.rules.len(), subject())?;
            judge.follow_up(&parts, decisions, nonce).map(|()| false)?
        }
    };
    for key in 0..digests.len() {
        let (patches, ttl) = (Patches::new(), None);
        effects.writes.push(Write::Patch { patches, ttl });
        judge.commit(key, &mut effects.writes[key])?;
    }
    effects.started_ban = judge.started_ban;
    if request.form == Form::Tightest {
        return Ok(());
    }

    let (text, mut len) = (&mut effects.text, 0);
    *text = match decisions.len() {
        ..=FEW => Text::from_buf([0; longest_text(FEW)]),
        rules => Text::from_elem(0, longest_text(rules)),
    };
    if request.form == Form::Packed {
        packed::write(now, judge.delay, decisions, text);
        len = packed::size(decisions.len());
    }
    if has_receipt {
        let (parts, out) = (judge.rules.iter().map(|rule| &rule.part), &mut text[len..]);
        len += match decisions.len() {
            ..=FEW => receipt::write::<{ receipt::longest(FEW) }>(parts, subject(), out),
            _ => receipt::write::<{ receipt::longest(MAX_RULES) }>(parts, subject(), out),
        };
    }
    text.truncate(len);
    Ok(())
}

#[inline(always)]
fn count(request: &Request, decisions: &[Decision], started_ban: bool, host: &mut impl Host) {
    if decisions.iter().all(|decision| decision.allowed) {
        return host.count(Event::Allowed, 1);
    }
    match count_keys(request, decisions, Event::Denied, 1, host) {
        true => host.count(Event::Denied, 1),
        false => host.count(Event::Allowed, 1),
    }
    if count_keys(request, decisions, Event::ShadowDenied, 1, host) {
        host.count(Event::ShadowDenied, 1);
    }
    if started_ban {
        host.count(Event::Banned, 1);
    }
}

/// Counts the denials that a client answered itself. They go to the keys that deny this call, or
/// else to that of its tightest rule.
#[cold]
fn count_refused(request: &Request, decisions: &[Decision], host: &mut impl Host) {
    host.count(Event::Denied, request.refused);
    if !count_keys(request, decisions, Event::Denied, request.refused, host) {
        let tightest = Decision::tightest(decisions.iter().copied()).unwrap_or(0);
        host.count_key(request.rules[tightest].key, Event::Denied, request.refused);
    }
}

/// Counts `event` once for each key with a rule that it is true of. Returns whether there is one.
fn count_keys(
    request: &Request,
    decisions: &[Decision],
    event: Event,
    times: u64,
    host: &mut impl Host,
) -> bool {
    let mut last_key = None;
    for (decision, asked) in decisions.iter().zip(&request.rules) {
        let is_meant = !decision.allowed && decision.shadow == (event == Event::ShadowDenied);
        if is_meant && last_key.replace(asked.key) != Some(asked.key) {
            host.count_key(asked.key, event, times);
        }
    }
    last_key.is_some()
}

/// If all rules are shadows, the first stands for them, and allows the hit.
#[inline(always)]
fn tightest(decisions: &[Decision]) -> Decision {
    match Decision::tightest(decisions.iter().copied()) {
        Some(index) => decisions[index],
        None => Decision {
            allowed: true,
            retry_after: Wait::NONE,
            ..decisions[0]
        },
    }
}

#[inline(always)]
fn reply(decision: &Decision, host: &mut impl Host) {
    host.reply_array(5);
    decision.reply(host);
    host.reply_integer(decision.limit as i64);
}
