//! A cluster of three primaries, each set up as in production.

use super::production::CLUSTER;
use super::{Client, Server};

pub struct Cluster {
    pub nodes: [Server; 3],
}

impl Cluster {
    pub fn start() -> Self {
        Self::with("")
    }

    /// With more lines of configuration for each node.
    pub fn with(config: &str) -> Self {
        let nodes = [(); 3].map(|()| Server::threaded(&format!("{CLUSTER}\n{config}")));
        let slots: Vec<u16> = (0..16384).collect();
        for (index, (node, slots)) in nodes.iter().zip(slots.chunks(5462)).enumerate() {
            let mut client = node.client();
            client.send::<()>(Client::command("CLUSTER ADDSLOTS").arg(slots));
            client.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        }
        for (one, other) in [(0, 1), (0, 2), (1, 2)] {
            nodes[one].meet(&nodes[other]);
        }
        nodes.iter().for_each(Server::wait_until_up);
        Self { nodes }
    }
}

/// A connection to each of some primaries.
pub struct Clients(pub Vec<Client>);

impl Clients {
    pub fn of(servers: &[Server]) -> Self {
        Self(servers.iter().map(Server::client).collect())
    }

    /// Sends the command to the primary that has its key.
    #[track_caller]
    pub fn call<T: redis::FromRedisValue>(&mut self, words: &[&str]) -> T {
        let command = redis::Cmd::new().arg(words).take();
        let mut replies = (self.0.iter_mut()).map(|client| command.query(&mut client.connection));
        let is_moved = |error: &redis::RedisError| error.code() == Some("MOVED");
        let reply = replies.find(|reply| !reply.as_ref().is_err_and(is_moved));
        (reply.unwrap()).unwrap_or_else(|error| panic!("{words:?}: {error}"))
    }

    #[track_caller]
    pub fn run(&mut self, words: &[&str]) {
        self.call::<redis::Value>(words);
    }

    /// The keys of all of them that match, in order.
    pub fn keys(&mut self, pattern: &str) -> Vec<String> {
        let of_one = |client: &mut Client| client.call::<Vec<String>>(&format!("KEYS {pattern}"));
        let mut keys: Vec<_> = self.0.iter_mut().flat_map(of_one).collect();
        keys.sort();
        keys
    }
}
