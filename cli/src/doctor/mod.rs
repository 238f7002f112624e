//! `rl doctor`: whether every server is fit to limit.

mod access;
mod info;

use std::fmt::{self, Display};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use console::style;
use redis::{InfoDict, RedisResult};
use redis_rl::Server;
use serde::Serialize;

use crate::output::{Output, counted};
use crate::store::{Link, Store, explain};
use crate::text::printable;

#[derive(clap::Args)]
#[command(
    after_help = "It exits with 1 if it finds a problem, and with 0 for warnings alone.

Example:
  rl doctor --url redis://10.0.0.5:6379"
)]
pub struct Arguments {}

pub async fn run(store: &Store, output: Output) -> Result<()> {
    let mut servers = Vec::new();
    for server in store.servers().await? {
        let checks = examine(&server, &store.prefix).await;
        let unreachable = |error| vec![Level::Problem.of("server", explain(&error))];
        servers.push(Examined {
            address: printable(&server.address),
            role: if server.is_primary {
                "primary"
            } else {
                "replica"
            },
            checks: checks.unwrap_or_else(unreachable),
        });
    }
    let checks = || servers.iter().flat_map(|server| &server.checks);
    let count = |level| checks().filter(|check| check.level == level).count() as u64;
    let [problems, warnings] = [Level::Problem, Level::Warning].map(count);
    output.print(&Report {
        problems,
        warnings,
        servers,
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
    let probe = format!("{prefix}{{doctor:probe}}");
    let (has_policies, access) = access::examine(&mut link, &probe).await?;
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
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for server in &self.servers {
            writeln!(f, "{} ({})", server.address, server.role)?;
            for each in &server.checks {
                let level = match each.level {
                    Level::Ok => style("ok").green(),
                    Level::Warning => style("warning").yellow(),
                    Level::Problem => style("problem").red().bold(),
                };
                writeln!(f, "  {level:<7}  {:<11}  {}", each.check, each.detail)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
