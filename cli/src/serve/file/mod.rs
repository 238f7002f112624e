//! The rules file. Every fault in it is reported with its line.

mod fields;
mod layer;
mod limit;
mod startup;

use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, anyhow};
use toml::de::DeTable;

use fields::{Fault, Fields};
use layer::LayerSettings;
pub use limit::{By, Limit};
pub use startup::Startup;

pub struct RulesFile {
    pub startup: Startup,
    pub layer: LayerSettings,
    pub limits: Vec<Limit>,
}

impl RulesFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::load(path, None)
    }

    /// Also refuses a change to what a running gateway can't change.
    pub fn read_again(path: &Path, running: &Startup) -> anyhow::Result<Self> {
        Self::load(path, Some(running))
    }

    fn load(path: &Path, running: Option<&Startup>) -> anyhow::Result<Self> {
        let name = path.display();
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
        // The line itself is not shown, since it may have a password.
        Self::parse(&text, running).map_err(|Fault { offset, cause }| {
            let breaks = text.bytes().take(offset).filter(|byte| *byte == b'\n');
            anyhow!("{name}, line {}: {cause}", breaks.count() + 1)
        })
    }

    fn parse(text: &str, running: Option<&Startup>) -> fields::Result<Self> {
        let table = DeTable::parse(text).map_err(|error| Fault {
            offset: error.span().map_or(0, |span| span.start),
            cause: format!("bad TOML: {}", error.message()),
        })?;
        let known = top_fields();
        let fields = Fields::new(table.get_ref(), 0, &known, |name| {
            match limit::FIELDS.contains(&name) {
                true => format!("{name} belongs under a [[limit]]"),
                false => unknown(name, &known),
            }
        })?;
        let startup = Startup::read(&fields)?;
        if let Some(name) = running.and_then(|running| running.difference(&startup)) {
            let cause = format!("a change of {name} needs a restart");
            return Err(fields.fault(name, cause));
        }
        let layer = LayerSettings::read(&fields)?;
        let on_error = fields.parse("on_error")?.unwrap_or_default();
        let mut limits = Vec::new();
        for entry in fields.get("limit").iter().flat_map(|list| list.entries()) {
            let fields = entry.table(limit::FIELDS, |name| match known.contains(&name) {
                true => format!("{name} belongs above the first [[limit]]"),
                false => unknown(name, limit::FIELDS),
            })?;
            limits.push(Limit::read(&fields, on_error, &limits)?);
        }
        // A failed deployment can leave an empty file, which must not switch the limits off.
        if limits.is_empty() && startup.server.is_none() {
            let cause = "the file has no [[limit]], and no server's url to export metrics from";
            return Err(fields.fault("limit", cause));
        }
        Ok(Self {
            startup,
            layer,
            limits,
        })
    }
}

fn top_fields() -> Vec<&'static str> {
    [startup::FIELDS, layer::FIELDS, &["on_error", "limit"]].concat()
}

fn unknown(name: &str, known: &[&str]) -> String {
    format!("unknown field {name:?}: expected {}", known.join(", "))
}

/// What `rl serve --check` shows.
impl fmt::Display for RulesFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.startup)?;
        if self.limits.is_empty() {
            writeln!(f, "no limits: every check is allowed")?;
        }
        self.limits.iter().try_for_each(|it| writeln!(f, "{it}"))
    }
}
