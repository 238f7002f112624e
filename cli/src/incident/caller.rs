//! Names a caller as the application sees it.

use std::io::{self, IsTerminal};
use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use redis_rl::Identity;

use crate::store::Store;
use crate::text::unescape;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
#[command(next_help_heading = "The caller (give one)")]
pub struct Caller {
    /// A user's id
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    user: Option<String>,

    /// A client address. IPv6 stands for its /56, unless it ends in another length
    #[arg(long, value_name = "ADDRESS")]
    ip: Option<String>,

    /// What the application passes to the limiter, or its key callback returns
    #[arg(long, value_name = "TEXT", allow_negative_numbers = true)]
    id: Option<String>,

    /// A header and its value. NAME=- reads the value from standard input
    #[arg(long, value_name = "NAME=VALUE")]
    header: Option<String>,

    /// An identity of the kind "secret". - reads it from standard input
    #[arg(long, value_name = "VALUE")]
    secret: Option<String>,

    /// A path, for rules that count by path
    #[arg(long)]
    path: Option<String>,

    /// A whole key, as `rl top` shows it
    #[arg(long)]
    key: Option<String>,
}

impl Caller {
    pub fn key(&self, store: &Store) -> Result<Vec<u8>> {
        let identity = if let Some(user) = &self.user {
            Identity::user(filled("--user", user)?)
        } else if let Some(address) = &self.ip {
            ip(address)?
        } else if let Some(id) = &self.id {
            Identity::id(filled("--id", id)?)
        } else if let Some(line) = &self.header {
            header(line)?
        } else if let Some(secret) = &self.secret {
            Identity::secret(filled("--secret", &given_or_read(secret)?)?)
        } else if let Some(path) = &self.path {
            Identity::path(filled("--path", path)?)
        } else {
            let key = filled("--key", self.key.as_deref().unwrap_or_default())?;
            return Ok(unescape(key.as_bytes()));
        };
        Ok(store.limiter.key(&identity).into_bytes())
    }
}

/// An empty value is far more likely an unset shell variable than a caller.
fn filled<'a>(option: &str, value: &'a str) -> Result<&'a str> {
    ensure!(!value.is_empty(), "the value of {option} is empty");
    Ok(value)
}

fn ip(text: &str) -> Result<Identity> {
    let identity = Identity::ip(text);
    let normal = identity.to_string();
    let mut parts = normal.trim_start_matches("ip:").split('/');
    match (parts.next().unwrap_or_default().parse(), parts.next()) {
        (Ok(IpAddr::V4(_)), Some(_)) => {
            bail!("{text} is a network, and IPv4 callers are limited one address at a time")
        }
        (Ok(IpAddr::V4(_) | IpAddr::V6(_)), _) => Ok(identity),
        (Err(_), _) => bail!("'{text}' is not an IP address"),
    }
}

/// An error never quotes the line, which may be a secret.
fn header(line: &str) -> Result<Identity> {
    const FORM: &str = "--header takes a name and a value, as in X-API-Key=abc or X-API-Key=-";
    let (name, value) = line.split_once(['=', ':']).context(FORM)?;
    ensure!(http::HeaderName::try_from(name.trim()).is_ok(), FORM);
    let value = given_or_read(value.trim())?;
    Ok(Identity::header(name, filled("--header", value.trim())?))
}

fn given_or_read(value: &str) -> Result<String> {
    if value != "-" {
        return Ok(value.into());
    }
    let terminal = console::Term::stderr();
    let line = if io::stdin().is_terminal() && terminal.is_term() {
        terminal.write_str("Value (not shown): ")?;
        terminal.read_secure_line()
    } else {
        io::stdin().lines().next().unwrap_or(Ok(String::new()))
    };
    line.context("can't read standard input")
}
