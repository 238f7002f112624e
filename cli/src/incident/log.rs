//! `--why` and `rl log`: a record in Redis of who changed what, when and why.

use std::collections::HashMap;
use std::env;
use std::fmt::{self, Display};

use anyhow::{Result, ensure};
use ipnet::IpNet;
use jiff::Timestamp;
use serde::Serialize;

use super::caller::{self, Caller, Named};
use crate::output::{self, Output, Table};
use crate::store::Store;
use crate::text::printable;

/// The oldest entries go when there are more.
const MOST_ENTRIES: usize = 10_000;
const LONGEST_REASON: usize = 500;
const PAGE: usize = 500;

/// The stream's key. No identity has it, since theirs have a colon.
fn key(store: &Store) -> String {
    format!("{}{{log}}", store.prefix)
}

#[derive(clap::Args)]
pub struct Reason {
    /// The reason, for `rl log`
    #[arg(long, value_name = "TEXT", value_parser = reason, allow_hyphen_values = true)]
    why: Option<String>,
}

fn reason(text: &str) -> Result<String> {
    let fits = (1..=LONGEST_REASON).contains(&text.trim().chars().count());
    ensure!(fits, "it takes 1 to {LONGEST_REASON} characters");
    Ok(text.trim().into())
}

impl Reason {
    /// The change has been made by now, so a failure is only a warning.
    pub async fn record(&self, store: &Store, caller: &Named, action: &str, detail: &str) {
        let names = ["RL_OPERATOR", "SUDO_USER", "USER", "LOGNAME"].map(env::var);
        let who = names.into_iter().flatten().find(|name| !name.is_empty());
        let (key, mut add) = (key(store), redis::cmd("XADD"));
        add.arg((&key, "MAXLEN", MOST_ENTRIES, "*"))
            .arg(("who", who.unwrap_or_default(), "login", store.username()))
            .arg(("action", action, "key", &caller.key, "detail", detail))
            .arg(("why", self.why.as_deref().unwrap_or_default()));
        if let Err(error) = store.query::<()>(key.as_bytes(), &add).await {
            let warning = format!("the change is made, but `rl log` won't show it: {error:#}");
            output::warn(printable(warning));
        }
    }
}

#[derive(clap::Args)]
#[command(mut_group("Caller", |group| group.required(false)))]
#[command(after_help = "Examples:
  rl log
  rl log --ip 203.0.113.7")]
pub struct Arguments {
    /// How many changes to list, the latest first
    #[arg(long, short = 'n', default_value = "20")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MOST_ENTRIES as i64))]
    count: u16,

    #[command(flatten)]
    caller: Option<Caller>,
}

pub async fn run(arguments: Arguments, store: &Store, output: Output) -> Result<()> {
    let caller = arguments
        .caller
        .map(|caller| caller.named(store))
        .transpose()?;
    let network_of = |key: &[u8]| caller::network_in(key, store, &["ip", "network"]);
    let overlap = |one: IpNet, other: IpNet| one.contains(&other) || other.contains(&one);
    let is_wanted = |key: &[u8]| match &caller {
        None => true,
        Some(caller) => match network_of(key).zip(network_of(&caller.key)) {
            Some((one, other)) => overlap(one, other),
            None => key == caller.key,
        },
    };
    let (key, count) = (key(store), usize::from(arguments.count));
    let (mut changes, mut end) = (Vec::new(), String::from("+"));
    while changes.len() < count {
        let read = redis::cmd("XREVRANGE")
            .arg((&key, &end, "-", "COUNT", PAGE))
            .take();
        let page: Vec<(String, Fields)> = store.query(key.as_bytes(), &read).await?;
        let Some((last, _)) = page.last() else {
            break;
        };
        end = format!("({last}");
        let wanted =
            (page.iter()).filter(|(_, all)| all.get("key").is_some_and(|it| is_wanted(it)));
        changes.extend(wanted.map(|(id, fields)| Change::new(id, fields)));
    }
    changes.truncate(count);
    output.print(&Report { changes })
}

type Fields = HashMap<String, Vec<u8>>;

#[derive(Serialize)]
struct Change {
    time: String,
    /// The name on the operator's machine.
    who: String,
    /// The user in Redis.
    login: String,
    action: String,
    key: String,
    detail: String,
    why: String,
}

impl Change {
    /// An entry's id begins with the server's time in milliseconds.
    fn new(id: &str, fields: &Fields) -> Self {
        let unix_ms = id.split('-').next().and_then(|ms| ms.parse::<i64>().ok());
        let time = unix_ms.and_then(|ms| Timestamp::from_second(ms / 1000).ok());
        let field = |name| fields.get(name).map(printable).unwrap_or_default();
        Self {
            time: time.unwrap_or_default().to_string(),
            who: field("who"),
            login: field("login"),
            action: field("action"),
            key: field("key"),
            detail: field("detail"),
            why: field("why"),
        }
    }
}

#[derive(Serialize)]
struct Report {
    changes: Vec<Change>,
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.changes.is_empty() {
            return write!(f, "No change is on record.");
        }
        let mut table = Table::new(&["TIME", "WHO", "KEY", "CHANGE", "WHY"]);
        for each in &self.changes {
            table.row([
                each.time.clone(),
                format!("{} ({})", each.who, each.login).trim().into(),
                each.key.clone(),
                format!("{} {}", each.action, each.detail).trim().into(),
                each.why.clone(),
            ]);
        }
        table.fmt(f)
    }
}
