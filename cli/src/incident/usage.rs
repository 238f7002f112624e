//! `rl usage`: what one caller has used, and their bans and overrides.

use std::fmt::{self, Display};

use anyhow::Result;
use redis::{FromRedisValue, Value};
use rl_client_core::Identity;
use rl_core::policy::Rule;
use rl_gateway::Prefixes;
use serde::Serialize;

use super::caller::{Caller, Named};
use super::listed::{self, Listed};
use crate::output::{self, Output, Table, bar, duration, number};
use crate::scan::scan;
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
    let caller = arguments.caller.named(store)?;
    let (usage, mut listed) = (Usage::of(store, &caller.key).await?, Vec::new());
    if let Some(network) = caller.network {
        listed = listed::read_or_warn(store).await;
        listed.retain(|each| each.network.contains(&network) || network.contains(&each.network));
    }
    point_to_network(&caller, store).await;
    output.print(&Report { usage, listed })
}

/// A gateway's limit by `network` has a key of its own, which `--ip` doesn't name.
pub async fn point_to_network(caller: &Named, store: &Store) {
    let Some(given) = caller.network else { return };
    let usual = Prefixes::default().network_of(given.addr());
    for network in usual.filter(|it| *it != given).into_iter().chain([given]) {
        if let Ok(identity) = Identity::new("network", network.to_string())
            && let Ok(usage) = Usage::of(store, store.limiter.key(&identity).as_bytes()).await
            && !usage.is_empty()
        {
            output::warn(format!(
                "a limit by network keeps its use and bans apart. For those, give --as network={network}"
            ));
        }
    }
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    usage: Usage,
    /// The entries of the ban list that have any of the caller's addresses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    listed: Vec<Listed>,
}

#[derive(Serialize)]
pub struct Usage {
    pub key: String,
    pub ban_ms: u64,
    pub rules: Vec<Row>,
}

/// The key's ban, and the fields of each rule.
type Reply = (u64, Vec<Vec<Value>>);

impl Usage {
    pub async fn of(store: &Store, key: &[u8]) -> Result<Self> {
        Self::new(
            key,
            store.query(key, redis::cmd("RL.USAGE").arg(key)).await?,
        )
    }

    /// Calls `visit` for every caller under the prefix, and for some twice. `options` are those of
    /// `RL.USAGE`.
    pub async fn scan(store: &Store, options: &[&str], mut visit: impl FnMut(Self)) -> Result<()> {
        scan(store, "{*}", async |link, keys| {
            let command = |key| redis::cmd("RL.USAGE").arg(key).arg(options).take();
            for (key, reply) in keys.iter().zip(link.each(keys.iter().map(command)).await?) {
                match reply {
                    Ok(reply) => visit(Self::new(key, reply)?),
                    // The key is someone else's, or is on its way to another node.
                    Err(error) if matches!(error.code(), Some("WRONGTYPE" | "MOVED" | "ASK")) => {}
                    Err(error) => return Err(link.blame(&error)),
                }
            }
            Ok(())
        })
        .await
    }

    fn new(key: &[u8], (ban_ms, rows): Reply) -> Result<Self> {
        Ok(Self {
            key: printable(key),
            ban_ms,
            rules: rows.into_iter().map(Row::new).collect::<Result<_>>()?,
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
    /// -1 until it is removed.
    pub override_ms: i64,
    /// The limit without the override, which only `FULL` tells.
    #[serde(skip)]
    pub own_limit: u64,
    /// `None` for a rule that only a later module knows.
    #[serde(skip)]
    pub parsed: Option<Rule>,
}

impl Row {
    pub const HEADINGS: [&str; 6] = ["RULE", ">USED", ">LIMIT", "", "RESETS IN", ""];

    fn new(mut fields: Vec<Value>) -> Result<Self> {
        let own_limit = fields.get(6).map(u64::from_redis_value_ref).transpose()?;
        fields.truncate(6);
        let (rule, limit, used, reset_after_ms, ban_ms, override_ms): (String, _, _, i64, _, _) =
            redis::from_redis_value(Value::Array(fields))?;
        Ok(Self {
            rule: printable(&rule),
            limit,
            used,
            reset_after_ms: reset_after_ms.try_into().ok(),
            ban_ms,
            override_ms,
            own_limit: own_limit.unwrap_or(limit),
            parsed: rule.parse().ok(),
        })
    }

    /// Whether this is the count that `rule` draws on.
    pub fn is_of(&self, rule: &Rule) -> bool {
        (self.parsed.as_ref()).is_some_and(|own| own.id() == rule.id())
    }

    pub fn cells(&self) -> [String; 6] {
        let ban = (self.ban_ms > 0).then(|| format!("banned for {}", duration(self.ban_ms)));
        let overridden = match self.override_ms {
            ..0 => Some("overridden until removed".into()),
            0 => None,
            left_ms => Some(format!("overridden for {}", duration(left_ms as u64))),
        };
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
            Vec::from_iter(ban.into_iter().chain(overridden)).join(", "),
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

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Usage { key, ban_ms, rules } = &self.usage;
        match *ban_ms {
            0 if rules.is_empty() && self.listed.is_empty() => {
                writeln!(f, "{key} has no use, ban or override.")?;
            }
            0 => writeln!(f, "{key}")?,
            left_ms => writeln!(f, "{key} is banned for {}.", duration(left_ms))?,
        }
        for Listed { ip, ban_ms, .. } in &self.listed {
            writeln!(f, "{ip} is on the ban list for {}.", duration(*ban_ms))?;
        }
        match rules.is_empty() {
            true => Ok(()),
            false => table(rules).fmt(f),
        }
    }
}
