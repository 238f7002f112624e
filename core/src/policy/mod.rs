//! Policies: lines of rules such as `10/second; paid=50000/month quota`. `docs/policies.md` has
//! the grammar.

mod cache;
mod calendar;
mod id;
mod parse;
mod rule;
mod units;

use std::fmt;
use std::str::FromStr;

pub use cache::Cache;
pub use calendar::Zone;
pub(crate) use calendar::period_end;
pub(crate) use id::{Id, Kind, Shape};
pub use rule::{Algorithm, Rule};
pub use units::parse_duration;

use crate::error::quoted;
use crate::{Error, Result};

/// The most rules in one command.
pub const MAX_RULES: usize = 32;
/// In bytes, as are the next two.
pub const MAX_POLICY: usize = 16 * 1024;
pub const MAX_NAME: usize = 64;
pub const MAX_SCOPE: usize = 256;
/// The highest limit of a `concurrent` rule.
pub const MAX_SLOTS: u64 = 1 << 16;

/// 1 to 32 rules, no two of which share a count.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    rules: Vec<Rule>,
    pub(crate) ids: Vec<Id>,
    /// A hash of the ids, which ties a receipt to these rules.
    pub(crate) digest: u64,
}

impl Policy {
    pub fn parse(text: &str) -> Result<Self> {
        check_size(text.as_bytes())?;
        if let Some(at) = (text.as_bytes().windows(3))
            .position(|w| w[1] == b',' && w[0].is_ascii_digit() && w[2].is_ascii_digit())
        {
            let start = text[..at].rfind([';', ',']).map_or(0, |before| before + 1);
            let rule = text[start..].split(';').next().unwrap_or_default();
            return Err(bad_rule(
                rule.trim(),
                "a comma between digits is ambiguous: write 1000 or 0.5, and ';' between rules",
            ));
        }
        let (mut rules, mut ids, mut digest) = (Vec::new(), Vec::new(), 0);
        for text in text.split([';', ',']).map(str::trim) {
            if text.is_empty() {
                continue;
            }
            if rules.len() == MAX_RULES {
                return Err(too_many_rules());
            }
            let rule = parse::rule(text).map_err(|cause| bad_rule(text, &cause))?;
            let id = Id::of(&rule);
            if ids.contains(&id) {
                return Err(bad_rule(
                    text,
                    "the policy has this rule twice; drop one, or give them different names",
                ));
            }
            digest = xxhash_rust::xxh3::xxh3_64_with_seed(id.bytes(), digest);
            rules.push(rule);
            ids.push(id);
        }
        if rules.is_empty() {
            return Err(Error::invalid(
                "the policy is empty: write a rule such as 100/minute",
            ));
        }
        Ok(Self { rules, ids, digest })
    }

    pub(crate) fn from_bytes(text: &[u8]) -> Result<Self> {
        check_size(text)?;
        Self::parse(str::from_utf8(text).map_err(|_| Error::invalid("a policy must be UTF-8"))?)
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// The rule of a policy that must have just one.
    pub(crate) fn only_rule(&self) -> Result<&Rule> {
        match &self.rules[..] {
            [rule] => Ok(rule),
            _ => Err(bad_rule(&self.to_string(), "give one rule, not several")),
        }
    }
}

impl FromStr for Policy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, rule) in self.rules.iter().enumerate() {
            write!(f, "{}{rule}", if index == 0 { "" } else { "; " })?;
        }
        Ok(())
    }
}

#[inline]
fn check_size(text: &[u8]) -> Result<()> {
    if text.len() > MAX_POLICY {
        return Err(Error::invalid("a policy may have at most 16 KiB"));
    }
    Ok(())
}

#[cold]
pub(crate) fn bad_rule(text: &str, cause: &str) -> Error {
    Error::invalid(format_args!("bad rule {}: {cause}", quoted(text, 120)))
}

#[cold]
pub(crate) fn too_many_rules() -> Error {
    Error::invalid(format_args!("a call may have at most {MAX_RULES} rules"))
}
