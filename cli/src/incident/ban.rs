//! `rl ban` and `rl unban`.

use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::Result;
use redis_rl::command;
use rl_client_core::DEFAULT_IPV6_PREFIX;
use serde::Serialize;

use super::caller::{Caller, Named};
use super::log::Reason;
use super::usage::{self, Row, Usage};
use super::{length, listed, quoted};
use crate::output::{self, Output, duration};
use crate::store::{Forbidden, Store};
use crate::text::printable;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rl ban --user 42 --for 1h
  rl ban --ip 203.0.113.0/24 --for 7d --why 'guessing passwords'")]
pub struct Ban {
    /// How long it lasts, such as 30m, 24h or 7d. It replaces an earlier ban
    #[arg(long = "for", value_name = "DURATION", value_parser = length)]
    length: Duration,

    #[command(flatten)]
    reason: Reason,

    #[command(flatten)]
    caller: Caller,
}

#[derive(clap::Args)]
#[command(after_help = "Example:
  rl unban --ip 198.51.100.9")]
pub struct Unban {
    #[command(flatten)]
    reason: Reason,

    #[command(flatten)]
    caller: Caller,
}

pub async fn ban(arguments: Ban, store: &Store, output: Output) -> Result<()> {
    let caller = arguments.caller.named(store)?;
    let report = set(&caller, arguments.length, store).await?;
    let detail = format!("for {}", duration(report.ban_ms));
    arguments
        .reason
        .record(store, &caller, "ban", &detail)
        .await;
    output.print(&report)
}

pub async fn unban(arguments: Unban, store: &Store, output: Output) -> Result<()> {
    let caller = arguments.caller.named(store)?;
    let report = set(&caller, Duration::ZERO, store).await?;
    arguments.reason.record(store, &caller, "unban", "").await;
    usage::point_to_network(&caller, store).await;
    // Only a reset lifts a rule's own ban. That also forgets the rule's use, so it is suggested and
    // not done.
    for row in &report.banned_rules {
        output::warn(format!(
            "{} bans this caller for another {}. To lift that and forget the rule's use:\n  \
            rl reset --key {} {}",
            row.rule,
            duration(row.ban_ms),
            quoted(&report.key),
            quoted(&row.rule),
        ));
    }
    output.print(&report)
}

async fn set(caller: &Named, length: Duration, store: &Store) -> Result<Report> {
    let key = &caller.key;
    let mut before = Usage::of(store, key).await?;
    // The list comes first, so that nothing changes if it is full.
    let listed_ms = set_listed(caller, length, store).await?;
    if caller.has_counts() {
        store
            .query::<()>(key, &command::ban(key, length).into())
            .await?;
    }
    if before.is_empty() && listed_ms.is_none() && !length.is_zero() {
        output::warn(format!(
            "{} has no rule in use. A ban holds only where a rule counts by this identity",
            before.key
        ));
    }
    before.rules.retain(|row| row.ban_ms > 0);
    Ok(Report {
        key: before.key,
        ban_ms: length.as_millis() as u64,
        earlier_ban_ms: before.ban_ms.max(listed_ms.unwrap_or(0)),
        is_listed: listed_ms.is_some() && !length.is_zero(),
        banned_rules: before.rules,
    })
}

/// Puts an address or network on the ban list, or takes it off for a length of zero. Returns what
/// was left of its earlier entry, or `None` if the list is not for this caller.
pub async fn set_listed(caller: &Named, length: Duration, store: &Store) -> Result<Option<u64>> {
    let Some(network) = caller.network else {
        return Ok(None);
    };
    // Where the ACL keeps an operator from the list, one caller's own key is still of use.
    let is_one_caller = network.prefix_len()
        >= if network.addr().is_ipv4() {
            32
        } else {
            DEFAULT_IPV6_PREFIX
        };
    let earlier_ms = match listed::set(store, network, length).await {
        Err(error) if error.is::<Forbidden>() && is_one_caller => {
            let warning = format!("only the rules that count by address will know: {error:#}");
            output::warn(printable(warning));
            return Ok(None);
        }
        other => other?,
    };
    if length.is_zero() {
        for other in listed::read_or_warn(store).await {
            if other.network.contains(&network) || network.contains(&other.network) {
                let (ip, left) = (other.ip, duration(other.ban_ms));
                output::warn(format!(
                    "{ip} stays banned for another {left}. To lift that:\n  rl unban --ip {ip}"
                ));
            }
        }
    }
    Ok(Some(earlier_ms))
}

#[derive(Serialize)]
struct Report {
    key: String,
    ban_ms: u64,
    earlier_ban_ms: u64,
    /// Whether it is on the ban list.
    is_listed: bool,
    /// The rules whose own bans stand.
    banned_rules: Vec<Row>,
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        let [length, earlier] = [self.ban_ms, self.earlier_ban_ms].map(duration);
        match (self.ban_ms, self.earlier_ban_ms) {
            (0, 0) => write!(f, "{key} had no ban from an operator."),
            (0, _) => write!(f, "Lifted the ban on {key}, which had {earlier} left."),
            (_, 0) => write!(f, "{key} is banned for {length}."),
            _ => write!(f, "{key} is banned for {length}, in place of {earlier}."),
        }?;
        match self.is_listed {
            true => write!(
                f,
                "\nWithin 2 seconds every guard refuses it. Exempt paths and `allow` networks stay open."
            ),
            false => Ok(()),
        }
    }
}
