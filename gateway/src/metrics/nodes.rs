//! The figures of Redis itself, which are read from every node at each scrape.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use prometheus::proto::MetricFamily;
use prometheus::{IntGauge, IntGaugeVec, Opts, Registry};
use redis::InfoDict;
use redis_rl::Limiter;
use rl_client_core::url::{RedisUrl, Servers, StoreUrl};
use tokio::time::timeout;

use super::{counters, register};
use crate::servers::{self, Server};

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

pub struct Nodes {
    url: RedisUrl,
    /// The URL's addresses, which stand for the nodes until they have been listed.
    seeds: Vec<String>,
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
    /// `None` for `memory://`.
    pub fn of(store: &StoreUrl) -> Option<Self> {
        let StoreUrl::Redis(url) = store else {
            return None;
        };
        let seeds = match &url.servers {
            Servers::Hosts(hosts) => hosts.iter().map(ToString::to_string).collect(),
            Servers::Socket(name) | Servers::Sentinel { name, .. } => vec![name.clone()],
        };
        let (known, is_failing) = Default::default();
        Some(Self {
            url: (**url).clone(),
            seeds,
            known,
            is_failing,
        })
    }

    pub async fn families(&self, limiter: &Limiter) -> Vec<MetricFamily> {
        let mut nodes = join_all(self.list(limiter).await.into_iter().map(read)).await;
        if nodes.is_empty() {
            nodes.extend(self.seeds.iter().map(|address| Node {
                address: address.clone(),
                is_primary: None,
                info: None,
            }));
        }
        let registry = Registry::new();
        let help = "0 while a server that decides is down or refuses hits.";
        register(&registry, IntGauge::new("rl_redis_up", help)).set(limiter.is_up().into());

        let gauge = |name, help, value: fn(&Node) -> Option<bool>| {
            let gauges = register(
                &registry,
                IntGaugeVec::new(Opts::new(name, help), &["node"]),
            );
            for (node, value) in nodes.iter().filter_map(|it| Some((it, value(it)?))) {
                gauges.with_label_values(&[&node.address]).set(value.into());
            }
        };
        let help = "1 if the node's INFO could be read.";
        gauge("rl_node_up", help, |node| Some(node.info.is_some()));
        let help = "1 for a primary, and 0 for a replica.";
        gauge("rl_node_primary", help, |node| node.is_primary);
        let help = "1 if the node has the module.";
        gauge("rl_node_module_loaded", help, |node| {
            Some(node.info.as_ref()?.contains_key(&"rl_allowed"))
        });
        for (field, help) in COUNTERS {
            let name = format!("rl_node_{}_total", field.trim_start_matches("rl_"));
            let counts = counters(&registry, &name, help, &["node"]);
            for node in &nodes {
                if let Some(value) = node.info.as_ref().and_then(|info| info.get(field)) {
                    counts.with_label_values(&[&node.address]).inc_by(value);
                }
            }
        }
        registry.gather()
    }

    async fn list(&self, limiter: &Limiter) -> Vec<Server> {
        let listed = in_time(async {
            let seeds = limiter.connection_infos().await?;
            Ok(servers::list(&self.url, &seeds, PATIENCE).await?)
        })
        .await;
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
