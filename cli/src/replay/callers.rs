//! Tells the callers of a log apart as the clients would, and gives each a small number.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use rl_client_core::Identity;

use super::line::{Cause, Format, Request, address};
use crate::text::printable;

const NO_CALLER: Cause = "its client is missing, or is not an IP address";
const NO_NAME: Cause = "it has neither the field that --by names nor an IP address";
const FORWARDED: Cause = "a later field has forwarded addresses. Behind proxies, give their number \
    as --trusted-hops; with none, 0";
const GUESSED: Cause = "the field that was taken for X-Forwarded-For has a port, or another has \
    addresses too. --format can say where that header is";
const SEVERAL: Cause = "the field that --by names has several addresses. To count by one of \
    X-Forwarded-For, give --trusted-hops instead";

/// Callers are numbered from 0, in the order in which they appear.
pub type CallerId = u32;

#[derive(Clone, PartialEq)]
pub enum By {
    Ip,
    User,
    /// A variable of the format, with its `$`, or the name of a field in JSON.
    Field(String),
}

impl FromStr for By {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase().replace(['{', '}'], "");
        ensure!(!name.is_empty(), "single quotes keep a $ from the shell");
        Ok(match name.as_str() {
            "ip" | "address" | "$remote_addr" => Self::Ip,
            "user" | "$remote_user" => Self::User,
            _ => Self::Field(name),
        })
    }
}

impl By {
    /// Where a format has the caller's name.
    pub fn variable(&self) -> &str {
        match self {
            Self::Ip => "",
            Self::User => "$remote_user",
            Self::Field(name) => name,
        }
    }

    /// A JSON field that the format gives as a header, cookie or query value takes that name, so
    /// that it is hashed.
    pub fn hide_as_in(&mut self, format: &Format) {
        let is_secret = |variable: &&str| {
            ["$http_", "$cookie_", "$arg_"]
                .iter()
                .any(|start| variable.starts_with(start))
        };
        if let Self::Field(name) = self
            && let Some(variable) = format.variable_in(name).filter(is_secret)
        {
            *name = variable.into();
        }
    }

    /// A header, cookie or query value may be a secret, so it is hashed as in a key.
    fn shown(&self, value: &[u8]) -> String {
        let Self::Field(name) = self else {
            return format!("user:{}", printable(value));
        };
        let after = |starts: &[&str]| starts.iter().find_map(|start| name.strip_prefix(start));
        let hashed = [("$cookie_", "cookie."), ("$arg_", "query.")].map(|(start, kind)| {
            Identity::hidden(&[kind, name.strip_prefix(start)?].concat(), value).ok()
        });
        let header = after(&["$http_", "request.headers.", "request_"]);
        let header = header.map(|header| Identity::header(&header.replace('_', "-"), value));
        match hashed.into_iter().chain([header]).flatten().next() {
            Some(identity) => printable(identity.as_str()),
            None => printable([name.trim_start_matches('$').as_bytes(), b":", value].concat()),
        }
    }
}

#[derive(clap::Args)]
pub struct Grouping {
    /// Whose requests count together: ip, user, a variable of --format, or a field of the JSON
    #[arg(long, value_name = "FIELD", default_value = "ip")]
    pub by: By,

    /// The number of proxies in front of the server, which add to X-Forwarded-For
    #[arg(long, value_name = "N")]
    trusted_hops: Option<u8>,

    /// IPv6 addresses that share this many bits are one caller
    #[arg(long, value_name = "BITS", default_value = "56")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=128))]
    ipv6_prefix: u8,
}

pub struct Callers {
    grouping: Grouping,
    // Each IPv6 caller can send from any number of addresses, so those are known by their network.
    ipv4: HashMap<IpAddr, CallerId>,
    ipv6: HashMap<Identity, CallerId>,
    names: HashMap<Box<[u8]>, CallerId>,
    has_met_field: bool,
}

impl Callers {
    pub fn new(grouping: Grouping) -> Self {
        Self {
            grouping,
            ipv4: HashMap::default(),
            ipv6: HashMap::default(),
            names: HashMap::default(),
            has_met_field: false,
        }
    }

    pub fn count(&self) -> usize {
        self.ipv4.len() + self.ipv6.len() + self.names.len()
    }

