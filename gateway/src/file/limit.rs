//! Reads each `[[limit]]`, and refuses one that could never do what it says.

use std::collections::BTreeMap;

use rl_client_core::guard::{Exempt, Path};
use rl_client_core::{OnError, Rules};
use serde::Deserialize;
use toml::Spanned;

use super::conflict::conflict;
use super::identities::Identities;
use super::value::{entries, optional};
use super::{Fault, List, Result, Text, Written};
use crate::limits::{By, Limit, Part, Plans, Policy, Prefixes, Source};
use crate::matching::{Condition, Methods};

/// A limit as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "the lines under a [[limit]]")]
pub(super) struct Table {
    policy: Option<List>,
    path: Option<Text>,
    host: Option<Text>,
    methods: Option<List>,
    by: Option<List>,
    missing: Option<Text>,
    plan: Option<Text>,
    #[serde(default)]
    plans: BTreeMap<String, List>,
    ipv4_prefix: Option<Text>,
    ipv6_prefix: Option<Text>,
    on_error: Option<Text>,
}

pub(super) fn read(written: &Written, on_error: OnError, exempt: &Exempt) -> Result<Vec<Limit>> {
    let identities = Identities::read(written)?;
    let mut limits = Vec::<Limit>::new();
    for place in &written.limit {
        let (table, no_policy) = (place.get_ref(), || no_policy(place));
        let policy = table.policy.as_ref().ok_or_else(no_policy)?;
        let limit = table.limit(policy, &identities, on_error)?;
        let is_exempt = |path: &&Text| exempt.contains(Path::Encoded(path.as_str().as_bytes()));
        if let Some(path) = table.path.as_ref().filter(is_exempt) {
            return Err(path.fault("this limit would never apply, because exempt has its path"));
        }
        if let Some(cause) = limits.iter().find_map(|first| conflict(first, &limit)) {
            return Err(policy.fault(cause));
        }
        limits.push(limit);
    }
    Ok(limits)
}

fn no_policy(place: &Spanned<Table>) -> Fault {
    Fault::at(
        place,
        "this limit has no policy, such as policy = \"100/minute\"",
    )
}

impl Table {
    fn limit(&self, policy: &List, identities: &Identities, on_error: OnError) -> Result<Limit> {
        let condition = self.condition()?;
        let by = self.by(identities, &condition)?;
        let on_error = optional(&self.on_error)?.unwrap_or(on_error);
        let read = |list| read_policy(list, condition.scope(), on_error, &by);
        let mut by_name = BTreeMap::new();
        for (name, list) in &self.plans {
            by_name.insert(name.clone(), read(list)?);
        }
        let plans = match (&self.plan, self.plans.values().next()) {
            (None, None) => None,
            (None, Some(first)) => {
                return Err(first.fault("plans needs the plan's source, like plan = \"jwt:plan\""));
            }
            (Some(text), None) => {
                return Err(
                    text.fault("plan needs policies, like plans = { pro = \"api=900/day\" }")
                );
            }
            (Some(text), Some(_)) => {
                let source = identities.plan(text, condition.path.as_ref())?;
                if source.is_claim() && !by.sources().any(Source::is_claim) {
                    return Err(text.fault(
                        "a limit whose plan is a claim must count by a claim, like by = \"jwt:org\": \
                         otherwise an expired token puts a large customer's count under the free limit",
                    ));
                }
                Some(Plans { source, by_name })
            }
        };
        let limit = Limit {
            policy: read(policy)?,
            condition,
            by,
            plans,
        };
        let has_rules = limit.rules().next().is_some();
        match has_rules {
            true => Ok(limit),
            false => {
                Err(policy.fault("this limit has no rule: to lift limits, use exempt or allow"))
            }
        }
    }

    fn condition(&self) -> Result<Condition> {
        let methods = self.methods.as_ref().map(|list| {
            let names = list.entries().into_iter().map(|it| it.as_str().into());
            Methods::parse(&names.collect::<Vec<_>>()).map_err(|cause| list.fault(cause))
        });
        Ok(Condition {
            methods: methods.transpose()?,
            host: optional(&self.host)?,
            path: optional(&self.path)?,
        })
    }

    fn by(&self, identities: &Identities, condition: &Condition) -> Result<By> {
        let length = |text: &Option<Text>, name, default, most| {
            (text.as_ref()).map_or(Ok(default), |text| text.whole_number(name, 1, most))
        };
        let usual = Prefixes::default();
        let prefixes = Prefixes {
            ipv4: length(&self.ipv4_prefix, "ipv4_prefix", usual.ipv4, 32)?,
            ipv6: length(&self.ipv6_prefix, "ipv6_prefix", usual.ipv6, 128)?,
        };
        let mut parts = Vec::new();
        for text in entries(&self.by) {
            let part = identities.part(&text, condition.path.as_ref(), prefixes)?;
            if parts.contains(&part) {
                return Err(text.fault(format_args!("by has {part} twice")));
            }
            parts.push(part);
        }
        match &self.by {
            Some(list) if parts.is_empty() => return Err(list.fault("by is empty")),
            Some(_) => {}
            None => parts.push(Part::Address),
        }
        if let Some(text) = self.ipv4_prefix.as_ref().or(self.ipv6_prefix.as_ref())
            && !parts.contains(&Part::Network(prefixes))
        {
            return Err(text.fault("a limit's prefixes apply only with by = \"network\""));
        }
        let by = By::new(parts, optional(&self.missing)?.unwrap_or_default());
        match &self.missing {
            Some(text) if by.sources().next().is_none() => {
                Err(text.fault("missing applies only to an identity that a request can lack"))
            }
            _ => Ok(by),
        }
    }
}

/// `None` for `unlimited`. A rule without a name or a scope gets its limit's `scope`.
fn read_policy(
    list: &List,
    scope: Option<String>,
    on_error: OnError,
    by: &By,
) -> Result<Option<Policy>> {
    let entries = list.entries();
    if matches!(&entries[..], [only] if only.as_str().eq_ignore_ascii_case("unlimited")) {
        return Ok(None);
    }
    let mut rules = Vec::new();
    for entry in entries {
        for rule in entry.parse::<Rules>()?.iter() {
            if rule.is_concurrent() {
                return Err(entry.fault(format_args!(
                    "bad rule {:?}: a gateway isn't told when a request ends, so it can't limit \
                     concurrent ones",
                    rule.text()
                )));
            }
            let rule = rule.clone().on_error(on_error);
            let has_own_count = rule.get_name().or(rule.get_scope()).is_some();
            rules.push(match &scope {
                Some(scope) if !has_own_count => rule.scope(scope),
                _ => rule,
            });
        }
    }
    let policy = Rules::new(rules).and_then(|rules| Policy::new(rules, by));
    policy.map(Some).map_err(|error| list.fault(error))
}
