//! The limiter's own connections: they send a command at most once, and bound the wait for it.
//!
//! They run on a thread of their own. On the application's runtime, a handler that blocks a worker
//! would keep replies unread, and that would pass for an outage and let requests through.

mod batch;
#[cfg(feature = "cluster")]
mod cluster;
mod health;
mod node;
mod silence;
#[cfg(feature = "cluster")]
mod topology;

use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use redis::{Cmd, ConnectionInfo, RedisResult, Value};
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use batch::Routing;
pub(crate) use health::{LogBudget, is_outage};
use node::Node;

pub(crate) struct Connections {
    servers: Servers,
    _stop_thread: oneshot::Sender<()>,
}

enum Servers {
    Single(Node),
    #[cfg(feature = "cluster")]
    Cluster(cluster::Cluster),
}

impl Connections {
    pub fn single(server: ConnectionInfo, deadline: Duration) -> RedisResult<Self> {
        let (runtime, stop) = start_thread()?;
        Ok(Self {
            servers: Servers::Single(Node::start(&runtime, server, deadline)?),
            _stop_thread: stop,
        })
    }

    #[cfg(feature = "cluster")]
    pub fn cluster(seeds: Vec<ConnectionInfo>, deadline: Duration) -> RedisResult<Self> {
        let (runtime, stop) = start_thread()?;
        Ok(Self {
            servers: Servers::Cluster(cluster::Cluster::start(runtime, seeds, deadline)?),
            _stop_thread: stop,
        })
    }

    /// Keys for which this is equal may stand in one command.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub fn slot(&self, key: &str) -> u16 {
        match &self.servers {
            Servers::Single(_) => 0,
            #[cfg(feature = "cluster")]
            Servers::Cluster(_) => topology::slot(key),
        }
    }

    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub async fn send(&self, slot: u16, cmd: Cmd) -> RedisResult<Value> {
        match &self.servers {
            Servers::Single(node) => node.send(cmd, Routing::Direct).await,
            // Boxed so that following redirects doesn't enlarge every limiter's futures.
            #[cfg(feature = "cluster")]
            Servers::Cluster(cluster) => Box::pin(cluster.send(slot, cmd)).await,
        }
    }
}

/// Starts a runtime that lasts until the returned sender is dropped.
fn start_thread() -> io::Result<(Handle, oneshot::Sender<()>)> {
    let (stop, stopped) = oneshot::channel();
    let (report, started) = mpsc::channel();
    thread::Builder::new()
        .name("redis-rl".into())
        .spawn(move || {
            match runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    _ = report.send(Ok(runtime.handle().clone()));
                    _ = runtime.block_on(stopped);
                }
                Err(error) => _ = report.send(Err(error)),
            };
        })?;
    Ok((started.recv().map_err(io::Error::other)??, stop))
}
