//! Looking at a caller's counts and changing them. These calls have no outage policy: they fail.

use std::time::Duration;

use redis::{FromRedisValue, RedisError};

use super::{Limiter, Store};
use crate::command::{self, Command, Usage};
use crate::connection::Routing;
use crate::{Error, Identity, IntoRule, Rules, Server};

impl Limiter {
    /// The identity's ban, and each of its rules that has use, a ban or an override.
    pub async fn usage(&self, identity: impl Into<Identity>) -> Result<Usage, Error> {
        let key = self.key(&identity.into());
        self.query(&key, command::usage(&key)).await
    }

    /// For `length`, this one rule has `limit` for this identity, whatever its callers say. A length
    /// of zero removes the override.
    pub async fn override_limit(
        &self,
        identity: impl Into<Identity>,
        rule: impl IntoRule,
        limit: u64,
        length: Duration,
    ) -> Result<(), Error> {
        let (key, rule) = (self.key(&identity.into()), Rules::new([rule])?.to_string());
        let command = command::override_limit(&key, &rule, limit, length);
        self.query(&key, command).await
    }

    /// For `length`, every enforced rule denies this identity. A length of zero lifts the ban.
    pub async fn ban(&self, identity: impl Into<Identity>, length: Duration) -> Result<(), Error> {
        let key = self.key(&identity.into());
        self.query(&key, command::ban(&key, length)).await
    }

    /// Forgets the identity's use of the rules, and lifts their bans.
    pub async fn reset(&self, identity: impl Into<Identity>, rules: &Rules) -> Result<(), Error> {
        self.forget(identity.into(), Some(&rules.to_string())).await
    }

    /// Forgets the identity's use of every rule, and lifts all its bans. Overrides stay.
    pub async fn reset_all(&self, identity: impl Into<Identity>) -> Result<(), Error> {
        self.forget(identity.into(), None).await
    }

    async fn forget(&self, identity: Identity, policy: Option<&str>) -> Result<(), Error> {
        let key = self.key(&identity);
        let reset = || command::reset(&key, policy);
        // What an outage counted here would otherwise come back with the next one.
        _ = self.0.memory.run(reset().into());
        self.query(&key, reset()).await
    }

    /// Sends any command, at most once, to the primary that has `key`. It shares the limiter's
    /// connection, so it must not block or change that connection's state, as `MULTI` does.
    pub async fn query<R: FromRedisValue>(
        &self,
        key: impl AsRef<[u8]>,
        command: Command<R>,
    ) -> Result<R, Error> {
        let reply = self
            .send(Store::Main(Routing::Direct), key.as_ref(), command.into())
            .await;
        let reply = reply.map_err(RedisError::from)?;
        Ok(R::from_redis_value(reply).map_err(RedisError::from)?)
    }

    /// Every primary, and then every replica, as the servers list them now. It is empty for
    /// `memory://`. The user must be permitted `INFO` and, on a cluster, `CLUSTER NODES`.
    pub async fn servers(&self) -> Result<Vec<Server>, Error> {
        match &self.0.connections {
            Some(connections) => Ok(connections.servers().await?),
            None => Ok(Vec::new()),
        }
    }
}
