//! The servers' errors in an operator's words.

use std::fmt::{self, Display};

use anyhow::anyhow;
use redis::{ErrorKind, RedisError};

use super::PATIENCE;

/// The ACL refused a command, in these words.
#[derive(Debug)]
pub struct Forbidden(String);

impl Display for Forbidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}. docs/runbook.md has the ACL that an operator needs",
            self.0
        )
    }
}

impl std::error::Error for Forbidden {}

pub fn lacks_command(error: &RedisError) -> bool {
    let detail = error.detail().unwrap_or_default();
    // A script has its own wording, which differs between the servers.
    detail.starts_with("unknown command") || detail.contains("command called from")
}

/// The server's certificate is trusted, but is for another name or address.
pub fn is_wrong_name(error: &RedisError) -> bool {
    error.to_string().contains("not valid for name")
}

pub fn explain(error: &RedisError) -> anyhow::Error {
    let detail = error.detail().unwrap_or_default();
    match error.code() {
        _ if lacks_command(error) => {
            anyhow!("the rl module is not loaded, or is too old for this. `rl doctor` says which")
        }
        code if code == Some("WRONGPASS") || error.kind() == ErrorKind::AuthenticationFailed => {
            anyhow!("the URL's user or password is wrong, or that user is off")
        }
        Some("NOAUTH") => anyhow!("a password is needed: redis://user:password@host in RL_URL"),
        Some("NOPERM") => Forbidden(detail.into()).into(),
        Some("ERR") => anyhow!("{detail}"),
        Some(code) => anyhow!("{code} {detail}"),
        None if error.is_timeout() => anyhow!("no answer within {} s", PATIENCE.as_secs()),
        None if is_wrong_name(error) => anyhow!(
            "{error}. Have the servers announce the names in their certificates: see \
            docs/runbook.md"
        ),
        None => anyhow!("{error}"),
    }
}
