//! Tells the callers of a log apart as the clients would, and gives each a small number.

use std::cmp::Reverse;
use std::net::IpAddr;

use foldhash::HashMap;
use redis_rl::Identity;

use super::line::Request;
use crate::text::printable;

/// Callers are numbered from 0, in the order in which they appear.
pub type CallerId = u32;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum By {
    /// The client's address
    #[value(alias = "address")]
    Ip,
    /// The user in the log, or the address of a request that has none
    User,
}

#[derive(clap::Args)]
pub struct Grouping {
    /// Whose requests count together
    #[arg(long, value_enum, default_value = "ip", ignore_case = true)]
    pub by: By,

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
    users: HashMap<Box<[u8]>, CallerId>,
}

impl Callers {
    pub fn new(grouping: Grouping) -> Self {
        Self {
            grouping,
            ipv4: HashMap::default(),
            ipv6: HashMap::default(),
            users: HashMap::default(),
        }
    }

    pub fn count(&self) -> usize {
        self.ipv4.len() + self.ipv6.len() + self.users.len()
    }

    /// Whether callers were to be users, and no request named one.
    pub fn lacks_users(&self) -> bool {
        self.grouping.by == By::User && self.users.is_empty()
    }

    pub fn of(&mut self, request: &Request) -> CallerId {
        let next = self.count() as CallerId;
        if self.grouping.by == By::User && !request.user.is_empty() {
            return match self.users.get(&*request.user) {
                Some(&known) => known,
                None => *self.users.entry((*request.user).into()).or_insert(next),
            };
        }
        match request.address.to_canonical() {
            address @ IpAddr::V4(_) => *self.ipv4.entry(address).or_insert(next),
            address => {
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
        for (user, &id) in &self.users {
            name(id, &|| format!("user:{}", printable(user)));
        }
        (ranked.iter().filter_map(|id| names.remove_entry(id))).collect()
    }
}
