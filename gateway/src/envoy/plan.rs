//! What each descriptor of a call comes to under the files.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rl_client_core::{Charges, Decision, Identity, Rule, Verdict, parse_address};
use smallvec::SmallVec;

use super::caller::{self, REMOTE_ADDRESS};
use super::config::Config;
use super::counts::Outcome;
use super::demand::{Claim, Demand};
use super::files::Domain;
use super::limit::{Kind, Limit};
use super::messages::{Descriptor, Entry, OwnLimit, Request};
use super::receipt::{RELEASE, SETTLE};
use super::tree::Counted;
use crate::file::Callers;

const MAX_DESCRIPTORS: usize = 128;

pub struct Plan<'a> {
    /// One for each descriptor.
    pub parts: SmallVec<[Part; 4]>,
    pub demands: Vec<Demand<'a>>,
    pub returns: Vec<Return<'a>>,
    /// The rules of unlimited and replaced descriptors, each with its descriptor's index and its
    /// caller, whom a ban still refuses.
    pub uncounted: Vec<(usize, Identity, Rule)>,
    /// Each `remote_address`, with the index of its descriptor.
    pub addresses: SmallVec<[(usize, IpAddr); 2]>,
    /// Whether a descriptor has a `hits_addend`, even one without a limit.
    has_price: bool,
}

#[derive(Clone, Copy)]
pub enum Part {
    /// It has no limit, or one that was replaced.
    Free,
    Unlimited,
    /// The index of its demand.
    Limited(usize),
}

/// A receipt that has come back.
pub enum Return<'a> {
    /// With the true cost, unless Envoy has sent none.
    Settle(&'a [u8], Option<u64>),
    Release(&'a [u8]),
}

/// Keys, each with the value that it is counted by.
type Entries<'a> = SmallVec<[(Cow<'a, str>, Cow<'a, str>); 4]>;

impl<'a> Plan<'a> {
    pub fn of(request: &'a Request, config: &'a Config, callers: &Callers) -> Result<Self> {
        let count = request.descriptors.len();
        ensure!(!request.domain.is_empty(), "a call needs a domain");
        ensure!(
            (1..=MAX_DESCRIPTORS).contains(&count),
            "a call needs 1 to {MAX_DESCRIPTORS} descriptors, and this one has {count}"
        );
        let domain = config.domains.get(&request.domain);
        let mut plan = Self {
            parts: SmallVec::from_elem(Part::Free, count),
            demands: Vec::with_capacity(count),
            returns: Vec::new(),
            uncounted: Vec::new(),
            addresses: SmallVec::new(),
            has_price: false,
        };
        let mut matched = Vec::with_capacity(count);
        for (index, descriptor) in request.descriptors.iter().enumerate() {
            let of_request = (request.hits_addend > 0).then_some(request.hits_addend.into());
            let price = descriptor.hits_addend.or(of_request);
            if let Some(receipt) = Return::of(descriptor, price) {
                plan.returns.push(receipt);
                continue;
            }
            plan.has_price |= price.is_some() && !descriptor.is_negative_hits;
            let mut walk = Walk::new(descriptor, callers);
            (plan.addresses).extend(walk.addresses.iter().map(|(_, address)| (index, *address)));
            let Some(domain) = domain else {
                config.totals.record_unknown_domain();
                continue;
            };
            let limit = match descriptor.limit {
                Some(own) => Some(Cow::Owned(own_limit(own, domain, config)?)),
                None => walk.through(domain).map(Cow::Borrowed),
            };
            if let Some(limit) = limit {
                let is_address = walk.entries.len() == 1 && walk.addresses.len() == 1;
                let identity = walk.identity(&request.domain);
                let demand = Demand::new(identity, limit, descriptor, price, is_address);
                matched.push((index, demand));
            }
        }
        let replaced = matched.iter().flat_map(|(_, it)| &it.limit.replaces);
        let replaced: Vec<_> = replaced.cloned().collect();
        for (index, demand) in matched {
            let is_replaced = replaced.contains(&demand.limit.name);
            if is_replaced || demand.limit.kind.rules().is_none() {
                plan.heed_ban(index, &demand);
            }
            if !is_replaced {
                plan.parts[index] = plan.add(demand);
            }
        }
        Ok(plan)
    }

    /// An address alone is left to the ban list, which costs no command.
    fn heed_ban(&mut self, index: usize, demand: &Demand) {
        let (Kind::Unlimited(rules) | Kind::RateLimit(rules) | Kind::Policy(rules)) =
            &demand.limit.kind;
        if !demand.is_address && !demand.is_negative {
            let enforced = rules.iter().filter(|rule| !rule.is_shadow());
            let uncounted = enforced.map(|rule| (index, demand.identity.clone(), rule.clone()));
            self.uncounted.extend(uncounted);
        }
    }

    fn add(&mut self, demand: Demand<'a>) -> Part {
        match demand.limit.kind {
            Kind::Unlimited(_) => {
                demand.limit.counts.record(Outcome::Allowed);
                return Part::Unlimited;
            }
            Kind::Policy(_) if demand.is_negative => return Part::Free,
            _ => {}
        }
        if let Some(index) = self.demands.iter().position(|it| it.equals(&demand)) {
            self.demands[index].add(&demand);
            return Part::Limited(index);
        }
        self.demands.push(demand);
        Part::Limited(self.demands.len() - 1)
    }

    /// The rules of the chosen demands, each of which notes where its own are.
    pub fn charges(&mut self, is_chosen: impl Fn(&Demand) -> bool) -> Charges {
        let (mut charges, mut end) = (Charges::default(), 0);
        for demand in self.demands.iter_mut().filter(|it| is_chosen(it)) {
            let start = end;
            for rule in demand.rules_at_cost() {
                charges.add(&demand.identity, &rule, None);
                end += 1;
            }
            demand.positions = start..end;
        }
        charges
    }

    /// A limit of 0 has room for a cost of 0. This gives a cost to each demand that has passed so,
    /// and says whether there is one.
    pub fn price_the_shut(&mut self, decision: &Decision) -> bool {
        let is_shut = |it: &Verdict| it.figures.limit == 0 && !it.rule().is_shadow();
        let is_any = decision.verdicts().iter().any(is_shut) && decision.allowed();
        for demand in self
            .demands
            .iter_mut()
            .filter(|it| is_any && !it.is_negative)
        {
            if demand.verdicts(decision).any(is_shut) {
                demand.price = demand.price.max(1);
            }
        }
        is_any
    }

    /// The positions of the rules that a settlement corrects. A route's other descriptors, such as
    /// its address, go on counting requests.
    pub fn estimated(&self) -> Vec<u16> {
        let hits = || self.demands.iter().filter(|it| !it.is_negative);
        let claims = || hits().flat_map(Demand::claims);
        let strongest = match self.has_price {
            true => Some(Claim::Priced),
            false => claims().map(|(_, claim)| claim).max(),
        };
        let estimated = claims().filter(|(_, claim)| Some(*claim) == strongest);
        estimated.map(|(position, _)| position as u16).collect()
    }
}

impl<'a> Return<'a> {
    fn of(descriptor: &'a Descriptor, price: Option<u64>) -> Option<Self> {
        descriptor.entries.iter().find_map(|Entry { key, value }| {
            let settle = (key == SETTLE).then_some(Self::Settle(value, price));
            settle.or((key == RELEASE).then_some(Self::Release(value)))
        })
    }
}

fn own_limit(own: OwnLimit, domain: &Domain, config: &Config) -> Result<Limit> {
    let kind = Kind::rate_limit(own.requests_per_unit.into(), own.unit(), config.defaults);
    Ok(Limit {
        kind: kind.context("a descriptor has a bad limit")?,
        name: String::new(),
        replaces: Vec::new(),
        counts: Arc::clone(&domain.counts.own_limit),
    })
}

/// One descriptor on its way through a domain.
struct Walk<'a> {
    /// As they are matched at first, and as they are counted afterwards.
    entries: Entries<'a>,
    /// Each `remote_address`, with the index of its entry.
    addresses: SmallVec<[(usize, IpAddr); 1]>,
    callers: &'a Callers,
}

