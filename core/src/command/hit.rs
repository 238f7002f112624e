//! `RL.HIT` and `RL.MHIT`.

use std::cmp::Reverse;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::judge::{Judge, Row, Rows};
use super::receipt;
use super::request::{Mode, Request};
use crate::decision::Wait;
use crate::host::{self, Event, Host, KeyArgument, Write};
use crate::ledger::Ledger;
use crate::policy::{Cache, MAX_POLICY, MAX_RULES, Policy, too_many_rules};
use crate::syntax::{self, Cursor};
use crate::{Error, Result};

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

/// All that a call writes and replies.
struct Verdict<const KEYS: usize> {
    rows: Rows,
    writes: ArrayVec<Write, KEYS>,
    /// Empty if there is none, or none was asked for.
    receipt: receipt::Text,
    started_ban: bool,
}

#[inline(always)]
fn run<const KEYS: usize>(
    request: &Request,
    keys: &[KeyArgument],
    digests: &[u64],
    host: &mut impl Host,
) -> Result<()> {
    let server_now = host::open(host, keys)?;
    let mut verdict = Verdict::<KEYS> {
        rows: Rows::new(),
        writes: ArrayVec::new(),
        receipt: receipt::Text::new(),
        started_ban: false,
    };
    decide(
        request,
        digests,
        host,
        request.now.unwrap_or(server_now),
        &mut verdict,
    )?;
    for (key, write) in verdict.writes.iter().enumerate() {
        host.write(key, write);
    }
    if let Mode::Hit { .. } = request.mode {
        count(request, &verdict.rows, verdict.started_ban, host);
    }
    if request.each {
        host.reply_array(1 + verdict.rows.len());
        host.reply_bytes(match &verdict.receipt[..] {
            [] => receipt::NONE,
            text => text,
        });
        verdict.rows.iter().for_each(|row| reply(row, host));
    } else {
        reply(&tightest(&verdict.rows), host);
    }
    Ok(())
}

#[inline(always)]
fn decide<const KEYS: usize>(
    request: &Request,
    digests: &[u64],
    host: &impl Host,
    now: u64,
    verdict: &mut Verdict<KEYS>,
) -> Result<()> {
    let mut ledgers = ArrayVec::<_, KEYS>::new();
    for key in 0..digests.len() {
        ledgers.push(Ledger::open(host.read(key))?);
    }
    let subject = || {
        let fold = |subject, (key, &digest)| receipt::subject(subject, host.name(key), digest);
        digests.iter().enumerate().fold(0, fold)
    };
    let (rows, nonce) = (&mut verdict.rows, || host.nonce());
    let mut judge = Judge::new(request, &ledgers, now);
    judge.open()?;
    let has_receipt = match request.mode {
        Mode::Hit { .. } | Mode::Peek => judge.hit(rows, nonce)? && request.mode != Mode::Peek,
        Mode::Force => judge.force(rows, nonce).map(|()| true)?,
        Mode::Settle(text) | Mode::Renew(text) | Mode::Release(text) => {
            let parts = receipt::read(text, request.rules.len(), subject())?;
            judge.follow_up(&parts, rows, nonce).map(|()| false)?
        }
    };
    for key in 0..digests.len() {
        verdict.writes.push(judge.commit(key)?);
    }
    if has_receipt && request.each {
        let parts = judge.accounts.iter().map(|account| account.part);
        receipt::write(parts, subject(), &mut verdict.receipt);
    }
    verdict.started_ban = judge.started_ban;
    Ok(())
}

#[inline(always)]
fn count(request: &Request, rows: &[Row], started_ban: bool, host: &mut impl Host) {
    let (mut denying_key, mut shadow_denied) = (None, false);
    for (row, asked) in rows.iter().zip(&request.rules) {
        if row.decision.allowed {
            continue;
        } else if row.shadow {
            shadow_denied = true;
        } else if denying_key.replace(asked.key) != Some(asked.key) {
            host.count_denial(asked.key);
        }
    }
    host.count(denying_key.map_or(Event::Allowed, |_| Event::Denied));
    if started_ban {
        host.count(Event::Banned);
    }
    if shadow_denied {
        host.count(Event::ShadowDenied);
    }
}

/// The enforced rule that denies for longest, or else has least left; then the one that is in use
/// for longest; then the first.
#[inline(always)]
fn tightest(rows: &[Row]) -> Row {
    let enforced = rows.iter().filter(|row| !row.shadow);
    let found = enforced.min_by_key(|&&Row { decision, .. }| match decision.allowed {
        false => (
            false,
            Reverse(decision.retry_after),
            0,
            Reverse(decision.reset_after),
        ),
        true => (
            true,
            Reverse(Wait::NONE),
            decision.remaining,
            Reverse(decision.reset_after),
        ),
    });
    found.copied().unwrap_or_else(|| {
        let mut first = rows[0];
        (first.decision.allowed, first.decision.retry_after) = (true, Wait::NONE);
        first
    })
}

#[inline(always)]
fn reply(row: &Row, host: &mut impl Host) {
    host.reply_array(5);
    row.decision.reply(host);
    host.reply_integer(row.limit as i64);
}
