//! A proxy's check: the caller's request, as the proxy describes it.
//!
//! It has two forms. In `/check`, the request's path, method and host are in `X-Forwarded-` headers.
//! In `/check/login`, as Envoy sends it, the check is the request itself under a prefix, and those
//! headers may be the caller's own.

use std::net::SocketAddr;

use http::Method;
use http::request::Parts;
use rl_client_core::guard::{Path, Request};

use crate::matching::{Host, Needs, Readings, Target};

pub const PATH: &str = "/check";

const LONGEST_PATH: usize = 64 << 10;
/// Such a path is tried against every limit.
const LONGEST_PATH_WITH_DOTS: usize = 4 << 10;

/// A header's name, in lower case, and the value of one line.
pub type Line<'a> = (&'a [u8], &'a [u8]);

pub struct Check<'a> {
    pub path: &'a [u8],
    pub query: &'a [u8],
    pub target: Target,
    pub headers: &'a [Line<'a>],
    pub is_preflight: bool,
}

pub fn lines(request: &Parts) -> Vec<Line<'_>> {
    let mut lines = Vec::with_capacity(request.headers.len());
    lines.extend((request.headers.iter()).map(|(name, value)| (name.as_ref(), value.as_bytes())));
    lines
}

/// The check as the clients' core takes a request, in order to find its address.
pub fn for_address<'a>(headers: &'a [Line<'a>], peer: SocketAddr) -> Request<'a> {
    Request {
        method: "GET",
        path: Path::Encoded(b"/"),
        inner_path: None,
        peer: peer.into(),
        headers,
        has_body: false,
    }
}

/// If a proxy adds its line rather than replace the caller's, its own is the last.
pub fn last<'a>(headers: &[Line<'a>], name: &str) -> Option<&'a [u8]> {
    let line = headers.iter().rfind(|line| line.0 == name.as_bytes());
    line.map(|line| line.1)
}

impl<'a> Check<'a> {
    /// The method and the host may be missing only if no limit depends on them.
    pub fn read(request: &'a Parts, headers: &'a [Line<'a>], needs: Needs) -> Result<Self, String> {
        let last = |name| last(headers, name);
        let [target, method, host] = match request.uri.path_and_query() {
            Some(own) if own.path() != PATH => [
                own.as_str().strip_prefix(PATH).map(str::as_bytes),
                Some(request.method.as_str().as_bytes()),
                last("host").or(Some(b"")),
            ],
            _ => ["x-forwarded-uri", "x-forwarded-method", "x-forwarded-host"].map(last),
        };
        let target = target.filter(|target| !target.is_empty());
        let (path, query) = split(target.ok_or_else(|| missing("X-Forwarded-Uri", "path"))?);
        let method = match method {
            Some(name) => read_method(name).ok_or("X-Forwarded-Method is no method.")?,
            None if needs.method => return Err(missing("X-Forwarded-Method", "method")),
            None => Method::GET,
        };
        let host = match host {
            _ if !needs.host => None,
            Some(host) => Some(Host::of(host)),
            None => return Err(missing("X-Forwarded-Host", "host")),
        };
        let readings = (needs.path && path.len() <= LONGEST_PATH).then(|| Readings::of(path));
        let has_dots = || readings.as_ref().is_some_and(Readings::climbs);
        if path.len() > LONGEST_PATH_WITH_DOTS && (path.len() > LONGEST_PATH || has_dots()) {
            return Err(
                "The path is too long: it may have 64 KiB, or 4 KiB with a .. in it.".into(),
            );
        }
        let preflight_headers = ["origin", "access-control-request-method"];
        Ok(Self {
            is_preflight: method == Method::OPTIONS
                && preflight_headers.map(last).iter().all(Option::is_some),
            path,
            query,
            target: Target {
                method,
                host,
                path: readings,
            },
            headers,
        })
    }
}

fn missing(header: &str, part: &str) -> String {
    format!("The check has no {header}. Have the proxy set it to the {part} of the request.")
}

/// Some frameworks run the handler of POST for `post`.
fn read_method(name: &[u8]) -> Option<Method> {
    match name.iter().any(u8::is_ascii_lowercase) {
        true => Method::from_bytes(&name.to_ascii_uppercase()).ok(),
        false => Method::from_bytes(name).ok(),
    }
}

/// The path and the query, without the scheme and host of a whole URL.
fn split(target: &[u8]) -> (&[u8], &[u8]) {
    let mut halves = target.splitn(2, |byte| *byte == b'?');
    let (path, query) = (
        halves.next().unwrap_or(target),
        halves.next().unwrap_or_default(),
    );
    let mut pieces = path.splitn(4, |byte| *byte == b'/');
    if let Some([.., b':']) = pieces.next()
        && let [Some([]), Some(_host)] = [pieces.next(), pieces.next()]
    {
        let rest = pieces.next().map_or(0, |rest| rest.len() + 1);
        return (&path[path.len() - rest..], query);
    }
    (path, query)
}
