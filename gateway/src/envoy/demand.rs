//! What a call asks of one caller's limit, and which of the limit's rules pay the cost.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use rl_client_core::{Decision, Identity, Rule, Verdict};

use super::limit::{Kind, Limit};
use super::messages::{Descriptor, OwnLimit};

/// The most use that one call can report. Much more could overflow a count, and so charge nothing.
pub const MOST_REPORTED: u64 = 1 << 40;

/// One descriptor, or the sum of equal ones.
pub struct Demand<'a> {
    pub identity: Identity,
    pub limit: Cow<'a, Limit>,
    own_limit: Option<OwnLimit>,
    pub is_negative: bool,
    /// Whether its only entry is the client's address.
    pub is_address: bool,
    descriptors: u64,
    /// How many of them have a `hits_addend`, their own or the request's, and the sum of those.
    priced: u64,
    pub price: u64,
    /// The part of the price that a `rate_limit` takes as use that has happened.
    pub reported: u64,
    /// Where its rules are among those of the hit.
    pub positions: Range<usize>,
}

/// How likely it is that a rule counts what a settlement reports, and not requests.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    InAPolicy,
    Named,
    Priced,
}

impl<'a> Demand<'a> {
    pub fn new(
        identity: Identity,
        limit: Cow<'a, Limit>,
        descriptor: &Descriptor,
        price: Option<u64>,
        is_address: bool,
    ) -> Self {
        let is_rate_limit = matches!(limit.kind, Kind::RateLimit(_));
        Self {
            identity,
            limit,
            own_limit: descriptor.limit,
            is_negative: descriptor.is_negative_hits,
            is_address,
            descriptors: 1,
            priced: price.is_some().into(),
            price: price.unwrap_or(0),
            reported: (descriptor.hits_addend.filter(|_| is_rate_limit)).unwrap_or(0),
            positions: 0..0,
        }
    }

    pub fn equals(&self, other: &Self) -> bool {
        self.identity == other.identity
            && Arc::ptr_eq(&self.limit.counts, &other.limit.counts)
            && (self.own_limit, self.is_negative) == (other.own_limit, other.is_negative)
    }

    pub fn add(&mut self, equal: &Self) {
        self.descriptors += equal.descriptors;
        self.priced += equal.priced;
        self.price = self.price.saturating_add(equal.price);
        self.reported = self.reported.saturating_add(equal.reported);
    }

    /// Each rule, and whether it pays the price: the rates with names do, or else all rates.
    fn rules(&self) -> impl Iterator<Item = (&Rule, bool)> {
        let all = || self.limit.kind.rules().into_iter().flat_map(|it| it.iter());
        let has_names = all().any(|rule| !rule.is_concurrent() && rule.get_name().is_some());
        let pays = move |it: &Rule| !it.is_concurrent() && it.get_name().is_some() == has_names;
        all().map(move |rule| (rule, pays(rule)))
    }

    /// Without a price, a descriptor costs what its rule says, which is 1 by default.
    pub fn rules_at_cost(&self) -> impl Iterator<Item = Rule> {
        self.rules().map(|(rule, pays)| {
            let (priced, price) = if pays {
                (self.priced, self.price)
            } else {
                (0, 0)
            };
            let others = rule.get_cost().saturating_mul(self.descriptors - priced);
            rule.clone().cost(price.saturating_add(others))
        })
    }

    /// The positions of the rules that a settlement could be meant for.
    pub fn claims(&self) -> impl Iterator<Item = (usize, Claim)> {
        let claim = |rule: &Rule| match self.limit.kind {
            _ if self.priced > 0 => Some(Claim::Priced),
            Kind::Policy(_) if rule.get_name().is_some() => Some(Claim::Named),
            Kind::Policy(_) if !self.is_address => Some(Claim::InAPolicy),
            _ => None,
        };
        (self.positions.clone().zip(self.rules()))
            .filter_map(move |(at, (rule, pays))| Some((at, claim(rule).filter(|_| pays)?)))
    }

    /// The limiter judges a count once, so a rule may have the verdict of another limit's rule.
    pub fn verdicts<'d>(
        &self,
        decision: &'d Decision,
    ) -> impl DoubleEndedIterator<Item = &'d Verdict> + Clone {
        let all = decision.verdicts().iter();
        let is_own = |verdict: &Verdict| self.positions.contains(&verdict.charge.position());
        let has_own = all.clone().any(is_own);
        all.filter(move |verdict| match has_own {
            true => is_own(verdict),
            false => *verdict.charge.identity() == self.identity,
        })
    }
}
