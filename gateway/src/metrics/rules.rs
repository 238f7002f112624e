//! What each rule of the file has said.

use foldhash::HashMap;
use prometheus::IntCounter;
use rl_client_core::{Decision, Origin, Rule};

use super::Metrics;

const OUTCOMES: [&str; 3] = ["allowed", "denied", "degraded"];

type ByOutcome = [IntCounter; OUTCOMES.len()];

/// The counts of an enforced rule and of one in shadow.
type ByLabel = HashMap<String, [Option<ByOutcome>; 2]>;

#[derive(Default)]
pub struct RuleCounts {
    by_scope: HashMap<String, ByLabel>,
    /// Not under an empty scope, since comparing empty strings is slow on some processors.
    unscoped: ByLabel,
}

impl RuleCounts {
    /// Counts for these rules. Those that were counted `earlier` go on where they were.
    pub fn new<'a>(
        metrics: &Metrics,
        rules: impl Iterator<Item = &'a Rule>,
        earlier: Option<&Self>,
    ) -> Self {
        let mut counts = Self::default();
        for (scope, label, shadow) in rules.map(labels_of) {
            let series = each_outcome(scope, label, shadow)
                .map(|labels| metrics.decisions.with_label_values(&labels));
            let of_scope = match scope {
                "" => &mut counts.unscoped,
                _ => counts.by_scope.entry(scope.into()).or_default(),
            };
            of_scope.entry(label.into()).or_default()[usize::from(shadow)] = Some(series);
        }
        for (scope, of_scope) in earlier.into_iter().flat_map(Self::scopes) {
            for (label, shadow) in of_scope.keys().flat_map(|it| [(it, false), (it, true)]) {
                if counts.find((scope, label, shadow)).is_none() {
                    for labels in each_outcome(scope, label, shadow) {
                        _ = metrics.decisions.remove_label_values(&labels);
                    }
                }
            }
        }
        counts
    }

    pub fn record(&self, decision: &Decision) {
        for verdict in decision.verdicts() {
            let Some([allowed, denied, degraded]) = self.find(labels_of(verdict.rule())) else {
                continue;
            };
            match verdict.origin {
                Origin::Skipped | Origin::Listed => {}
                _ if verdict.degraded() => degraded.inc(),
                _ if verdict.figures.allowed => allowed.inc(),
                _ => denied.inc(),
            }
        }
    }

    fn find(&self, (scope, label, shadow): (&str, &str, bool)) -> Option<&ByOutcome> {
        let of_scope = match scope.is_empty() {
            true => &self.unscoped,
            false => self.by_scope.get(scope)?,
        };
        of_scope.get(label)?[usize::from(shadow)].as_ref()
    }

    fn scopes(&self) -> impl Iterator<Item = (&str, &ByLabel)> {
        let scoped = self.by_scope.iter().map(|(scope, it)| (scope.as_str(), it));
        scoped.chain([("", &self.unscoped)])
    }
}

fn labels_of(rule: &Rule) -> (&str, &str, bool) {
    let scope = rule.get_scope().unwrap_or_default();
    (scope, rule.label(), rule.is_shadow())
}

fn each_outcome<'a>(scope: &'a str, label: &'a str, shadow: bool) -> [[&'a str; 4]; 3] {
    let shadow = if shadow { "true" } else { "false" };
    OUTCOMES.map(|outcome| [label, scope, shadow, outcome])
}
