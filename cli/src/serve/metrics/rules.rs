//! What each rule of the file has said.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use redis_rl::{Decision, Outcome, Rule};

use super::Exposition;

const OUTCOMES: [Outcome; 3] = [Outcome::Allowed, Outcome::Denied, Outcome::Degraded];

#[derive(Default)]
pub struct RuleCounts(Vec<Series>);

struct Series {
    /// The first rule of the file with these labels.
    rule: Rule,
    counts: Arc<[AtomicU64; OUTCOMES.len()]>,
}

impl RuleCounts {
    /// Counts for these rules. Those that were counted before go on where they were.
    pub fn continued_for<'a>(&self, rules: impl Iterator<Item = &'a Rule>) -> Self {
        let mut next = Self::default();
        for rule in rules {
            if next.find(rule).is_none() {
                let earlier = self.find(rule).map(|series| Arc::clone(&series.counts));
                let (rule, counts) = (rule.clone(), earlier.unwrap_or_default());
                next.0.push(Series { rule, counts });
            }
        }
        next
    }

    pub fn record(&self, decision: &Decision) {
        for part in decision.rules() {
            let outcome = OUTCOMES.iter().position(|it| *it == part.outcome());
            if let Some((series, outcome)) = self.find(part.rule()).zip(outcome) {
                series.counts[outcome].fetch_add(1, Relaxed);
            }
        }
    }

    pub fn write(&self, page: &mut Exposition) {
        let help = "What each rule said. It is degraded when Redis didn't answer.";
        page.metric("rl_gateway_decisions_total", "counter", help);
        for Series { rule, counts } in &self.0 {
            let shadow = rule.is_shadow().to_string();
            for (outcome, count) in OUTCOMES.iter().zip(counts.iter()) {
                let labels = [
                    ("rule", rule.label()),
                    ("scope", rule.get_scope().unwrap_or_default()),
                    ("shadow", &shadow),
                    ("outcome", outcome.as_str()),
                ];
                page.sample(&labels, count.load(Relaxed));
            }
        }
    }

    fn find(&self, rule: &Rule) -> Option<&Series> {
        self.0.iter().find(|series| {
            series.rule.label() == rule.label()
                && series.rule.get_scope() == rule.get_scope()
                && series.rule.is_shadow() == rule.is_shadow()
        })
    }
}
