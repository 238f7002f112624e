//! Opens connections to one server, whose address may change.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, ConnectionInfo, RedisError, RedisResult, Value};
use tokio::sync::watch;
use tokio::time::sleep;

use super::health::is_full;
use super::silence::within;

#[cfg(test)]
mod tests;

/// The least time that a new connection gets: DNS, TLS and AUTH take several round trips.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
pub(super) const REDIAL_PAUSE: Duration = Duration::from_millis(250);

/// Where the server is, or why that is not known. `None` until the first answer.
pub(super) type Whereabouts = Option<RedisResult<ConnectionInfo>>;

#[derive(Clone)]
pub(super) struct Dialer {
    whereabouts: watch::Receiver<Whereabouts>,
    pub deadline: Duration,
}

impl Dialer {
    pub fn fixed(server: ConnectionInfo, deadline: Duration) -> RedisResult<Self> {
        Client::open(server.clone())?;
        Ok(Self::following(
            watch::channel(Some(Ok(server))).1,
            deadline,
        ))
    }

    pub fn following(whereabouts: watch::Receiver<Whereabouts>, deadline: Duration) -> Self {
        Self {
            whereabouts,
            deadline,
        }
    }

    /// The server's address, if it is known by now.
    pub fn known_server(&self) -> Option<ConnectionInfo> {
        self.whereabouts.borrow().clone()?.ok()
    }

    pub async fn server(&mut self) -> RedisResult<ConnectionInfo> {
        _ = self.whereabouts.wait_for(Option::is_some).await;
        let server = self.whereabouts.borrow_and_update().clone();
        server.unwrap_or_else(|| Err(super::bad_setting("the server's address is not known")))
    }

    /// Whether the server has another address than at the last dial.
    pub fn has_moved(&self) -> bool {
        self.whereabouts.has_changed().unwrap_or(false)
    }

    /// A connection to a server that has just answered within the deadline.
    pub async fn dial(&mut self) -> RedisResult<MultiplexedConnection> {
        let server = self.server().await?;
        let mut connection = within(self.connect_timeout(), connect(server)).await?;
        within(self.deadline, ping(&mut connection)).await?;
        Ok(connection)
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
