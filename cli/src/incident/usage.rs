//! `rl usage`: what one caller has used, and their bans and overrides.

use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::Result;
use redis_rl::command::{self, RuleUsage};
use rl_core::policy::Rule;
use serde::Serialize;

use super::caller::Caller;
use crate::output::{Output, Table, bar, duration, number};
use crate::store::Store;
use crate::text::printable;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rl usage --user 42
  rl usage --header X-API-Key=- < key.txt")]
pub struct Arguments {
    #[command(flatten)]
    caller: Caller,
}

pub async fn run(arguments: Arguments, store: &Store, output: Output) -> Result<()> {
    let key = arguments.caller.key(store)?;
    output.print(&Usage::of(store, &key).await?)
}

#[derive(Serialize)]
pub struct Usage {
    pub key: String,
    pub ban_ms: u64,
    pub rules: Vec<Row>,
}

impl Usage {
    pub async fn of(store: &Store, key: &[u8]) -> Result<Self> {
        let usage = store.query(key, command::usage(key)).await?;
        Ok(Self {
            key: printable(key),
            ban_ms: usage.ban.as_millis() as u64,
            rules: usage.rules.into_iter().map(Row::from).collect(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.ban_ms == 0 && self.rules.is_empty()
    }
}

#[derive(Serialize)]
pub struct Row {
    pub rule: String,
    pub limit: u64,
    pub used: u64,
    pub reset_after_ms: Option<u64>,
    pub ban_ms: u64,
    pub override_ms: u64,
    /// `None` for a rule that only a later module knows.
    #[serde(skip)]
    pub parsed: Option<Rule>,
}

impl From<RuleUsage> for Row {
    fn from(usage: RuleUsage) -> Self {
        let ms = |time: Duration| time.as_millis() as u64;
        Self {
            rule: printable(&usage.rule),
            limit: usage.limit,
            used: usage.used,
            reset_after_ms: usage.reset_after.map(ms),
            ban_ms: ms(usage.ban),
            override_ms: ms(usage.override_left),
            parsed: usage.rule.parse().ok(),
        }
    }
}

impl Row {
    pub const HEADINGS: [&str; 6] = ["RULE", ">USED", ">LIMIT", "", "RESETS IN", ""];

    /// Whether this is the count that `rule` draws on.
    pub fn is_of(&self, rule: &Rule) -> bool {
        (self.parsed.as_ref()).is_some_and(|own| own.id() == rule.id())
    }

    pub fn cells(&self) -> [String; 6] {
        let notes = [("banned", self.ban_ms), ("overridden", self.override_ms)];
        let notes = notes.into_iter().filter(|&(_, left_ms)| left_ms > 0);
        let notes = notes.map(|(state, left_ms)| format!("{state} for {}", duration(left_ms)));
        [
            self.rule.clone(),
            number(self.used),
            number(self.limit),
            bar(self.used, self.limit),
            match self.reset_after_ms {
                None => "never".into(),
                Some(0) => "-".into(),
                Some(left_ms) => duration(left_ms),
            },
            notes.collect::<Vec<_>>().join(", "),
        ]
    }
}

pub fn table(rows: &[Row]) -> Table {
    let mut table = Table::new(&Row::HEADINGS);
    for row in rows {
        table.row(row.cells());
    }
    table
}

impl Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        match self.ban_ms {
            0 if self.is_empty() => writeln!(f, "{key} has no use, ban or override.")?,
            0 => writeln!(f, "{key}")?,
            left_ms => writeln!(f, "{key} is banned for {}.", duration(left_ms))?,
        }
        match self.rules.is_empty() {
            true => Ok(()),
            false => table(&self.rules).fmt(f),
        }
    }
}
