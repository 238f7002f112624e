//! One `[[limit]]`: which requests, by which identity, under which rules.

use std::fmt;
use std::str::FromStr;

use http::HeaderName;
use http::header::HOST;
use redis_rl::layer::Missing;
use redis_rl::{OnError, Rules};
use rl_core::policy::{self, Policy};

use super::fields::{Field, Fields, Result};
use crate::serve::matching::{Condition, Methods};

pub const FIELDS: &[&str] = &[
    "policy", "path", "host", "methods", "by", "missing", "on_error",
];

pub struct Limit {
    pub condition: Condition,
    pub by: By,
    /// With their scopes and their outage policy.
    pub rules: Rules,
    on_error: OnError,
}

#[derive(PartialEq)]
pub enum By {
    Address,
    Header { name: HeaderName, missing: Missing },
}

impl Limit {
    pub(super) fn read(fields: &Fields, on_error: OnError, earlier: &[Self]) -> Result<Self> {
        let methods = fields
            .get("methods")
            .map(|field| Methods::parse(&field.texts()?).map_err(|cause| field.fault(cause)));
        let condition = Condition {
            methods: methods.transpose()?,
            host: fields.parse("host")?,
            path: fields.parse("path")?,
        };
        let mut by = fields.parse("by")?.unwrap_or(By::Address);
        match (&mut by, fields.get("missing")) {
            (_, None) => {}
            (By::Header { missing, .. }, Some(field)) => *missing = field.read(parse_missing)?,
            (By::Address, Some(field)) => {
                return Err(field.fault("missing applies only to a limit by a header"));
            }
        }
        let on_error = fields.parse("on_error")?.unwrap_or(on_error);
        let Some(policy) = fields.get("policy") else {
            let cause = "this limit has no policy, such as policy = \"100/minute\"";
            return Err(fields.fault("policy", cause));
        };
        let limit = Self {
            rules: rules(policy, condition.scope(), on_error)?,
            condition,
            by,
            on_error,
        };
        match earlier.iter().find_map(|first| first.conflict(&limit)) {
            Some(cause) => Err(policy.fault(cause)),
            None => Ok(limit),
        }
    }

    /// Finds a setting that could never apply. A count that a request meets twice is charged once,
    /// at the higher cost, and otherwise as the rule with the lower limit says, or else the first.
    fn conflict(&self, later: &Self) -> Option<String> {
        if self.by != later.by {
            return None;
        }
        let first_covers = self.condition.covers(&later.condition);
        let later_covers = later.condition.covers(&self.condition);
        let mut pairs = (self.parsed_rules())
            .flat_map(|a| later.parsed_rules().map(move |b| (a.clone(), b)))
            .filter(|(a, b)| a.id() == b.id());
        pairs.find_map(|(a, b)| {
            for (is_covered, narrow, wide) in [(first_covers, &b, &a), (later_covers, &a, &b)] {
                if is_covered && is_looser(narrow, wide) {
                    return Some(format!(
                        "{narrow} would never apply, because all its requests also meet {wide}, \
                         and the lower limit and the higher cost hold"
                    ));
                }
            }
            let differs = self.on_error != later.on_error || a.ban_ms != b.ban_ms;
            (first_covers && differs && limit_of(&a) == limit_of(&b)).then(|| {
                format!(
                    "the ban or on_error of {b} would never apply, because an earlier limit \
                     charges that count for all these requests: put this limit first"
                )
            })
        })
    }

    fn parsed_rules(&self) -> impl Iterator<Item = policy::Rule> {
        self.rules.iter().filter_map(|it| it.text().parse().ok())
    }
}

fn limit_of(rule: &policy::Rule) -> u64 {
    rule.call_limit.unwrap_or(rule.limit)
}

fn is_looser(rule: &policy::Rule, other: &policy::Rule) -> bool {
    limit_of(rule) > limit_of(other) || rule.cost.unwrap_or(1) < other.cost.unwrap_or(1)
}

fn rules(policy: Field, scope: Option<String>, on_error: OnError) -> Result<Rules> {
    let mut rules = Vec::new();
    for entry in policy.entries() {
        for rule in entry.read(Rules::from_str)?.iter() {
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
    Rules::new(rules).map_err(|error| policy.fault(error))
}

fn parse_missing(text: &str) -> std::result::Result<Missing, String> {
    match text.to_ascii_lowercase().as_str() {
        "address" => Ok(Missing::Address),
        "shared" => Ok(Missing::Shared),
        "skip" => Ok(Missing::Skip),
        "deny" => Ok(Missing::Deny),
        _ => Err(format!(
            "bad missing {text:?}: expected address, shared, skip or deny"
        )),
    }
}

impl FromStr for By {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let by = match text.split_once(':') {
            None if text.eq_ignore_ascii_case("ip") => Some(Self::Address),
            Some((kind, name)) if kind.trim().eq_ignore_ascii_case("header") => {
                let (name, missing) = (name.trim().parse().ok(), Missing::default());
                name.map(|name| Self::Header { name, missing })
            }
            _ => None,
        };
        if matches!(&by, Some(Self::Header { name, .. }) if name == HOST) {
            let cause = "a check's Host may be the gateway's own: use \"header:X-Forwarded-Host\"";
            return Err(cause.into());
        }
        by.ok_or_else(|| {
            format!("bad by {text:?}: expected \"ip\" or one like \"header:X-API-Key\"")
        })
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requests = self.condition.scope();
        f.write_str(requests.as_deref().unwrap_or("every request"))?;
        // As `rl usage` spells the rules.
        let text = self.rules.to_string();
        let rules = Policy::parse(&text).map_or(text, |policy| policy.to_string());
        match &self.by {
            By::Address => write!(f, " by ip: {rules}"),
            By::Header { name, .. } => write!(f, " by header:{name}: {rules}"),
        }
    }
}
