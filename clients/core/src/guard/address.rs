//! The client's address, behind proxies or not.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::{Networks, Peer, Request};
use crate::setting::{count_up_to, header_name, plain_name};
use crate::{DEFAULT_IPV6_PREFIX, Error, Identity, Notice, Result, parse_address};

/// The headers in which proxies commonly give the client's address. The first is read by default.
const USUAL_HEADERS: [&str; 4] = [
    "x-forwarded-for",
    "forwarded",
    "x-real-ip",
    "cf-connecting-ip",
];
const MOST_HOPS: u64 = 100;

/// Who sent a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Client {
    pub ip: Option<IpAddr>,
    /// Its IPv4 address or its IPv6 network, or else `ip:unknown`.
    pub identity: Identity,
}

/// Whose address header is believed.
#[derive(Debug)]
pub struct Addresses {
    /// Besides loopback and Unix sockets.
    proxies: Networks,
    /// If not 0, so many proxies are believed, whatever their addresses.
    hops: usize,
    header: String,
    ipv6_prefix: u8,
    has_told_of_header: AtomicBool,
    has_told_of_proxy: AtomicBool,
}

impl Default for Addresses {
    fn default() -> Self {
        Self {
            proxies: Networks::default(),
            hops: 0,
            header: USUAL_HEADERS[0].into(),
            ipv6_prefix: DEFAULT_IPV6_PREFIX,
            has_told_of_header: false.into(),
            has_told_of_proxy: false.into(),
        }
    }
}

impl Addresses {
    /// Sets `trusted_proxies`, `trusted_hops`, `address_header` or `ipv6_prefix`. Gives false for
    /// any other option.
    pub fn set(&mut self, option: &str, text: &str) -> Result<bool> {
        match &*plain_name(option) {
            "trustedproxies" => self.proxies.add("trusted_proxies", text)?,
            "trustedhops" => self.hops = count_up_to("trusted_hops", text, MOST_HOPS)? as usize,
            "addressheader" => self.header = header_name("address_header", text)?,
            "ipv6prefix" => self.ipv6_prefix = count_up_to("ipv6_prefix", text, 128)? as u8,
            _ => return Ok(false),
        }
        if self.hops > 0 && !self.proxies.is_empty() {
            return Err(Error::invalid(
                "set `trusted_proxies` or `trusted_hops`, not both: `trusted_hops` believes every peer",
            ));
        }
        Ok(true)
    }

    /// The headers that [`client`](Self::client) looks at, in lower case.
    pub fn header_names(&self) -> impl Iterator<Item = &str> {
        let others = USUAL_HEADERS
            .into_iter()
            .filter(|name| *name != self.header);
        others.chain([&*self.header])
    }

    /// Whether a peer's headers are believed.
    fn trusts(&self, peer: Peer) -> bool {
        match peer {
            _ if self.hops > 0 => true,
            Peer::Ip(ip) => ip.to_canonical().is_loopback() || self.proxies.contains(ip),
            Peer::Unix => true,
            Peer::Unknown => false,
        }
    }

    /// The request's client, and the first sign of each mistake in the set-up.
    pub fn client(&self, request: &Request) -> (Client, Option<Notice>) {
        let mut ip = match request.peer {
            Peer::Ip(ip) => Some(ip.to_canonical()),
            Peer::Unix | Peer::Unknown => None,
        };
        let notice = if !self.trusts(request.peer) {
            ip.and_then(|peer| self.tell_of_proxy(peer, request))
        } else if !request.has(&self.header) {
            self.tell_of_header(request)
        } else if self.hops > 0 {
            ip = self.entries(request).nth(self.hops - 1).flatten().or(ip);
            None
        } else {
            for hop in self.entries(request).map_while(|hop| hop) {
                ip = Some(hop);
                if !self.trusts(Peer::Ip(hop)) {
                    break;
                }
            }
            None
        };
        (self.client_at(ip), notice)
    }

    /// For an address that something else has found.
    pub fn client_at(&self, ip: Option<IpAddr>) -> Client {
        let ip = ip.map(|ip| ip.to_canonical());
        let identity = Identity::of_client(ip, self.ipv6_prefix);
        Client { ip, identity }
    }

    /// What the header reports, the last entry first; `None` for one that is no address.
    fn entries(&self, request: &Request) -> impl Iterator<Item = Option<IpAddr>> {
        let parse = match &*self.header {
            "forwarded" => parse_forwarded,
            _ => parse_address,
        };
        // Split as bytes and without regard to quotes: what a caller wrote on the left must not
        // spoil the proxy's entry.
        (request.lines(&self.header).rev())
            .flat_map(|line| line.rsplit(|byte| *byte == b','))
            .map(<[u8]>::trim_ascii)
            .filter(|entry| !entry.is_empty())
            .map(move |entry| parse(&String::from_utf8_lossy(entry)))
    }

    fn tell_of_header(&self, request: &Request) -> Option<Notice> {
        let (sent, read) = (
            USUAL_HEADERS.iter().find(|it| request.has(it))?,
            &self.header,
        );
        is_first(&self.has_told_of_header).then(|| {
            Notice::warning(format!(
                "A trusted proxy sends {sent} but not {read}, so all its clients share one quota. \
                 If the proxy always sets that header itself, set `address_header` to '{sent}'"
            ))
        })
    }

    fn tell_of_proxy(&self, peer: IpAddr, request: &Request) -> Option<Notice> {
        if self.has_told_of_proxy.load(Relaxed) || !is_private(peer) || !request.has(&self.header) {
            return None;
        }
        // A peer that is in the header was put there by a server that trusts the proxy, as uvicorn.
        let is_ignored = self.entries(request).all(|entry| entry != Some(peer));
        (is_ignored && is_first(&self.has_told_of_proxy)).then(|| {
            Notice::warning(format!(
                "Ignoring {} from {peer}. If that is your proxy, all its clients share one quota \
                 until you add its network to `trusted_proxies` or set `trusted_hops`",
                self.header
            ))
        })
    }
}

fn is_first(has_happened: &AtomicBool) -> bool {
    !has_happened.load(Relaxed) && !has_happened.swap(true, Relaxed)
}

/// An element of RFC 7239, such as `proto=https;for="[2001:db8::1]:4711"`. A proxy may quote the
/// caller's text in it, so an open quote or a second `for` makes it no address.
fn parse_forwarded(element: &str) -> Option<IpAddr> {
    let pairs = element.split(';').filter_map(|pair| pair.split_once('='));
    let mut nodes = pairs.filter(|(name, _)| name.trim().eq_ignore_ascii_case("for"));
    let (_, node) = nodes.next()?;
    if nodes.next().is_some() || element.matches('"').count() % 2 == 1 {
        return None;
    }
    let node = node.trim().trim_matches('"');
    let without_obfuscated_port = node.split(":_").next()?;
    parse_address(without_obfuscated_port)
}

fn is_private(address: IpAddr) -> bool {
    match address {
        // 100.64.0.0/10 is common between pods.
        IpAddr::V4(v4) => {
            v4.is_private() || v4.is_link_local() || matches!(v4.octets(), [100, 64..128, ..])
        }
        IpAddr::V6(v6) => v6.is_unique_local() || v6.is_unicast_link_local(),
    }
}
