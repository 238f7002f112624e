//! The `RL.*` commands and their replies, for any connection of the `redis` crate.
//!
//! [`Hit`] decides by a policy's text, and [`usage`], [`override_limit`], [`ban`] and [`reset`] are
//! the operators' commands on its keys.
//!
//! For the primitives, name the keys with [`Slide`], [`Fixed`], [`Bucket`] or [`Quota`], give a
//! limit to get a [`Check`], and say what to do with it to get a [`Command`] that knows the type of
//! its reply.
//!
//! ```no_run
//! use redis_rl::command::{All, Bucket, Fixed};
//! use std::time::Duration;
//!
//! # fn main() -> redis::RedisResult<()> {
//! let mut con = redis::Client::open("redis://localhost")?.get_connection()?;
//! let second = Bucket::new("{u1}:second", Duration::from_secs(1)).burst(20).limit(10);
//! let day = Fixed::new("{u1}:day", Duration::from_secs(86_400)).limit(1000);
//!
//! let verdict = second.cost(2).hit().query(&mut con)?;
//! println!("{} left", verdict.remaining);
//!
//! let both = All::new().and(second).and(day).hit().query(&mut con)?;
//! println!("allowed: {}, wait: {:?}", both.allowed, both.retry_after);
//! # Ok(())
//! # }
//! ```
//!
//! The cluster connections of the `redis` crate resend a command whose reply was lost, which
//! charges a hit twice. Its single-server connections don't, and neither does the `Limiter`.

mod check;
mod hit;
mod operators;
mod reply;
mod seconds;

use std::marker::PhantomData;

use redis::{Arg, Cmd, ConnectionLike, FromRedisValue, RedisResult};

pub use check::{All, Bucket, Check, Fixed, Mode, Quota, Slide};
pub use hit::{Hit, HitMode};
pub use operators::{ban, override_limit, reset, top, usage};
pub use reply::{AllVerdict, DeniedKey, EachVerdict, RuleUsage, RuleVerdict, Usage, Verdict};

/// A command whose reply is an `R`. Convert it to a [`Cmd`] for a pipeline or a transaction.
#[derive(Clone, Debug)]
#[must_use = "a command does nothing until it is queried"]
pub struct Command<R> {
    cmd: Cmd,
    reply: PhantomData<fn() -> R>,
}

impl<R: FromRedisValue> Command<R> {
    /// Any command, to be read as an `R`.
    pub fn new(cmd: Cmd) -> Self {
        Self {
            cmd,
            reply: PhantomData,
        }
    }

    /// Sends the command on a blocking connection.
    pub fn query(&self, con: &mut dyn ConnectionLike) -> RedisResult<R> {
        self.cmd.query(con)
    }

    /// Sends the command on an async connection.
    #[cfg(feature = "aio")]
    pub async fn query_async(&self, con: &mut impl redis::aio::ConnectionLike) -> RedisResult<R> {
        self.cmd.query_async(con).await
    }
}

impl<R> From<Command<R>> for Cmd {
    fn from(command: Command<R>) -> Self {
        command.cmd
    }
}

/// The command's name and arguments.
pub(crate) fn arguments(cmd: &Cmd) -> impl Iterator<Item = &[u8]> {
    cmd.args_iter().filter_map(|argument| match argument {
        Arg::Simple(bytes) => Some(bytes),
        _ => None,
    })
}
