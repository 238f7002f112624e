//! The settings that only a restart can change.

use std::env;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use redis_rl::{Error, Limiter, LimiterBuilder};
use rl_client_core::url::StoreUrl;
use rl_core::policy::parse_duration;

use super::{Fault, Result, Text, Written};

pub const MEMORY: &str = "memory://";

pub struct Startup {
    pub listen: SocketAddr,
    url: String,
    pub store: StoreUrl,
    prefix: Option<String>,
    deadline: Option<Duration>,
}

impl Startup {
    pub(super) fn read(written: &Written, running: Option<&Self>) -> Result<Self> {
        let listen = written.listen.as_ref().map(|text| text.read(address));
        let deadline = written.deadline.as_ref().map(|text| text.read(deadline));
        let url = or_variable(&written.url, "RL_URL").unwrap_or(MEMORY.into());
        let store = url.parse().map_err(|error| match &written.url {
            Some(text) => text.fault(format_args!("bad url: {error}")),
            None => Fault::elsewhere(format_args!("it has no url, and RL_URL is bad: {error}")),
        });
        let startup = Self {
            listen: listen.unwrap_or(Ok((Ipv4Addr::LOCALHOST, 8080).into()))?,
            url,
            store: store?,
            prefix: or_variable(&written.prefix, "RL_PREFIX"),
            deadline: deadline.transpose()?,
        };
        // Only the prefix is left for the limiter to refuse.
        let trial = startup.builder().open(MEMORY);
        trial.map_err(|error| fault(&written.prefix, error))?;
        running.map_or(Ok(()), |running| startup.check_unchanged(running, written))?;
        Ok(startup)
    }

    fn check_unchanged(&self, running: &Self, written: &Written) -> Result<()> {
        let same_deadline = self.deadline == running.deadline;
        for (name, text, is_same) in [
            ("listen", &written.listen, self.listen == running.listen),
            ("url", &written.url, self.store == running.store),
            ("prefix", &written.prefix, self.prefix == running.prefix),
            ("deadline", &written.deadline, same_deadline),
        ] {
            if !is_same {
                return Err(fault(text, format!("a change of {name} needs a restart")));
            }
        }
        Ok(())
    }

    pub fn open(&self) -> std::result::Result<Limiter, Error> {
        self.builder().open(&self.url)
    }

    pub fn is_memory(&self) -> bool {
        matches!(self.store, StoreUrl::Memory { .. })
    }

    /// Where the counts are, without a password.
    pub fn place(&self) -> String {
        match self.is_memory() {
            true => "in memory".into(),
            false => format!("at {}", self.store),
        }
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

/// The variables are those of the other `rl` commands, so that all work on the same keys.
fn or_variable(setting: &Option<Text>, name: &str) -> Option<String> {
    let variable = || Some(env::var_os(name)?.to_string_lossy().into_owned());
    (setting.as_ref().map(|text| text.as_str().into())).or_else(variable)
}

fn fault(setting: &Option<Text>, cause: impl std::fmt::Display) -> Fault {
    match setting {
        Some(text) => text.fault(cause),
        None => Fault::elsewhere(cause),
    }
}

/// Reads a `listen`. A port alone is on loopback.
pub fn address(text: &str) -> std::result::Result<SocketAddr, String> {
    if let Ok(port) = text.strip_suffix(".0").unwrap_or(text).parse::<u16>() {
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
