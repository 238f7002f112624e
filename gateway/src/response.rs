//! The response to a check, in the form that the proxy has asked for.

use std::sync::LazyLock;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use rl_client_core::{Decision, Headers, Refusal};

use crate::check;

static HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static REFUSAL_STATUS: HeaderName = HeaderName::from_static("x-refusal-status");
static REFUSAL_BODY: HeaderName = HeaderName::from_static("x-refusal-body");
/// Parsed once, since a name that is given as text is parsed and copied for each response.
static RATE_LIMIT_NAMES: LazyLock<[HeaderName; Headers::NAMES.len()]> =
    LazyLock::new(|| Headers::NAMES.map(HeaderName::from_static));

const MOST_REUSED_HEADERS: usize = 48;

/// What the query of `/check` says.
pub enum Asked {
    Nothing,
    /// A refusal has this status, and is told in headers. nginx reads only the headers of an answer,
    /// and closes a connection on which a body follows.
    Deny(StatusCode),
    /// A yes repeats this `X-Forwarded-Host`, for a proxy that hides the caller's from the check.
    Echo(HeaderValue),
}

impl Asked {
    pub fn by(check: &Parts) -> Result<Self, String> {
        match check
            .uri
            .query()
            .filter(|_| check.uri.path() == check::PATH)
        {
            None | Some("") => Ok(Self::Nothing),
            Some("deny=401") => Ok(Self::Deny(StatusCode::UNAUTHORIZED)),
            Some("deny=403") => Ok(Self::Deny(StatusCode::FORBIDDEN)),
            Some("echo=host") => {
                let host = check.headers.get_all(&HOST).into_iter().next_back();
                Ok(host.cloned().map_or(Self::Nothing, Self::Echo))
            }
            Some(_) => Err("The query of /check can be deny=403, deny=401 or echo=host.".into()),
        }
    }
}

/// A response that has yet to be filled in.
pub struct Form {
    asked: Asked,
    headers: HeaderMap,
}

impl Form {
    /// Takes over the room of the check's headers, unless that is too much to hold while Redis decides.
    pub fn new(asked: Asked, Parts { mut headers, .. }: Parts) -> Self {
        match headers.capacity() <= MOST_REUSED_HEADERS {
            true => headers.clear(),
            false => headers = HeaderMap::new(),
        }
        Self { asked, headers }
    }

    pub fn yes(mut self) -> Response<Bytes> {
        if let Asked::Echo(host) = &self.asked {
            self.headers.insert(&HOST, host.clone());
        }
        self.finish(StatusCode::OK, Bytes::new())
    }

    /// For a `deny` network.
    pub fn forbidden(self) -> Response<Bytes> {
        self.no(StatusCode::FORBIDDEN, r#"{"detail":"Forbidden"}"#.into())
    }

    pub fn decided(mut self, decision: &Decision, style: Headers) -> Response<Bytes> {
        let Some(verdict) = decision.tightest() else {
            return self.yes();
        };
        for (name, text) in style.change(verdict, &[]).lines {
            let name = RATE_LIMIT_NAMES.iter().find(|it| it.as_str() == name);
            if let Some((name, value)) = name.zip(HeaderValue::try_from(text).ok()) {
                self.headers.insert(name, value);
            }
        }
        match verdict.refuses().then(|| decision.refusal()).flatten() {
            Some(refusal) => self.refused(refusal),
            None => self.yes(),
        }
    }

    fn refused(mut self, refusal: Refusal) -> Response<Bytes> {
        if let Some(seconds) = refusal.retry_after {
            self.headers.insert(RETRY_AFTER, seconds.into());
        }
        let status = StatusCode::from_u16(refusal.status).unwrap_or(StatusCode::TOO_MANY_REQUESTS);
        self.no(status, refusal.body().into())
    }

    fn no(mut self, status: StatusCode, body: Bytes) -> Response<Bytes> {
        let Asked::Deny(asked) = self.asked else {
            let json = HeaderValue::from_static(Refusal::CONTENT_TYPE);
            self.headers.insert(CONTENT_TYPE, json);
            return self.finish(status, body);
        };
        self.headers.insert(&REFUSAL_STATUS, status.as_u16().into());
        if let Ok(body) = HeaderValue::from_maybe_shared(body) {
            self.headers.insert(&REFUSAL_BODY, body);
        }
        self.finish(asked, Bytes::new())
    }

    fn finish(self, status: StatusCode, body: Bytes) -> Response<Bytes> {
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (status, self.headers);
        response
    }
}
