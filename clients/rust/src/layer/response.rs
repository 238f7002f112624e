//! Refusals, and the rate-limit headers.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

use crate::Decision;

const LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");

const GRPC_RESOURCE_EXHAUSTED: u16 = 8;
const GRPC_UNAVAILABLE: u16 = 14;

pub(super) type Respond = Box<dyn Fn(&Refusal<'_>) -> Response<Bytes> + Send + Sync>;

/// A request that the layer turns away, for a response of the application's own.
#[derive(Debug)]
#[non_exhaustive]
pub struct Refusal<'a> {
    /// The request, without its body.
    pub request: &'a Parts,
    /// Why it is refused.
    pub decision: &'a Decision,
}

impl Refusal<'_> {
    /// 429, or 503 if an outage is the only reason.
    pub fn status(&self) -> StatusCode {
        if self.is_outage() {
            StatusCode::SERVICE_UNAVAILABLE
        } else {
            StatusCode::TOO_MANY_REQUESTS
        }
    }

    /// The wait in whole seconds, rounded up and at least 1; `None` if waiting won't help.
    pub fn retry_after(&self) -> Option<u64> {
        Some(seconds_up(self.decision.retry_after()?).max(1))
    }

    fn is_outage(&self) -> bool {
        self.decision.refused_by_outage()
    }

    fn message(&self) -> &'static str {
        if self.is_outage() {
            "Rate limiting is unavailable"
        } else {
            "Too many requests"
        }
    }

    pub(super) fn response(&self, custom: Option<&Respond>) -> Response<Bytes> {
        let content_type = self.request.headers.get(CONTENT_TYPE);
        let grpc = content_type.filter(|value| value.as_bytes().starts_with(b"application/grpc"));
        let mut response = match (grpc, custom) {
            (Some(content_type), _) => self.grpc(content_type.clone()),
            (None, Some(respond)) => respond(self),
            (None, None) => self.json(),
        };
        if let Some(seconds) = self.retry_after() {
            let entry = response.headers_mut().entry(RETRY_AFTER);
            entry.or_insert(seconds.into());
        }
        response
    }

    fn json(&self) -> Response<Bytes> {
        let detail = self.message();
        let wait = self.retry_after().map_or("null".into(), |s| s.to_string());
        let body = format!(r#"{{"detail":"{detail}","retry_after":{wait}}}"#);
        let mut response = Response::new(body.into());
        *response.status_mut() = self.status();
        let json = HeaderValue::from_static("application/json");
        response.headers_mut().insert(CONTENT_TYPE, json);
        response
    }

    /// A response of trailers only, which is how gRPC reports an error.
    fn grpc(&self, content_type: HeaderValue) -> Response<Bytes> {
        let code = if self.is_outage() {
            GRPC_UNAVAILABLE
        } else {
            GRPC_RESOURCE_EXHAUSTED
        };
        let mut response = Response::new(Bytes::new());
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, content_type);
        headers.insert("grpc-status", code.into());
        headers.insert("grpc-message", HeaderValue::from_static(self.message()));
        response
    }
}

/// Writes the figures of the tightest rule, unless a layer further in has written tighter ones.
pub(super) fn add_limit_headers(headers: &mut HeaderMap, decision: &Decision) {
    let Some((rule, verdict)) = decision.tightest() else {
        return;
    };
    if let Some(inner) = headers.get(REMAINING) {
        let remaining = inner.to_str().ok().and_then(|text| text.parse().ok());
        let inner_refused = headers.contains_key(RETRY_AFTER);
        if inner_refused || remaining.is_some_and(|inner: u64| inner <= verdict.remaining) {
            return;
        }
    }
    headers.insert(LIMIT, rule.rate().limit().into());
    headers.insert(REMAINING, verdict.remaining.into());
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    match verdict.reset_after {
        Some(wait) => headers.insert(RESET, seconds_up(now + wait).into()),
        None => headers.remove(RESET),
    };
}

fn seconds_up(duration: Duration) -> u64 {
    duration.as_secs() + u64::from(duration.subsec_nanos() > 0)
}
