//! `rl bans` and `rl overrides`: what is in force, and until when.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use anyhow::Result;
use rl_client_core::Identity;
use serde::Serialize;

use super::listed;
use super::usage::Usage;
use crate::output::{Output, Table, duration, number};
use crate::store::Store;
use crate::text::printable;

#[derive(clap::Args)]
#[command(after_help = "It reads every key, at a gentle pace.

Example:
  rl bans")]
pub struct Bans {}

#[derive(clap::Args)]
#[command(after_help = "It reads every key, at a gentle pace.

Example:
  rl overrides")]
pub struct Overrides {}

pub async fn bans(store: &Store, output: Output) -> Result<()> {
    // The map takes a key that is scanned twice only once, and sorts the bans.
    let mut bans = BTreeMap::new();
    let mut add = |key: &str, rule: Option<&String>, ban_ms, is_listed| {
        if ban_ms > 0 {
            let (key, rule) = (key.to_owned(), rule.cloned());
            let place = (rule.is_some(), key.clone(), rule.clone());
            bans.entry(place).or_insert(Ban {
                key,
                rule,
                is_listed,
                ban_ms,
            });
        }
    };
    for each in listed::read_or_warn(store).await {
        let key = store.limiter.key(&Identity::ip(&each.ip));
        add(&printable(key), None, each.ban_ms, true);
    }
    Usage::scan(store, &[], |usage| {
        add(&usage.key, None, usage.ban_ms, false);
        for row in &usage.rules {
            add(&usage.key, Some(&row.rule), row.ban_ms, false);
        }
    })
    .await?;
    output.print(&Report::Bans(bans.into_values().collect()))
}

pub async fn overrides(store: &Store, output: Output) -> Result<()> {
    let mut overrides = BTreeMap::new();
    Usage::scan(store, &["FULL"], |usage| {
        for row in usage.rules.into_iter().filter(|row| row.override_ms != 0) {
            let entry = Override {
                key: usage.key.clone(),
                rule: row.rule.clone(),
                limit: row.limit,
                own_limit: row.own_limit,
                is_below: row.limit < row.own_limit,
                override_ms: row.override_ms,
            };
            overrides.insert((usage.key.clone(), row.rule), entry);
        }
    })
    .await?;
    output.print(&Report::Overrides(overrides.into_values().collect()))
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Report {
    Bans(Vec<Ban>),
    Overrides(Vec<Override>),
}

#[derive(Serialize)]
struct Ban {
    key: String,
    /// The rule whose own ban it is.
    rule: Option<String>,
    /// Whether it is on the ban list.
    is_listed: bool,
    ban_ms: u64,
}

#[derive(Serialize)]
struct Override {
    key: String,
    rule: String,
    limit: u64,
    own_limit: u64,
    is_below: bool,
    /// -1 until it is removed.
    override_ms: i64,
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bans(bans) if bans.is_empty() => write!(f, "Nobody is banned."),
            Self::Bans(bans) => {
                let mut table = Table::new(&["KEY", "BANNED FROM", "ENDS IN"]);
                for ban in bans {
                    let reach = if ban.is_listed {
                        "every guard"
                    } else {
                        "all its rules"
                    };
                    let reach = ban.rule.clone().unwrap_or(reach.into());
                    table.row([ban.key.clone(), reach, duration(ban.ban_ms)]);
                }
                table.fmt(f)
            }
            Self::Overrides(all) if all.is_empty() => write!(f, "Nobody has an override."),
            Self::Overrides(all) => {
                let mut table = Table::new(&["KEY", "RULE", ">LIMIT", ">OWN", "ENDS IN", ""]);
                for each in all {
                    table.row([
                        each.key.clone(),
                        each.rule.clone(),
                        number(each.limit),
                        number(each.own_limit),
                        u64::try_from(each.override_ms).map_or("never".into(), duration),
                        if each.is_below { "below its own" } else { "" }.into(),
                    ]);
                }
                table.fmt(f)
            }
        }
    }
}
