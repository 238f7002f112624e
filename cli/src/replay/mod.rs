//! `rl replay`: what limits would have done to the requests of an access log.

mod callers;
mod filter;
mod input;
mod line;
mod log;
mod peaks;
mod trial;

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use jiff::Timestamp;
use serde::Serialize;

use self::callers::{CallerId, Callers, Grouping};
use self::filter::Filter;
use self::line::{Format, Parser};
use self::log::{Log, Noted};
use self::peaks::{Distribution, Peaks};
use self::trial::{Outcome, Trial};
use crate::output::{self, Output, counted};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rl replay /var/log/nginx/access.log*
  rl replay access.log --policy 100/minute --policy '20/second; 2000/hour'
  rl replay access.log --path /login --method POST --policy '5/minute ban 15m'
  rl replay api.log --format '$time_iso8601 $remote_addr $http_x_api_key' --by '$http_x_api_key'")]
pub struct Arguments {
    /// Logs of nginx, Apache, Caddy, Traefik, HAProxy or Envoy; also as .gz [default: standard input]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,

    /// A policy to try. May be repeated. Without one, the callers' peak rates are shown
    #[arg(long = "policy", short, value_name = "POLICY")]
    policies: Vec<String>,

    /// The lines' format, as an nginx log_format, if it is not the server's default
    #[arg(long, allow_hyphen_values = true)]
    format: Option<Format>,

    #[command(flatten)]
    grouping: Grouping,

    #[command(flatten)]
    filter: Filter,

    /// How many of the worst callers to list
    #[arg(long, short = 'n', default_value = "5")]
    count: usize,
}

pub fn run(mut arguments: Arguments, output: Output) -> Result<()> {
    let trials = arguments.policies.iter().map(|policy| Trial::new(policy));
    let mut trials = trials.collect::<Result<Vec<_>>>()?;
    if let Some(format) = &arguments.format {
        arguments.filter.check(format)?;
        arguments.grouping.by.hide_as_in(format);
    }
    let parser = Parser::new(arguments.format.as_ref(), &arguments.grouping.by)?;
    if arguments.logs.is_empty() {
        let is_piped = !io::stdin().is_terminal();
        ensure!(is_piped, "name a log, or pipe one to standard input");
        arguments.logs.push("-".into());
    }
    // Patterns that overlap name a file twice, and its requests would count twice.
    let mut seen = HashSet::new();
    (arguments.logs).retain(|path| seen.insert(path.canonicalize().unwrap_or(path.clone())));
    let progress = progress(&arguments.logs);
    let logs = arguments
        .logs
        .iter()
        .map(|path| Log::open(path, parser.clone(), &progress));
    let mut logs = logs.collect::<Result<Vec<_>>>()?;

    let mut callers = Callers::new(arguments.grouping);
    let mut peaks = trials.is_empty().then(Peaks::default);
    let (mut requests, mut span) = (Vec::new(), None);
    log::merge(&mut logs, &arguments.filter, &mut callers, |now, caller| {
        *slot(&mut requests, caller) += 1;
        span.get_or_insert([now; 2])[1] = now;
        if let Some(peaks) = &mut peaks {
            peaks.add(now, caller);
        }
        (trials.iter_mut()).try_for_each(|trial| trial.hit(now, caller))
    })?;
    progress.finish_and_clear();

    let unread = warn_of(logs.iter().map(|log| &log.unread), "could not be read");
    let late = warn_of(logs.iter().map(|log| &log.late), "came too late to count");
    let doubtful = logs.iter().map(|log| &log.doubtful);
    let doubtful = warn_of(doubtful, "may belong to other callers");
    let Some([first, last]) = span else {
        anyhow::bail!("{}", arguments.filter.why_nothing_passed());
    };
    if let Some(field) = callers.missing_field() {
        output::warn(format!(
            "no request has {field}, so all were counted by address"
        ));
    }
    let time = |ms| Timestamp::from_second((ms / 1000) as i64).map(|time| time.to_string());
    output.print(&Report {
        requests: requests.iter().sum(),
        unread,
        late,
        doubtful,
        callers: callers.count() as u64,
        first: time(first)?,
        last: time(last)?,
        peaks: peaks.map(|peaks| peaks.report(&callers, arguments.count)),
        policies: (trials.into_iter())
            .map(|trial| trial.report(&callers, &requests, arguments.count))
            .collect(),
    })
}

/// A caller's entry in a list of counts, which grows to have it.
fn slot(counts: &mut Vec<u64>, caller: CallerId) -> &mut u64 {
    let index = caller as usize;
    counts.resize(counts.len().max(index + 1), 0);
    &mut counts[index]
}

fn progress(paths: &[PathBuf]) -> ProgressBar {
    let size = |path: &PathBuf| Some(path.metadata().ok().filter(|file| file.is_file())?.len());
    let total = paths.iter().map(size).sum();
    match total {
        Some(_) => output::progress("{wide_bar} {bytes} of {total_bytes}, {eta} left", total),
        None => output::progress("{spinner} {bytes} read", None),
    }
}

/// Shows the first of the lines, and returns their number.
fn warn_of<'a>(mut noted: impl Iterator<Item = &'a Noted> + Clone, what: &str) -> u64 {
    let count = noted.clone().map(|each| each.count).sum();
    if let Some(first) = noted.find_map(|each| each.first.as_ref()) {
        let lines = counted(count, "line");
        output::warn(format!("{lines} {what}. The first is {first}"));
    }
    count
}

#[derive(Serialize)]
struct Report {
    requests: u64,
    unread: u64,
    late: u64,
    doubtful: u64,
    callers: u64,
    first: String,
    last: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    peaks: Option<Vec<Distribution>>,
    policies: Vec<Outcome>,
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requests = counted(self.requests, "request");
        let callers = counted(self.callers, "caller");
        writeln!(
            f,
            "{requests} by {callers}, from {} to {}",
            self.first, self.last
        )?;
        match &self.peaks {
            Some(peaks) => peaks::write_tables(f, peaks),
            None => trial::write_tables(f, &self.policies, self.requests, self.callers),
        }
    }
}
