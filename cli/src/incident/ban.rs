//! `rl ban` and `rl unban`.

use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::Result;
use redis_rl::command;
use serde::Serialize;

use super::caller::Caller;
use super::usage::{Row, Usage};
use super::{length, quoted};
use crate::output::{self, Output, duration};
use crate::store::Store;

#[derive(clap::Args)]
#[command(after_help = "Example:
  rl ban --ip 198.51.100.9 --for 1h")]
pub struct Ban {
    /// How long it lasts, such as 30m, 24h or 7d. It replaces an earlier ban
    #[arg(long = "for", value_name = "DURATION", value_parser = length)]
    length: Duration,

    #[command(flatten)]
    caller: Caller,
}

#[derive(clap::Args)]
#[command(after_help = "Example:
  rl unban --ip 198.51.100.9")]
pub struct Unban {
    #[command(flatten)]
    caller: Caller,
}

pub async fn ban(arguments: Ban, store: &Store, output: Output) -> Result<()> {
    let before = set(&arguments.caller, arguments.length, store).await?;
    if before.is_empty() {
        output::warn(format!(
            "{} has no rule in use. A ban holds only where a rule counts by this identity",
            before.key
        ));
    }
    output.print(&Report::new(before, arguments.length))
}

pub async fn unban(arguments: Unban, store: &Store, output: Output) -> Result<()> {
    let before = set(&arguments.caller, Duration::ZERO, store).await?;
    let report = Report::new(before, Duration::ZERO);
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

/// Returns the caller's usage before the change.
async fn set(caller: &Caller, length: Duration, store: &Store) -> Result<Usage> {
    let key = caller.key(store)?;
    let before = Usage::of(store, &key).await?;
    store.query(&key, command::ban(&key, length)).await?;
    Ok(before)
}

#[derive(Serialize)]
struct Report {
    key: String,
    ban_ms: u64,
    earlier_ban_ms: u64,
    /// The rules whose own bans stand.
    banned_rules: Vec<Row>,
}

impl Report {
    fn new(mut before: Usage, length: Duration) -> Self {
        before.rules.retain(|row| row.ban_ms > 0);
        Self {
            key: before.key,
            ban_ms: length.as_millis() as u64,
            earlier_ban_ms: before.ban_ms,
            banned_rules: before.rules,
        }
    }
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
        }
    }
}
