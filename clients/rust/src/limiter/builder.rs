//! The limiter's settings.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::{IntoConnectionInfo, RedisResult};

use super::{Decision, Limiter, OnError, Shared};
use crate::Error;
use crate::connection::Connections;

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
}

impl LimiterBuilder {
    pub(super) fn new() -> Self {
        Self {
            prefix: "rl:".into(),
            deadline: Duration::from_millis(250),
            on_error: OnError::default(),
            on_decision: None,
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

    /// The outage policy of rules that have none of their own. The default is to allow.
    pub fn on_error(mut self, policy: OnError) -> Self {
        self.on_error = policy;
        self
    }

    /// Calls `observe` with the decision of every hit, on the caller's task: for metrics.
    pub fn on_decision(mut self, observe: impl Fn(&Decision) + Send + Sync + 'static) -> Self {
        self.on_decision = Some(Box::new(observe));
        self
    }

    /// A limiter on one server, given by its URL or by `client.get_connection_info().clone()`.
    ///
    /// It connects in the background, so a server that is down is no error here.
    pub fn open(self, server: impl IntoConnectionInfo) -> Result<Limiter, Error> {
        self.build(|deadline| Connections::single(server.into_connection_info()?, deadline))
    }

    /// A limiter on the cluster that `seeds` belong to. The credentials and TLS settings of the
    /// first seed serve for the nodes that it discovers.
    #[cfg(feature = "cluster")]
    pub fn open_cluster(
        self,
        seeds: impl IntoIterator<Item = impl IntoConnectionInfo>,
    ) -> Result<Limiter, Error> {
        let seeds = seeds.into_iter().map(|seed| seed.into_connection_info());
        self.build(|deadline| Connections::cluster(seeds.collect::<Result<_, _>>()?, deadline))
    }

    fn build(
        self,
        connect: impl FnOnce(Duration) -> RedisResult<Connections>,
    ) -> Result<Limiter, Error> {
        let Self {
            prefix, deadline, ..
        } = &self;
        if prefix.contains(['{', '}']) {
            return Err(Error::Invalid(format!(
                "bad prefix {prefix:?}: braces would become the keys' hash tag"
            )));
        }
        if *deadline < Duration::from_millis(1) {
            return Err(Error::Invalid(format!(
                "bad deadline {deadline:?}: it must be at least 1 ms"
            )));
        }
        Ok(Limiter(Arc::new(Shared {
            connections: connect(*deadline)?,
            settings: self,
            rejections: Mutex::default(),
            #[cfg(feature = "tower")]
            claims: Default::default(),
        })))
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
