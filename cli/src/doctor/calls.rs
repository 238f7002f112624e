//! Real calls that change nothing, sent through the client's own connections. They meet whatever
//! a hit would: a cluster that is down, too few replicas, or a certificate for another address.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::future::join_all;
use redis::Value;
use rl_client_core::ban_list;

use super::{Check, Level};
use crate::incident::listed;
use crate::store::{Forbidden, Store};

const SLOTS: usize = 16_384;

pub async fn try_each(store: &Store) -> Vec<Check> {
    let probes = probes(store).await;
    let replies = join_all(probes.iter().map(|probe| hit(store, &probe.key))).await;
    let failures = probes.iter().zip(replies).filter_map(|(probe, reply)| {
        let cause = reply.err()?.root_cause().to_string();
        Some(Level::Problem.of("hits", format!("{} gives: {cause}", probe.target)))
    });
    let mut checks: Vec<_> = failures.collect();
    if checks.is_empty() {
        checks.push(match probes.len() {
            1 => Level::Ok.of("hits", "the primary takes them"),
            count => Level::Ok.of("hits", format!("all {count} primaries take them")),
        });
        checks.extend(ban_list(store).await);
    }
    checks
}

/// An operator who may not read the list has had a warning, and limits nobody.
async fn ban_list(store: &Store) -> Option<Check> {
    let key = ban_list::key(&store.prefix);
    let error = match listed::fetch(store).await {
        Ok(_) => return Some(Level::Ok.of("ban list", "it can be read")),
        Err(error) if error.is::<Forbidden>() => {
            let peek = redis::cmd("RL.HIT")
                .arg((format!("{key}:doctor"), "1/s", "PEEK"))
                .take();
            store.query::<Value>(key.as_bytes(), &peek).await.ok()?;
            format!("this user needs +getrange for {key}, or banned addresses get through")
        }
        Err(error) => format!("{error:#}"),
    };
    Some(Level::Problem.of("ban list", error))
}

/// A hit that costs nothing changes nothing, and is refused wherever another would be. An operator
/// need not be permitted to hit, so the first of these writes that is permitted stands in for it.
async fn hit(store: &Store, key: &str) -> Result<()> {
    let calls: [(_, &[_]); 3] = [
        ("RL.HIT", &["1/s", "COST", "0"]),
        ("SET", &["", "XX"]),
        ("RL.BAN", &["0"]),
    ];
    let mut refusals = Vec::new();
    for (name, arguments) in calls {
        let command = redis::cmd(name).arg(key).arg(arguments).take();
        match store.query(key.as_bytes(), &command).await {
            Err(refusal) if refusal.is::<Forbidden>() => refusals.push(refusal),
            reply => return reply,
        }
    }
    Err(refusals.remove(0))
}

/// A key that nobody uses, and where it leads.
struct Probe {
    key: String,
    target: String,
}

/// One for each primary, and one for the slots that have none.
async fn probes(store: &Store) -> Vec<Probe> {
    let key = |number| format!("{}{{doctor:{number}}}", store.prefix);
    let question = redis::cmd("CLUSTER").arg("SLOTS").take();
    let Ok(ranges) = store.query::<Vec<Vec<Value>>>(b"", &question).await else {
        let (key, target) = (key(0), store.address());
        return vec![Probe { key, target }];
    };
    let mut owners = vec![None; SLOTS];
    for (first, last, address) in ranges.iter().filter_map(|range| served_by(range)) {
        if let Some(slots) = owners.get_mut(first..=last) {
            slots.fill(Some(address));
        }
    }
    let mut probes = BTreeMap::new();
    // These names are enough to reach every slot.
    for number in 0..128_000 {
        let tag = format!("doctor:{number}");
        let slot = usize::from(crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes())) % SLOTS;
        probes.entry(&owners[slot]).or_insert_with(|| Probe {
            key: key(number),
            target: owners[slot].clone().unwrap_or(format!("slot {slot}")),
        });
    }
    probes.into_values().collect()
}

/// The first and last slot of a range in `CLUSTER SLOTS`, and the address of its primary.
fn served_by(range: &[Value]) -> Option<(usize, usize, String)> {
    let [
        Value::Int(first),
        Value::Int(last),
        Value::Array(primary),
        ..,
    ] = range
    else {
        return None;
    };
    let [host, Value::Int(port), ..] = &primary[..] else {
        return None;
    };
    let host: String = redis::from_redis_value_ref(host).unwrap_or_default();
    Some((*first as usize, *last as usize, format!("{host}:{port}")))
}
