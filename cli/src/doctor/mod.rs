//! `rl doctor`: whether every server is fit to limit.

mod access;
mod calls;
mod info;

use std::fmt::{self, Display};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use console::style;
use futures_util::future::join_all;
use redis::{InfoDict, RedisResult};
use serde::Serialize;

use crate::output::{Output, counted};
use crate::store::{Forbidden, Link, Server, Store, explain, is_wrong_name};
use crate::text::printable;

#[derive(clap::Args)]
#[command(
    after_help = "It exits with 1 if it finds a problem, and with 0 for warnings alone. With an application's URL, it
tries that user's calls.

Example:
  rl doctor --url redis://10.0.0.5:6379"
)]
pub struct Arguments {}

const UNNAMED: &str = "not examined, since its certificate is for a name that its primary doesn't \
    know: set its replica-announce-ip to that name";

pub async fn run(store: &Store, output: Output) -> Result<()> {
    let (servers, mut calls) = match store.servers().await {
        Ok(servers) => (servers, Vec::new()),
        // An application's user may not list the servers, and its calls are the best test there is.
        Err(error) if error.is::<Forbidden>() => {
            let detail = "this user may not list them, so only its calls are tried";
            (Vec::new(), vec![Level::Warning.of("servers", detail)])
        }
        Err(error) => return Err(error),
    };
    calls.extend(calls::try_each(store).await);
    let examine = async |server: &Server| {
        let checks = examine(server, &store.prefix).await;
        let is_announced = server.is_primary || server.in_cluster || store.follows_sentinel();
        let unreachable = |error| match is_wrong_name(&error) && !is_announced {
            true => vec![Level::Warning.of("server", UNNAMED)],
            false => vec![Level::Problem.of("server", explain(&error))],
        };
        Examined {
            address: printable(&server.address),
            role: if server.is_primary {
                "primary"
            } else {
                "replica"
            },
            checks: checks.unwrap_or_else(unreachable),
        }
    };
    let servers = join_all(servers.iter().map(examine)).await;
    let checks = || (servers.iter().flat_map(|server| &server.checks)).chain(&calls);
    let count = |level| checks().filter(|check| check.level == level).count() as u64;
    let [problems, warnings] = [Level::Problem, Level::Warning].map(count);
    output.print(&Report {
        problems,
        warnings,
        servers,
        calls,
    })?;
    ensure!(problems == 0, "found {}", counted(problems, "problem"));
    Ok(())
}

async fn examine(server: &Server, prefix: &str) -> RedisResult<Vec<Check>> {
    let mut link = Link::to(server).await?;
    let asked = SystemTime::now();
    let info: String = link.send(&redis::cmd("INFO")).await?;
    let reading = asked..SystemTime::now();
    let fields = InfoDict::new(&info);
    // An operator is seldom allowed CONFIG, which shows passwords too.
    let save = redis::cmd("CONFIG").arg("GET").arg("save").take();
    let save = link.send::<(String, String)>(&save).await.ok();
    let (has_policies, access) = access::examine(&mut link, prefix).await?;
    Ok(vec![
        info::server(&fields),
        info::module(&info, has_policies),
        info::eviction(&fields),
        info::persistence(&fields, save.map(|(_, rules)| rules).as_deref()),
        access,
        info::clock(&fields, reading),
    ])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    /// Limits work, but counts can be lost.
    Warning,
    /// Limits don't work here, or won't after a failover.
    Problem,
}

impl Level {
    fn of(self, check: &'static str, detail: impl Display) -> Check {
        Check {
            check,
            level: self,
            detail: printable(detail.to_string()),
        }
    }
}

#[derive(Serialize)]
struct Check {
    check: &'static str,
    level: Level,
    detail: String,
}

#[derive(Serialize)]
struct Examined {
    address: String,
    role: &'static str,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Report {
    problems: u64,
    warnings: u64,
    servers: Vec<Examined>,
    calls: Vec<Check>,
}

impl Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = match self.level {
            Level::Ok => style("ok").green(),
            Level::Warning => style("warning").yellow(),
            Level::Problem => style("problem").red().bold(),
        };
        writeln!(f, "  {level:<7}  {:<11}  {}", self.check, self.detail)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for server in &self.servers {
            writeln!(f, "{} ({})", server.address, server.role)?;
            server.checks.iter().try_for_each(|check| check.fmt(f))?;
            writeln!(f)?;
        }
        writeln!(f, "Calls, by the path that the clients take")?;
        self.calls.iter().try_for_each(|check| check.fmt(f))
    }
}
