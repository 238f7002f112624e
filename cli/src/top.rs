//! `rl top`: the callers who are denied most, or are nearest to a limit.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::{Result, ensure};
use console::Term;
use serde::Serialize;

use crate::incident::usage::{Row, Usage};
use crate::output::{self, Output, Table, number};
use crate::store::{Link, Store};
use crate::text::printable;

const PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rl top --watch
  rl top --shadow
  rl top --near -n 50")]
pub struct Arguments {
    /// List the callers nearest to a limit instead. It reads every key, at a gentle pace
    #[arg(long)]
    near: bool,

    /// List the callers whom shadow rules would have denied instead
    #[arg(long, conflicts_with = "near")]
    shadow: bool,

    /// Repeat every two seconds, until Ctrl-C
    #[arg(long)]
    watch: bool,

    /// How many callers to list
    #[arg(long, short = 'n', default_value = "10")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    count: u16,
}

pub async fn run(arguments: Arguments, store: &Store, output: Output) -> Result<()> {
    let look = async || match arguments.near {
        true => nearest(store, arguments.count.into()).await,
        false => most_denied(store, arguments.count.into(), arguments.shadow).await,
    };
    let mut report = look().await;
    if !arguments.watch || report.is_err() {
        return output.print(&report?);
    }
    let screen = Term::stdout();
    loop {
        if screen.is_term() && !output.json {
            screen.clear_screen()?;
        }
        // `--watch` goes on after an error, so that it keeps running through a failover.
        match report {
            Ok(report) => output.print(&report)?,
            Err(error) => output::print_error(&error),
        }
        tokio::time::sleep(PAUSE).await;
        report = look().await;
    }
}

/// A server that can't be asked is a warning, so that it hides nothing of the others.
async fn most_denied(store: &Store, count: usize, is_shadow: bool) -> Result<Report> {
    let ask = async |server| -> Result<Vec<(Vec<u8>, u64)>> {
        let top = redis::cmd("RL.TOP")
            .arg(count)
            .arg(is_shadow.then_some("SHADOW"))
            .take();
        Link::open(server).await?.query(&top).await
    };
    let primaries = store.primaries().await?;
    let (mut denials, mut errors) = (BTreeMap::<_, u64>::new(), Vec::new());
    for server in &primaries {
        match ask(server).await {
            // After a move of its slot, a key is in the lists of two servers.
            Ok(keys) => (keys.into_iter())
                .for_each(|(key, count)| *denials.entry(key).or_default() += count),
            Err(error) => errors.push(error),
        }
    }
    ensure!(errors.len() < primaries.len(), errors.remove(0));
    for error in errors {
        output::warn(printable(format!("the list lacks {error:#}")));
    }
    let denied = denials.into_iter().map(|(key, denials)| Denied {
        key: printable(key),
        denials,
    });
    let mut denied: Vec<_> = denied.collect();
    denied.sort_by_key(|each| Reverse(each.denials));
    denied.truncate(count);
    Ok(if is_shadow {
        Report::Shadow(denied)
    } else {
        Report::Denied(denied)
    })
}

async fn nearest(store: &Store, count: usize) -> Result<Report> {
    let mut nearest: Vec<Near> = Vec::new();
    let trim = |nearest: &mut Vec<Near>| {
        // A key that is scanned twice may have changed in between.
        nearest.sort_by(|a, b| a.key.cmp(&b.key));
        nearest.dedup_by(|a, b| a.key == b.key);
        nearest.sort_by(|a, b| b.share.total_cmp(&a.share));
        nearest.truncate(count);
    };
    Usage::scan(store, &[], |usage| {
        nearest.extend(Near::of(usage));
        if nearest.len() > 2 * count {
            trim(&mut nearest);
        }
    })
    .await?;
    trim(&mut nearest);
    Ok(Report::Near(nearest))
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Report {
    Denied(Vec<Denied>),
    Shadow(Vec<Denied>),
    Near(Vec<Near>),
}

#[derive(Serialize)]
struct Denied {
    key: String,
    denials: u64,
}

/// A caller, and the rule of which they have used the greatest share.
#[derive(Serialize)]
struct Near {
    key: String,
    share: f64,
    #[serde(flatten)]
    row: Row,
}

impl Near {
    fn of(usage: Usage) -> Option<Self> {
        let share = |row: &Row| match row.limit {
            0 => 1.0,
            limit => row.used as f64 / limit as f64,
        };
        let rows = usage.rules.into_iter();
        let is_shadow = |row: &Row| row.parsed.as_ref().is_some_and(|rule| rule.shadow);
        let rows = rows.filter(|row| row.used > 0 && !is_shadow(row));
        let row = rows.max_by(|a, b| share(a).total_cmp(&share(b)))?;
        Some(Self {
            key: usage.key,
            share: share(&row),
            row,
        })
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Denied(denied) if denied.is_empty() => {
                write!(f, "Nobody was denied in this minute or the last.")
            }
            Self::Shadow(denied) if denied.is_empty() => {
                write!(
                    f,
                    "No shadow rule would have denied in this minute or the last."
                )
            }
            Self::Denied(denied) | Self::Shadow(denied) => {
                let is_shadow = matches!(self, Self::Shadow(_));
                let heading = if is_shadow {
                    ">WOULD BE DENIED"
                } else {
                    ">DENIALS"
                };
                let mut table = Table::new(&["KEY", heading]);
                for each in denied {
                    table.row([each.key.clone(), number(each.denials)]);
                }
                table.fmt(f)
            }
            Self::Near(near) if near.is_empty() => {
                write!(f, "No caller under this prefix has any use.")
            }
            Self::Near(near) => {
                let mut table = Table::new(&[&["KEY"][..], &Row::HEADINGS].concat());
                for each in near {
                    table.row([each.key.clone()].into_iter().chain(each.row.cells()));
                }
                table.fmt(f)
            }
        }
    }
}
