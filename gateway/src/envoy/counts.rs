//! The metrics of the files' domains and nodes. No label comes from a request.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use prometheus::proto::MetricFamily;
use prometheus::{IntCounterVec, Opts, Registry};
use rl_client_core::{Origin, Verdict};

use crate::metrics::register;

/// The node of the descriptors that bring a limit of their own.
const OWN_LIMIT: &str = "(own limit)";

/// A limit's outcome is the last of these that any of its rules has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Allowed,
    ShadowDenied,
    Denied,
    Degraded,
}

const OUTCOMES: [&str; 4] = ["allowed", "shadow_denied", "denied", "degraded"];

#[derive(Clone, Copy)]
pub enum ReceiptUse {
    Settled,
    Released,
    Invalid,
    /// Envoy had cancelled the call, so the gateway freed its slots.
    Abandoned,
}

const RECEIPT_USES: [&str; 4] = ["settled", "released", "invalid", "abandoned"];

#[derive(Default)]
pub struct NodeCounts {
    outcomes: [AtomicU64; OUTCOMES.len()],
    near_limit: AtomicU64,
}

impl NodeCounts {
    pub fn record(&self, outcome: Outcome) {
        self.outcomes[outcome as usize].fetch_add(1, Relaxed);
    }

    /// Counts what the rules of one limit said together.
    pub fn record_verdicts<'a>(&self, verdicts: impl Iterator<Item = &'a Verdict>) {
        let (mut outcome, mut is_near) = (None, false);
        for verdict in verdicts.filter(|it| it.origin != Origin::Skipped) {
            let figures = &verdict.figures;
            outcome = outcome.max(Some(match figures.allowed {
                _ if verdict.degraded() => Outcome::Degraded,
                true => Outcome::Allowed,
                false if verdict.refuses() => Outcome::Denied,
                false => Outcome::ShadowDenied,
            }));
            is_near |= figures.remaining.saturating_mul(5) < figures.limit;
        }
        outcome.into_iter().for_each(|it| self.record(it));
        if is_near && outcome == Some(Outcome::Allowed) {
            self.near_limit.fetch_add(1, Relaxed);
        }
    }
}

/// A reload shares these counters with the files that it replaces, so no count is lost.
#[derive(Default)]
pub struct DomainCounts {
    nodes: HashMap<String, Arc<NodeCounts>>,
    pub own_limit: Arc<NodeCounts>,
    unmatched: Arc<AtomicU64>,
}

impl DomainCounts {
    pub fn after(earlier: Option<&Self>) -> Self {
        earlier.map_or_else(Self::default, |earlier| Self {
            nodes: HashMap::default(),
            own_limit: Arc::clone(&earlier.own_limit),
            unmatched: Arc::clone(&earlier.unmatched),
        })
    }

    pub fn add(&mut self, node: &str, earlier: Option<&Self>) -> Arc<NodeCounts> {
        let continued = || (earlier.and_then(|it| it.nodes.get(node)).cloned()).unwrap_or_default();
        Arc::clone(self.nodes.entry(node.into()).or_insert_with(continued))
    }

    pub fn record_unmatched(&self) {
        self.unmatched.fetch_add(1, Relaxed);
    }
}

/// What belongs to no domain.
#[derive(Default)]
pub struct Totals {
    of_unknown_domains: AtomicU64,
    receipts: [AtomicU64; RECEIPT_USES.len()],
}

impl Totals {
    pub fn record_unknown_domain(&self) {
        self.of_unknown_domains.fetch_add(1, Relaxed);
    }

    pub fn record_receipt(&self, how: ReceiptUse) {
        self.receipts[how as usize].fetch_add(1, Relaxed);
    }
}

pub fn families<'a>(
    totals: &Totals,
    domains: impl Iterator<Item = (&'a str, &'a DomainCounts)>,
) -> Vec<MetricFamily> {
    let registry = Registry::new();
    let family = |name: &str, labels: &[&str], help: &str| {
        let counters = IntCounterVec::new(Opts::new(name, help).namespace("rl_envoy"), labels);
        let counters = register(&registry, counters);
        move |values: &[&str], count: &AtomicU64| {
            (counters.with_label_values(values)).inc_by(count.load(Relaxed));
        }
    };
    let help = "What each node said. It is degraded when Redis didn't answer.";
    let decisions = family("decisions_total", &["domain", "node", "outcome"], help);
    let help = "Allowed hits that left less than a fifth of a limit.";
    let near_limit = family("near_limit_total", &["domain", "node"], help);
    let help = "Descriptors that reached no node. The domain is empty if it is unknown.";
    let unmatched = family("unmatched_total", &["domain"], help);
    let receipts = family("receipts_total", &["result"], "What became of receipts.");

    for (domain, counts) in domains {
        let nodes = counts.nodes.iter().map(|(node, it)| (node.as_str(), it));
        for (node, counts) in nodes.chain([(OWN_LIMIT, &counts.own_limit)]) {
            for (outcome, count) in OUTCOMES.iter().zip(&counts.outcomes) {
                decisions(&[domain, node, outcome], count);
            }
            near_limit(&[domain, node], &counts.near_limit);
        }
        unmatched(&[domain], &counts.unmatched);
    }
    unmatched(&[""], &totals.of_unknown_domains);
    for (result, count) in RECEIPT_USES.iter().zip(&totals.receipts) {
        receipts(&[result], count);
    }
    registry.gather()
}
