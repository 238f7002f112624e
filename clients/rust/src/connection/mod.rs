//! The limiter's own connections: they send a command at most once, and bound the wait for it.
//!
//! They run on the limiter's thread. On the application's runtime, a handler that blocks a worker
//! could keep replies unread, and that would pass for an outage. Only a lone hit of the layer
//! stays on its own task, in `lane`.

mod batch;
mod cluster;
mod dial;
mod health;
mod lane;
mod node;
mod sentinel;
mod servers;
mod silence;
mod topology;
mod worker;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use redis::{Cmd, ConnectionInfo, ErrorKind, RedisResult};
use tokio::runtime::Handle;

pub(crate) use batch::{Failure, Reply, Routing};
use cluster::Cluster;
pub(crate) use health::{LogBudget, is_outage};
use node::Node;
pub use servers::Server;

pub(crate) struct Connections {
    runtime: Handle,
    deadline: Duration,
    /// The servers that the application named. Unless they are a cluster, there is one.
    seeds: Vec<Arc<Node>>,
    /// Set as soon as the servers are known to be a cluster.
    cluster: OnceLock<Cluster>,
}

impl Connections {
    pub fn single(
        runtime: &Handle,
        server: ConnectionInfo,
        deadline: Duration,
    ) -> RedisResult<Self> {
        let node = Node::start(runtime, server, deadline)?;
        Ok(Self::new(runtime, vec![node], deadline))
    }

    #[cfg(feature = "cluster")]
    pub fn cluster(
        runtime: &Handle,
        seeds: Vec<ConnectionInfo>,
        deadline: Duration,
    ) -> RedisResult<Self> {
        let start = |seed| Node::start(runtime, seed, deadline);
        let seeds = seeds.into_iter().map(start).collect::<Result<_, _>>()?;
        let connections = Self::new(runtime, seeds, deadline);
        connections.route_by_slot()?;
        Ok(connections)
    }

    pub fn sentinel(
        runtime: &Handle,
        sentinels: Vec<ConnectionInfo>,
        primary: ConnectionInfo,
        deadline: Duration,
    ) -> RedisResult<Self> {
        let node = sentinel::follow(runtime, sentinels, primary, deadline)?;
        Ok(Self::new(runtime, vec![node], deadline))
    }

    fn new(runtime: &Handle, seeds: Vec<Node>, deadline: Duration) -> Self {
        Self {
            runtime: runtime.clone(),
            deadline,
            seeds: seeds.into_iter().map(Arc::new).collect(),
            cluster: OnceLock::new(),
        }
    }

    /// Whether these keys may stand in one command, as far as is known yet.
    pub fn same_slot(&self, one: &str, other: &str) -> bool {
        self.cluster.get().is_none()
            || topology::slot(one.as_bytes()) == topology::slot(other.as_bytes())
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
                    not_run: Some(cmd),
                    ..
                }) if matches!(error.code(), Some("MOVED" | "ASK" | "CROSSSLOT")) => {
                    match self.route_by_slot() {
                        Ok(cluster) => (cluster, *cmd),
                        Err(error) => return Err(Failure::before_running(error, *cmd)),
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
