//! The limiter's settings.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use redis::{ConnectionInfo, IntoConnectionInfo, RedisResult};
use tokio::runtime::Handle;

use super::memory::{Clock, Memory};
use super::{Decision, Limiter, Shared};
use crate::background::Background;
use crate::connection::Connections;
use crate::{Error, OnError};

pub(super) type Observer = Box<dyn Fn(&Decision) + Send + Sync>;

/// Settings for a [`Limiter`].
///
/// ```
/// use redis_rl::{Limiter, OnError};
/// use std::time::Duration;
///
/// # fn open() -> Result<Limiter, redis_rl::Error> {
/// Limiter::builder()
///     .prefix("shop:")
///     .deadline(Duration::from_millis(100))
///     .on_error(OnError::Deny)
///     .on_decision(|decision| {
///         for part in decision.rules() {
///             println!("{} {}", part.rule(), part.outcome().as_str());
///         }
///     })
///     .open("redis://localhost")
/// # }
/// ```
#[must_use]
pub struct LimiterBuilder {
    pub(super) prefix: String,
    pub(super) deadline: Duration,
    pub(super) on_error: OnError,
    pub(super) on_decision: Option<Observer>,
    memory_bytes: usize,
    clock: Clock,
}

impl LimiterBuilder {
    pub(super) fn new() -> Self {
        Self {
            prefix: "rl:".into(),
            deadline: Duration::from_millis(250),
            on_error: OnError::default(),
            on_decision: None,
            memory_bytes: 32 << 20,
            clock: Arc::new(SystemTime::now),
        }
    }

    /// The start of every key, without braces. The default is `rl:`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// How long a server may stay silent before it counts as down. The default is 250 ms.
    /// Timers are coarse, so it may last some 10 ms longer.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// The outage policy of rules that have none of their own. The default is [`OnError::Local`].
    pub fn on_error(mut self, policy: OnError) -> Self {
        self.on_error = policy;
        self
    }

    /// Calls `observe` with the decision of every hit, on the caller's task: for metrics.
    pub fn on_decision(mut self, observe: impl Fn(&Decision) + Send + Sync + 'static) -> Self {
        self.on_decision = Some(Box::new(observe));
        self
    }

    /// The most that the memory store holds, for `memory://` and [`OnError::Local`]. The default is
    /// 32 MiB.
    pub fn memory_bytes(mut self, bytes: usize) -> Self {
        self.memory_bytes = bytes;
        self
    }

    /// The clock of the memory store and of `X-RateLimit-Reset`, so that a test can move time.
    /// Redis keeps its own.
    pub fn clock(mut self, now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.clock = Arc::new(now);
        self
    }

    /// A limiter on `memory://`, or on a server given by its URL or by
    /// `client.get_connection_info().clone()`. If that is a node of a cluster, the limiter learns
    /// of the others from it.
    ///
    /// It connects in the background, so a server that is down is no error here.
    pub fn open(self, store: impl IntoStore) -> Result<Limiter, Error> {
        let server = store.into_server()?;
        self.build(|runtime, deadline| {
            let connect = |server| Connections::single(runtime, server, deadline);
            server.map(connect).transpose()
        })
    }

    /// A limiter on the cluster that `seeds` belong to, which starts as long as one of them is up.
    /// The credentials and TLS settings of the first serve for the nodes that it discovers.
    #[cfg(feature = "cluster")]
    pub fn open_cluster(
        self,
        seeds: impl IntoIterator<Item = impl IntoConnectionInfo>,
    ) -> Result<Limiter, Error> {
        let seeds = each_info(seeds)?;
        self.build(|runtime, deadline| Connections::cluster(runtime, seeds, deadline).map(Some))
    }

    /// A limiter on the primary that the `sentinels` name. `primary` is its URL with its name in
    /// Sentinel as the host: `redis://app:password@main/0`.
    pub fn open_sentinel(
        self,
        sentinels: impl IntoIterator<Item = impl IntoConnectionInfo>,
        primary: impl IntoConnectionInfo,
    ) -> Result<Limiter, Error> {
        let (sentinels, primary) = (each_info(sentinels)?, primary.into_connection_info()?);
        self.build(|runtime, deadline| {
            Connections::sentinel(runtime, sentinels, primary, deadline).map(Some)
        })
    }

    fn build(
        self,
        connect: impl FnOnce(&Handle, Duration) -> RedisResult<Option<Connections>>,
    ) -> Result<Limiter, Error> {
        let (prefix, deadline) = (&self.prefix, self.deadline);
        if prefix.contains(['{', '}']) {
            return Err(Error::Invalid(format!(
                "bad prefix {prefix:?}: braces would become the keys' hash tag"
            )));
        }
        if deadline < Duration::from_millis(1) {
            return Err(Error::Invalid(format!(
                "bad deadline {deadline:?}: it must be at least 1 ms"
            )));
        }
        if self.memory_bytes < 1 << 16 {
            let bytes = self.memory_bytes;
            return Err(Error::Invalid(format!(
                "bad memory_bytes {bytes}: it must be at least 65536"
            )));
        }
        let background = Background::start().map_err(redis::RedisError::from)?;
        Ok(Limiter(Arc::new(Shared {
            connections: connect(&background.runtime, deadline)?,
            memory: Memory::new(self.memory_bytes, Arc::clone(&self.clock)),
            settings: self,
            rejections: Mutex::default(),
            background,
        })))
    }
}

fn each_info(
    servers: impl IntoIterator<Item = impl IntoConnectionInfo>,
) -> RedisResult<Vec<ConnectionInfo>> {
    let servers = servers.into_iter();
    servers.map(|one| one.into_connection_info()).collect()
}

/// Where a limiter keeps its counts: `memory://`, a server's URL, or a [`ConnectionInfo`].
pub trait IntoStore {
    /// `None` for `memory://`.
    fn into_server(self) -> RedisResult<Option<ConnectionInfo>>;
}

impl IntoStore for &str {
    fn into_server(self) -> RedisResult<Option<ConnectionInfo>> {
        match self.trim() {
            url if url.eq_ignore_ascii_case("memory://") => Ok(None),
            url => url.into_connection_info().map(Some),
        }
    }
}

impl IntoStore for String {
    fn into_server(self) -> RedisResult<Option<ConnectionInfo>> {
        self.as_str().into_server()
    }
}

impl IntoStore for &String {
    fn into_server(self) -> RedisResult<Option<ConnectionInfo>> {
        self.as_str().into_server()
    }
}

impl IntoStore for ConnectionInfo {
    fn into_server(self) -> RedisResult<Option<ConnectionInfo>> {
        Ok(Some(self))
    }
}

impl fmt::Debug for LimiterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimiterBuilder")
            .field("prefix", &self.prefix)
            .field("deadline", &self.deadline)
            .field("on_error", &self.on_error)
            .finish_non_exhaustive()
    }
}
