//! What a running gateway holds, and the part of it that a reload replaces.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Instant;

use anyhow::Result;
use bytes::Bytes;
use http::request::Parts;
use http::{Response, StatusCode};
use redis_rl::Limiter;

use super::check::Check;
use super::file::{RulesFile, Startup};
use super::layers::Layers;
use super::metrics::{Answer, Exposition, Nodes, RuleCounts, Totals};
use super::server::text;

pub struct Gateway {
    startup: Startup,
    /// It outlasts a reload, and so do the counts in its memory store.
    limiter: Limiter,
    rules: RwLock<Arc<LoadedRules>>,
    totals: Totals,
    nodes: Nodes,
}

struct LoadedRules {
    layers: Layers,
    counts: RuleCounts,
}

impl LoadedRules {
    fn new(file: &RulesFile, limiter: &Limiter, earlier: &RuleCounts) -> Result<Arc<Self>> {
        let rules = file.limits.iter().flat_map(|limit| limit.rules.iter());
        Ok(Arc::new(Self {
            layers: Layers::new(file, limiter)?,
            counts: earlier.continued_for(rules),
        }))
    }
}

impl Gateway {
    pub fn start(file: RulesFile) -> Result<Self> {
        let limiter = file.startup.open()?;
        let rules = LoadedRules::new(&file, &limiter, &RuleCounts::default())?;
        Ok(Self {
            startup: file.startup,
            limiter,
            rules: RwLock::new(rules),
            totals: Totals::default(),
            nodes: Nodes::default(),
        })
    }

    /// Checks in flight finish under the rules that they began with.
    pub fn reload(&self, path: &Path) {
        let outcome = RulesFile::read_again(path, &self.startup).and_then(|file| {
            let rules = LoadedRules::new(&file, &self.limiter, &self.rules().counts)?;
            *self.rules.write().unwrap_or_else(PoisonError::into_inner) = rules;
            Ok(file.limits.len())
        });
        self.totals.record_reload(outcome.is_ok());
        match outcome {
            Ok(limits) => tracing::info!(limits, "reloaded {}", path.display()),
            Err(error) => tracing::error!("keeping the running rules: {error:#}"),
        }
    }

    pub async fn check(&self, request: Parts, peer: SocketAddr) -> Response<Bytes> {
        let start = Instant::now();
        let (answer, response) = self.decide(request, peer).await;
        self.totals.record_check(answer, start.elapsed());
        response
    }

    async fn decide(&self, request: Parts, peer: SocketAddr) -> (Answer, Response<Bytes>) {
        let rules = self.rules();
        let mut check = match Check::read(request, peer, rules.layers.needs) {
            Ok(check) => check,
            Err(fault) => {
                // nginx shows a caller only a 500, and logs only the status.
                if self.totals.checks(Answer::Invalid) == 0 {
                    tracing::warn!(%peer, "refusing a check: {fault}");
                }
                let response = text(StatusCode::BAD_REQUEST, fault + "\n");
                return (Answer::Invalid, response);
            }
        };
        if let Some(layer) = rules.layers.for_request(&mut check.request)
            && let Some(decision) = layer.decide(&check.request).await
        {
            rules.counts.record(&decision);
            return (Answer::of(&decision), check.response(layer, &decision));
        }
        (Answer::Unlimited, Response::default())
    }

    pub async fn metrics(&self) -> String {
        let mut page = Exposition::default();
        self.totals.write(&mut page);
        self.rules().counts.write(&mut page);
        if let Some(server) = &self.startup.server {
            self.nodes.write(&mut page, &self.limiter, server).await;
        }
        page.into_text()
    }

    fn rules(&self) -> Arc<LoadedRules> {
        Arc::clone(&self.rules.read().unwrap_or_else(PoisonError::into_inner))
    }
}
