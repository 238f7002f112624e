//! A proxy's check: the caller's request as its headers describe it, and the answer to it.

use std::net::SocketAddr;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Uri};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use redis_rl::layer::Peer;
use redis_rl::{Decision, RateLimitLayer};

use super::matching::{Host, Needs, Readings};

static URI: HeaderName = HeaderName::from_static("x-forwarded-uri");
static METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
static HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static REFUSAL_STATUS: HeaderName = HeaderName::from_static("x-refusal-status");
static REFUSAL_BODY: HeaderName = HeaderName::from_static("x-refusal-body");

/// What proxies let through in a path, though a `Uri` would refuse it or end there.
const NOT_IN_A_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'<').add(b'>').add(b'`');

pub struct Check {
    /// The caller's request, as the layer would have seen it.
    pub request: Parts,
    /// The status of any refusal, for a proxy that can't pass on the real one.
    deny: Option<StatusCode>,
}

impl Check {
    /// Reads a proxy's check. The method and the host may be missing only if no limit depends on
    /// them.
    pub fn read(mut request: Parts, peer: SocketAddr, needs: Needs) -> Result<Self, String> {
        let deny = match request.uri.query() {
            None | Some("") => None,
            Some("deny=401") => Some(StatusCode::UNAUTHORIZED),
            Some("deny=403") => Some(StatusCode::FORBIDDEN),
            Some(_) => return Err("The query of /check can only be deny=403 or deny=401.".into()),
        };
        let headers = &request.headers;
        let target = last(headers, &URI).filter(|target| !target.is_empty());
        let path = path_of(target.ok_or_else(|| missing("X-Forwarded-Uri", "path"))?);
        request.uri = uri(path).ok_or("The path in X-Forwarded-Uri is too long.")?;
        if needs.path {
            request.extensions.insert(Readings::of(path));
        }
        request.method = match last(headers, &METHOD) {
            Some(name) => method(name).ok_or("X-Forwarded-Method is no method.")?,
            None if needs.method => return Err(missing("X-Forwarded-Method", "method")),
            None => Method::GET,
        };
        if needs.host {
            let host = last(headers, &HOST).ok_or_else(|| missing("X-Forwarded-Host", "host"))?;
            request.extensions.insert(Host::of(host));
        }
        request.extensions.insert(Peer::from(peer));
        Ok(Self { request, deny })
    }

    pub fn response(mut self, layer: &RateLimitLayer, decision: &Decision) -> Response<Bytes> {
        if decision.allowed() {
            let mut response = Response::default();
            layer.add_headers(response.headers_mut(), decision);
            return response;
        }
        // The layer refuses a gRPC call with status 200, which a proxy would take for a yes.
        self.request.headers.remove(CONTENT_TYPE);
        let refusal = layer.refusal(&self.request, decision);
        match self.deny {
            Some(status) => in_headers(refusal, status),
            None => refusal,
        }
    }
}

/// nginx reads only the headers of an answer, and closes a connection on which a body follows.
fn in_headers(refusal: Response<Bytes>, status: StatusCode) -> Response<Bytes> {
    let (mut head, body) = refusal.into_parts();
    head.headers.remove(CONTENT_TYPE);
    let real_status = head.status.as_u16().into();
    head.headers.insert(&REFUSAL_STATUS, real_status);
    if let Ok(body) = HeaderValue::from_maybe_shared(body) {
        head.headers.insert(&REFUSAL_BODY, body);
    }
    head.status = status;
    Response::from_parts(head, Bytes::new())
}

/// If a proxy adds its line rather than replace the caller's, its own is the last.
fn last<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a [u8]> {
    let line = headers.get_all(name).into_iter().next_back();
    line.map(HeaderValue::as_bytes)
}

fn missing(header: &str, part: &str) -> String {
    format!("The check has no {header}. Have the proxy set it to the {part} of the request.")
}

/// Some frameworks run the handler of POST for `post`.
fn method(name: &[u8]) -> Option<Method> {
    match name.iter().any(u8::is_ascii_lowercase) {
        true => Method::from_bytes(&name.to_ascii_uppercase()).ok(),
        false => Method::from_bytes(name).ok(),
    }
}

/// Drops the query, and the scheme and host of a whole URL.
fn path_of(target: &[u8]) -> &[u8] {
    let path = target.split(|byte| *byte == b'?').next().unwrap_or(target);
    let mut pieces = path.splitn(4, |byte| *byte == b'/');
    match [pieces.next(), pieces.next(), pieces.next()] {
        [Some([.., b':']), Some([]), Some(_)] => {
            let rest = pieces.next().map_or(0, |rest| rest.len() + 1);
            &path[path.len() - rest..]
        }
        _ => path,
    }
}

/// The path as a `Uri`. A target without a leading slash, such as `*`, gets `/./` before it, so
/// that it matches no exempt path.
fn uri(path: &[u8]) -> Option<Uri> {
    // With no room to spare, a `Uri` takes the text as it is.
    let mut text = String::with_capacity(path.len());
    if !path.starts_with(b"/") {
        text.push_str("/./");
    }
    text.extend(percent_encode(path, NOT_IN_A_PATH));
    text.try_into().ok()
}
