//! `RL.USAGE`, `RL.OVERRIDE`, `RL.BAN` and `RL.RESET`.

use super::open_rule::OpenRule;
use super::request::Asked;
use crate::decision::Wait;
use crate::host::{self, Host, KeyArgument, Stored, Write};
use crate::ledger::{FOREVER, Ledger, Record, TAG};
use crate::policy::{Id, MAX_SLOTS, Policy, Rule};
use crate::syntax::{self, Cursor, is_word};
use crate::{Error, MAX_COUNT, Result, number};

/// The options of `RL.USAGE`.
pub struct UsageOptions {
    now: Option<u64>,
    is_full: bool,
}

/// This is apart from [`usage`] because the caller must open the key in between, for reading only.
pub fn parse_usage(arguments: &[impl AsRef<[u8]>]) -> Result<UsageOptions> {
    let mut cursor = Cursor::at(arguments, 1);
    cursor.skip("key")?;
    let (now, is_full) = cursor.now_and_flag(&syntax::USAGE)?;
    Ok(UsageOptions { now, is_full })
}

pub fn usage(
    options: &UsageOptions,
    key: Stored,
    server_now: u64,
    host: &mut impl Host,
) -> Result<()> {
    let now = options.now.unwrap_or(server_now);
    let ledger = Ledger::open(key)?;
    let mut rows = Vec::new();
    for record in ledger.records() {
        let record = record?;
        let mut rule = rule_of(&record)?;
        let text = rule.to_string();
        rule.call_limit = Some(record.head.limit);
        let open = OpenRule::of(record, &rule, now);
        let used = open.used().min(MAX_COUNT) as i64;
        let ban = open.ban_left().unwrap_or(0) as i64;
        let overridden = open.override_left().reply();
        if used > 0 || ban > 0 || overridden != 0 {
            let reset_after = open.decision(Wait::NONE).reset_after.reply();
            rows.push((
                text,
                [
                    open.limit as i64,
                    used,
                    reset_after,
                    ban,
                    overridden,
                    rule.asked_limit() as i64,
                ],
            ));
        }
    }
    rows.sort_unstable();
    host.reply_array(2);
    host.reply_integer(ledger.ban.saturating_sub(now) as i64);
    host.reply_array(rows.len());
    for (text, fields) in rows {
        let fields = &fields[..if options.is_full { 6 } else { 5 }];
        host.reply_array(1 + fields.len());
        host.reply_bytes(text.as_bytes());
        fields.iter().for_each(|&field| host.reply_integer(field));
    }
    Ok(())
}

pub fn r#override(arguments: &[impl AsRef<[u8]>], host: &mut impl Host) -> Result<()> {
    let mut cursor = Cursor::at(arguments, 1);
    cursor.skip("key")?;
    let policy = Policy::from_bytes(cursor.take("rule")?)?;
    let rule = policy.only_rule()?;
    let limit = number::count(cursor.take("limit")?, "limit")?;
    let duration = match cursor.take("seconds")? {
        word if is_word(word, "FOREVER") => None,
        seconds => Some(number::term(seconds)?),
    };
    let (now, _) = cursor.now_and_flag(&syntax::OVERRIDE)?;
    if !rule.is_rate() && limit > MAX_SLOTS {
        return Err(Error::invalid(
            "limit must be at most 65536 for a concurrent rule",
        ));
    }
    change(host, duration == Some(0), |ledger, server_now| {
        let now = now.unwrap_or(server_now);
        let twin = Rule {
            shadow: !rule.shadow,
            ..rule.clone()
        };
        let (id, twin_id) = (&policy.ids[0], &Id::of(&twin));
        let rule = as_last_charged(rule, id, ledger)?;
        let twin = as_last_charged(&twin, twin_id, ledger)?;
        let open = |rule, id| {
            OpenRule::open(
                ledger,
                &Asked {
                    rule,
                    id,
                    key: 0,
                    cost: None,
                },
                now,
            )
        };
        let mut own = open(&rule, id)?;
        let mut twin = open(&twin, twin_id)?;

        let new = match duration {
            Some(0) => None,
            Some(duration) => Some((limit, own.end_after(duration))),
            None => Some((limit, FOREVER)),
        };
        // A shadow's override is copied to the enforced rule, unless that has one of its own or is
        // in use beside it. From then on the two change together.
        let is_trial = rule.shadow && twin.used() == 0;
        if (twin.r#override()).map_or(is_trial, |its| Some(its) == own.r#override()) {
            twin.set_override(new);
        }
        own.set_override(new);

        let mut changed = vec![&own.record, &twin.record];
        changed.retain(|record| record.has_changed());
        if changed.is_empty() {
            return Ok(Write::Nothing);
        }
        let mut room = ledger.room(changed.iter().copied(), now)?;
        if !changed
            .iter()
            .all(|record| new.is_none() || room.take_for(record))
        {
            return Err(Error::invalid(
                "the key is full: it holds up to 1024 rules and 16 MiB; RL.RESET makes room",
            ));
        }
        ledger.tidy(changed, Some(now))
    })
}

