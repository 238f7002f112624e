//! `[identities]`, and the `by` and `plan` of a limit, which may use its names.

use std::collections::BTreeMap;

use rl_client_core::{Identity, setting};
use serde::Deserialize;

use super::value::TextOr;
use super::{Result, Text, Written};
use crate::limits::{Part, Prefixes, Source};
use crate::matching::PathPattern;

const RESERVED: [&str; 3] = ["ip", "network", "all"];

/// A named identity as it is written. Its source alone may stand for it.
#[derive(Clone, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a source, or a table with from and secret"
)]
pub(super) struct Table {
    from: Text,
    secret: Option<Text>,
}

pub(super) type Tables = BTreeMap<String, TextOr<Table>>;

pub(super) struct Identities {
    named: BTreeMap<String, Part>,
    has_tokens: bool,
}

impl Identities {
    pub fn read(written: &Written) -> Result<Self> {
        let mut named = BTreeMap::new();
        for (name, entry) in &written.identities {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
            let is_word = !name.is_empty() && name.chars().all(is_allowed);
            if !is_word || RESERVED.contains(&name.as_str()) || name.starts_with("no-") {
                return Err(entry.fault(format_args!(
                    "bad name {name:?}: expected a word like org, other than ip, network, all or no-*"
                )));
            }
            let table = entry.expand(|from| Table { from, secret: None });
            let secret = (table.secret).map(|it| it.read(|text| setting::switch("secret", text)));
            let part = Part::Value {
                kind: name.clone(),
                source: table.from.parse()?,
                is_secret: secret.unwrap_or(Ok(false))?,
            };
            named.insert(name.clone(), part);
        }
        let has_tokens = written.jwt.is_some();
        Ok(Self { named, has_tokens })
    }

    /// One entry of a `by`, in a limit with that path.
    pub fn part(
        &self,
        text: &Text,
        path: Option<&PathPattern>,
        prefixes: Prefixes,
    ) -> Result<Part> {
        let name = text.as_str().to_lowercase();
        match name.as_str() {
            "ip" => return Ok(Part::Address),
            "network" => return Ok(Part::Network(prefixes)),
            "all" => return Ok(Part::All),
            _ => {}
        }
        let source = self.source(text, path, "by", "ip, network, all, ")?;
        if let Some(named) = self.named.get(&name) {
            return Ok(named.clone());
        }
        let kind = source.kind();
        if Identity::new(&kind, "").is_err() {
            return Err(
                text.fault("a key can't hold this claim's name: name it under [identities]")
            );
        }
        Ok(Part::Value {
            is_secret: !matches!(source, Source::Parameter(_) | Source::Claim(_)),
            kind,
            source,
        })
    }

    pub fn plan(&self, text: &Text, path: Option<&PathPattern>) -> Result<Source> {
        self.source(text, path, "plan", "")
    }

    fn source(
        &self,
        text: &Text,
        path: Option<&PathPattern>,
        setting: &str,
        others: &str,
    ) -> Result<Source> {
        let source = match self.named.get(&text.as_str().to_lowercase()) {
            Some(Part::Value { source, .. }) => source.clone(),
            _ if text.as_str().contains(':') => text.parse()?,
            _ => {
                return Err(text.fault(format_args!(
                    "bad {setting} {:?}: expected {others}a name under [identities], or a source \
                     like \"header:X-API-Key\"",
                    text.as_str()
                )));
            }
        };
        match &source {
            Source::Claim(_) if !self.has_tokens => Err(text.fault(format_args!(
                "{source} needs a [jwt] table, to verify the tokens"
            ))),
            Source::Parameter(name) if path.and_then(|it| it.position_of(name)).is_none() => {
                Err(text.fault(format_args!(
                    "{source} needs {{{name}}} in this limit's path"
                )))
            }
            _ => Ok(source),
        }
    }
}
