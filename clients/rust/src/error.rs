//! What can go wrong. A denial is not an error, and neither is a hit during an outage.

use std::fmt;

use redis::{ErrorKind, RedisError};

/// An error of the limiter or the layer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// A bad URL, rule, cost, network or other setting. The text names the cause.
    Invalid(String),
    /// A server that can't be used as named, or a failed settlement, release or operator's call.
    Redis(RedisError),
    /// [`wait`](crate::Limiter::wait) would not be allowed within its timeout.
    TimedOut,
    /// [`wait`](crate::Limiter::wait) would never end: the cost exceeds a limit.
    NeverFits,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(cause) => f.write_str(cause),
            Self::Redis(error) => write!(f, "Redis: {error}"),
            Self::TimedOut => f.write_str("the rate limit has no room within the timeout"),
            Self::NeverFits => f.write_str("the rate limit will never have room for this cost"),
        }
    }
}

impl std::error::Error for Error {}

impl From<rl_client_core::Error> for Error {
    fn from(error: rl_client_core::Error) -> Self {
        match error {
            rl_client_core::Error::Invalid(cause) => Self::Invalid(cause),
            rl_client_core::Error::Store(cause) => {
                Self::Redis((ErrorKind::Client, "the store failed", cause).into())
            }
            rl_client_core::Error::TimedOut(_) => Self::TimedOut,
            rl_client_core::Error::NeverFits(_) => Self::NeverFits,
        }
    }
}

impl From<RedisError> for Error {
    fn from(error: RedisError) -> Self {
        Self::Redis(error)
    }
}