impl<'a> Walk<'a> {
    fn new(descriptor: &'a Descriptor, callers: &'a Callers) -> Self {
        let (mut entries, mut addresses) = (Entries::new(), SmallVec::new());
        for (index, entry) in descriptor.entries.iter().enumerate() {
            let (key, mut value) = (text(&entry.key), text(&entry.value));
            if let Some(address) = (key == REMOTE_ADDRESS)
                .then(|| parse_address(&value))
                .flatten()
            {
                addresses.push((index, address));
                // An IPv4 address without a port has only one spelling.
                if value.contains([':', '%', '[']) {
                    value = address.to_string().into();
                }
            }
            entries.push((key, value));
        }
        Self {
            entries,
            addresses,
            callers,
        }
    }

    /// The limit of the node that the last entry reaches.
    fn through<'d: 'a>(&mut self, domain: &'d Domain) -> Option<&'d Limit> {
        let (mut level, mut limit) = (&domain.root, None);
        for (index, (key, value)) in self.entries.iter_mut().enumerate() {
            let Some((node, counted)) = level.find(key, value) else {
                domain.counts.record_unmatched();
                return None;
            };
            let is_ipv6 = |(at, address): &(usize, IpAddr)| *at == index && address.is_ipv6();
            match counted {
                Counted::Together(pattern) => *value = pattern.into(),
                Counted::Alone if self.addresses.iter().any(is_ipv6) => {
                    value.to_mut().push_str("/128")
                }
                _ => {}
            }
            (level, limit) = (&node.below, node.limit.as_deref());
        }
        limit
    }

    /// An IPv6 address that is still counted as itself is first replaced by its network.
    fn identity(&mut self, domain: &str) -> Identity {
        for (index, address) in self.addresses.iter().filter(|(_, it)| it.is_ipv6()) {
            let value = &mut self.entries[*index].1;
            if value.parse() == Ok(*address) {
                let client = self.callers.addresses.client_at(Some(*address));
                *value = client.identity.value().to_owned().into();
            }
        }
        caller::counted_by(domain, &self.entries)
    }
}

/// Values that differ only in bytes which are no UTF-8 have one count.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
