//! The JSON of Caddy and Traefik, and the fields of any JSON by their names.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;

use super::values::{BAD_ADDRESS, BAD_TIME, address, present, split_last, time, unix_time};
use super::{By, Cause, OTHER_ADDRESSES, Request};

pub const NOT_A_REQUEST: Cause =
    "it is not a request in the JSON of Caddy or Traefik. For other JSON, give --format";
const REDACTED: Cause = "the server has hidden the field that --by names";

/// The fields of both Caddy's and Traefik's lines, so that one pass reads either.
#[derive(Deserialize)]
struct Json<'a> {
    #[serde(borrow)]
    request: Option<CaddyRequest<'a>>,
    ts: Option<Value>,
    #[serde(borrow)]
    logger: Option<Text<'a>>,
    #[serde(borrow)]
    user_id: Option<Text<'a>>,

    #[serde(borrow, rename = "StartUTC")]
    start: Option<Text<'a>>,
    #[serde(borrow, rename = "ClientHost")]
    client_host: Option<Text<'a>>,
    #[serde(borrow, rename = "ClientUsername")]
    client_username: Option<Text<'a>>,
    #[serde(borrow, rename = "RequestMethod")]
    request_method: Option<Text<'a>>,
    #[serde(borrow, rename = "RequestPath")]
    request_path: Option<Text<'a>>,
}

#[derive(Deserialize)]
struct CaddyRequest<'a> {
    /// From Caddy 2.7 on. It differs from `remote_ip` behind a trusted proxy.
    #[serde(borrow)]
    client_ip: Option<Text<'a>>,
    /// Before Caddy 2.5 it has the other name, and a port.
    #[serde(borrow, alias = "remote_addr")]
    remote_ip: Option<Text<'a>>,
    #[serde(borrow)]
    method: Option<Text<'a>>,
    #[serde(borrow)]
    uri: Option<Text<'a>>,
    headers: Option<CaddyHeaders>,
}

#[derive(Default, Deserialize)]
struct CaddyHeaders {
    #[serde(rename = "X-Forwarded-For")]
    forwarded: Option<Value>,
    #[serde(rename = "X-Real-Ip")]
    real_ip: Option<Value>,
}

/// Serde borrows a `Cow` only where it is a field by itself, not inside an `Option`.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The time and the logger's name, where they stand before the JSON.
type Heading<'a> = (u64, &'a str);

/// The time, level, logger, message and JSON, between tabs. `None` for a line of another shape.
pub fn caddys_console<'a>(line: &'a [u8], by: &By) -> Option<Result<Request<'a>, Cause>> {
    memchr::memchr(b'\t', line)?;
    let fields: Vec<_> = str::from_utf8(line).ok()?.splitn(5, '\t').collect();
    let [when, _level, logger, _message, json] = fields[..] else {
        return None;
    };
    Some(read(json.as_bytes(), Some((time(when)?, logger)), by))
}

pub fn read<'a>(line: &'a [u8], heading: Option<Heading>, by: &By) -> Result<Request<'a>, Cause> {
    // One check of the whole line is far quicker than serde's check of each string.
    let line = str::from_utf8(line).or(Err(NOT_A_REQUEST))?;
    let json: Json = serde_json::from_str(line).or(Err(NOT_A_REQUEST))?;
    let mut request = match json.start {
        Some(_) => traefik(json)?,
        None => caddy(json, heading)?,
    };
    if let By::Field(name) = by {
        let json: Value = serde_json::from_str(line).or(Err(NOT_A_REQUEST))?;
        let paths = match name
            .strip_prefix("$http_")
            .map(|name| name.replace('_', "-"))
        {
            Some(name) => vec![format!("request.headers.{name}"), format!("request_{name}")],
            None => vec![name.clone()],
        };
        let value = paths.iter().find_map(|path| find(&json, path));
        request.name = present(value.map(text).unwrap_or_default().into());
        if *request.name == *b"REDACTED" {
            return Err(REDACTED);
        }
    }
    Ok(request)
}

fn traefik(json: Json<'_>) -> Result<Request<'_>, Cause> {
    // Traefik logs the whole of an X-Forwarded-For as the client. Its last address is the one that
    // the caller could not forge.
    let forwarded = bytes(json.client_host);
    Ok(Request {
        time_ms: (json.start.and_then(|Text(start)| time(&start))).ok_or(BAD_TIME)?,
        peer: Some(address(split_last(&forwarded).1).ok_or(BAD_ADDRESS)?),
        forwarded,
        name: present(bytes(json.client_username)),
        method: bytes(json.request_method),
        target: bytes(json.request_path),
        ..Request::default()
    })
}

fn caddy<'a>(json: Json<'a>, heading: Option<Heading>) -> Result<Request<'a>, Cause> {
    let logger = (json.logger.as_ref().map(|Text(name)| &**name)).or(heading.unzip().1);
    // Caddy's error log repeats requests of its access log.
    let is_access = logger.is_none_or(|name| name.starts_with("http.log.access"));
    let request = json.request.filter(|_| is_access).ok_or(NOT_A_REQUEST)?;
    let time_ms = match (heading, json.ts.ok_or(NOT_A_REQUEST)) {
        (Some((time_ms, _)), _) => Some(time_ms),
        (None, Ok(Value::String(text))) => time(&text),
        (None, number) => number?.as_f64().and_then(unix_time),
    };
    let [client, remote] = [request.client_ip, request.remote_ip].map(|ip| address(&bytes(ip)));
    let peer = client.or(remote).ok_or(BAD_ADDRESS)?;
    let is_followed = client.is_some() && client != remote;
    let CaddyHeaders { forwarded, real_ip } = request.headers.unwrap_or_default();
    let real_ip = real_ip.and_then(|header| address(&text(&header)));
    let has_other = !is_followed && real_ip.is_some_and(|other| other != peer);
    Ok(Request {
        time_ms: time_ms.ok_or(BAD_TIME)?,
        peer: Some(peer),
        forwarded: forwarded.as_ref().map(text).unwrap_or_default().into(),
        name: bytes(json.user_id),
        method: bytes(request.method),
        target: bytes(request.uri),
        doubt: has_other.then_some(OTHER_ADDRESSES),
        is_followed,
        ..Request::default()
    })
}

fn bytes(text: Option<Text<'_>>) -> Cow<'_, [u8]> {
    match text {
        Some(Text(Cow::Borrowed(text))) => text.as_bytes().into(),
        Some(Text(Cow::Owned(text))) => text.into_bytes().into(),
        None => Cow::default(),
    }
}

/// The field at `path`, in any letter case. A dot leads into an object, or is part of a name.
pub fn find<'a>(json: &'a Value, path: &str) -> Option<&'a Value> {
    json.as_object()?.iter().find_map(|(name, value)| {
        let (start, rest) = path.split_at_checked(name.len())?;
        match rest {
            _ if !start.eq_ignore_ascii_case(name) => None,
            "" => Some(value),
            _ => find(value, rest.strip_prefix('.')?),
        }
    })
}

/// A list is joined as the lines of a header are.
pub fn text(value: &Value) -> Vec<u8> {
    match value {
        Value::Null => Vec::new(),
        Value::String(text) => text.clone().into(),
        Value::Array(items) => Vec::from_iter(items.iter().map(text)).join(&b", "[..]),
        other => other.to_string().into(),
    }
}
