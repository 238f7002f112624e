//! Servers set up as production is: I/O threads, an append-only file, an ACL user, cluster mode and
//! a replica, all together. With `RL_SETUP=production`, every test's server gets as much of that as
//! its constructor allows.

use std::env;

use super::{Client, Server, eventually};

/// Clients log in as this user. Unlike `~*`, its patterns make the server check each key.
pub const USER: &str = "user tests on >secret ~?* ~ &* +@all";
pub const CLUSTER: &str = "cluster-enabled yes";

pub fn is_requested() -> bool {
    match env::var("RL_SETUP").unwrap_or_default().as_str() {
        "" | "plain" => false,
        "production" => true,
        other => panic!("RL_SETUP must be plain or production, not {other}"),
    }
}

/// The part of the set-up that one server has by itself.
pub fn config() -> String {
    format!("io-threads 2\nio-threads-do-reads yes\nappendonly yes\n{USER}")
}

impl Server {
    /// The only primary of a cluster, with the whole set-up. It owns its replica.
    pub fn production() -> Self {
        let mut primary = Self::node().with_every_slot();
        primary.standby = Some(Box::new(Self::node().following(&primary)));
        primary.wait_until_up();
        primary
    }

    /// A node in cluster mode that has no slots and knows no other.
    pub fn node() -> Self {
        Self::threaded(CLUSTER)
    }

    /// As [`Self::with`] is under `RL_SETUP=production`, whatever that variable says.
    pub fn threaded(more: &str) -> Self {
        match is_requested() {
            true => Self::with(more),
            false => Self::with(&format!("{}\n{more}", config())),
        }
    }

    pub fn with_every_slot(self) -> Self {
        let slots: Vec<u16> = (0..16384).collect();
        (self.client()).send::<()>(Client::command("CLUSTER ADDSLOTS").arg(slots));
        self
    }

    /// A new primary holds back for two seconds.
    pub fn wait_until_up(&self) {
        let mut client = self.client();
        eventually("the cluster is up", || {
            (client.call::<String>("CLUSTER INFO")).contains("cluster_state:ok")
        });
    }

    pub fn node_id(&self) -> String {
        self.client().call("CLUSTER MYID")
    }

    pub fn meet(&self, other: &Self) {
        (self.client()).run(&format!(
            "CLUSTER MEET 127.0.0.1 {}",
            other.port_for_peers()
        ));
        for (node, peer) in [(self, other), (other, self)] {
            let (mut client, id) = (node.client(), peer.node_id());
            eventually("the nodes know each other", || {
                client.call::<String>("CLUSTER NODES").contains(&id)
            });
        }
    }

    /// Makes this new node a replica.
    pub fn following(self, primary: &Self) -> Self {
        self.meet(primary);
        (self.client()).run(&format!("CLUSTER REPLICATE {}", primary.node_id()));
        primary.wait_for_link(&self);
        self
    }

    /// Whether `RL.ALL` declares only its first key here, and checks the others by itself.
    pub fn hides_keys(&self) -> bool {
        let [_, threads]: [String; 2] = self.client().call("CONFIG GET io-threads");
        match self.is_valkey() {
            true => self.is_node(),
            false => self.is_at_least(8, 0) && threads != "1",
        }
    }

    /// The replica that came with the set-up.
    pub fn standby(&self) -> &Self {
        self.standby.as_ref().expect("a server with a replica")
    }
}
