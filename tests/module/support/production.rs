//! Servers set up as production is: I/O threads, an append-only file, an ACL user, cluster mode and
//! a replica, all together.

use super::{Client, Server, eventually};

/// Clients log in as this user. Unlike `~*`, its patterns make the server check each key.
pub const USER: &str = "user tests on >secret ~?* ~ &* +@all";
pub const CLUSTER: &str = "cluster-enabled yes";

/// The part of the set-up that one server has by itself.
pub fn config() -> String {
    // Without these, a server uses its threads for replies alone, or only when it is busy.
    let eager = match Server::program_version().starts_with("Valkey") {
        true => "io-threads-always-active yes",
        false => "io-threads-do-reads yes",
    };
    format!("io-threads 2\n{eager}\nappendonly yes\n{USER}")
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
        Self::with(&format!("{}\n{CLUSTER}", config()))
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
        (self.client()).run(&format!("CLUSTER MEET 127.0.0.1 {}", other.port));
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

    /// The replica that came with the set-up.
    pub fn standby(&self) -> &Self {
        self.standby.as_ref().expect("a server with a replica")
    }
}
