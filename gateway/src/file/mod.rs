//! The rules file. Every fault in it is reported with its line.

mod callers;
mod conflict;
mod document;
mod identities;
mod inputs;
mod jwt;
mod limit;
mod startup;
mod value;

use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, anyhow};
use rl_client_core::guard::Exempt;
use rl_client_core::{Headers, Rule};
use serde::Deserialize;
use toml::Spanned;

use crate::limits::Limit;
use crate::{envoy, token};
pub use callers::{Callers, Standing};
pub use inputs::{Inputs, Version};
pub use startup::{Startup, address};
pub use value::{Fault, List, Result, Text};

/// The file as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    listen: Option<Text>,
    url: Option<Text>,
    prefix: Option<Text>,
    deadline: Option<Text>,
    on_error: Option<Text>,
    trusted_proxies: Option<List>,
    trusted_hops: Option<Text>,
    address_header: Option<Text>,
    ipv6_prefix: Option<Text>,
    deny: Option<List>,
    allow: Option<List>,
    exempt: Option<List>,
    headers: Option<Text>,
    #[serde(default)]
    identities: identities::Tables,
    jwt: Option<jwt::Table>,
    envoy: Option<Spanned<envoy::Table>>,
    #[serde(default)]
    limit: Vec<Spanned<limit::Table>>,
}

pub struct RulesFile {
    pub startup: Startup,
    pub callers: Callers,
    pub exempt: Exempt,
    pub headers: Headers,
    pub jwt: Option<token::Settings>,
    pub limits: Vec<Limit>,
    pub envoy: Option<envoy::Config>,
}

impl RulesFile {
    /// Also refuses a change to what the `running` gateway can't change. The inputs are those that
    /// were read, or were to be.
    pub fn read(path: &Path, running: Option<&Self>) -> (anyhow::Result<Self>, Inputs) {
        let (name, mut inputs) = (path.display(), Inputs::new(path));
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {name}"));
        let file = text.and_then(|text| {
            // The line itself is not shown, since it may have a password.
            Self::parse(&text, running, &mut inputs).map_err(|Fault { offset, cause }| {
                let Some(offset) = offset else {
                    return anyhow!("{name}: {cause}");
                };
                let breaks = text.bytes().take(offset).filter(|byte| *byte == b'\n');
                anyhow!("{name}, line {}: {cause}", breaks.count() + 1)
            })
        });
        (file, inputs)
    }

    fn parse(text: &str, running: Option<&Self>, inputs: &mut Inputs) -> Result<Self> {
        let written: Written = document::read(text)?;
        let startup = Startup::read(&written, running.map(|it| &it.startup))?;
        let callers = Callers::read(&written)?;
        let mut exempt = Exempt::default();
        for text in value::entries(&written.exempt) {
            if text.as_str().contains(['{', '}']) {
                return Err(
                    text.fault("exempt takes no {parameter}: give exact paths, or end one in *")
                );
            }
            text.read(|path| exempt.add(path))?;
        }
        let headers = value::optional(&written.headers)?.unwrap_or_default();
        let jwt = written
            .jwt
            .as_ref()
            .map(|table| jwt::read(table, inputs))
            .transpose()?;
        let on_error = value::optional(&written.on_error)?.unwrap_or_default();
        let limits = limit::read(&written, on_error, &exempt)?;
        let needs_addresses =
            !limits.is_empty() || (written.deny.is_some() && written.envoy.is_none());
        if needs_addresses && !startup.listen.ip().to_canonical().is_loopback() {
            callers::require_trust(&written)?;
        }
        let running_envoy = running.and_then(|it| it.envoy.as_ref());
        let envoy = (written.envoy.as_ref())
            .map(|table| envoy::Config::read(table.get_ref(), on_error, running_envoy, inputs))
            .transpose()?;
        // A failed deployment can leave an empty file, which must not switch the limits off.
        if limits.is_empty() && envoy.is_none() && (written.url.is_none() || startup.is_memory()) {
            let cause = "the file has no [[limit]], and no server's url to export metrics from";
            return Err(Fault::elsewhere(cause));
        }
        let grpc_address = |envoy: &Option<envoy::Config>| envoy.as_ref().map(|it| it.listen);
        if running.is_some_and(|running| grpc_address(&running.envoy) != grpc_address(&envoy)) {
            let cause = "adding or removing [envoy], or a change of its listen, needs a restart";
            return Err(Fault::elsewhere(cause));
        }
        Ok(Self {
            startup,
            callers,
            exempt,
            headers,
            jwt,
            limits,
            envoy,
        })
    }

    pub fn count_limits(&self) -> usize {
        self.limits.len() + self.envoy.as_ref().map_or(0, envoy::Config::count_limits)
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        let of_limits = self.limits.iter().flat_map(Limit::rules);
        of_limits.chain(self.envoy.iter().flat_map(envoy::Config::rules))
    }
}

/// What `rl serve --check` shows.
impl fmt::Display for RulesFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Startup { listen, .. } = self.startup;
        writeln!(
            f,
            "listens on {listen}, and counts {}",
            self.startup.place()
        )?;
        if self.limits.is_empty() && self.envoy.is_none() {
            writeln!(f, "no limits: every check is allowed")?;
        }
        self.limits.iter().try_for_each(|it| writeln!(f, "{it}"))?;
        self.envoy.iter().try_for_each(|it| write!(f, "{it}"))
    }
}
