//! A guard applies rules to requests. Every middleware, decorator, dependency and layer has one.
//!
//! For each request a client:
//!
//! 1. calls [`Guard::visit`], and refuses the request if [`Limiter::listed`](crate::Limiter::listed)
//!    gives a decision;
//! 2. lets it pass unless [`Visit::meets_rules`], or if the application's `skip` says so;
//! 3. runs the application's callbacks, and gives their results to [`Guard::charges`];
//! 4. runs [`Limiter::admit`](crate::Limiter::admit), and adds the decision to the request's
//!    [`Record`](crate::Record). After any refusal, it takes the record back.

mod address;
mod networks;
mod request;
mod selection;

use std::sync::Arc;

pub use address::{Addresses, Client};
pub use networks::{Networks, parse_network};
pub use request::{PREFLIGHT_HEADERS, Path, Peer, Request};
pub use selection::Exempt;
use selection::Methods;

use crate::rule::{check_period_end, given_twice, names};
use crate::setting::{self, plain_name};
use crate::{
    Charge, Charges, Error, Headers, Identity, Missing, Notice, Origin, Result, Rule, Setting,
    Value,
};

const OPTIONS: &str = "trusted_proxies, trusted_hops, address_header, ipv6_prefix, allow, exempt, \
                       methods, group, headers";

/// Where a rule finds its identity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Ip,
    Path,
    /// The kind is `header.` and the header's name. [`Source::header`] makes it.
    Header {
        kind: String,
    },
    /// The client finds it, as by a callback, and passes it to [`Guard::charges`] at this index.
    /// `kind` is what a request without it lacks, such as `user`.
    Given {
        kind: String,
        index: usize,
    },
}

#[derive(Debug, Default)]
pub struct Guard {
    rules: Vec<(Rule, Source)>,
    addresses: Addresses,
    /// Otherwise it uses the client that a guard further out has found.
    has_address_options: bool,
    allow: Networks,
    exempt: Exempt,
    methods: Methods,
    group: Option<Arc<str>>,
    headers: Headers,
}

/// What a guard makes of a request before any callback has run.
#[derive(Clone, Debug)]
pub struct Visit {
    pub client: Client,
    pub treatment: Treatment,
    /// A mistake in the set-up, the first time that it shows.
    pub notice: Option<Notice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// Nothing stops it: its path is exempt, it is a preflight, or it is allowed and has no
    /// identity but its address.
    Open,
    /// Only the ban list can stop it, since the rules are for other methods.
    Unlimited,
    /// It comes from an `allow` network, so only a ban of its user or key can stop it.
    Allowed,
    Limited,
}

impl Source {
    pub fn header(name: &str) -> Result<Self> {
        let kind = format!("header.{}", setting::header_name("header", name)?);
        Ok(Self::Header { kind })
    }

    fn kind(&self) -> &str {
        match self {
            Self::Ip => "ip",
            Self::Path => "path",
            Self::Header { kind } | Self::Given { kind, .. } => kind,
        }
    }

    fn header_name(&self) -> Option<&str> {
        match self {
            Self::Header { kind } => kind.strip_prefix("header."),
            _ => None,
        }
    }
}

impl Visit {
    /// Whether the guard's rules must be asked.
    pub fn meets_rules(&self) -> bool {
        matches!(self.treatment, Treatment::Limited | Treatment::Allowed)
    }
}

impl Guard {
    /// The options are `trusted_proxies`, `trusted_hops`, `address_header`, `ipv6_prefix`, `allow`,
    /// `exempt`, `methods`, `group` and `headers`. Give a list as one pair for each entry.
    pub fn new(
        rules: Vec<(Rule, Source)>,
        options: &[(impl AsRef<str>, impl AsRef<str>)],
        unix_ms: u64,
    ) -> Result<Self> {
        for (position, (rule, source)) in rules.iter().enumerate() {
            rule.validate()?;
            check_period_end(rule.period_end_ms(), unix_ms)?;
            if (rules[..position].iter()).any(|(it, its)| its == source && it.is_twin_of(rule)) {
                return Err(given_twice(rule));
            }
        }
        let mut guard = Self {
            rules,
            ..Self::default()
        };
        for (option, text) in options {
            guard.set(option.as_ref(), text.as_ref())?;
        }
        Ok(guard)
    }

    fn set(&mut self, option: &str, text: &str) -> Result<()> {
        match &*plain_name(option) {
            "allow" => self.allow.add("allow", text)?,
            "exempt" => self.exempt.add(text)?,
            "methods" => self.methods.add(text)?,
            "group" => self.group = names::scope_of(Some(text)),
            "headers" => self.headers = text.parse()?,
            _ if self.addresses.set(option, text)? => self.has_address_options = true,
            _ => {
                return Err(Error::invalid(format_args!(
                    "a guard has no option {option:?}; the options are `{OPTIONS}`"
                )));
            }
        }
        Ok(())
    }

    pub fn rules(&self) -> &[(Rule, Source)] {
        &self.rules
    }

    pub fn headers(&self) -> Headers {
        self.headers
    }

    pub fn addresses(&self) -> &Addresses {
        &self.addresses
    }

    pub fn has_address_options(&self) -> bool {
        self.has_address_options
    }