    /// What callers were to be counted by, if no request had it.
    pub fn missing_field(&self) -> Option<String> {
        match &self.grouping.by {
            By::User if !self.has_met_field => Some("a user".into()),
            By::Field(name) if !self.has_met_field => Some(printable(name)),
            _ => None,
        }
    }

    /// Also returns any reason to doubt the result.
    pub fn of(&mut self, request: &Request) -> Result<(CallerId, Option<Cause>), Cause> {
        if self.grouping.by == By::Ip || request.name.is_empty() {
            let explained = |cause| match self.grouping.by {
                By::Ip => cause,
                By::User | By::Field(_) => NO_NAME,
            };
            let (client, doubt) = self.client(request).map_err(explained)?;
            return Ok((self.of_address(client), doubt));
        }
        self.has_met_field = true;
        let (name, mut doubt) = (&*request.name, None);
        if self.grouping.by != By::User {
            // A header such as X-Real-IP.
            if let Some(client) = address(name) {
                return Ok((self.of_address(client), None));
            }
            doubt = hops(name).any(|hop| hop.is_some()).then_some(SEVERAL);
        }
        let next = self.count() as CallerId;
        match self.names.get(name) {
            Some(&known) => Ok((known, doubt)),
            None => Ok((*self.names.entry(name.into()).or_insert(next), doubt)),
        }
    }

    fn client(&self, request: &Request) -> Result<(IpAddr, Option<Cause>), Cause> {
        let hops = || hops(&request.forwarded);
        let peer = request.peer.or_else(|| hops().next()?);
        let Some(count) = self.grouping.trusted_hops else {
            let is_forwarded =
                !request.is_followed && hops().flatten().any(|hop| Some(hop) != peer);
            let doubt = is_forwarded.then_some(FORWARDED).or(request.doubt);
            return Ok((peer.ok_or(NO_CALLER)?, doubt));
        };
        let Some(place) = count.checked_sub(1) else {
            return Ok((peer.ok_or(NO_CALLER)?, None));
        };
        match hops().nth(place.into()).flatten() {
            Some(client) => Ok((client, request.is_guessed.then_some(GUESSED))),
            None => {
                let doubt = "its X-Forwarded-For has fewer addresses than --trusted-hops, so its \
                    peer was taken. --format can say where that header is";
                Ok((peer.ok_or(NO_CALLER)?, Some(doubt)))
            }
        }
    }

    fn of_address(&mut self, address: IpAddr) -> CallerId {
        let next = self.count() as CallerId;
        match address {
            IpAddr::V4(_) => *self.ipv4.entry(address).or_insert(next),
            IpAddr::V6(_) => {
                let network = Identity::address(address, self.grouping.ipv6_prefix);
                *self.ipv6.entry(network).or_insert(next)
            }
        }
    }

    /// Up to `count` callers with the highest scores above 0, and their printable names. `scores`
    /// is in the order of the callers' numbers, which also settles ties.
    pub fn highest(&self, scores: &[u64], count: usize) -> Vec<(CallerId, String)> {
        let mut ranked: Vec<CallerId> = (0..scores.len() as CallerId).collect();
        ranked.retain(|&id| scores[id as usize] > 0);
        ranked.sort_by_key(|&id| Reverse(scores[id as usize]));
        ranked.truncate(count);

        let mut names: HashMap<_, _> = ranked.iter().map(|&id| (id, String::new())).collect();
        let mut name = |id, text: &dyn Fn() -> String| {
            names.entry(id).and_modify(|name| *name = text());
        };
        for (address, &id) in &self.ipv4 {
            name(id, &|| Identity::address(*address, 0).to_string());
        }
        for (network, &id) in &self.ipv6 {
            name(id, &|| network.to_string());
        }
        for (value, &id) in &self.names {
            name(id, &|| self.grouping.by.shown(value));
        }
        (ranked.iter().filter_map(|id| names.remove_entry(id))).collect()
    }
}

/// The entries of an `X-Forwarded-For`, from the right.
fn hops(list: &[u8]) -> impl Iterator<Item = Option<IpAddr>> {
    list.rsplit(|&byte| byte == b',').map(address)
}
