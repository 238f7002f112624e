//! Lists the primaries and replicas, starting from the servers that the URL names. `/metrics`
//! and the other `rl` commands reach each of them.

use std::env;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::select_ok;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, ErrorKind, InfoDict, RedisResult,
};
use rl_client_core::url::{RedisUrl, Servers};

#[derive(Clone)]
pub struct Server {
    /// `host:port`, or the path of a Unix socket.
    pub address: String,
    pub is_primary: bool,
    /// Whether it has any keys. A cluster's primary may have no slots, as after a failover.
    pub decides: bool,
    pub in_cluster: bool,
    /// Its address, with the URL's login and TLS settings.
    pub info: ConnectionInfo,
}

impl Server {
    fn new(info: ConnectionInfo, is_primary: bool) -> Self {
        Self {
            address: info.addr().to_string(),
            is_primary,
            decides: is_primary,
            in_cluster: false,
            info,
        }
    }

    /// `patience` is for connecting, and again for each reply.
    pub async fn connect(&self, patience: Duration) -> RedisResult<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(patience))
            .set_response_timeout(Some(patience));
        let client = Client::open(self.info.clone())?;
        (client.get_multiplexed_async_connection_with_config(&config)).await
    }
}

/// A primary and its replicas often know each other by address alone, while their certificates have
/// only names. Under a private authority, such a server needs only a certificate that is trusted.
/// Under a public one anyone can get that. With Sentinel, the hits may go to that address too.
fn trusts_any_name(url: &RedisUrl) -> bool {
    let is_private = (url.tls.as_ref())
        .is_some_and(|tls| tls.ca_certs.is_some() || env::var_os("SSL_CERT_FILE").is_some());
    is_private && !matches!(url.servers, Servers::Sentinel { .. })
}

/// Primaries first. Any seed will do to ask, so one that is down hides no other.
pub async fn list(
    url: &RedisUrl,
    seeds: &[ConnectionInfo],
    patience: Duration,
) -> RedisResult<Vec<Server>> {
    let ask = async |seed: &ConnectionInfo| {
        let mut link = Server::new(seed.clone(), true).connect(patience).await?;
        let info: InfoDict = redis::cmd("INFO").query_async(&mut link).await?;
        if info.get("cluster_enabled") == Some(1) {
            let table: String = redis::cmd("CLUSTER")
                .arg("NODES")
                .query_async(&mut link)
                .await?;
            return Ok(cluster_nodes(seed, &table));
        }
        if seeds.len() > 1 || !info.contains_key(&"role") {
            let cause = "this is not the kind of server that the URL stands for";
            return RedisResult::Err((ErrorKind::InvalidClientConfig, cause).into());
        }
        Ok(replication_group(seed, &info, trusts_any_name(url), patience).await)
    };
    let (mut servers, _) = select_ok(seeds.iter().map(|seed| Box::pin(ask(seed)))).await?;
    servers.sort_by_key(|server| (!server.is_primary, server.address.clone()));
    Ok(servers)
}

/// The server, its primary if it is a replica, and that primary's replicas.
async fn replication_group(
    seed: &ConnectionInfo,
    info: &InfoDict,
    trusts_any_name: bool,
    patience: Duration,
) -> Vec<Server> {
    let peer = |host: &str, port, is_primary| {
        let mut address = moved(seed, host, port);
        if trusts_any_name && host.parse::<IpAddr>().is_ok() {
            address.set_danger_accept_invalid_hostnames(true);
        }
        Server::new(seed.clone().set_addr(address), is_primary)
    };
    // Each is a line like `slave0:ip=10.0.0.2,port=6379,state=online`.
    let replicas = |info: &InfoDict| -> Vec<_> {
        let lines = (0..).map_while(|number| info.get::<String>(&format!("slave{number}")));
        let replica = |line: String| {
            let (host, rest) = line.strip_prefix("ip=")?.split_once(",port=")?;
            Some(peer(host, rest.split(',').next()?.parse().ok()?, false))
        };
        lines.filter_map(replica).collect()
    };
    let Some((host, port)) = (info.get::<String>("master_host")).zip(info.get("master_port"))
    else {
        return [replicas(info), vec![Server::new(seed.clone(), true)]].concat();
    };
    let primary = peer(&host, port, true);
    let asking = async {
        redis::cmd("INFO")
            .query_async(&mut primary.connect(patience).await?)
            .await
    };
    let mut all = asking.await.map_or(Vec::new(), |info| replicas(&info));
    if all.is_empty() {
        all.push(Server::new(seed.clone(), false));
    }
    all.push(primary);
    all
}

/// Reads the lines like `<id> 10.0.0.1:6379@16379,name myself,master …` of `CLUSTER NODES`.
fn cluster_nodes(seed: &ConnectionInfo, table: &str) -> Vec<Server> {
    let seeds_host = match seed.addr() {
        ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => host,
        _ => "",
    };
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
        let name = names.split(',').nth(1).unwrap_or_default();
        let host = [name, ip, seeds_host]
            .into_iter()
            .find(|host| !host.is_empty())?;
        let info = seed.clone().set_addr(moved(seed, host, port.parse().ok()?));
        let first_slots = fields.nth(5);
        Some(Server {
            decides: has("master") && first_slots.is_some(),
            in_cluster: true,
            ..Server::new(info, has("master"))
        })
    };
    table.lines().filter_map(node).collect()
}

/// Another server's address, with the TLS settings of `seed`.
fn moved(seed: &ConnectionInfo, new_host: &str, new_port: u16) -> ConnectionAddr {
    let mut address = seed.addr().clone();
    match &mut address {
        ConnectionAddr::TcpTls { host, port, .. } => (*host, *port) = (new_host.into(), new_port),
        _ => address = ConnectionAddr::Tcp(new_host.into(), new_port),
    }
    address
}
