//! `/metrics`. Labels come from the rules file and the list of servers, never from a request.

mod missing;
mod nodes;
mod rules;

use std::time::{Duration, Instant};

use bytes::Bytes;
use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts};
use prometheus::{Registry, TextEncoder};
use redis_rl::Limiter;
use rl_client_core::Decision;
use rl_client_core::url::StoreUrl;
use tokio::sync::Mutex;

pub use missing::MissingCounts;
use nodes::Nodes;
pub use rules::RuleCounts;

/// The upper bounds of the latency histogram, in seconds.
const BOUNDS: [f64; 12] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0,
];

/// How a check ended.
#[derive(Clone, Copy)]
pub enum Answer {
    Allowed,
    Denied,
    /// Refused only because Redis didn't answer.
    Unavailable,
    /// Exempt, or matched by no limit.
    Unlimited,
    Invalid,
    /// From a `deny` network.
    Forbidden,
}

impl Answer {
    /// In the order of the variants.
    const LABELS: [&str; 6] = [
        "allowed",
        "denied",
        "unavailable",
        "unlimited",
        "invalid",
        "forbidden",
    ];

    pub fn of(decision: &Decision) -> Self {
        if decision.allowed() {
            Self::Allowed
        } else if decision.refusal().is_some_and(|it| it.status == 503) {
            Self::Unavailable
        } else {
            Self::Denied
        }
    }
}

pub struct Metrics {
    pub registry: Registry,
    answers: [IntCounter; Answer::LABELS.len()],
    latency: Histogram,
    decisions: IntCounterVec,
    missing: IntCounterVec,
    pub tokens: TokenCounts,
    reload_succeeded: IntGauge,
    /// `None` for `memory://`.
    nodes: Option<Nodes>,
    /// The last page, and when it was finished.
    page: Mutex<(Bytes, Instant)>,
}

pub struct TokenCounts {
    pub verified: IntCounter,
    pub cached: IntCounter,
    pub rejected: IntCounter,
    pub keys: IntGauge,
}

impl TokenCounts {
    fn new(registry: &Registry) -> Self {
        let help = "Tokens, by whether they were verified, found in the cache or rejected.";
        let all = counters(registry, "rl_gateway_tokens_total", help, &["result"]);
        let help = "The keys that tokens are verified with.";
        Self {
            verified: all.with_label_values(&["verified"]),
            cached: all.with_label_values(&["cached"]),
            rejected: all.with_label_values(&["rejected"]),
            keys: register(registry, IntGauge::new("rl_gateway_token_keys", help)),
        }
    }
}

impl Metrics {
    pub fn new(store: &StoreUrl) -> Self {
        let registry = Registry::new();
        let answers = counters(
            &registry,
            "rl_gateway_checks_total",
            "Checks, by result.",
            &["result"],
        );
        let help = "What each rule said. It is degraded when Redis didn't answer.";
        let labels = ["rule", "scope", "shadow", "outcome"];
        let decisions = counters(&registry, "rl_gateway_decisions_total", help, &labels);
        let help = "Requests that a limit matched, and that lacked its identity.";
        let missing = counters(
            &registry,
            "rl_gateway_missing_identity_total",
            help,
            &["limit", "by"],
        );
        let name = "rl_gateway_check_duration_seconds";
        let latency = HistogramOpts::new(name, "The time to decide a check.");
        let help = "0 if the rules file was refused when it was last read.";
        let reload_succeeded = IntGauge::new("rl_gateway_last_reload_successful", help);
        let reload_succeeded = register(&registry, reload_succeeded);
        reload_succeeded.set(1);
        Self {
            answers: Answer::LABELS.map(|label| answers.with_label_values(&[label])),
            latency: register(
                &registry,
                Histogram::with_opts(latency.buckets(BOUNDS.into())),
            ),
            decisions,
            missing,
            tokens: TokenCounts::new(&registry),
            reload_succeeded,
            nodes: Nodes::of(store),
            page: Mutex::new((Bytes::new(), Instant::now())),
            registry,
        }
    }

    pub fn record_check(&self, answer: Answer, took: Duration) {
        self.answers[answer as usize].inc();
        self.latency.observe(took.as_secs_f64());
    }

    pub fn record_reload(&self, succeeded: bool) {
        self.reload_succeeded.set(succeeded.into());
    }

    pub fn checks(&self, answer: Answer) -> u64 {
        self.answers[answer as usize].get()
    }

    /// Scrapes that overlap share one page, so that they can't multiply the connections to Redis.
    pub async fn page(&self, limiter: &Limiter) -> Bytes {
        let asked = Instant::now();
        let mut page = self.page.lock().await;
        if page.1 <= asked {
            let mut families = match &self.nodes {
                Some(nodes) => nodes.families(limiter).await,
                None => Vec::new(),
            };
            // With tens of thousands of limits this takes a second, for which no check may wait.
            let text = tokio::task::block_in_place(move || {
                families.extend(self.registry.gather());
                TextEncoder.encode_to_string(&families)
            });
            *page = (text.expect(WELL_NAMED).into(), Instant::now());
        }
        page.0.clone()
    }
}

pub const WELL_NAMED: &str = "the metrics have fixed and valid names";

fn counters(registry: &Registry, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register(registry, IntCounterVec::new(Opts::new(name, help), labels))
}

pub fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> M {
    let metric = metric.expect(WELL_NAMED);
    (registry.register(Box::new(metric.clone()))).expect(WELL_NAMED);
    metric
}
