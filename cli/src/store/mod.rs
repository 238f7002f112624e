//! The way to the servers.

mod errors;
mod link;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::stream::{FuturesUnordered, StreamExt};
use redis::{Cmd, ErrorKind, FromRedisValue};
use redis_rl::Limiter;
use redis_rl::command::Command;
use rl_client_core::url::{RedisUrl, Servers, StoreUrl};
use rl_gateway::servers;
pub use rl_gateway::servers::Server;

pub use self::errors::{Forbidden, explain, is_wrong_name, lacks_command};
pub use self::link::Link;

/// How long a server may stay silent.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Location {
    /// The clients' URL, or any one server: redis://user:password@host:port/db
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
    url: RedisUrl,
}

impl Store {
    pub fn open(location: Location) -> Result<Self> {
        const FORM: &str = "the URL must look like redis://user:password@host:6379";
        let StoreUrl::Redis(url) = location.url.parse().context(FORM)? else {
            bail!("{FORM}: the counts of memory:// are in an application's own process");
        };
        let limiter = Limiter::builder()
            .prefix(&location.prefix)
            .deadline(PATIENCE);
        Ok(Self {
            limiter: limiter.open(location.url)?,
            prefix: location.prefix,
            url: *url,
        })
    }

    /// The URL, without its password.
    pub fn address(&self) -> String {
        self.url.to_string()
    }

    pub fn username(&self) -> &str {
        self.url.login.username.as_deref().unwrap_or("default")
    }

    /// A connection of its own to the primary that has `key`, which it begins to `WATCH`.
    pub async fn watch(&self, key: &str) -> Result<Link> {
        let (primaries, watch) = (self.primaries().await?, redis::cmd("WATCH").arg(key).take());
        let attempts = primaries.iter().map(|server| {
            Box::pin(async {
                let mut link = Link::open(server).await?;
                link.query::<()>(&watch).await.map(|()| link)
            })
        });
        let (mut attempts, mut errors) = (FuturesUnordered::from_iter(attempts), Vec::new());
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok(link) => return Ok(link),
                Err(error) => errors.push(error),
            }
        }
        // The other primaries only say that the key is not theirs.
        errors.sort_by_key(|error| error.root_cause().to_string().starts_with("MOVED"));
        Err(errors.remove(0))
    }

    /// Sends a command to the server that has `key`. If the URL names a replica, a write goes on
    /// to its primary.
    pub async fn query<R: FromRedisValue>(&self, key: &[u8], command: &Cmd) -> Result<R> {
        match self.limiter.query(key, Command::new(command.clone())).await {
            Err(redis_rl::Error::Redis(error)) if error.code() == Some("READONLY") => {
                let primary = self.primaries().await?.remove(0);
                Link::open(&primary).await?.query(command).await
            }
            reply => self.explained(reply),
        }
    }

    /// Whether clients go to a replica when it takes over, at the address that it announces.
    pub fn follows_sentinel(&self) -> bool {
        matches!(self.url.servers, Servers::Sentinel { .. })
    }

    /// Primaries first.
    pub async fn servers(&self) -> Result<Vec<Server>> {
        let seeds = self.explained(self.limiter.connection_infos().await)?;
        let mut error = match servers::list(&self.url, &seeds, PATIENCE).await {
            Ok(servers) => return Ok(servers),
            Err(error) => error,
        };
        // The client knows what to say of a wrong URL, such as one with a Sentinel's address.
        let ping = Command::<()>::new(redis::cmd("PING"));
        if !error.is_timeout()
            && let Err(redis_rl::Error::Redis(advice)) = self.limiter.query(b"", ping).await
            && advice.kind() == ErrorKind::InvalidClientConfig
        {
            error = advice;
        }
        Err(explain(&error).context(self.address()))
    }

    /// Those that have keys. One that a failover has replaced stays in its cluster's list.
    pub async fn primaries(&self) -> Result<Vec<Server>> {
        let mut servers = self.servers().await?;
        servers.retain(|server| server.decides);
        ensure!(!servers.is_empty(), "{} knows no primary", self.address());
        Ok(servers)
    }

    fn explained<R>(&self, reply: Result<R, redis_rl::Error>) -> Result<R> {
        reply.map_err(|error| match error {
            redis_rl::Error::Redis(error) => explain(&error).context(self.address()),
            other => other.into(),
        })
    }
}
