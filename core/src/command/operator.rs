//! `RL.USAGE`, `RL.OVERRIDE`, `RL.BAN` and `RL.RESET`.

use super::account::Account;
use crate::decision::Wait;
use crate::host::{self, Host, KeyArgument, Stored, Write};
use crate::ledger::{Entry, Ledger, TAG};
use crate::policy::{Id, MAX_SLOTS, Policy};
use crate::syntax::{self, Cursor};
use crate::{Error, Result, number};

/// Parses `RL.USAGE` and returns its `NOW`. This is apart from [`usage`] because the caller must
/// open the key in between, for reading only.
pub fn parse_usage(arguments: &[impl AsRef<[u8]>]) -> Result<Option<u64>> {
    let mut cursor = Cursor::at(arguments, 1);
    cursor.skip("key")?;
    cursor.only_now(&syntax::USAGE)
}

pub fn usage(key: Stored, now: u64, host: &mut impl Host) -> Result<()> {
    let ledger = Ledger::open(key)?;
    let mut rows = Vec::new();
    for entry in entries(&ledger) {
        let (id, entry) = entry?;
        let mut rule = Id::rule(id, entry.head.limit).ok_or_else(|| TAG.damaged())?;
        let text = rule.to_string();
        rule.call_limit = Some(entry.head.limit);
        let account = Account::of(entry, &rule, now);
        let [used, ban, overridden] = [
            Some(account.used()),
            account.ban_left(),
            account.override_left(),
        ]
        .map(|it| it.unwrap_or(0) as i64);
        if used > 0 || ban > 0 || overridden > 0 {
            let reset_after = account.decision(Wait::NONE).reset_after.reply();
            rows.push((
                text,
                [account.limit as i64, used, reset_after, ban, overridden],
            ));
        }
    }
    rows.sort_unstable();
    host.reply_array(2);
    host.reply_integer(ledger.ban.saturating_sub(now) as i64);
    host.reply_array(rows.len());
    for (text, fields) in rows {
        host.reply_array(1 + fields.len());
        host.reply_bytes(text.as_bytes());
        fields
            .into_iter()
            .for_each(|field| host.reply_integer(field));
    }
    Ok(())
}

pub fn r#override(arguments: &[impl AsRef<[u8]>], host: &mut impl Host) -> Result<()> {
    let mut cursor = Cursor::at(arguments, 1);
    cursor.skip("key")?;
    let policy = Policy::from_bytes(cursor.take("rule")?)?;
    let rule = policy.only_rule()?;
    let limit = number::count(cursor.take("limit")?, "limit")?;
    let duration = number::term(cursor.take("seconds")?)?;
    let now = cursor.only_now(&syntax::OVERRIDE)?;
    if !rule.is_rate() && limit > MAX_SLOTS {
        return Err(Error::invalid(
            "limit must be at most 65536 for a concurrent rule",
        ));
    }
    change(host, |ledger, server_now| {
        let (id, now) = (&policy.ids[0], now.unwrap_or(server_now));
        // Until now the bucket has drained at the limit of its last charge. That limit is used
        // here, not the one in the operator's text.
        let mut rule = rule.clone();
        let stored = ledger.find(id)?.map(Entry::of).transpose()?;
        rule.call_limit = stored.map(|entry| entry.head.limit);
        let mut account = Account::open(&ledger, &rule, id, now)?;
        account.set_override(limit, duration);
        let entry = &account.entry;
        if !entry.has_changed() {
            return Ok(Write::Nothing);
        }
        let (records, bytes) = entry.growth();
        let mut room = ledger.room([entry].into_iter(), now)?;
        room.take(records, bytes).map_err(|_| {
            Error::invalid(
                "the key is full: it holds up to 1024 rules and 16 MiB; RL.RESET makes room",
            )
        })?;
        ledger.tidy(vec![entry], Some(now))
    })
}

pub fn ban(arguments: &[impl AsRef<[u8]>], host: &mut impl Host) -> Result<()> {
    let mut cursor = Cursor::at(arguments, 1);
    cursor.skip("key")?;
    let duration = number::term(cursor.take("seconds")?)?;
    let now = cursor.only_now(&syntax::BAN)?;
    change(host, |mut ledger, server_now| {
        let now = now.unwrap_or(server_now);
        if duration == 0 && ledger.ban == 0 {
            return Ok(Write::Nothing);
        }
        ledger.ban = now + duration;
        ledger.tidy(Vec::new(), Some(now))
    })
}

pub fn reset(arguments: &[impl AsRef<[u8]>], host: &mut impl Host) -> Result<()> {
    let policy = match arguments {
        [_, _] => None,
        [_, _, policy] => Some(Policy::from_bytes(policy.as_ref())?),
        _ => {
            return Err(Error::invalid(
                "wrong number of arguments: RL.RESET takes a key, and may take one policy",
            ));
        }
    };
    change(host, |mut ledger, _| {
        let mut chosen = Vec::new();
        for entry in entries(&ledger) {
            let (id, mut entry) = entry?;
            if (policy.as_ref()).is_none_or(|policy| policy.ids.iter().any(|own| own.bytes() == id))
            {
                entry.reset();
                chosen.push(entry);
            }
        }
        if policy.is_none() {
            ledger.ban = 0;
        } else if chosen.is_empty() {
            return Ok(Write::Nothing);
        }
        ledger.tidy(chosen.iter().collect(), None)
    })
}

/// Every rule of a key, with its id.
fn entries<'a>(ledger: &Ledger<'a>) -> impl Iterator<Item = Result<(&'a [u8], Entry<'a>)>> {
    (ledger.records())
        .filter(|record| !record.as_ref().is_ok_and(|record| record.id.is_empty()))
        .map(|record| record.and_then(|record| Ok((record.id, Entry::of(record)?))))
}

/// Opens the first argument, applies the write that `decide` gives for it and the server's time,
/// and replies `OK`.
fn change(host: &mut impl Host, decide: impl FnOnce(Ledger, u64) -> Result<Write>) -> Result<()> {
    let now = host::open(host, &[KeyArgument::at(1)])?;
    let write = decide(Ledger::open(host.read(0))?, now)?;
    host.write(0, &write);
    host.reply_ok();
    Ok(())
}
