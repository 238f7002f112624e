//! Opens connections to one server, whose address may change.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, ConnectionInfo, ErrorKind, FromRedisValue, RedisError,
    RedisResult, Value,
};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::bad_setting;
use super::endpoint::Endpoint;
use super::health::is_full;
use super::silence::within;

#[cfg(test)]
mod tests;

/// The least time that a new connection gets: DNS, TLS and AUTH take several round trips.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
pub(super) const REDIAL_PAUSE: Duration = Duration::from_millis(250);

/// Where the server is, or why that is not known. `None` until the first answer.
pub(super) type Whereabouts = Option<RedisResult<Endpoint>>;

/// What the application took a server for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// One that holds counts, in a cluster or not.
    Server,
    /// A node of a cluster.
    Node,
    Sentinel,
}

#[derive(Clone)]
pub(super) struct Dialer {
    whereabouts: watch::Receiver<Whereabouts>,
    role: Role,
    pub deadline: Duration,
    /// Notified when the server says that it is a node of a cluster.
    pub found_cluster: Arc<Notify>,
}

impl Dialer {
    pub fn fixed(server: Endpoint, role: Role, deadline: Duration) -> Self {
        let whereabouts = watch::channel(Some(Ok(server))).1;
        Self {
            role,
            ..Self::following(whereabouts, deadline)
        }
    }

    pub fn following(whereabouts: watch::Receiver<Whereabouts>, deadline: Duration) -> Self {
        Self {
            whereabouts,
            role: Role::Server,
            deadline,
            found_cluster: Arc::default(),
        }
    }

    /// The server's address, if it is known by now.
    pub fn known_server(&self) -> Option<Endpoint> {
        self.whereabouts.borrow().clone()?.ok()
    }

    pub async fn server(&mut self) -> RedisResult<ConnectionInfo> {
        _ = self.whereabouts.wait_for(Option::is_some).await;
        let server = self.whereabouts.borrow_and_update().clone();
        server
            .unwrap_or_else(|| Err(bad_setting("the server's address is not known")))?
            .info()
    }

    /// Whether the server has another address than at the last dial.
    pub fn has_moved(&self) -> bool {
        self.whereabouts.has_changed().unwrap_or(false)
    }

    /// A connection to a server that has just answered within the deadline.
    pub async fn dial(&mut self) -> RedisResult<MultiplexedConnection> {
        let server = self.server().await?;
        let connected = self.greet(server.clone()).await;
        // A Sentinel refuses a server's password and database before it can say what it is.
        if connected.as_ref().is_err_and(is_refused_login)
            && let Err(error) = self
                .greet(server.set_redis_settings(Default::default()))
                .await
            && error.kind() == ErrorKind::InvalidClientConfig
        {
            return Err(error);
        }
        connected.map_err(|error| match error.to_string().contains("CertificateRequired") {
            true => bad_setting(
                "the server wants a client certificate: add ssl_certfile and ssl_keyfile to the URL",
            ),
            false => error,
        })
    }

    async fn greet(&self, server: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
        let mut connection = within(self.connect_timeout(), connect(server)).await?;
        let hello = redis::cmd("HELLO");
        let reply = within(self.deadline, connection.send_packed_command(&hello)).await?;
        let mode = mode(&reply);
        check_pong(reply)?;
        if mode.as_deref() == Some("cluster") {
            self.found_cluster.notify_one();
        }
        match (self.role, mode.as_deref()) {
            (Role::Server | Role::Node, Some("sentinel")) => Err(bad_setting(
                "this address is a Sentinel's: write redis+sentinel://host:port/name",
            )),
            (Role::Sentinel, Some("standalone" | "cluster")) => Err(bad_setting(
                "an address that was given as a Sentinel's is a server's",
            )),
            (Role::Node, Some("standalone")) => Err(bad_setting(
                "several hosts must be nodes of a cluster, and this server is in none",
            )),
            _ => Ok(connection),
        }
    }

    /// Dials at once, and then again after each failure.
    pub async fn dial_until_answered(&mut self) -> MultiplexedConnection {
        loop {
            match self.dial().await {
                Ok(connection) => return connection,
                Err(_) => sleep(REDIAL_PAUSE).await,
            }
        }
    }

    pub fn connect_timeout(&self) -> Duration {
        CONNECT_TIMEOUT.max(self.deadline)
    }
}

fn is_refused_login(error: &RedisError) -> bool {
    !error.is_io_error() && error.kind() != ErrorKind::InvalidClientConfig
}

/// `standalone`, `cluster` or `sentinel`, from the reply to HELLO.
fn mode(hello: &Value) -> Option<String> {
    let is_mode = |name| String::from_redis_value_ref(name).is_ok_and(|name| name == "mode");
    let (_, mode) = hello.as_map_iter()?.find(|(name, _)| is_mode(name))?;
    String::from_redis_value_ref(mode).ok()
}

/// The `redis` crate tries all addresses of a name at once, so a silent one delays nothing.
pub(super) async fn connect(server: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
    connect_with(server, &untimed()).await
}

async fn connect_with(
    server: ConnectionInfo,
    config: &AsyncConnectionConfig,
) -> RedisResult<MultiplexedConnection> {
    // Nagle's algorithm would hold a batch back until the one before it is acknowledged.
    let tcp = server.tcp_settings().clone().set_nodelay(true);
    Client::open(server.set_tcp_settings(tcp))?
        .get_multiplexed_async_connection_with_config(config)
        .await
}

pub(super) async fn ping(connection: &mut MultiplexedConnection) -> RedisResult<()> {
    check_pong(connection.send_packed_command(&redis::cmd("PING")).await?)
}

/// An error will do as a sign of life, because the user need not be permitted to PING. A full
/// server's won't: it is about to close the connection.
pub(super) fn check_pong(reply: Value) -> RedisResult<()> {
    match reply {
        Value::ServerError(error) => Some(RedisError::from(error))
            .filter(is_full)
            .map_or(Ok(()), Err),
        _ => Ok(()),
    }
}

/// The `redis` crate's timers would count the time in which this thread could not run.
pub(super) fn untimed() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
}
