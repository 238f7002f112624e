//! `rl migrate`: moves what the 0.1 clients stored into the callers' keys.

mod old_key;
mod report;

use anyhow::{Result, ensure};
use redis::{RedisResult, Value};
use redis_rl::command::Command;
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
        store,
        rules,
        notes: 0,
    };
    scan(store, old_key::PATTERN, async |link, keys| {
        migration.page(link, &keys).await
    })
    .await?;

    if arguments.dry_run {
        migration.report.moved = migration.report.moved.saturating_sub(migration.notes);
    }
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
    store: &'a Store,
    in_cluster: bool,
    report: Report,
    /// The notes that were met, of keys that a rule matches.
    notes: u64,
}

impl<'a> Migration<'a> {
    async fn page(&mut self, link: &mut Link, keys: &[Vec<u8>]) -> Result<()> {
        let (mut sent, mut calls) = (Vec::new(), Vec::new());
        for key in keys {
            let Some((old, heirs)) = self.heirs_of(key) else {
                continue;
            };
            if self.report.dry_run {
                self.report.moved += 1;
            } else if self.in_cluster && old.changes_slot() {
                let reply = self.import(link, &old, &heirs).await?;
                self.hear(link, key, reply)?;
            } else {
                sent.push(key);
                calls.push(old.moving_call(&heirs, None));
            }
        }
        for (key, reply) in sent.into_iter().zip(link.each(calls).await?) {
            self.hear(link, key, reply)?;
        }
        Ok(())
    }

    /// Takes a key of `link`'s server to a caller in another slot.
    async fn import(
        &self,
        link: &mut Link,
        old: &OldKey<'_>,
        heirs: &[Rule],
    ) -> Result<RedisResult<Value>> {
        let snapshot: Vec<Vec<u8>> = match link.send(&old.snapshot_call()).await {
            Ok(snapshot) => snapshot,
            Err(error) => return Ok(Err(error)),
        };
        let call = Command::new(old.moving_call(heirs, Some(&snapshot)));
        match self
            .store
            .limiter
            .query(old.target().as_bytes(), call)
            .await
        {
            Ok(reply) => Ok(Ok(reply)),
            // A server that doesn't answer is not the one that `hear` would blame.
            Err(redis_rl::Error::Redis(error)) if error.code().is_some() => Ok(Err(error)),
            Err(error) => Err(error.into()),
        }
    }

    /// Reports what became of a key. An error is one that every further key would meet.
    fn hear(&mut self, link: &Link, key: &[u8], reply: RedisResult<Value>) -> Result<()> {
        let cause = match reply {
            Ok(Value::Int(moved)) => {
                self.report.moved += moved.unsigned_abs();
                return Ok(());
            }
            Ok(reason) => redis::from_redis_value(reason)?,
            Err(error) => match error.code() {
                _ if lacks_command(&error) => return Err(link.blame(&error)),
                Some("NOPERM" | "READONLY") | None => return Err(link.blame(&error)),
                Some("MOVED" | "ASK" | "TRYAGAIN") => "its slot is being moved".into(),
                Some(_) => explain(&error).to_string(),
            },
        };
        self.report.failed.add(cause, key);
        Ok(())
    }

    /// The rules that take over from a key. It reports a key that has none.
    fn heirs_of<'k>(&mut self, key: &'k [u8]) -> Option<(OldKey<'k>, Vec<Rule>)>
    where
        'a: 'k,
    {
        let prefix = &self.store.prefix;
        if let Some(noted) = OldKey::of_note(prefix, key) {
            let old = OldKey::parse(prefix, noted.as_bytes())?;
            self.notes += u64::from(self.rules.iter().any(|given| old.heir(given).is_some()));
            return None;
        }
        let Some(old) = OldKey::parse(prefix, key) else {
            (self.report.unmatched).add("(not a rule's key)".into(), key);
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
            return None;
        }
        Some((old, heirs))
    }
}
