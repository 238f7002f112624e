//! Lists the primaries and replicas, for tools that must reach each of them.

use std::fmt;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Cmd, ConnectionInfo, FromRedisValue, RedisResult};

use super::batch::Routing;
use super::node::Node;
use super::silence::within;
use super::topology::Address;
use super::{Connections, dial};

/// One of the servers behind a limiter.
#[derive(Clone)]
#[non_exhaustive]
pub struct Server {
    /// `host:port`, or the path of a Unix socket.
    pub address: String,
    /// False for a replica.
    pub is_primary: bool,
    /// Whether it decides for any keys. A cluster's primary may have no slots, as after a failover.
    pub decides: bool,
    /// Whether it is a node of a cluster.
    pub in_cluster: bool,
    /// Its address, with the limiter's credentials and TLS settings.
    pub info: ConnectionInfo,
}

impl Server {
    /// A connection of the caller's own, which waits for replies as long as they take.
    pub async fn connect(&self, timeout: Duration) -> RedisResult<MultiplexedConnection> {
        within(timeout, dial::connect(self.info.clone())).await
    }

    fn new(info: ConnectionInfo, is_primary: bool, in_cluster: bool) -> Self {
        Self {
            address: info.addr().to_string(),
            is_primary,
            decides: is_primary,
            in_cluster,
            info,
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("address", &self.address)
            .field("is_primary", &self.is_primary)
            .field("decides", &self.decides)
            .field("in_cluster", &self.in_cluster)
            .finish_non_exhaustive()
    }
}

impl Connections {
    /// Primaries first. Any node that is known will do to ask, so one that is down hides no other.
    pub async fn servers(&self) -> RedisResult<Vec<Server>> {
        let nodes = self.cluster.get().map(|cluster| cluster.nodes());
        let nodes = nodes.unwrap_or_else(|| self.seeds.clone());
        let lists = nodes.iter().map(|node| {
            Box::pin(async {
                let server = node.dialer.clone().server().await?;
                let info = text(node, redis::cmd("INFO")).await?;
                if field(&info, "cluster_enabled") != Some("1") {
                    return Ok(self.replication_group(server, &info).await);
                }
                // A cluster that is reached by a Unix socket can be listed, but not routed to.
                _ = self.route_by_slot();
                let table = text(node, redis::cmd("CLUSTER").arg("NODES").take()).await?;
                RedisResult::Ok(cluster_nodes(&server, &table))
            })
        });
        let (mut servers, _) = futures_util::future::select_ok(lists).await?;
        servers.sort_by_key(|server| (!server.is_primary, server.address.clone()));
        Ok(servers)
    }

    /// The server, its primary if it is a replica, and that primary's replicas.
    async fn replication_group(&self, server: ConnectionInfo, info: &str) -> Vec<Server> {
        let port = field(info, "master_port").and_then(|port| port.parse().ok());
        let Some((host, port)) = field(info, "master_host").zip(port) else {
            let mut all = replicas(&server, info);
            all.push(Server::new(server, true, false));
            return all;
        };
        let host = host.into();
        let primary = Server::new(
            Address { host, port }.with_settings_of(&server),
            true,
            false,
        );
        let asking = async {
            let mut connection = dial::connect(primary.info.clone()).await?;
            let cmd = redis::cmd("INFO").arg("replication").take();
            cmd.query_async::<String>(&mut connection).await
        };
        let info = within(self.deadline, asking).await.unwrap_or_default();
        let mut all = replicas(&server, &info);
        if all.is_empty() {
            all.push(Server::new(server, false, false));
        }
        all.push(primary);
        all
    }
}

async fn text(node: &Node, cmd: Cmd) -> RedisResult<String> {
    let reply = node.send(cmd, Routing::Direct).await?;
    Ok(String::from_redis_value(reply)?)
}

fn field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    let mut lines = info.lines();
    lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}

/// Reads the lines like `slave0:ip=10.0.0.2,port=6379,state=online` of a primary's `INFO`.
fn replicas(settings: &ConnectionInfo, info: &str) -> Vec<Server> {
    let replica = |line: &str| {
        let (_, rest) = line.strip_prefix("slave")?.split_once(":ip=")?;
        let (host, rest) = rest.split_once(",port=")?;
        let (host, port) = (host.into(), rest.split(',').next()?.parse().ok()?);
        let info = Address { host, port }.with_settings_of(settings);
        Some(Server::new(info, false, false))
    };
    info.lines().filter_map(replica).collect()
}

/// Reads the lines like `<id> 10.0.0.1:6379@16379,name myself,master …` of `CLUSTER NODES`.
fn cluster_nodes(asked: &ConnectionInfo, table: &str) -> Vec<Server> {
    let own = Address::of(asked);
    let node = |line: &str| {
        let mut fields = line.split(' ').skip(1);
        let (endpoint, flags) = (fields.next()?, fields.next()?);
        let has = |flag| flags.split(',').any(|given| given == flag);
        if has("noaddr") || has("handshake") {
            return None;
        }
        let (endpoint, names) = endpoint.split_once('@')?;
        let (ip, port) = endpoint.rsplit_once(':')?;
        // A certificate is for the name that a node announces, and seldom for its address.
        let name = names.split(',').nth(1).filter(|name| !name.is_empty());
        let host = [name.unwrap_or(ip), own.as_ref().map_or(ip, |own| &own.host)]
            .into_iter()
            .find(|host| !host.is_empty())?;
        let (host, port) = (host.into(), port.parse().ok()?);
        let info = Address { host, port }.with_settings_of(asked);
        let first_slots = fields.nth(5);
        Some(Server {
            decides: has("master") && first_slots.is_some(),
            ..Server::new(info, has("master"), true)
        })
    };
    table.lines().filter_map(node).collect()
}
