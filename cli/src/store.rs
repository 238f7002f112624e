//! The way to the servers, and their errors in an operator's words.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use redis::aio::MultiplexedConnection;
use redis::{ErrorKind, FromRedisValue, IntoConnectionInfo, RedisError, RedisResult};
use redis_rl::command::Command;
use redis_rl::{Limiter, Server};

/// How long a server may stay silent.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Location {
    /// Any one server, also of a cluster: redis://user:password@host:port/db, rediss:// or unix://
    #[arg(
        long,
        global = true,
        display_order = 100,
        env = "RL_URL",
        hide_env_values = true
    )]
    #[arg(default_value = "redis://127.0.0.1:6379")]
    url: String,

    /// The prefix of the clients' keys
    #[arg(
        long,
        global = true,
        display_order = 101,
        env = "RL_PREFIX",
        hide_env_values = true
    )]
    #[arg(default_value = "rl:")]
    prefix: String,
}

pub struct Store {
    pub limiter: Limiter,
    pub prefix: String,
    /// The server of the URL, without the password.
    address: String,
}

impl Store {
    pub fn open(location: Location) -> Result<Self> {
        let info = location.url.trim().into_connection_info();
        let info = info.context("the URL must look like redis://user:password@host:6379")?;
        Self::at(info, location.prefix)
    }

    fn at(info: redis::ConnectionInfo, prefix: String) -> Result<Self> {
        let address = info.addr().to_string();
        let limiter = Limiter::builder().prefix(&prefix).deadline(PATIENCE);
        Ok(Self {
            limiter: limiter.open(info)?,
            prefix,
            address,
        })
    }

    /// Sends a command to the server that has `key`. If the URL names a replica, a write goes on
    /// to its primary.
    pub async fn query<R: FromRedisValue>(&self, key: &[u8], command: Command<R>) -> Result<R> {
        let command = redis::Cmd::from(command);
        match self.limiter.query(key, Command::new(command.clone())).await {
            Err(redis_rl::Error::Redis(error)) if error.code() == Some("READONLY") => {
                let primary = self.primaries().await?.remove(0);
                let primary = Self::at(primary.info, self.prefix.clone())?;
                primary.explained(primary.limiter.query(key, Command::new(command)).await)
            }
            reply => self.explained(reply),
        }
    }

    /// Primaries first.
    pub async fn servers(&self) -> Result<Vec<Server>> {
        self.explained(self.limiter.servers().await)
    }

    /// Those that have keys. One that a failover has replaced stays in its cluster's list.
    pub async fn primaries(&self) -> Result<Vec<Server>> {
        let mut servers = self.servers().await?;
        servers.retain(|server| server.decides);
        ensure!(!servers.is_empty(), "{} knows no primary", self.address);
        Ok(servers)
    }

    fn explained<R>(&self, reply: Result<R, redis_rl::Error>) -> Result<R> {
        reply.map_err(|error| match error {
            redis_rl::Error::Redis(error) => explain(&error).context(self.address.clone()),
            other => other.into(),
        })
    }
}

/// A connection to one server, for what isn't routed by a key.
pub struct Link {
    pub address: String,
    connection: MultiplexedConnection,
}

impl Link {
    pub async fn to(server: &Server) -> RedisResult<Self> {
        let mut connection = server.connect(PATIENCE).await?;
        connection.set_response_timeout(PATIENCE);
        let address = server.address.clone();
        Ok(Self {
            address,
            connection,
        })
    }

    /// Like [`Self::to`], with an error that names the server.
    pub async fn open(server: &Server) -> Result<Self> {
        (Self::to(server).await).map_err(|error| explain(&error).context(server.address.clone()))
    }

    pub async fn send<R: FromRedisValue>(&mut self, command: &redis::Cmd) -> RedisResult<R> {
        command.query_async(&mut self.connection).await
    }

    /// Like [`Self::send`], with an error that names the server.
    pub async fn query<R: FromRedisValue>(&mut self, command: &redis::Cmd) -> Result<R> {
        let reply = self.send(command).await;
        reply.map_err(|error| self.blame(&error))
    }

    /// Sends the commands together, and returns the reply or the error of each.
    pub async fn each<R: FromRedisValue>(
        &mut self,
        commands: impl IntoIterator<Item = redis::Cmd>,
    ) -> Result<Vec<RedisResult<R>>> {
        let mut pipeline = redis::pipe();
        for command in commands {
            pipeline.add_command(command);
        }
        if pipeline.is_empty() {
            return Ok(Vec::new());
        }
        let replies = pipeline.ignore_errors().query_async(&mut self.connection);
        replies.await.map_err(|error| self.blame(&error))
    }

    pub fn blame(&self, error: &RedisError) -> anyhow::Error {
        explain(error).context(self.address.clone())
    }
}

pub fn lacks_command(error: &RedisError) -> bool {
    let detail = error.detail().unwrap_or_default();
    // A script has its own wording, which differs between the servers.
    detail.starts_with("unknown command") || detail.contains("command called from")
}

pub fn explain(error: &RedisError) -> anyhow::Error {
    let detail = error.detail().unwrap_or_default();
    match error.code() {
        _ if lacks_command(error) => {
            anyhow!("the rl module is not loaded, or is too old for this. `rl doctor` says which")
        }
        code if code == Some("WRONGPASS") || error.kind() == ErrorKind::AuthenticationFailed => {
            anyhow!("the URL's user or password is wrong")
        }
        Some("NOAUTH") => anyhow!("a password is needed: redis://user:password@host in RL_URL"),
        Some("NOPERM") => anyhow!("{detail}. docs/runbook.md has the ACL that an operator needs"),
        Some("ERR") => anyhow!("{detail}"),
        Some(code) => anyhow!("{code} {detail}"),
        None if error.is_timeout() => anyhow!("no answer within {} s", PATIENCE.as_secs()),
        None => anyhow!("{error}"),
    }
}
