//! `rl migrate`: moves what the 0.1 clients stored into the callers' keys.

mod old_key;
mod report;

use anyhow::{Result, ensure};
use redis::Value;
use rl_core::policy::Rule;

use self::old_key::OldKey;
use self::report::Report;
use crate::output::{Output, counted};
use crate::scan::scan;
use crate::store::{Link, Store, explain, lacks_command};

#[derive(clap::Args)]
#[command(
    after_help = "Upgrade the module, then the clients, then run this. It can be interrupted and repeated.

Examples:
  rl migrate --dry-run 100/minute
  rl migrate '100/minute; paid=50000/month quota' '5/minute on POST/login'"
)]
pub struct Arguments {
    /// Every rule that the applications now use. One without `on` takes the keys of every route
    #[arg(value_name = "POLICY", required = true)]
    policies: Vec<String>,

    /// Count the keys, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(arguments: Arguments, store: &Store, output: Output) -> Result<()> {
    let mut rules = Vec::new();
    for policy in &arguments.policies {
        rules.extend_from_slice(crate::parse_policy(policy)?.rules());
    }
    let mut migration = Migration {
        report: Report::new(&rules, arguments.dry_run),
        in_cluster: store.primaries().await?[0].in_cluster,
        prefix: &store.prefix,
        rules,
    };
    scan(store, old_key::PATTERN, async |link, keys| {
        migration.page(link, &keys).await
    })
    .await?;

    output.print(&migration.report)?;
    let failed = migration.report.failed.keys();
    ensure!(
        failed == 0,
        "left {} that a rule matches",
        counted(failed, "key")
    );
    Ok(())
}

struct Migration<'a> {
    rules: Vec<Rule>,
    prefix: &'a str,
    in_cluster: bool,
    report: Report,
}

impl Migration<'_> {
    async fn page(&mut self, link: &mut Link, keys: &[Vec<u8>]) -> Result<()> {
        let calls = keys
            .iter()
            .filter_map(|key| Some((key, self.call_for(key)?)));
        let (keys, calls): (Vec<_>, Vec<_>) = calls.unzip();
        if self.report.dry_run {
            self.report.moved += keys.len() as u64;
            return Ok(());
        }
        for (key, reply) in keys.into_iter().zip(link.each(calls).await?) {
            match reply {
                Ok(Value::Int(moved)) => self.report.moved += moved.unsigned_abs(),
                Ok(reason) => self
                    .report
                    .failed
                    .add(redis::from_redis_value(reason)?, key),
                Err(error) => match error.code() {
                    _ if lacks_command(&error) => return Err(link.blame(&error)),
                    Some("NOPERM" | "READONLY") | None => return Err(link.blame(&error)),
                    Some("MOVED" | "ASK" | "TRYAGAIN") => {
                        self.report
                            .failed
                            .add("its slot is being moved".into(), key);
                    }
                    Some(_) => self.report.failed.add(explain(&error).to_string(), key),
                },
            }
        }
        Ok(())
    }

    /// Reports a key that can't be moved.
    fn call_for(&mut self, key: &[u8]) -> Option<redis::Cmd> {
        let Some(old) = OldKey::parse(self.prefix, key) else {
            self.report
                .unmatched
                .add("(not a 0.1 client's)".into(), key);
            return None;
        };
        let mut heirs: Vec<Rule> = Vec::new();
        for (given, matches) in self.rules.iter().zip(&mut self.report.rules) {
            if let Some(heir) = old.heir(given) {
                matches.keys += 1;
                // A rule may have been given twice, or both with its route and without.
                if heirs.iter().all(|other| other.id() != heir.id()) {
                    heirs.push(heir);
                }
            }
        }
        if heirs.is_empty() {
            self.report.unmatched.add(old.shape(), key);
        } else if self.in_cluster && old.changes_slot() {
            let reason = "its identity is now spelt otherwise, and lies in another slot";
            self.report.failed.add(reason.into(), key);
        } else {
            return Some(old.moving_call(&heirs));
        }
        None
    }
}
