//! One server, as its callers see it.

use std::sync::Arc;
use std::time::Duration;

use redis::Cmd;
use tokio::runtime::Handle;

use super::batch::{Reply, Routing};
use super::dial::{Dialer, Role};
use super::endpoint::Endpoint;
use super::health::Health;
use super::lane::Lane;
use super::queue::Queue;
use super::worker::Worker;

pub(super) struct Node {
    pub dialer: Dialer,
    pub health: Arc<Health>,
    queue: Queue,
    lane: Arc<Lane>,
}

impl Node {
    /// A server at a fixed address, whose outages are logged.
    pub fn start(runtime: &Handle, server: Endpoint, role: Role, deadline: Duration) -> Self {
        let health = Health::logged(server.address().to_string());
        Self::new(runtime, Dialer::fixed(server, role, deadline), health)
    }

    pub fn new(runtime: &Handle, dialer: Dialer, health: Health) -> Self {
        let health = Arc::new(health);
        let work = |inbox| Worker::new(inbox, Arc::clone(&health)).run(dialer.clone());
        let queue = Queue::spawn(runtime, work);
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
            Routing::Direct | Routing::Asking => by_thread(cmd).await,
            _ => self.lane.send(cmd, by_thread).await,
        }
    }
}
