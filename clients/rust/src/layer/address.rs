//! The client's address, behind proxies or not.

use std::net::IpAddr;
use std::sync::Once;

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName};
use ipnet::{IpNet, Ipv4Net};

use super::request::Peer;
use crate::identity::parse_address;
use crate::{Error, Identity};

/// The headers in which proxies commonly give the client's address. The first is read by default.
pub(super) static USUAL_HEADERS: [HeaderName; 4] = [
    HeaderName::from_static("x-forwarded-for"),
    FORWARDED,
    HeaderName::from_static("x-real-ip"),
    HeaderName::from_static("cf-connecting-ip"),
];

#[derive(Debug, Default)]
pub(super) struct Networks(Vec<IpNet>);

impl Networks {
    /// Each entry is an address, a network, or several of them between commas.
    pub fn parse(setting: &str, entries: &[String]) -> Result<Self, Error> {
        let entries = entries.iter().flat_map(|entry| entry.split(','));
        let entries = entries.map(str::trim).filter(|entry| !entry.is_empty());
        let networks = entries.map(|entry| {
            parse_network(entry).ok_or_else(|| {
                Error::Invalid(format!(
                    "bad network {entry:?} in {setting}: expected one like 10.0.0.0/8 or 192.0.2.1"
                ))
            })
        });
        networks.collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address))
    }
}

fn parse_network(text: &str) -> Option<IpNet> {
    let single = || text.parse::<IpAddr>().ok().map(IpNet::from);
    let network = text.parse::<IpNet>().ok().or_else(single)?;
    // 10.1.2.3/8 may mean the host or the network, and guessing wrong trusts millions of peers.
    if network != network.trunc() {
        return None;
    }
    // Mapped addresses are compared as IPv4, so a mapped network has to be too.
    match (network, network.addr().to_canonical()) {
        (IpNet::V6(mapped), IpAddr::V4(address)) => {
            let length = mapped.prefix_len().checked_sub(96)?;
            Ipv4Net::new(address, length).ok().map(IpNet::V4)
        }
        _ => Some(network),
    }
}

/// Whose address header is believed.
#[derive(Debug)]
pub(super) enum Trust {
    /// Loopback, Unix sockets and these networks.
    Proxies(Networks),
    /// That many proxies, whatever their addresses. At least one.
    Hops(usize),
}

#[derive(Debug)]
pub(super) struct Addresses {
    trust: Trust,
    header: HeaderName,
    ipv6_prefix: u8,
    told_of_unread: Once,
    told_of_proxy: Once,
    told_of_no_peer: Once,
}

impl Addresses {
    pub fn new(trust: Trust, header: HeaderName, ipv6_prefix: u8) -> Self {
        Self {
            trust,
            header,
            ipv6_prefix,
            told_of_unread: Once::new(),
            told_of_proxy: Once::new(),
            told_of_no_peer: Once::new(),
        }
    }

    pub fn client(&self, peer: Option<Peer>, headers: &HeaderMap) -> Option<IpAddr> {
        let direct = match peer {
            Some(Peer::Ip(address)) => Some(address.to_canonical()),
            Some(Peer::Unix) | None => None,
        };
        let client = match &self.trust {
            Trust::Hops(hops) => self.hops(headers).nth(hops - 1).flatten().or(direct),
            Trust::Proxies(_) if peer.is_none() => None,
            Trust::Proxies(proxies) => self.first_untrusted(direct, proxies, headers),
        };
        if client.is_none() && peer.is_none() {
            self.told_of_no_peer.call_once(|| {
                tracing::error!(
                    "requests carry no peer address, so all callers share one quota. With axum, \
                     serve `app.into_make_service_with_connect_info::<SocketAddr>()`; with tonic, \
                     turn on redis-rl's `tonic` feature; otherwise add a `Peer` extension"
                );
            });
        }
        client
    }

    fn first_untrusted(
        &self,
        direct: Option<IpAddr>,
        proxies: &Networks,
        headers: &HeaderMap,
    ) -> Option<IpAddr> {
        let trusted = |address: IpAddr| address.is_loopback() || proxies.contains(address);
        if let Some(peer) = direct.filter(|peer| !trusted(*peer)) {
            if is_private(peer) && headers.contains_key(&self.header) {
                self.told_of_proxy.call_once(|| {
                    tracing::warn!(
                        %peer,
                        header = %self.header,
                        "ignoring the address header of this peer. If it is your proxy, all its \
                         callers share one quota: name it in `trusted_proxies`, or set `trusted_hops`"
                    );
                });
            }
            return direct;
        }
        let mut client = direct;
        for hop in self.hops(headers).map_while(|hop| hop) {
            client = Some(hop);
            if !trusted(hop) {
                break;
            }
        }
        client
    }

    pub fn identity(&self, client: Option<IpAddr>) -> Identity {
        Identity::of_client(client, self.ipv6_prefix)
    }

    /// What a trusted peer reports, the last entry first; `None` for one that is no address.
    fn hops(&self, headers: &HeaderMap) -> impl Iterator<Item = Option<IpAddr>> {
        let lines = headers.get_all(&self.header);
        // Comparing with the request's names is cheaper than hashing each of ours.
        let is_sent = |name: &&HeaderName| headers.keys().any(|sent| sent == *name);
        if !self.told_of_unread.is_completed()
            && lines.iter().next().is_none()
            && let Some(sent) = USUAL_HEADERS.iter().find(is_sent)
        {
            let read = &self.header;
            self.told_of_unread.call_once(|| {
                tracing::warn!(
                    "a trusted proxy sends {sent} but not {read}, so all its callers share one \
                     quota. If the proxy always sets {sent}, name it in `address_header`"
                );
            });
        }
        let parse = match self.header == FORWARDED {
            true => parse_forwarded,
            false => parse_address,
        };
        // Split as bytes and without regard to quotes: what a caller wrote on the left must not
        // spoil the proxy's entry.
        lines
            .into_iter()
            .rev()
            .flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','))
            .map(<[u8]>::trim_ascii)
            .filter(|entry| !entry.is_empty())
            .map(move |entry| parse(&String::from_utf8_lossy(entry)))
    }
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
