//! Looking at a caller's counts and changing them. These calls have no outage policy: they fail.

use std::time::Duration;

use redis::{Cmd, ConnectionInfo, FromRedisValue, RedisError, RedisResult, Value};
use rl_client_core::{self as core, Job, Reply, Term};

use super::Limiter;
use crate::command::{self, Command, Usage, arguments};
use crate::connection::Routing;
use crate::{Error, Identity, IntoRule, Rule, Rules};

impl Limiter {
    /// The identity's ban, and each of its rules that has use, a ban or an override.
    pub async fn usage(&self, identity: impl Into<Identity>) -> Result<Usage, Error> {
        let key = self.key(&identity.into());
        self.query(&key, command::usage(&key)).await
    }

    /// For `length`, this one rule has `limit` for this identity, whatever its callers say. A length
    /// of zero removes the override, and `Duration::MAX` keeps it until then.
    pub async fn override_limit(
        &self,
        identity: impl Into<Identity>,
        rule: impl IntoRule,
        limit: u64,
        length: Duration,
    ) -> Result<(), Error> {
        let (identity, rules) = (identity.into(), rule.into_rules()?);
        let [rule] = &rules[..] else {
            return Err(Error::Invalid("an override is for one rule".into()));
        };
        let term = match length {
            Duration::MAX => Term::Forever,
            _ => Term::Ms(ms_up(length)),
        };
        self.operate(|core| core.override_limit(&identity, rule, None, limit, term))
            .await
    }

    /// For `length`, every enforced rule denies this identity. A length of zero lifts the ban.
    pub async fn ban(&self, identity: impl Into<Identity>, length: Duration) -> Result<(), Error> {
        let identity = identity.into();
        self.operate(|core| core.ban(&identity, ms_up(length), false))
            .await
    }

    /// Like [`ban`](Self::ban), but a ban that would end later stays: for workers that back off
    /// together.
    pub async fn ban_at_least(
        &self,
        identity: impl Into<Identity>,
        length: Duration,
    ) -> Result<(), Error> {
        let identity = identity.into();
        self.operate(|core| core.ban(&identity, ms_up(length), true))
            .await
    }

    /// Forgets the identity's use of the rules, and lifts their bans.
    pub async fn reset(&self, identity: impl Into<Identity>, rules: &Rules) -> Result<(), Error> {
        let (identity, rules): (_, Vec<Rule>) = (identity.into(), rules.iter().cloned().collect());
        self.operate(|core| core.reset(&identity, &rules, None))
            .await
    }

    /// Forgets the identity's use of every rule, and lifts all its bans. Overrides stay.
    pub async fn reset_all(&self, identity: impl Into<Identity>) -> Result<(), Error> {
        let identity = identity.into();
        self.operate(|core| core.reset(&identity, &[], None)).await
    }

    async fn operate(
        &self,
        job: impl FnOnce(&core::Limiter) -> core::Result<Job>,
    ) -> Result<(), Error> {
        let job = job(&self.0.driver.core())?;
        self.complete(job).await.done()
    }

    /// Sends any command, at most once, to the primary that has `key`. It shares the limiter's
    /// connection, so it must not block or change that connection's state, as `MULTI` does.
    pub async fn query<R: FromRedisValue>(
        &self,
        key: impl AsRef<[u8]>,
        command: Command<R>,
    ) -> Result<R, Error> {
        let cmd = Cmd::from(command);
        let reply = match &self.0.driver.connections {
            Some(connections) => {
                let reply = connections.send(key.as_ref(), cmd, Routing::Direct).await;
                reply.map_err(RedisError::from)?
            }
            None => {
                let command = core::Command::new(&arguments(&cmd).collect::<Vec<_>>());
                into_value(self.with_core(|core, now| core.call_memory(&command, now.unix_ms)))?
            }
        };
        Ok(R::from_redis_value(reply).map_err(RedisError::from)?)
    }

    /// What it takes to open a connection of your own: to the seeds and a cluster's known
    /// primaries, or to the primary that Sentinel names now. It is empty for `memory://`.
    pub async fn connection_infos(&self) -> Result<Vec<ConnectionInfo>, Error> {
        match &self.0.driver.connections {
            Some(connections) => Ok(connections.infos().await?),
            None => Ok(Vec::new()),
        }
    }
}

/// Rounded up, so that a short length is not taken for zero.
fn ms_up(length: Duration) -> u64 {
    (length.as_nanos().div_ceil(1_000_000).try_into()).unwrap_or(u64::MAX)
}

/// A reply of the memory store, as a server would give it.
fn into_value(reply: Reply<'_>) -> RedisResult<Value> {
    match reply {
        Reply::Bytes(bytes) => Ok(Value::BulkString(bytes.into())),
        Reply::Integer(number) => Ok(Value::Int(number)),
        Reply::Array(items) => {
            let items = items.into_iter().map(into_value);
            items.collect::<RedisResult<_>>().map(Value::Array)
        }
        Reply::Error(text) | Reply::NotRun(text) | Reply::Lost(text) => {
            let (code, cause) = text.split_once(' ').unwrap_or((&text, ""));
            Err(redis::make_extension_error(code.into(), Some(cause.into())))
        }
    }
}
