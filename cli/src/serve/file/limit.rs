//! One `[[limit]]`: which requests, by which identity, under which rules.

use std::fmt;
use std::str::FromStr;

use http::HeaderName;
use redis_rl::layer::Missing;
use redis_rl::{OnError, Rule, Rules};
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
        if let Some(rule) = earlier.iter().find_map(|first| first.overrules(&limit)) {
            return Err(policy.fault(format_args!(
                "the settings of {rule} would never apply, because an earlier limit charges that \
                 count for all these requests: put this limit first"
            )));
        }
        Ok(limit)
    }

    /// A count that a request meets twice is charged once, as the first limit says.
    fn overrules<'a>(&self, later: &'a Self) -> Option<&'a Rule> {
        if self.by != later.by || !self.condition.covers(&later.condition) {
            return None;
        }
        let parsed = |rule: &Rule| rule.text().parse::<policy::Rule>().ok();
        later.rules.iter().find(|rule| {
            let mut pairs = self
                .rules
                .iter()
                .filter_map(|it| parsed(it).zip(parsed(rule)));
            pairs.any(|(a, b)| a.id() == b.id() && (a != b || self.on_error != later.on_error))
        })
    }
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
