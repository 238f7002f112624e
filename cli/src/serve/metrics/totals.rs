//! The gateway's figures over all its rules.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use redis_rl::Decision;

use super::Exposition;

/// The upper bounds of the latency histogram, in microseconds.
const BOUNDS: [u32; 12] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000,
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
}

impl Answer {
    const LABELS: [(Self, &str); 5] = [
        (Self::Allowed, "allowed"),
        (Self::Denied, "denied"),
        (Self::Unavailable, "unavailable"),
        (Self::Unlimited, "unlimited"),
        (Self::Invalid, "invalid"),
    ];

    pub fn of(decision: &Decision) -> Self {
        if decision.allowed() {
            Self::Allowed
        } else if decision.refused_by_outage() {
            Self::Unavailable
        } else {
            Self::Denied
        }
    }
}

#[derive(Default)]
pub struct Totals {
    answers: [AtomicU64; Answer::LABELS.len()],
    /// The checks between each bound and the one before, and then those beyond all.
    latencies: [AtomicU64; BOUNDS.len() + 1],
    nanoseconds: AtomicU64,
    reload_failed: AtomicBool,
}

impl Totals {
    pub fn record_check(&self, answer: Answer, took: Duration) {
        let nanoseconds = took.as_nanos() as u64;
        let bucket = BOUNDS.partition_point(|bound| u64::from(*bound) * 1000 < nanoseconds);
        self.answers[answer as usize].fetch_add(1, Relaxed);
        self.latencies[bucket].fetch_add(1, Relaxed);
        self.nanoseconds.fetch_add(nanoseconds, Relaxed);
    }

    pub fn record_reload(&self, succeeded: bool) {
        self.reload_failed.store(!succeeded, Relaxed);
    }

    pub fn checks(&self, answer: Answer) -> u64 {
        self.answers[answer as usize].load(Relaxed)
    }

    pub fn write(&self, page: &mut Exposition) {
        page.metric("rl_gateway_checks_total", "counter", "Checks, by result.");
        for (answer, label) in Answer::LABELS {
            page.sample(&[("result", label)], self.checks(answer));
        }

        let help = "The time to decide a check.";
        page.metric("rl_gateway_check_duration_seconds", "histogram", help);
        let bounds = BOUNDS.iter().map(|us| (f64::from(*us) / 1e6).to_string());
        let mut count = 0;
        for (bound, checks) in bounds.chain(["+Inf".into()]).zip(&self.latencies) {
            count += checks.load(Relaxed);
            page.histogram_sample("_bucket", &[("le", &bound)], count);
        }
        page.histogram_sample("_sum", &[], self.nanoseconds.load(Relaxed) as f64 / 1e9);
        page.histogram_sample("_count", &[], count);

        let help = "0 if the rules file was refused when it was last read.";
        page.metric("rl_gateway_last_reload_successful", "gauge", help);
        page.sample(&[], u8::from(!self.reload_failed.load(Relaxed)));
    }
}
