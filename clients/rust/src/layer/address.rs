//! The client's address, behind proxies or not.

use std::net::{IpAddr, SocketAddr};
use std::sync::Once;

use http::{HeaderMap, HeaderName};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::request::Peer;
use crate::Error;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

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

/// Whose `X-Forwarded-For` is believed.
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
    ipv6_prefix: u8,
    told_of_proxy: Once,
    told_of_no_peer: Once,
}

impl Addresses {
    pub fn new(trust: Trust, ipv6_prefix: u8) -> Self {
        Self {
            trust,
            ipv6_prefix,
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
            Trust::Hops(hops) => from_the_right(headers).nth(hops - 1).flatten().or(direct),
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
            if is_private(peer) && headers.contains_key(FORWARDED_FOR) {
                self.told_of_proxy.call_once(|| {
                    tracing::warn!(
                        %peer,
                        "ignoring X-Forwarded-For from this peer. If it is your proxy, all its \
                         callers share one quota: name it in `trusted_proxies`, or set `trusted_hops`"
                    );
                });
            }
            return direct;
        }
        let mut client = direct;
        for hop in from_the_right(headers).map_while(|hop| hop) {
            client = Some(hop);
            if !trusted(hop) {
                break;
            }
        }
        client
    }

    /// The address as it stands in a key. One IPv6 subscriber has a whole network to choose from.
    pub fn group(&self, client: Option<IpAddr>) -> String {
        match client {
            Some(IpAddr::V4(address)) => address.to_string(),
            Some(IpAddr::V6(address)) => Ipv6Net::new_assert(address, self.ipv6_prefix)
                .trunc()
                .to_string(),
            None => "unknown".into(),
        }
    }
}

/// The entries of every `X-Forwarded-For` line, the last first; `None` for one that is no address.
fn from_the_right(headers: &HeaderMap) -> impl Iterator<Item = Option<IpAddr>> {
    // Split as bytes: what a caller wrote on the left must not spoil the proxy's entry.
    let lines = headers.get_all(FORWARDED_FOR).into_iter().rev();
    lines
        .flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|entry| !entry.is_empty())
        .map(|entry| parse_hop(str::from_utf8(entry).ok()?))
}

fn parse_hop(entry: &str) -> Option<IpAddr> {
    let bracketed = entry.strip_prefix('[').and_then(|e| e.strip_suffix(']'));
    let with_port = || entry.parse().ok().map(|socket: SocketAddr| socket.ip());
    let address = bracketed.unwrap_or(entry).parse().ok().or_else(with_port)?;
    Some(address.to_canonical())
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
