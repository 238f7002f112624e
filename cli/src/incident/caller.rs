//! Names a caller as the application sees it.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use rl_client_core::guard::parse_network;
use rl_client_core::{Identity, parse_address};

use crate::store::Store;
use crate::text::unescape;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
#[command(next_help_heading = "The caller (give one)")]
pub struct Caller {
    /// A user's id
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    user: Option<String>,

    /// A client address or a network. An IPv6 address stands for its /56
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

    /// An identity of any kind, such as org=acme, or secret:key=abc for one that is secret. Give
    /// one for each part of a limit's `by`, in its order. KIND=- reads a line of standard input
    #[arg(long = "as", value_name = "KIND=VALUE")]
    parts: Vec<String>,

    /// A caller of Envoy's service, as in edge,api_key=abc. - reads it from standard input
    #[arg(long, value_name = "DOMAIN,KEY=VALUE")]
    descriptor: Option<String>,

    /// A whole key, as `rl top` shows it
    #[arg(long)]
    key: Option<String>,
}

pub struct Named {
    pub key: Vec<u8>,
    /// Set for an address or a network, which the ban list can hold.
    pub network: Option<IpNet>,
}

impl Named {
    fn new(key: Vec<u8>, store: &Store) -> Self {
        let network = network_in(&key, store, &["ip"]);
        Self { key, network }
    }

    /// Rules count IPv4 callers one address at a time, so none counts in a network's key.
    pub fn has_counts(&self) -> bool {
        !matches!(self.network, Some(IpNet::V4(network)) if network.prefix_len() < 32)
    }
}

/// The address or network in a key, if its identity is of one of these kinds.
pub fn network_in(key: &[u8], store: &Store, kinds: &[&str]) -> Option<IpNet> {
    let identity = str::from_utf8(key).ok()?.strip_prefix(&store.prefix)?;
    let (kind, value) = identity
        .strip_prefix('{')?
        .strip_suffix('}')?
        .split_once(':')?;
    parse_network(value).filter(|_| kinds.contains(&kind))
}

impl Caller {
    pub fn named(&self, store: &Store) -> Result<Named> {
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
        } else if let [pair] = &self.parts[..] {
            of_kind(pair)?
        } else if !self.parts.is_empty() {
            let parts = self.parts.iter().map(|pair| of_kind(pair));
            rl_gateway::combination(&parts.collect::<Result<Vec<_>>>()?)?
        } else if let Some(entries) = &self.descriptor {
            rl_gateway::envoy::parse_caller(&given_or_read(entries)?)?
        } else {
            let key = filled("--key", self.key.as_deref().unwrap_or_default())?;
            return Ok(Named::new(unescape(key.as_bytes()), store));
        };
        Ok(Named::new(store.limiter.key(&identity).into_bytes(), store))
    }
}

/// An empty value is far more likely an unset shell variable than a caller.
fn filled<'a>(option: &str, value: &'a str) -> Result<&'a str> {
    ensure!(!value.is_empty(), "the value of {option} is empty");
    Ok(value)
}

fn ip(text: &str) -> Result<Identity> {
    let text = text.trim();
    if parse_address(text).is_some() {
        return Ok(Identity::ip(text));
    }
    let given = text.parse::<IpNet>().ok();
    let given = given.with_context(|| format!("'{text}' is not an IP address or network"))?;
    // An IPv6 address with a length says how the application groups it. In IPv4, it may be a slip
    // that would ban millions.
    let is_clear = given.addr().to_canonical().is_ipv6() || given == given.trunc();
    let network = parse_network(&given.trunc().to_string()).filter(|_| is_clear);
    let network = network.with_context(|| {
        format!(
            "{text} is unclear: write {} or {}",
            given.addr(),
            given.trunc()
        )
    })?;
    Ok(Identity::ip(&network.to_string()))
}

/// An error never quotes the pair, which may have a secret.
fn of_kind(pair: &str) -> Result<Identity> {
    const FORM: &str = "--as takes a kind and a value, as in org=acme";
    let (kind, value) = pair.split_once('=').context(FORM)?;
    let (kind, value) = (kind.trim().to_lowercase(), given_or_read(value.trim())?);
    let value = filled("--as", &value)?;
    // A rules file writes `cookie:sid` for what a key has as `cookie.sid`.
    let identity = match kind.split_once([':', '.']) {
        Some(("secret", name)) if kind.contains(':') => Identity::hidden(name, value),
        Some((source @ ("cookie" | "query"), name)) => {
            Identity::hidden(&format!("{source}.{name}"), value)
        }
        Some(("param", name)) if !name.contains('+') => {
            Identity::new(&format!("param.{name}"), value.to_lowercase())
        }
        Some((source @ ("header" | "jwt"), name)) => {
            Identity::new(&format!("{source}.{name}"), value)
        }
        _ => match (kind.as_str(), value.parse::<IpNet>()) {
            ("ip", _) => return ip(value),
            ("network", Ok(network)) => Identity::new(&kind, network.trunc().to_string()),
            _ => Identity::new(&kind, value),
        },
    };
    identity.ok().context(FORM)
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
