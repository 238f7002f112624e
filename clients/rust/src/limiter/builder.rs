//! The limiter's settings.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use redis::{ConnectionInfo, IntoConnectionInfo, RedisResult};
use rl_client_core::url::StoreUrl;
use rl_client_core::{self as core, Settings};

use super::driver::{Clock, Driver};
use super::{Decision, Limiter, Shared, thread};
use crate::connection::{Connections, Endpoint, Layout};
use crate::{Error, OnError};

const LEAST_MEMORY: usize = 1 << 16;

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
    core: Settings,
    deadline: Duration,
    pub(super) on_decision: Option<Observer>,
    clock: Clock,
}

impl LimiterBuilder {
    pub(super) fn new() -> Self {
        Self {
            core: Settings::default(),
            deadline: Duration::from_millis(250),
            on_decision: None,
            clock: Arc::new(SystemTime::now),
        }
    }

    /// The start of every key, without braces. The default is `rl:`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.core.prefix = prefix.into();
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
        self.core.on_error = policy;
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
        self.core.memory_bytes = bytes;
        self
    }

    /// The clock of the memory store, so that a test can move time. Redis keeps its own.
    pub fn clock(mut self, now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.clock = Arc::new(now);
        self
    }

    /// A limiter on a URL, or on the server of `client.get_connection_info().clone()`. Any node of a
    /// cluster leads to the others.
    ///
    /// It connects in the background, so a server that is down is no error here.
    pub fn open(mut self, store: impl IntoStore) -> Result<Limiter, Error> {
        let layout = match store.into_store()? {
            Given::Url(StoreUrl::Memory { max_keys }) => {
                let bytes = max_keys.map(|keys| Settings::bytes_for(keys).max(LEAST_MEMORY));
                self.core.memory_bytes = bytes.unwrap_or(self.core.memory_bytes);
                None
            }
            Given::Url(StoreUrl::Redis(url)) => Some(Layout::of(&url)?),
            Given::Server(server) => Some(Layout::Seeds(endpoints([*server])?)),
        };
        self.build(layout)
    }

    /// A limiter on the cluster that `seeds` belong to, which starts as long as one of them is up.
    /// The credentials and TLS settings of the first serve for the nodes that it discovers.
    #[cfg(feature = "cluster")]
    pub fn open_cluster(
        self,
        seeds: impl IntoIterator<Item = impl IntoConnectionInfo>,
    ) -> Result<Limiter, Error> {
        self.build(Some(Layout::Seeds(endpoints(seeds)?)))
    }

    /// A limiter on the primary that the `sentinels` name. `primary` is its URL with its name in
    /// Sentinel as the host: `redis://app:password@main/0`.
    pub fn open_sentinel(
        self,
        sentinels: impl IntoIterator<Item = impl IntoConnectionInfo>,
        primary: impl IntoConnectionInfo,
    ) -> Result<Limiter, Error> {
        let (sentinels, primary) = (endpoints(sentinels)?, Endpoint::new(primary)?.into());
        self.build(Some(Layout::Sentinel { sentinels, primary }))
    }

    fn build(self, layout: Option<Layout>) -> Result<Limiter, Error> {
        let deadline = self.deadline;
        if deadline < Duration::from_millis(1) {
            return Err(Error::Invalid(format!(
                "bad deadline {deadline:?}: it must be at least 1 ms"
            )));
        }
        if self.core.memory_bytes < LEAST_MEMORY {
            let bytes = self.core.memory_bytes;
            return Err(Error::Invalid(format!(
                "bad memory_bytes {bytes}: it must be at least {LEAST_MEMORY}"
            )));
        }
        let core = core::Limiter::new(Settings {
            location: layout.as_ref().map(Layout::location),
            seed: RandomState::new().hash_one(std::process::id()),
            ..self.core.clone()
        })?;
        let (runtime, stop) = thread::start().map_err(redis::RedisError::from)?;
        let connect = |layout| Connections::open(&runtime, layout, deadline);
        let connections = layout.map(connect).transpose()?;
        Ok(Limiter(Arc::new(Shared {
            driver: Driver::new(core, connections, runtime, Arc::clone(&self.clock)),
            settings: self,
            stop: Some(stop),
        })))
    }
}

fn endpoints(
    servers: impl IntoIterator<Item = impl IntoConnectionInfo>,
) -> RedisResult<Vec<Endpoint>> {
    servers.into_iter().map(Endpoint::new).collect()
}

/// Where a limiter keeps its counts: a URL, as text or as a [`StoreUrl`], or a [`ConnectionInfo`].
pub trait IntoStore {
    #[doc(hidden)]
    fn into_store(self) -> Result<Given, Error>;
}

#[derive(Debug)]
pub enum Given {
    Url(StoreUrl),
    Server(Box<ConnectionInfo>),
}

impl IntoStore for &str {
    fn into_store(self) -> Result<Given, Error> {
        let url = self.parse::<StoreUrl>().map(Given::Url);
        url.map_err(|error| Error::Invalid(error.to_string()))
    }
}

impl IntoStore for String {
    fn into_store(self) -> Result<Given, Error> {
        self.as_str().into_store()
    }
}

impl IntoStore for &String {
    fn into_store(self) -> Result<Given, Error> {
        self.as_str().into_store()
    }
}

impl IntoStore for StoreUrl {
    fn into_store(self) -> Result<Given, Error> {
        Ok(Given::Url(self))
    }
}

impl IntoStore for ConnectionInfo {
    fn into_store(self) -> Result<Given, Error> {
        Ok(Given::Server(self.into()))
    }
}

impl fmt::Debug for LimiterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimiterBuilder")
            .field("prefix", &self.core.prefix)
            .field("deadline", &self.deadline)
            .field("on_error", &self.core.on_error)
            .finish_non_exhaustive()
    }
}
