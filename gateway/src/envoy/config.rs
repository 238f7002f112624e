//! `[envoy]` in the rules file, with the files that it names.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use prometheus::proto::MetricFamily;
use rl_client_core::setting::switch;
use rl_client_core::{OnError, Rule};
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;

use super::counts::{self, Totals};
use super::files::{self, Domains};
use super::limit::Defaults;
use super::tls;
use crate::file::{self, Inputs, Text};

/// `[envoy]`, as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    listen: Option<Text>,
    config: Text,
    shadow_mode: Option<Text>,
    tls_cert: Option<Text>,
    tls_key: Option<Text>,
    tls_client_ca: Option<Text>,
}

pub struct Config {
    pub listen: SocketAddr,
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) defaults: Defaults,
    pub(super) domains: Domains,
    pub(super) totals: Arc<Totals>,
}

impl Config {
    /// The metrics of the `running` configuration go on in the new one.
    pub fn read(
        table: &Table,
        on_error: OnError,
        running: Option<&Self>,
        inputs: &mut Inputs,
    ) -> file::Result<Self> {
        let listen = table.listen.as_ref().map(|it| it.read(file::address));
        let shadow = (table.shadow_mode.as_ref()).map(|it| it.read(|it| switch("shadow_mode", it)));
        let defaults = Defaults {
            on_error,
            shadow: shadow.unwrap_or(Ok(false))?,
        };
        let tls = match (&table.tls_cert, &table.tls_key, &table.tls_client_ca) {
            (None, None, None) => None,
            (Some(cert), Some(key), ca) => Some(tls::acceptor(cert, key, ca.as_ref(), inputs)?),
            (Some(given), ..) | (_, Some(given), _) | (.., Some(given)) => {
                return Err(given.fault("TLS needs both tls_cert and tls_key"));
            }
        };
        let earlier = running.map(|running| &running.domains);
        Ok(Self {
            listen: listen.unwrap_or(Ok((Ipv4Addr::LOCALHOST, 8081).into()))?,
            tls,
            defaults,
            domains: files::read(&table.config, defaults, earlier, inputs)?,
            totals: running.map_or_else(Arc::default, |running| Arc::clone(&running.totals)),
        })
    }

    pub fn count_limits(&self) -> usize {
        self.domains.values().map(|it| it.limits.len()).sum()
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        let limits = self.domains.values().flat_map(|domain| &domain.limits);
        let rules = limits.filter_map(|(_, limit)| limit.kind.rules());
        rules.flat_map(|rules| rules.iter())
    }

    pub fn families(&self) -> Vec<MetricFamily> {
        let domains = self.domains.iter();
        counts::families(
            &self.totals,
            domains.map(|(name, it)| (&**name, &it.counts)),
        )
    }
}

/// What `rl serve --check` shows.
impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = self.tls.as_ref().map_or("", |_| ", with TLS");
        writeln!(f, "answers Envoy on {}{how}", self.listen)?;
        for (name, domain) in &self.domains {
            for (node, limit) in &domain.limits {
                match limit.kind.rules() {
                    Some(rules) => writeln!(f, "{name} {node}: {rules}")?,
                    None => writeln!(f, "{name} {node}: unlimited")?,
                }
            }
        }
        Ok(())
    }
}
