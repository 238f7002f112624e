//! A primary and its replica, both with the module, behind Sentinels.

use super::{Authority, Server, eventually};

pub struct Sentinels {
    /// It keeps this name after a failover.
    pub primary: Server,
    pub replica: Server,
    /// The first has been killed, so that every client meets a dead one.
    pub sentinels: [Server; 2],
    /// The URL's query, if everything speaks TLS.
    tls: Option<String>,
}

impl Sentinels {
    /// The primary's name in Sentinel.
    pub const NAME: &str = "main";

    pub fn start() -> Self {
        Self::with("", "127.0.0.1", None)
    }

    /// Every link has TLS and a client certificate, and all announce themselves as `localhost`.
    pub fn with_tls(authority: &Authority) -> Self {
        let config = format!("{}\nbind 127.0.0.1 -::1", authority.config());
        Self::with(&config, "localhost", Some(authority.query()))
    }

    fn with(config: &str, host: &str, tls: Option<String>) -> Self {
        let server =
            |more: &str| Server::with(&format!("{config}\nreplica-announce-ip {host}\n{more}"));
        let primary = server("");
        let (name, port) = (Self::NAME, primary.port_for_peers());
        let replica = server(&format!("replicaof {host} {port}"));
        primary.wait_for_link(&replica);
        // A busy machine must not start a failover.
        let watching = format!(
            "{config}\nsentinel resolve-hostnames yes\nsentinel announce-hostnames yes\n\
             sentinel monitor {name} {host} {port} 1\n\
             sentinel down-after-milliseconds {name} 120000"
        );
        let mut sentinels = [(); 2].map(|()| Server::without_module(&watching));
        sentinels[0].kill();
        eventually("Sentinel knows the replica", || {
            let replicas = sentinels[1].cli(&format!("SENTINEL REPLICAS {name}"));
            replicas.contains("master-link-status\nok")
        });
        Self {
            primary,
            replica,
            sentinels,
            tls,
        }
    }

    /// `redis+sentinel://…/main`, or `rediss+sentinel://…/main?ssl_ca_certs=…`.
    pub fn url(&self) -> String {
        let [dead, live] = self.sentinels.each_ref().map(Server::port_for_peers);
        let name = Self::NAME;
        match &self.tls {
            None => format!("redis+sentinel://127.0.0.1:{dead},127.0.0.1:{live}/{name}"),
            Some(query) => {
                format!("rediss+sentinel://localhost:{dead},localhost:{live}/{name}?{query}")
            }
        }
    }

    /// Has Sentinel promote the replica, and waits until it names it. For a failover that nobody
    /// planned, kill or freeze the primary first.
    pub fn fail_over(&self) {
        let (sentinel, name) = (&self.sentinels[1], Self::NAME);
        eventually("Sentinel begins the failover", || {
            sentinel.cli(&format!("SENTINEL FAILOVER {name}")) == "OK"
        });
        eventually("Sentinel names the replica", || {
            let question = format!("SENTINEL GET-MASTER-ADDR-BY-NAME {name}");
            sentinel.query::<(String, u16)>(&question).1 == self.replica.port_for_peers()
        });
    }
}
