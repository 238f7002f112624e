//! The figures of Redis itself, which are read from every node at each scrape.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use redis_rl::redis::{self, InfoDict};
use redis_rl::{Limiter, Server};
use tokio::time::timeout;

use super::Exposition;

/// For listing the nodes, and again for reading them. Prometheus waits 10 s by default.
const PATIENCE: Duration = Duration::from_secs(3);

/// Fields of `INFO`. Each becomes `rl_node_<field>_total`, without a second `rl_`.
const COUNTERS: [(&str, &str); 5] = [
    ("rl_allowed", "Hits that the node allowed, for all clients."),
    ("rl_denied", "Hits that the node denied, for all clients."),
    ("rl_shadow_denied", "Denials by shadow rules on the node."),
    ("rl_bans", "Bans that the node started."),
    ("evicted_keys", "Keys of any kind that the node evicted."),
];

#[derive(Default)]
pub struct Nodes {
    /// The last list, so that the nodes are still reported while none can be asked for it.
    known: Mutex<Vec<Server>>,
    is_failing: AtomicBool,
}

struct Node {
    address: String,
    is_primary: Option<bool>,
    info: Option<InfoDict>,
}

impl Nodes {
    /// `seed` is the address in the URL, which stands for the nodes until they have been listed.
    pub async fn write(&self, page: &mut Exposition, limiter: &Limiter, seed: &str) {
        let mut nodes = join_all(self.list(limiter).await.into_iter().map(read)).await;
        if nodes.is_empty() {
            let (address, is_primary, info) = (seed.into(), None, None);
            nodes.push(Node {
                address,
                is_primary,
                info,
            });
        }
        let help = "0 while a server that decides is down or refuses hits.";
        page.metric("rl_redis_up", "gauge", help);
        page.sample(&[], u8::from(limiter.is_up()));

        let mut by_node = |name: &str, kind, help, value: &dyn Fn(&Node) -> Option<u64>| {
            page.metric(name, kind, help);
            for node in &nodes {
                if let Some(value) = value(node) {
                    page.sample(&[("node", &node.address)], value);
                }
            }
        };
        by_node(
            "rl_node_up",
            "gauge",
            "1 if the node's INFO could be read.",
            &|node| Some(node.info.is_some().into()),
        );
        by_node(
            "rl_node_primary",
            "gauge",
            "1 for a primary, and 0 for a replica.",
            &|node| node.is_primary.map(u64::from),
        );
        by_node(
            "rl_node_module_loaded",
            "gauge",
            "1 if the node has the module.",
            &|node| Some(node.info.as_ref()?.contains_key(&"rl_allowed").into()),
        );
        for (field, help) in COUNTERS {
            let name = format!("rl_node_{}_total", field.trim_start_matches("rl_"));
            by_node(&name, "counter", help, &|node| {
                node.info.as_ref()?.get(field)
            });
        }
    }

    async fn list(&self, limiter: &Limiter) -> Vec<Server> {
        let listed = in_time(async { Ok(limiter.servers().await?) }).await;
        let was_failing = self.is_failing.swap(listed.is_err(), Relaxed);
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        match listed {
            Ok(servers) => *known = servers,
            Err(_) if was_failing => {}
            Err(error) => tracing::warn!("cannot list the nodes for /metrics: {error}"),
        }
        known.clone()
    }
}

async fn read(server: Server) -> Node {
    let info = in_time(async {
        let mut connection = server.connect(PATIENCE).await?;
        // Redis 6.2 takes one section at a time.
        let mut sections = redis::pipe();
        sections.cmd("INFO").arg("rl").cmd("INFO").arg("stats");
        let texts: Vec<String> = sections.query_async(&mut connection).await?;
        Ok(InfoDict::new(&texts.join("\n")))
    });
    Node {
        info: info.await.ok(),
        is_primary: Some(server.is_primary),
        address: server.address,
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(PATIENCE, work).await.context("no answer in time")?
}
