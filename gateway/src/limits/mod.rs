//! The file's limits, and what each asks of a request that it matches.

mod by;
mod source;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use rl_client_core::guard::Client;
use rl_client_core::{Charges, Error, Identity, Missing, Rule, Rules};

use crate::check::Check;
use crate::matching::{Condition, Found};
use crate::token::Verified;
pub use by::{By, Part, Prefixes, combination};
pub use source::Source;

pub struct Limit {
    pub condition: Condition,
    pub by: By,
    /// For any plan that has none of its own. `None` is unlimited.
    pub policy: Option<Policy>,
    pub plans: Option<Plans>,
}

pub struct Plans {
    pub source: Source,
    /// The names are in lower case, and `None` is unlimited.
    pub by_name: BTreeMap<String, Option<Policy>>,
}

pub struct Policy {
    /// With their scopes and their outage policy.
    rules: Rules,
    for_preflights: Rules,
}

/// A request, with all that is known of who sent it.
pub struct Caller<'a> {
    pub check: &'a Check<'a>,
    pub client: Client,
    pub token: Found<Arc<Verified>>,
    /// Whether it comes from an `allow` network.
    pub is_allowed: bool,
    pub last_identity: Option<(&'a By, Identity)>,
}

/// What the limits ask of one request.
#[derive(Default)]
pub struct Demand {
    pub charges: Charges,
    /// Rules that don't count an identity of this request. A ban on it still refuses the request.
    uncounted: Vec<(Identity, Rule)>,
}

impl Policy {
    /// A preflight must not use up the caller's quota. But a check doesn't show whether the request
    /// has a body, and with one it is a real call to any service that ignores the method. So
    /// preflights have a count of their own, unless they have a credential, as no browser's does.
    pub fn new(rules: Rules, by: &By) -> Result<Self, Error> {
        let apart = |rule: &Rule| {
            let scope = format!("preflight:{}", rule.get_scope().unwrap_or_default());
            rule.clone().scope(&scope)
        };
        let for_preflights = match by.sources().all(Source::is_in_url) {
            true => Rules::new(rules.iter().map(apart))?,
            false => rules.clone(),
        };
        Ok(Self {
            rules,
            for_preflights,
        })
    }
}

impl Limit {
    pub fn policies(&self) -> impl Iterator<Item = &Option<Policy>> {
        let of_plans = self.plans.iter().flat_map(|plans| plans.by_name.values());
        [&self.policy].into_iter().chain(of_plans)
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.policies()
            .flatten()
            .flat_map(|policy| policy.rules.iter())
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        (self.by.sources()).chain(self.plans.iter().map(|plans| &plans.source))
    }

    /// Adds its rules to the demand. True if the request lacked its identity.
    pub fn add_to<'a>(&'a self, demand: &mut Demand, caller: &mut Caller<'a>) -> bool {
        let (found, policy) = match self.policy_of(caller) {
            Some(policy) => (self.identify(caller), policy),
            None => (Found::Several, &self.policy),
        };
        for identity in self.by.callers_within(caller) {
            demand.heed_ban(&identity, self.rules());
        }
        let is_preflight = caller.check.is_preflight;
        let identity = match found {
            Found::One(identity) => identity,
            // An invented value could hide a spent one, or one that is banned.
            Found::Several => {
                demand.refuse(self.rules());
                return false;
            }
            Found::Nothing if is_preflight && !self.by.sources().all(Source::is_in_url) => {
                return false;
            }
            Found::Nothing => {
                self.add_anonymous(demand, caller, policy);
                return true;
            }
        };
        let policy = policy.as_ref().filter(|_| !caller.is_allowed);
        if let Some(policy) = policy {
            demand.charge(&identity, policy, is_preflight);
        }
        let is_lifted = policy.is_none_or(|it| it.rules.iter().all(Rule::is_shadow));
        if is_lifted && self.by.sources().next().is_some() {
            demand.heed_ban(&identity, self.rules());
        }
        false
    }

    /// Limits by one identity often stand together, and finding it may take a hash.
    fn identify<'a>(&'a self, caller: &mut Caller<'a>) -> Found<Identity> {
        if let Some((by, identity)) = &caller.last_identity
            && **by == self.by
        {
            return Found::One(identity.clone());
        }
        let found = self.by.find(caller, self.condition.path.as_ref());
        // A parameter's value depends on the limit's path.
        if let Found::One(identity) = &found
            && !self.by.sources().any(Source::is_in_url)
        {
            caller.last_identity = Some((&self.by, identity.clone()));
        }
        found
    }

    fn add_anonymous(&self, demand: &mut Demand, caller: &Caller, policy: &Option<Policy>) {
        let address = match self.by.missing {
            _ if caller.is_allowed => return,
            Missing::Skip => return,
            Missing::Deny => return demand.refuse(self.rules()),
            Missing::Address => Some(&caller.client.identity),
            Missing::Shared => None,
        };
        if let Some(policy) = policy {
            let identity = Identity::lacking(&self.by.kind, address);
            demand.charge(&identity, policy, caller.check.is_preflight);
        }
    }

    /// `None` if the request names two plans.
    fn policy_of(&self, caller: &Caller) -> Option<&Option<Policy>> {
        let Some(plans) = &self.plans else {
            return Some(&self.policy);
        };
        match plans.source.find(caller, self.condition.path.as_ref()) {
            Found::One(name) => {
                let name = String::from_utf8_lossy(&name).trim().to_lowercase();
                Some(plans.by_name.get(&name).unwrap_or(&self.policy))
            }
            Found::Nothing => Some(&self.policy),
            Found::Several => None,
        }
    }
}

impl Demand {
    /// The hit that finds the bans which the charges would miss. Most requests need none.
    pub fn ban_check(&self) -> Option<Charges> {
        let mut check = None::<Charges>;
        for (identity, rule) in &self.uncounted {
            let mut enforced = self.charges.iter().filter(|it| !it.rule().is_shadow());
            if !enforced.any(|it| it.identity() == identity) {
                check.get_or_insert_default().add(identity, rule, None);
            }
        }
        check.map(Charges::only_bans)
    }

    fn heed_ban<'a>(&mut self, identity: &Identity, rules: impl Iterator<Item = &'a Rule>) {
        let enforced = rules.filter(|rule| !rule.is_shadow());
        (self.uncounted).extend(enforced.map(|rule| (identity.clone(), rule.clone())));
    }

    fn charge(&mut self, identity: &Identity, policy: &Policy, is_preflight: bool) {
        let rules = if is_preflight {
            &policy.for_preflights
        } else {
            &policy.rules
        };
        for rule in rules.iter() {
            self.charges.add(identity, rule, None);
        }
    }

    /// A limit that is all in shadow refuses nothing.
    fn refuse<'a>(&mut self, mut rules: impl Iterator<Item = &'a Rule>) {
        if let Some(rule) = rules.find(|rule| !rule.is_shadow()) {
            self.charges.refuse_as_missing(rule);
        }
    }
}

/// The rules are spelt as `rl usage` has them.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |policy: &Option<Policy>| {
            let text = policy
                .as_ref()
                .map_or("unlimited".into(), |it| it.rules.to_string());
            rl_core::policy::Policy::parse(&text).map_or(text, |policy| policy.to_string())
        };
        let requests = self.condition.scope();
        let requests = requests.as_deref().unwrap_or("every request");
        write!(f, "{requests} by {}: {}", self.by, text(&self.policy))?;
        if let Some(Plans { source, by_name }) = &self.plans {
            for (name, policy) in by_name {
                write!(f, "\n  if {source} is {name}: {}", text(policy))?;
            }
        }
        Ok(())
    }
}
