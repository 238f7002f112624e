//! `rl reset`: forgets a caller's use and bans.

use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::Result;
use redis_rl::command;
use serde::Serialize;

use super::caller::Caller;
use super::log::Reason;
use super::usage::{self, Usage};
use super::{ban, rules};
use crate::output::{Output, duration};
use crate::store::Store;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rl reset --user 42
  rl reset --ip 198.51.100.9 '5/minute on POST/login'")]
pub struct Arguments {
    /// The rules to forget, or a rule's name [default: all, and the caller's ban]. Overrides stay
    policy: Option<String>,

    #[command(flatten)]
    reason: Reason,

    #[command(flatten)]
    caller: Caller,
}

pub async fn run(arguments: Arguments, store: &Store, output: Output) -> Result<()> {
    let caller = arguments.caller.named(store)?;
    let key = &caller.key;
    let mut forgotten = Usage::of(store, key).await?;
    let chosen = (arguments.policy).map(|text| rules::resolve(&text, &forgotten));
    let chosen = chosen.transpose()?;
    let policy = chosen.as_ref().map(|rules| {
        let texts: Vec<_> = rules.iter().map(ToString::to_string).collect();
        texts.join("; ")
    });
    if policy.is_none() {
        let listed_ms = ban::set_listed(&caller, Duration::ZERO, store).await?;
        forgotten.ban_ms = forgotten.ban_ms.max(listed_ms.unwrap_or(0));
    }
    let command = command::reset(key, policy.as_deref());
    store.query::<()>(key, &command.into()).await?;
    let detail = policy.as_deref().unwrap_or_default();
    arguments
        .reason
        .record(store, &caller, "reset", detail)
        .await;
    usage::point_to_network(&caller, store).await;

    if let Some(chosen) = chosen {
        for rule in &chosen {
            let rows = &forgotten.rules;
            if !rows.is_empty() && !rows.iter().any(|row| row.is_of(rule)) {
                rules::warn_of_unknown(rule, &forgotten);
            }
        }
        forgotten.ban_ms = 0;
        (forgotten.rules).retain(|row| chosen.iter().any(|rule| row.is_of(rule)));
    }
    forgotten.rules.retain(|row| row.used > 0 || row.ban_ms > 0);
    output.print(&Report {
        forgotten,
        is_partial: policy.is_some(),
    })
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    forgotten: Usage,
    #[serde(skip)]
    is_partial: bool,
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Usage { key, ban_ms, rules } = &self.forgotten;
        if self.forgotten.is_empty() {
            let scope = if self.is_partial {
                " under those rules"
            } else {
                ""
            };
            return write!(f, "{key} had nothing to forget{scope}.");
        }
        if *ban_ms > 0 {
            writeln!(
                f,
                "Lifted the ban on {key}, which had {} left.",
                duration(*ban_ms)
            )?;
        }
        match rules.is_empty() {
            true => Ok(()),
            false => write!(f, "Forgot this use of {key}:\n{}", usage::table(rules)),
        }
    }
}
