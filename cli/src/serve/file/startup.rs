//! The settings that only a restart can change.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use redis_rl::{Error, IntoStore, Limiter, LimiterBuilder};
use rl_core::policy::parse_duration;

use super::fields::{Fields, Result};

pub const FIELDS: &[&str] = &["listen", "url", "prefix", "deadline"];
pub const MEMORY: &str = "memory://";

pub struct Startup {
    pub listen: SocketAddr,
    url: String,
    /// The address in the URL. `None` for `memory://`.
    pub server: Option<String>,
    prefix: Option<String>,
    deadline: Option<Duration>,
}

impl Startup {
    pub(super) fn read(fields: &Fields) -> Result<Self> {
        let text = |name| fields.get(name).map(|field| field.text()).transpose();
        let listen = fields.get("listen").map(|field| field.read(address));
        let deadline = fields.get("deadline").map(|field| field.read(deadline));
        let url = text("url")?.unwrap_or(MEMORY.into());
        let server = url.as_str().into_server().map_err(|error| {
            let cause = format!("bad url, which should be like redis://host or {MEMORY}: {error}");
            fields.fault("url", cause)
        })?;
        let startup = Self {
            listen: listen.unwrap_or(Ok((Ipv4Addr::LOCALHOST, 8080).into()))?,
            url,
            server: server.map(|server| server.addr().to_string()),
            prefix: text("prefix")?,
            deadline: deadline.transpose()?,
        };
        // Only the prefix is left for the limiter to refuse.
        let trial = startup.builder().open(MEMORY);
        trial.map_err(|error| fields.fault("prefix", error))?;
        Ok(startup)
    }

    pub fn open(&self) -> std::result::Result<Limiter, Error> {
        self.builder().open(&self.url)
    }

    /// The name of the first setting that differs.
    pub(super) fn difference(&self, other: &Self) -> Option<&'static str> {
        let changes = [
            ("listen", self.listen != other.listen),
            ("url", self.url != other.url),
            ("prefix", self.prefix != other.prefix),
            ("deadline", self.deadline != other.deadline),
        ];
        (changes.into_iter()).find_map(|(name, differs)| differs.then_some(name))
    }

    fn builder(&self) -> LimiterBuilder {
        let mut builder = Limiter::builder();
        if let Some(prefix) = &self.prefix {
            builder = builder.prefix(prefix);
        }
        if let Some(deadline) = self.deadline {
            builder = builder.deadline(deadline);
        }
        builder
    }
}

/// A port alone is on loopback.
fn address(text: &str) -> std::result::Result<SocketAddr, String> {
    if let Ok(port) = text.parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = text.to_socket_addrs().ok();
    let address = found.and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    address.ok_or_else(|| {
        format!("bad listen {text:?}: expected 127.0.0.1:8080, or 0.0.0.0:8080 for every address")
    })
}

fn deadline(text: &str) -> std::result::Result<Duration, String> {
    let ms = parse_duration(text).ok().filter(|ms| *ms > 0);
    ms.map(Duration::from_millis).ok_or_else(|| {
        format!("bad deadline {text:?}: expected a count and a unit, like \"250ms\"")
    })
}

impl fmt::Display for Startup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "listens on {}, and counts ", self.listen)?;
        match &self.server {
            Some(address) => write!(f, "at {address}"),
            None => write!(f, "in memory"),
        }
    }
}
