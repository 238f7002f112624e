//! What one hit asks for: rules, each with its identity and this hit's cost and limit.

use std::sync::Arc;

use rl_core::policy;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::rule::{check_number, check_period_end, given_twice, names, require_name};
use crate::{Error, Identity, Missing, Origin, Result, Rule, Rules, Via, setting};

/// As a limit, this leaves a rule out of the hit.
const UNLIMITED: [&str; 3] = ["unlimited", "inf", "infinity"];

/// One rule of a hit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Charge {
    identity: Identity,
    rule: Rule,
    /// The guard's scope, for a rule that has none of its own.
    route: Option<Arc<str>>,
    limit: Option<u64>,
    period_end_ms: Option<u64>,
    position: usize,
    pub(crate) via: Via,
}

/// All that one hit asks for. It is charged whole or not at all.
#[derive(Clone, Debug, Default)]
pub struct Charges {
    pub(crate) list: Vec<Charge>,
    /// Rules that don't apply to this caller. A settlement may still name them.
    pub(crate) left_out: Vec<Rule>,
    /// The rule that decides the hit without a store, and why it does.
    pub(crate) decider: Option<(Charge, Origin)>,
    pub(crate) asks_only_for_bans: bool,
    added: usize,
}

/// A setting that a hit or a request's callback gives, as text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    pub setting: Setting,
    pub target: Target,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    Cost,
    /// A number, or `unlimited`.
    Limit,
    /// Unix seconds. Only quotas take it.
    PeriodEnd,
}

/// The rules that a [`Value`] is for. A later variant wins over an earlier one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    All,
    Name(String),
    Position(usize),
}

