//! How many requests lacked each limit's identity, which shows a proxy that drops a header.

use prometheus::IntCounter;

use super::Metrics;
use crate::limits::Limit;

/// For each limit whose identity a request can lack, its labels and its count.
pub struct MissingCounts(Vec<Option<([String; 2], IntCounter)>>);

impl MissingCounts {
    /// Counts for these limits. Those that were counted `earlier` go on where they were.
    pub fn new(metrics: &Metrics, limits: &[Limit], earlier: Option<&Self>) -> Self {
        let series_of = |limit: &Limit| {
            limit.by.sources().next()?;
            let labels = [
                limit.condition.scope().unwrap_or_default(),
                limit.by.kind.clone(),
            ];
            let count = metrics.missing.with_label_values(&labels);
            Some((labels, count))
        };
        let series: Vec<_> = limits.iter().map(series_of).collect();
        for (labels, _) in earlier.iter().flat_map(|it| it.0.iter().flatten()) {
            if !series.iter().flatten().any(|kept| kept.0 == *labels) {
                _ = metrics.missing.remove_label_values(labels);
            }
        }
        Self(series)
    }

    /// `position` is the limit's in the file.
    pub fn record(&self, position: usize) {
        if let Some((_, count)) = &self.0[position] {
            count.inc();
        }
    }
}
