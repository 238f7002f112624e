//! The responses to requests that are turned away.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use rl_client_core::{self as core, HeaderChange, Headers};

use super::request::lines;
use crate::Decision;

const GRPC_RESOURCE_EXHAUSTED: u16 = 8;
const GRPC_UNIMPLEMENTED: &str = "12";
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
        let status = self.cause().and_then(|it| it.status.try_into().ok());
        status.unwrap_or(StatusCode::TOO_MANY_REQUESTS)
    }

    /// The wait in whole seconds, rounded up and at least 1; `None` if waiting won't help.
    pub fn retry_after(&self) -> Option<u64> {
        self.cause()?.retry_after
    }

    fn cause(&self) -> Option<core::Refusal<'_>> {
        self.decision.as_ref().refusal()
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
        let body = self.cause().map(|it| it.body()).unwrap_or_default();
        let mut response = Response::new(body.into());
        *response.status_mut() = self.status();
        let json = HeaderValue::from_static(core::Refusal::CONTENT_TYPE);
        response.headers_mut().insert(CONTENT_TYPE, json);
        response
    }

    /// A response of trailers only, which is how gRPC reports an error.
    fn grpc(&self, content_type: HeaderValue) -> Response<Bytes> {
        let code = if self.decision.refused_by_outage() {
            GRPC_UNAVAILABLE
        } else {
            GRPC_RESOURCE_EXHAUSTED
        };
        let mut response = Response::new(Bytes::new());
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, content_type);
        headers.insert("grpc-status", code.into());
        let message = self.cause().map_or("", |it| it.detail);
        headers.insert("grpc-message", HeaderValue::from_static(message));
        // A negative pushback tells the caller not to try again.
        let pushback = match self.decision.retry_after() {
            Some(wait) => i32::try_from(wait.as_millis()).unwrap_or(i32::MAX),
            None => -1,
        };
        headers.insert("grpc-retry-pushback-ms", pushback.into());
        response
    }
}

/// Whether a gRPC server has answered that it has no such method.
pub(super) fn is_unimplemented(headers: &HeaderMap) -> bool {
    headers
        .get("grpc-status")
        .is_some_and(|code| code == GRPC_UNIMPLEMENTED)
}

/// Makes the change that `change` chooses, given the rate-limit headers that are there already.
pub(super) fn write_headers(
    headers: &mut HeaderMap,
    change: impl FnOnce(&[(&[u8], &[u8])]) -> HeaderChange,
) {
    let own = lines(headers, |name| Headers::NAMES.contains(&name));
    let (change, has_own) = (change(&own), !own.is_empty());
    if has_own {
        change
            .names
            .iter()
            .for_each(|name| _ = headers.remove(*name));
    }
    for (name, value) in change.lines {
        if let Ok(value) = HeaderValue::try_from(value) {
            headers.append(HeaderName::from_static(name), value);
        }
    }
}