impl Charge {
    /// `route` is a scope that a policy can hold, as [`names`] makes them.
    pub fn new(identity: Identity, rule: Rule, route: Option<Arc<str>>) -> Self {
        Self {
            identity,
            rule,
            route,
            limit: None,
            period_end_ms: None,
            position: 0,
            via: Via::Hit,
        }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn rule(&self) -> &Rule {
        &self.rule
    }

    /// The rule's own scope, or else the one that its guard gave it.
    pub fn scope(&self) -> Option<&str> {
        self.rule.get_scope().or(self.route.as_deref())
    }

    /// The limit that this hit asks for. An override may set another.
    pub fn limit(&self) -> u64 {
        self.limit.unwrap_or(self.rule.get_limit())
    }

    pub fn cost(&self) -> u64 {
        self.rule.get_cost()
    }

    /// Which of the guard's or the call's rules this is, from 0.
    pub fn position(&self) -> usize {
        self.position
    }

    pub(crate) fn at(self, position: usize) -> Self {
        Self { position, ..self }
    }

    pub(crate) fn with_limit(self, limit: u64) -> Self {
        let limit = Some(limit);
        Self { limit, ..self }
    }

    pub(crate) fn with_period_end(self, end_ms: u64) -> Self {
        let period_end_ms = self.rule.is_quota().then_some(end_ms);
        Self {
            period_end_ms,
            ..self
        }
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.rule.capacity(self.limit())
    }

    /// Appends the rule as a command has it, without its cost.
    pub(crate) fn write(&self, text: &mut String) {
        if self.is_nameless_log() {
            text.push_str("log=");
        }
        (self.rule).write(text, self.route.as_deref(), self.limit, self.period_end_ms);
    }

    pub(crate) fn text(&self) -> String {
        let mut text = String::new();
        self.write(&mut text);
        text
    }

    pub(crate) fn shares_count_with(&self, other: &Self) -> bool {
        self.identity == other.identity
            && self.scope() == other.scope()
            && self.id_hash() == other.id_hash()
    }

    /// It has one count whatever its limit, as a named rule has.
    fn is_nameless_log(&self) -> bool {
        self.via == Via::Log && self.rule.get_name().is_none()
    }

    fn id_hash(&self) -> u64 {
        match self.via {
            Via::Hit => self.rule.id_hash(),
            _ if self.is_nameless_log() => self.rule.window_ms(),
            _ => !self.rule.id_hash(),
        }
    }

    /// Tells the counts of one identity apart.
    pub(crate) fn count_hash(&self) -> u64 {
        xxh3_64_with_seed(self.scope().unwrap_or("").as_bytes(), self.id_hash())
    }

    /// Folds into `hash` all that the store is told of this charge, but for its cost.
    pub(crate) fn fold(&self, hash: u64) -> u64 {
        let terms = [
            self.rule.text_hash(),
            self.count_hash(),
            self.limit(),
            self.period_end_ms.unwrap_or(0),
        ];
        let hash = xxh3_64_with_seed(terms.map(u64::to_le_bytes).as_flattened(), hash);
        xxh3_64_with_seed(self.identity.as_str().as_bytes(), hash)
    }

    /// For a quota, the end of the period that holds `unix_ms`.
    pub(crate) fn period_end(&self, unix_ms: u64) -> Option<u64> {
        match self.period_end_ms {
            Some(_) => self
                .text()
                .parse::<policy::Rule>()
                .ok()?
                .period_end(unix_ms),
            None => self.rule.terms()?.period_end(unix_ms),
        }
    }

    /// Applies the values that are for this rule. `None` if they make it unlimited.
    pub(crate) fn with_values(mut self, values: &[Value], unix_ms: u64) -> Result<Option<Self>> {
        if let Some(text) = self.value(Setting::Limit, values) {
            if UNLIMITED
                .iter()
                .any(|word| text.trim().eq_ignore_ascii_case(word))
            {
                return Ok(None);
            }
            self.limit = Some(setting::count("limit", text)?);
            if self.rule.bounds_its_limit() {
                self.text().parse::<policy::Rule>()?;
            }
        }
        if let Some(text) = self.value(Setting::PeriodEnd, values) {
            self.period_end_ms = Some(setting::unix_ms("period_end", text)?);
        }
        check_period_end(self.period_end_ms.or(self.rule.period_end_ms()), unix_ms)?;
        if let Some(text) = self.value(Setting::Cost, values) {
            self.rule = self.rule.cost(setting::count("cost", text)?);
        }
        Ok(Some(self))
    }

    pub(crate) fn value<'a>(&self, setting: Setting, values: &'a [Value]) -> Option<&'a str> {
        let takes_it = || match setting {
            Setting::Cost => !self.rule.is_concurrent(),
            Setting::Limit => true,
            Setting::PeriodEnd => self.rule.is_quota(),
        };
        let is_meant = |value: &&Value| match &value.target {
            _ if value.setting != setting || !takes_it() => false,
            Target::All => true,
            Target::Name(name) => self.rule.is_named(name),
            Target::Position(position) => *position == self.position,
        };
        let meant = values.iter().filter(is_meant);
        Some(&meant.max_by_key(|value| &value.target)?.text)
    }
}

impl Value {
    /// Fails if the value is for a name that none of the rules has.
    pub(crate) fn check<'a>(&self, rules: impl Iterator<Item = &'a Rule>) -> Result<()> {
        let setting = match self.setting {
            Setting::Cost => "cost",
            Setting::Limit => "limit",
            Setting::PeriodEnd => "period_end",
        };
        match &self.target {
            Target::Name(name) => require_name(setting, name, rules),
            _ => Ok(()),
        }
    }
}

impl Charges {
    /// A hit of one identity, on rules as they are.
    pub fn of(identity: &Identity, rules: &Rules) -> Self {
        let charge = |(position, rule): (usize, &Rule)| {
            Charge::new(identity.clone(), rule.clone(), None).at(position)
        };
        Self {
            list: rules.iter().enumerate().map(charge).collect(),
            added: rules.iter().len(),
            ..Self::default()
        }
    }

