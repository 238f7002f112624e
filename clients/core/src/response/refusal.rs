//! The response to a request that is turned away.

use super::advised_seconds;
use crate::{Decision, Origin};

/// Why a request is refused. Its response also has the record's headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal<'a> {
    /// 429; or 503 when only the outage policy refused, and 400 for an invalid cost.
    pub status: u16,
    pub detail: &'static str,
    /// The value of `Retry-After`, in seconds. There is none if waiting won't help.
    pub retry_after: Option<u64>,
    /// The refusing rule's name, or else its rate as it was written.
    pub rule: &'a str,
}

impl Decision {
    /// `None` if the hit is allowed.
    pub fn refusal(&self) -> Option<Refusal<'_>> {
        let verdict = self.tightest().filter(|verdict| verdict.refuses())?;
        let (status, detail) = match verdict.origin {
            Origin::Policy => (503, "Rate limiting is unavailable"),
            Origin::Cost => (400, "Invalid cost"),
            _ => (429, "Too many requests"),
        };
        Some(Refusal {
            status,
            detail,
            retry_after: verdict.figures.retry_after_ms.map(advised_seconds),
            rule: verdict.rule().label(),
        })
    }
}

impl Refusal<'_> {
    pub const CONTENT_TYPE: &'static str = "application/json";

    pub fn body(&self) -> String {
        let detail = self.detail;
        let wait = self.retry_after.map_or("null".into(), |it| it.to_string());
        let rule = serde_json::to_string(self.rule).unwrap_or_default();
        format!(r#"{{"detail":"{detail}","retry_after":{wait},"rule":{rule}}}"#)
    }
}
