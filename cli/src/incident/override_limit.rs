//! `rl override`: another limit for one rule of one caller, for a time.

use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rl_core::MAX_COUNT;
use serde::Serialize;

use super::caller::Caller;
use super::log::Reason;
use super::usage::Usage;
use super::{length, rules};
use crate::output::{self, Output, duration, number};
use crate::store::Store;
use crate::text::printable;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rl override --user 42 1000/day 5000 --for 24h
  rl override --as org=acme api 20000 --forever --why 'contract 1207'
  rl override --user 42 1000/day --remove")]
pub struct Arguments {
    /// The rule as `rl usage` shows it, or just its name
    rule: String,

    /// The limit that the caller gets instead. 0 denies every hit
    #[arg(required_unless_present = "remove", value_parser = limit)]
    limit: Option<u64>,

    /// How long it lasts, such as 30m, 24h or 7d
    #[arg(long = "for", value_name = "DURATION", value_parser = length)]
    #[arg(required_unless_present_any = ["forever", "remove"])]
    length: Option<Duration>,

    /// It lasts until it is removed
    #[arg(long, conflicts_with_all = ["length", "remove"])]
    forever: bool,

    /// Take the override back
    #[arg(long, conflicts_with = "length")]
    remove: bool,

    #[command(flatten)]
    reason: Reason,

    #[command(flatten)]
    caller: Caller,
}

fn limit(text: &str) -> Result<u64> {
    let text = text.trim();
    // Only ".0" may follow, as in a rate: "5.000" is five thousand in much of the world.
    match text.strip_suffix(".0").unwrap_or(text).parse() {
        Ok(limit @ ..=MAX_COUNT) => Ok(limit),
        _ => bail!("a limit is a whole number from 0 to {MAX_COUNT}, without separators"),
    }
}

pub async fn run(arguments: Arguments, store: &Store, output: Output) -> Result<()> {
    let caller = arguments.caller.named(store)?;
    ensure!(
        caller.has_counts(),
        "that is a network, and rules count IPv4 callers by address"
    );
    let usage = Usage::of(store, &caller.key).await?;
    let rule = match &rules::resolve(&arguments.rule, &usage)?[..] {
        [rule] => rule.clone(),
        // The enforced rule is the one that matters, and a shadow that shares its override follows it.
        [one, other] if rules::are_twins(one, other) => {
            if one.shadow { other } else { one }.clone()
        }
        _ => bail!("an override is for one rule"),
    };
    let limit = arguments.limit.filter(|_| !arguments.remove);
    let length = arguments.length.unwrap_or_default();
    let text = rule.to_string();
    let (term, override_ms) = match arguments.forever {
        true => ("FOREVER".into(), -1),
        false => (
            format!("{:.3}", length.as_secs_f64()),
            length.as_millis() as i64,
        ),
    };
    let words = (&caller.key, &text, limit.unwrap_or(0), term);
    (store.query::<()>(&caller.key, redis::cmd("RL.OVERRIDE").arg(words))).await?;
    let detail = match (limit.map(number), arguments.forever) {
        (None, _) => format!("{text} removed"),
        (Some(limit), true) => format!("{text} to {limit} until removed"),
        (Some(limit), false) => format!("{text} to {limit} for {}", duration(override_ms as u64)),
    };
    arguments
        .reason
        .record(store, &caller, "override", &detail)
        .await;

    let row = usage.rules.iter().find(|row| row.is_of(&rule));
    if row.is_none() && !(arguments.remove && usage.rules.is_empty()) {
        rules::warn_of_unknown(&rule, &usage);
    }
    if limit.is_some() && (usage.ban_ms > 0 || row.is_some_and(|row| row.ban_ms > 0)) {
        output::warn("the caller is banned, which an override doesn't change. See `rl unban`");
    }
    output.print(&Report {
        rule: printable(text),
        limit,
        override_ms,
        was_overridden: row.is_some_and(|row| row.override_ms != 0),
        key: usage.key,
    })
}

#[derive(Serialize)]
struct Report {
    key: String,
    rule: String,
    /// `None` when the override was removed.
    limit: Option<u64>,
    /// -1 until it is removed.
    override_ms: i64,
    was_overridden: bool,
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, rule, .. } = self;
        match self.limit.map(number) {
            Some(limit) => {
                let term = match u64::try_from(self.override_ms) {
                    Ok(length_ms) => format!("For {}", duration(length_ms)),
                    Err(_) => "Until it is removed".into(),
                };
                write!(f, "{term}, {key} has a limit of {limit} on {rule}.")
            }
            None if self.was_overridden => write!(f, "{key} is back at its own limit on {rule}."),
            None => write!(f, "{key} had no override on {rule}."),
        }
    }
}
