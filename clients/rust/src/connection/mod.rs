//! The limiter's own connections: they send a command at most once, and bound the wait for it.
//!
//! They run on the limiter's thread. On the application's runtime, a handler that blocks a worker
//! could keep replies unread, and that would pass for an outage. Only a lone hit of the layer
//! stays on its own task, in `lane`.

mod answers;
mod batch;
mod cluster;
mod dial;
mod endpoint;
mod health;
mod lane;
mod node;
mod queue;
mod sentinel;
mod silence;
mod topology;
mod worker;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use redis::{Cmd, ConnectionInfo, ErrorKind, RedisResult};
use tokio::runtime::Handle;

pub(crate) use batch::{Failure, Fate, Reply, Routing};
use cluster::Cluster;
use dial::Role;
pub(crate) use endpoint::{Endpoint, Layout};
pub(crate) use health::{LogBudget, is_outage};
use node::Node;

pub(crate) struct Connections {
    runtime: Handle,
    deadline: Duration,
    /// The servers that the application named. Unless they are a cluster, there is one.
    seeds: Vec<Arc<Node>>,
    /// Set as soon as the servers are known to be a cluster.
    cluster: OnceLock<Cluster>,
}

impl Connections {
    pub fn open(runtime: &Handle, layout: Layout, deadline: Duration) -> RedisResult<Arc<Self>> {
        let seeds = match layout {
            Layout::Seeds(seeds) => {
                let role = if seeds.len() > 1 {
                    Role::Node
                } else {
                    Role::Server
                };
                let start = |seed| Arc::new(Node::start(runtime, seed, role, deadline));
                seeds.into_iter().map(start).collect()
            }
            Layout::Sentinel { sentinels, primary } => {
                vec![sentinel::follow(runtime, sentinels, *primary, deadline)?.into()]
            }
        };
        let connections = Arc::new(Self {
            runtime: runtime.clone(),
            deadline,
            seeds,
            cluster: OnceLock::new(),
        });
        if let [only] = &connections.seeds[..] {
            // The other nodes must be known before this one is lost, even if no hit has needed them.
            let found = Arc::clone(&only.dialer.found_cluster);
            let weak = Arc::downgrade(&connections);
            runtime.spawn(async move {
                found.notified().await;
                weak.upgrade().map(|it| it.route_by_slot().is_ok())
            });
        } else {
            connections.route_by_slot()?;
        }
        Ok(connections)
    }

    /// The seeds and a cluster's known primaries, or the primary that Sentinel names.
    pub async fn infos(&self) -> RedisResult<Vec<ConnectionInfo>> {
        let nodes = self.cluster.get().map(Cluster::nodes);
        let mut infos = Vec::new();
        for node in nodes.as_ref().unwrap_or(&self.seeds) {
            infos.push(node.dialer.clone().server().await?);
        }
        Ok(infos)
    }

    /// Whether the servers are known to be a cluster by now.
    pub fn is_cluster(&self) -> bool {
        self.cluster.get().is_some()
    }

    pub fn is_up(&self) -> bool {
        match self.cluster.get() {
            Some(cluster) => cluster.is_up(),
            None => self.seeds[0].health.is_up(),
        }
    }

    /// Sends `cmd` to the primary that has `key`.
    pub async fn send(&self, key: &[u8], cmd: Cmd, routing: Routing) -> Reply {
        let (cluster, cmd) = match self.cluster.get() {
            Some(cluster) => (cluster, cmd),
            None => match self.seeds[0].send(cmd, routing).await {
                Err(Failure {
                    error,
                    fate: Fate::Refused(cmd),
                }) if matches!(error.code(), Some("MOVED" | "ASK" | "CROSSSLOT")) => {
                    match self.route_by_slot() {
                        Ok(cluster) => (cluster, *cmd),
                        Err(error) => return Err(Failure::not_sent(error)),
                    }
                }
                reply => return reply,
            },
        };
        // Boxed so that following redirects doesn't enlarge every limiter's futures.
        Box::pin(cluster.send(topology::slot(key), cmd, routing)).await
    }

    fn route_by_slot(&self) -> RedisResult<&Cluster> {
        let seeds = cluster::Seeds::new(&self.seeds)?;
        let start = || Cluster::start(self.runtime.clone(), seeds, self.deadline);
        Ok(self.cluster.get_or_init(start))
    }
}

fn bad_setting(cause: &'static str) -> redis::RedisError {
    (ErrorKind::InvalidClientConfig, cause).into()
}
