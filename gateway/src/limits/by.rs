//! Whose count a request draws on.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use rl_client_core::{Identity, Missing, Result};

use super::{Caller, Source};
use crate::matching::{Found, PathPattern};

/// A limit's `by`. Each combination of its parts' values has a count.
#[derive(PartialEq)]
pub struct By {
    parts: Vec<Part>,
    /// Like `org`, or `org+param.id`.
    pub kind: String,
    pub missing: Missing,
}

#[derive(Clone, PartialEq)]
pub enum Part {
    Address,
    Network(Prefixes),
    All,
    Value {
        kind: String,
        source: Source,
        is_secret: bool,
    },
}

/// The lengths of a network.
#[derive(Clone, Copy, PartialEq)]
pub struct Prefixes {
    pub ipv4: u8,
    pub ipv6: u8,
}

impl By {
    pub fn new(parts: Vec<Part>, missing: Missing) -> Self {
        let kinds: Vec<_> = parts.iter().map(Part::kind).collect();
        Self {
            kind: kinds.join("+"),
            parts,
            missing,
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.parts.iter().filter_map(|part| match part {
            Part::Value { source, .. } => Some(source),
            _ => None,
        })
    }

    /// `path` is that of the limit.
    pub fn find(&self, caller: &Caller, path: Option<&PathPattern>) -> Found<Identity> {
        if let [only] = &self.parts[..] {
            return only.find(caller, path);
        }
        let (mut identities, mut is_lacking) = (Vec::new(), false);
        for part in &self.parts {
            match part.find(caller, path) {
                Found::One(identity) => identities.push(identity),
                Found::Nothing => is_lacking = true,
                Found::Several => return Found::Several,
            }
        }
        Found::among(combination(&identities).ok().filter(|_| !is_lacking))
    }

    /// The parts of a combination that say who is calling, such as a key. A ban can name one alone.
    pub fn callers_within(&self, caller: &Caller) -> impl Iterator<Item = Identity> {
        let parts = self.parts.iter().filter(|_| self.parts.len() > 1);
        let values = parts.filter(|part| matches!(part, Part::Value { .. }));
        // Without the limit's path, a parameter has no value.
        values.filter_map(|part| match part.find(caller, None) {
            Found::One(identity) => Some(identity),
            _ => None,
        })
    }
}

/// The identity of a limit by several parts, like `org+param.id:acme:42`.
pub fn combination(parts: &[Identity]) -> Result<Identity> {
    let kinds: Vec<_> = parts.iter().map(Identity::kind).collect();
    // A colon of its own must not pass for the one between two values.
    let values = parts.iter().map(|part| part.value().replace(':', "%3A"));
    Identity::new(&kinds.join("+"), values.collect::<Vec<_>>().join(":"))
}

impl Part {
    fn kind(&self) -> &str {
        match self {
            Self::Address => "ip",
            Self::Network(_) => "network",
            Self::All => "all",
            Self::Value { kind, .. } => kind,
        }
    }

    fn find(&self, caller: &Caller, path: Option<&PathPattern>) -> Found<Identity> {
        match self {
            Self::Address => Found::One(caller.client.identity.clone()),
            Self::Network(prefixes) => {
                let network = caller.client.ip.and_then(|ip| prefixes.network_of(ip));
                Found::among(network.and_then(|it| Identity::new("network", it.to_string()).ok()))
            }
            Self::All => Found::among(Identity::from_text("all:all").ok()),
            Self::Value {
                kind,
                source,
                is_secret,
            } => {
                let found = source.find(caller, path);
                found.and_then(|value| identity(kind, source, *is_secret, &value).ok())
            }
        }
    }
}

fn identity(kind: &str, source: &Source, is_secret: bool, value: &[u8]) -> Result<Identity> {
    let has_scheme = || value.iter().any(u8::is_ascii_whitespace);
    match source {
        // The clients hash a credential with one spelling of its scheme.
        Source::Header(name) if name.ends_with("authorization") && has_scheme() => {
            Identity::from_text(&[kind, Identity::header(name, value).value()].join(":"))
        }
        _ if is_secret => Identity::hidden(kind, value),
        _ => Identity::new(kind, value),
    }
}

impl Default for Prefixes {
    fn default() -> Self {
        Self { ipv4: 24, ipv6: 48 }
    }
}

impl Prefixes {
    pub fn network_of(self, address: IpAddr) -> Option<IpNet> {
        let length = if address.is_ipv4() {
            self.ipv4
        } else {
            self.ipv6
        };
        Some(IpNet::new(address, length).ok()?.trunc())
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value { kind, source, .. } if *kind == source.kind() => write!(f, "{source}"),
            _ => f.write_str(self.kind()),
        }
    }
}

impl fmt::Display for By {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.parts.iter().map(Part::to_string).collect();
        f.write_str(&parts.join(" and "))
    }
}
