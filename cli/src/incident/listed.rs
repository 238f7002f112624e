//! The list of banned addresses and networks, of which every guard keeps a copy.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use rl_client_core::Identity;
use rl_client_core::ban_list::{self, BanList};
use rl_core::MAX_DURATION;
use serde::Serialize;

use crate::output;
use crate::store::Store;
use crate::text::printable;

/// A write fails only if another succeeds meanwhile, so this many can run at once.
const ATTEMPTS: usize = ban_list::MAX_ENTRIES;

/// A ban that is in force.
#[derive(Serialize)]
pub struct Listed {
    #[serde(skip)]
    pub network: IpNet,
    /// As `--ip` takes it.
    pub ip: String,
    pub ban_ms: u64,
}

/// As a guard reads it.
pub async fn fetch(store: &Store) -> Result<BanList> {
    let key = ban_list::key(&store.prefix);
    decoded(
        &store.query::<Vec<u8>>(key.as_bytes(), &whole(&key)).await?,
        &key,
    )
}

async fn read(store: &Store) -> Result<Vec<Listed>> {
    let (list, key) = (fetch(store).await?, ban_list::key(&store.prefix));
    let now_ms = unix_ms(store.query(key.as_bytes(), &redis::cmd("TIME")).await?);
    let in_force = list.entries().into_iter().filter(|(_, end)| *end > now_ms);
    let listed = in_force.map(|(network, end)| Listed {
        network,
        ip: Identity::ip(&network.to_string()).value().into(),
        ban_ms: (end - now_ms).min(MAX_DURATION),
    });
    Ok(listed.collect())
}

/// For a report that is worth having without the list too.
pub async fn read_or_warn(store: &Store) -> Vec<Listed> {
    read(store).await.unwrap_or_else(|error| {
        output::warn(printable(format!("the ban list is left out: {error:#}")));
        Vec::new()
    })
}

/// Bans exactly this network in place of its earlier ban, and returns the milliseconds that were
/// left of that. A length of zero lifts the ban.
pub async fn set(store: &Store, network: IpNet, length: Duration) -> Result<u64> {
    let key = ban_list::key(&store.prefix);
    let mut link = store.watch(&key).await?;
    for _ in 0..ATTEMPTS {
        let mut list = decoded(&link.query::<Vec<u8>>(&whole(&key)).await?, &key)?;
        let now_ms = unix_ms(link.query(&redis::cmd("TIME")).await?);
        let earlier = list.lift(network);
        if !length.is_zero() {
            list.ban(network, now_ms + length.as_millis() as u64, now_ms)?;
        } else if earlier.is_none() {
            return Ok(0);
        }
        // The key has no expiry, which keeps it from the `volatile-*` policies of eviction.
        let write = match list.is_empty() {
            true => redis::cmd("DEL").arg(&key).take(),
            false => redis::cmd("SET").arg(&key).arg(list.to_bytes()).take(),
        };
        link.query::<()>(&redis::cmd("MULTI")).await?;
        link.query::<()>(&write).await?;
        if link
            .query::<Option<((),)>>(&redis::cmd("EXEC"))
            .await?
            .is_some()
        {
            return Ok(earlier
                .unwrap_or(0)
                .saturating_sub(now_ms)
                .min(MAX_DURATION));
        }
        link.query::<()>(redis::cmd("WATCH").arg(&key)).await?;
    }
    bail!("others keep changing the ban list: try again")
}

fn whole(key: &str) -> redis::Cmd {
    redis::cmd("GETRANGE").arg(key).arg(0).arg(-1).take()
}

fn decoded(bytes: &[u8], key: &str) -> Result<BanList> {
    BanList::read(bytes).with_context(|| format!("can't use {key}, which DEL would empty"))
}

fn unix_ms((seconds, microseconds): (u64, u64)) -> u64 {
    seconds * 1000 + microseconds / 1000
}
