//! The list of banned addresses and networks, as it is stored. `rl ban` writes it, and every guard
//! keeps a copy. `docs/formats.md` has the layout.

use std::collections::HashMap;
use std::net::IpAddr;

use foldhash::fast::FixedState;
use ipnet::IpNet;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, Result};

pub const MAX_ENTRIES: usize = 1000;
/// As an entry's end, this never comes.
pub const FOREVER: u64 = u64::MAX;

const TAG: &[u8; 4] = b"RLN\x01";
/// The tag and a hash of the entries. A list whose stamp is unchanged need not be read again.
pub(crate) const STAMP: usize = TAG.len() + 8;
/// The address as IPv6, the length of the prefix, and the end.
const ENTRY: usize = 16 + 1 + 8;
pub(crate) const LONGEST: usize = STAMP + MAX_ENTRIES * ENTRY;
/// What an IPv4 prefix gains when its network is mapped into IPv6.
const MAPPED_BITS: u8 = 96;

/// The string key that holds the list. No identity has it, since theirs have a colon.
pub fn key(prefix: &str) -> String {
    format!("{prefix}{{bans}}")
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BanList {
    /// When each ban ends, in Unix milliseconds by the server's clock.
    ends: HashMap<IpNet, u64, FixedState>,
    /// Each family's prefix lengths that are in use, for IPv4 and for IPv6.
    lengths: [Vec<u8>; 2],
}

impl BanList {
    /// No bytes, as from a key that doesn't exist, are an empty list.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let damaged = || Error::invalid("the ban list is damaged, or of a later version of rl");
        let mut list = Self::default();
        if bytes.is_empty() {
            return Ok(list);
        }
        let (stamp, body) = bytes.split_at_checked(STAMP).ok_or_else(damaged)?;
        let (entries, rest) = body.as_chunks::<ENTRY>();
        if stamp != stamp_of(body) || !rest.is_empty() || entries.len() > MAX_ENTRIES {
            return Err(damaged());
        }
        for entry in entries {
            let (network, end) = read_entry(entry).ok_or_else(damaged)?;
            list.insert(network, end);
        }
        Ok(list)
    }

    /// Equal lists have equal bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut body = Vec::new();
        for (network, end) in self.entries() {
            let (address, length) = match network {
                IpNet::V4(it) => (it.addr().to_ipv6_mapped(), it.prefix_len() + MAPPED_BITS),
                IpNet::V6(it) => (it.addr(), it.prefix_len()),
            };
            body.extend([&address.octets()[..], &[length], &end.to_le_bytes()].concat());
        }
        [stamp_of(&body), body].concat()
    }

    /// Each network and the end of its ban, sorted by network.
    pub fn entries(&self) -> Vec<(IpNet, u64)> {
        let mut entries: Vec<_> = self.ends.iter().map(|(it, end)| (*it, *end)).collect();
        entries.sort_unstable();
        entries
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Bans a network, as [`parse_network`](crate::guard::parse_network) gives it, in place of its
    /// earlier ban. The entries that have ended by `now_ms` go.
    pub fn ban(&mut self, network: IpNet, end_ms: u64, now_ms: u64) -> Result<()> {
        self.ends.retain(|_, end| *end > now_ms);
        if self.ends.len() >= MAX_ENTRIES && !self.ends.contains_key(&network.trunc()) {
            return Err(Error::invalid(format_args!(
                "the ban list is full: it holds {MAX_ENTRIES} addresses and networks. Lift some \
                 bans, or ban a network in place of its addresses"
            )));
        }
        self.insert(network, end_ms);
        Ok(())
    }

    /// Removes the entry of exactly this network, and gives its end.
    pub fn lift(&mut self, network: IpNet) -> Option<u64> {
        self.ends.remove(&network.trunc())
    }

    /// The latest end among the bans that cover an address, if that is after `now_ms`.
    pub fn end_of(&self, address: IpAddr, now_ms: u64) -> Option<u64> {
        let address = address.to_canonical();
        let end = |length: &u8| self.ends.get(&IpNet::new(address, *length).ok()?.trunc());
        let lengths = &self.lengths[usize::from(address.is_ipv6())];
        (lengths.iter().filter_map(end).max().copied()).filter(|end| *end > now_ms)
    }

    fn insert(&mut self, network: IpNet, end_ms: u64) {
        let lengths = &mut self.lengths[usize::from(network.addr().is_ipv6())];
        if let Err(at) = lengths.binary_search(&network.prefix_len()) {
            lengths.insert(at, network.prefix_len());
        }
        self.ends.insert(network.trunc(), end_ms);
    }
}

fn stamp_of(body: &[u8]) -> Vec<u8> {
    [&TAG[..], &xxh3_64(body).to_le_bytes()].concat()
}

fn read_entry(entry: &[u8; ENTRY]) -> Option<(IpNet, u64)> {
    let (octets, [length, end @ ..]) = entry.split_first_chunk::<16>()? else {
        return None;
    };
    let network = match IpAddr::from(*octets).to_canonical() {
        address @ IpAddr::V4(_) => IpNet::new(address, length.checked_sub(MAPPED_BITS)?),
        address => IpNet::new(address, *length),
    };
    Some((network.ok()?, u64::from_le_bytes(end.try_into().ok()?)))
}