    /// The headers that it reads from any request, in lower case.
    pub fn header_names(&self) -> Vec<&str> {
        let of_rules = self.rules.iter().filter_map(|(_, it)| it.header_name());
        let mut names: Vec<_> = self.addresses.header_names().chain(of_rules).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Whether it reads a request's path.
    pub fn reads_path(&self) -> bool {
        !self.exempt.is_empty() || self.rules.iter().any(|(_, it)| *it == Source::Path)
    }

    /// Whether its rules are for such requests, whoever sends them.
    pub fn covers(&self, method: &str, path: Path) -> bool {
        !self.exempt.contains(path) && self.methods.contains(method)
    }

    /// `outer` is the client that a guard further out has found.
    pub fn visit(&self, request: &Request, outer: Option<&Client>) -> Visit {
        let (client, notice) = match outer {
            Some(client) if !self.has_address_options => (client.clone(), None),
            _ => self.addresses.client(request),
        };
        let path = request.inner_path.unwrap_or(request.path);
        let is_allowed = client.ip.is_some_and(|ip| self.allow.contains(ip));
        let is_by_address =
            || !self.rules.is_empty() && self.rules.iter().all(|(_, it)| *it == Source::Ip);
        let treatment = match (is_allowed, self.methods.contains(request.method)) {
            _ if self.exempt.contains(path) || request.is_preflight() => Treatment::Open,
            (true, true) if !is_by_address() => Treatment::Allowed,
            (true, _) => Treatment::Open,
            (false, false) => Treatment::Unlimited,
            (false, true) => Treatment::Limited,
        };
        Visit {
            client,
            treatment,
            notice,
        }
    }

    /// The scope of its rules on this route. `route` is as [`names::route`] makes it, or any text.
    pub fn scope(&self, route: Option<&str>) -> Option<Arc<str>> {
        self.group.clone().or_else(|| names::scope_of(route))
    }

    /// Whether the callbacks of the rule at this position must run. They need not if the request
    /// lacks its identity under `skip` or `deny`, or if its limits are lifted.
    pub fn needs_values(
        &self,
        position: usize,
        request: &Request,
        visit: &Visit,
        given: &[Option<Identity>],
    ) -> bool {
        let applies = |(rule, source): &(Rule, Source)| {
            matches!(rule.get_missing(), Missing::Address | Missing::Shared)
                || identify(source, request, &visit.client, given).is_some()
        };
        visit.treatment == Treatment::Limited && self.rules.get(position).is_some_and(applies)
    }

    /// What the request is to be charged. `given` has the identities of each [`Source::Given`],
    /// and `values` what the callbacks have chosen.
    ///
    /// A bad cost refuses the request, since it may come from the caller. A bad limit or period's
    /// end is the application's mistake, and an error.
    pub fn charges(
        &self,
        request: &Request,
        visit: &Visit,
        route: Option<&str>,
        given: &[Option<Identity>],
        values: &[Value],
        unix_ms: u64,
    ) -> Result<Charges> {
        let mut is_any_cost_stray = false;
        for value in values {
            match value.check(self.rules.iter().map(|(rule, _)| rule)) {
                Err(_) if value.setting == Setting::Cost => is_any_cost_stray = true,
                result => result?,
            }
        }
        let (scope, mut charges) = (self.scope(route), Charges::default());
        let is_allowed = visit.treatment == Treatment::Allowed;
        for (position, (rule, source)) in self.rules.iter().enumerate() {
            let found = identify(source, request, &visit.client, given);
            let stand_in = || (rule.get_missing()).stand_in(source.kind(), &visit.client.identity);
            let identity = found.or_else(stand_in);
            let charge =
                identity.map(|it| Charge::new(it, rule.clone(), scope.clone()).at(position));
            let has_bad_cost = |charge: &Charge| {
                let cost = charge.value(Setting::Cost, values);
                cost.is_some_and(|cost| setting::count("cost", cost).is_err())
                    || is_any_cost_stray && !rule.is_concurrent()
            };
            let (charge, refusal) = match charge {
                Some(charge) if is_allowed => (Some(charge), None),
                Some(charge) if has_bad_cost(&charge) => (None, Some(Origin::Cost)),
                Some(charge) => (charge.with_values(values, unix_ms)?, None),
                None => (
                    None,
                    (rule.get_missing() == Missing::Deny).then_some(Origin::Missing),
                ),
            };
            match (charge, refusal) {
                (Some(charge), _) => charges.join(charge),
                (_, Some(origin)) if !rule.is_shadow() => charges.refuse(rule, position, origin),
                _ => charges.left_out.push(rule.clone()),
            }
        }
        Ok(if is_allowed {
            charges.only_bans()
        } else {
            charges
        })
    }
}

fn identify(
    source: &Source,
    request: &Request,
    client: &Client,
    given: &[Option<Identity>],
) -> Option<Identity> {
    match source {
        Source::Ip => Some(client.identity.clone()),
        Source::Path => Some(Identity::path(request.path.decoded())),
        Source::Header { kind } => {
            let value = request.lines(source.header_name()?).next()?;
            (!value.trim_ascii().is_empty()).then(|| Identity::of_header(kind, value))
        }
        Source::Given { index, .. } => given.get(*index)?.clone(),
    }
}