/// The rule with the limit of its last charge, at which a bucket has drained until now. The limit
/// in an operator's text only names the rule.
fn as_last_charged(rule: &Rule, id: &Id, ledger: &Ledger) -> Result<Rule> {
    let stored = ledger.find(id)?.map(Record::of).transpose()?;
    Ok(Rule {
        call_limit: stored.map(|record| record.head.limit),
        ..rule.clone()
    })
}

pub fn ban(arguments: &[impl AsRef<[u8]>], host: &mut impl Host) -> Result<()> {
    let mut cursor = Cursor::at(arguments, 1);
    cursor.skip("key")?;
    let duration = number::term(cursor.take("seconds")?)?;
    let (now, only_longer) = cursor.now_and_flag(&syntax::BAN)?;
    change(host, duration == 0, |ledger, server_now| {
        let now = now.unwrap_or(server_now);
        if duration == 0 && ledger.ban == 0 || only_longer && now + duration <= ledger.ban {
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
    host::open(host, &[KeyArgument::at(1)])?;
    let key = host.read(0);
    let write = match Ledger::open(key).and_then(|ledger| forget(ledger, policy.as_ref())) {
        Err(error) if error == TAG.damaged() => Write::Delete,
        write => write?,
    };
    host.write(0, &write);
    host.reply_ok();
    Ok(())
}

fn forget(mut ledger: Ledger, policy: Option<&Policy>) -> Result<Write> {
    let mut chosen = Vec::new();
    for record in ledger.records() {
        let mut record = record?;
        rule_of(&record)?;
        if policy.is_none_or(|policy| policy.ids.iter().any(|own| own.bytes() == record.id)) {
            record.reset();
            chosen.push(record);
        }
    }
    if policy.is_none() {
        ledger.ban = 0;
    } else if chosen.is_empty() {
        return Ok(Write::Nothing);
    }
    ledger.tidy(chosen.iter().collect(), None)
}

fn rule_of(record: &Record) -> Result<Rule> {
    Id::rule(record.id, record.head.limit).ok_or_else(|| TAG.damaged())
}

/// Opens the first argument, applies the write that `decide` gives for it and the server's time,
/// and replies `OK`. A full server takes a removal, even if that needs a few bytes.
fn change(
    host: &mut impl Host,
    is_removal: bool,
    decide: impl FnOnce(&mut Ledger, u64) -> Result<Write>,
) -> Result<()> {
    if !is_removal && host.is_full() {
        return Err(Error::out_of_memory());
    }
    let now = host::open(host, &[KeyArgument::at(1)])?;
    let mut ledger = Ledger::open(host.read(0))?;
    let write = decide(&mut ledger, now)?;
    host.write(0, &write);
    host.reply_ok();
    Ok(())
}