    /// The hit that a call without a request describes. `route` is any text.
    pub fn direct(
        rules: &[(Identity, Rule)],
        route: Option<&str>,
        values: &[Value],
        unix_ms: u64,
    ) -> Result<Self> {
        check_number(rules.len())?;
        for value in values {
            value.check(rules.iter().map(|(_, rule)| rule))?;
        }
        let route = names::scope_of(route);
        let charge = |position: usize| {
            let (identity, rule) = rules[position].clone();
            Charge::new(identity, rule, route.clone()).at(position)
        };
        let mut charges = Self::default();
        for (position, (_, rule)) in rules.iter().enumerate() {
            rule.validate()?;
            match charge(position).with_values(values, unix_ms)? {
                Some(new) if charges.list.iter().any(|it| it.shares_count_with(&new)) => {
                    return Err(given_twice(rule));
                }
                Some(new) => charges.list.push(new),
                None => charges.left_out.push(rule.clone()),
            }
        }
        if charges.list.is_empty() {
            charges.decider = Some((charge(0), Origin::Unlimited));
        }
        charges.added = rules.len();
        Ok(charges)
    }

    /// Adds a valid rule at the next position. There may be any number. A count that the hit has
    /// already is charged once, at the higher cost and under the lower limit.
    pub fn add(&mut self, identity: &Identity, rule: &Rule, route: Option<&Arc<str>>) {
        self.join(Charge::new(identity.clone(), rule.clone(), route.cloned()).at(self.added));
    }

    /// Adds a rule whose identity, of this kind, the request lacks. `address` is its client's.
    pub fn add_lacking(
        &mut self,
        kind: &str,
        missing: Missing,
        address: &Identity,
        rule: &Rule,
        route: Option<&Arc<str>>,
    ) {
        match missing.stand_in(kind, address) {
            Some(identity) => self.add(&identity, rule, route),
            None if missing == Missing::Deny && !rule.is_shadow() => self.refuse_as_missing(rule),
            None => self.left_out.push(rule.clone()),
        }
    }

    /// Like [`add`](Self::add), for a [`hit`](crate::Limiter::hit) by another command.
    pub fn add_via(&mut self, identity: &Identity, rule: &Rule, via: Via) {
        let charge = Charge::new(identity.clone(), rule.clone(), None).at(self.added);
        self.join(Charge { via, ..charge });
    }

    /// Makes `rule` refuse the hit, because the request lacks its identity.
    pub fn refuse_as_missing(&mut self, rule: &Rule) {
        self.refuse(rule, self.added, Origin::Missing);
    }

    /// For a caller whose limits are lifted: the hit charges nothing, and only a ban on an identity
    /// other than an address refuses it.
    pub fn only_bans(mut self) -> Self {
        (self.list).retain(|charge| !charge.identity.is_address() && !charge.rule.is_shadow());
        (self.asks_only_for_bans, self.decider) = (true, None);
        self
    }

    /// Whether no rule applies.
    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.decider.is_none()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Charge> + Clone {
        self.list.iter()
    }

    pub(crate) fn refuse(&mut self, rule: &Rule, position: usize, origin: Origin) {
        let charge = Charge::new(Identity::id(""), rule.clone(), None).at(position);
        self.decider.get_or_insert((charge, origin));
    }

    pub(crate) fn join(&mut self, mut new: Charge) {
        self.added = new.position + 1;
        let Some(twin) = self.list.iter_mut().find(|it| it.shares_count_with(&new)) else {
            return self.list.push(new);
        };
        let cost = twin.cost().max(new.cost());
        if twin.limit() <= new.limit() {
            new = twin.clone();
        }
        new.rule = new.rule.cost(cost);
        *twin = new;
    }
}

/// What stands before the braces in each of a limiter's keys.
pub(crate) fn checked_prefix(prefix: String) -> Result<String> {
    match prefix.contains(['{', '}']) {
        true => Err(Error::bad(
            "prefix",
            &prefix,
            "text without braces, which set the slot",
        )),
        false => Ok(prefix),
    }
}
