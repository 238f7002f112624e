//! One server, as its callers see it.

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, ConnectionInfo, RedisResult};
use tokio::runtime::Handle;

use super::batch::{Reply, Routing};
use super::dial::Dialer;
use super::health::Health;
use super::lane::Lane;
use super::worker::Queue;

pub(super) struct Node {
    pub dialer: Dialer,
    pub health: Arc<Health>,
    queue: Queue,
    lane: Arc<Lane>,
}

impl Node {
    /// A server at a fixed address, whose outages are logged.
    pub fn start(
        runtime: &Handle,
        server: ConnectionInfo,
        deadline: Duration,
    ) -> RedisResult<Self> {
        let health = Health::logged(server.addr().to_string());
        Ok(Self::new(runtime, Dialer::fixed(server, deadline)?, health))
    }

    pub fn new(runtime: &Handle, dialer: Dialer, health: Health) -> Self {
        let health = Arc::new(health);
        let queue = Queue::spawn(runtime, &health, |worker| worker.run(dialer.clone()));
        Self {
            lane: Lane::new(dialer.clone(), Arc::clone(&health)),
            dialer,
            health,
            queue,
        }
    }

    pub async fn send(&self, cmd: Cmd, routing: Routing) -> Reply {
        let by_thread = |cmd| self.queue.send(cmd, routing);
        match routing {
            Routing::Lane => self.lane.send(cmd, by_thread).await,
            Routing::Direct | Routing::Asking => by_thread(cmd).await,
        }
    }
}
