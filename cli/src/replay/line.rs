//! Reads one line of an access log, in whichever of the known formats it is.

use std::borrow::Cow;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::Deserialize;

/// Why a line can't be read.
pub type Cause = &'static str;

const UNKNOWN_FORMAT: Cause = "it is not in the common or combined format, nor in JSON";
const NOT_A_REQUEST: Cause = "it is not a request in the JSON of Caddy or Traefik";
const BARE_RETURN: Cause = "it has a carriage return without a line feed";
const BAD_ADDRESS: Cause = "its client is not an IP address";
const BAD_TIME: Cause = "its time is not one that the format allows";

/// The module takes times up to here, in Unix milliseconds.
const END_OF_TIME: i64 = 100_000_000_000_000;

#[derive(Debug, PartialEq)]
pub struct Request<'a> {
    pub time_ms: u64,
    pub address: IpAddr,
    /// Empty if the request had none.
    pub user: Cow<'a, [u8]>,
    pub method: Cow<'a, [u8]>,
    /// The path and query, as they were sent.
    pub target: Cow<'a, [u8]>,
}

/// Neighbouring lines mostly have the same time, so the last one is kept.
#[derive(Default)]
pub struct Parser {
    last_time: Option<([u8; COMMON_TIME], u64)>,
}

/// The length of `31/Dec/2026:23:59:59 +0100`.
const COMMON_TIME: usize = 26;

impl Parser {
    pub fn parse<'a>(&mut self, line: &'a [u8]) -> Result<Request<'a>, Cause> {
        match line.first() {
            // Servers escape it. Here it would pass many requests off as one.
            _ if memchr::memchr(b'\r', line).is_some() => Err(BARE_RETURN),
            Some(b'{') => json(line),
            _ => self.common(line),
        }
    }

    /// `address identity user [time] "method target protocol" ...`
    ///
    /// The user may hold spaces and brackets, but its quotes are escaped. So the first `] "` is the
    /// end of the time.
    fn common<'a>(&mut self, line: &'a [u8]) -> Result<Request<'a>, Cause> {
        let time_end = line.windows(3).position(|bytes| bytes == b"] \"");
        let (head, tail) = line.split_at(time_end.ok_or(UNKNOWN_FORMAT)?);
        let (head, time) = head.split_last_chunk().ok_or(UNKNOWN_FORMAT)?;
        let head = head.strip_suffix(b" [").ok_or(BAD_TIME)?;
        let mut fields = head.splitn(3, |&byte| byte == b' ');
        let (client, user) = fields.next().zip(fields.nth(1)).ok_or(UNKNOWN_FORMAT)?;

        let mut words = tail[3..].split(|&byte| byte == b' ');
        let method = words.next().unwrap_or_default();
        // A request that the server couldn't read has one word, and has no path.
        let target = words.next().filter(|_| !method.ends_with(b"\""));
        let target = target.map_or(&[][..], |word| word.strip_suffix(b"\"").unwrap_or(word));
        Ok(Request {
            time_ms: self.common_time(time)?,
            address: address(str::from_utf8(client).or(Err(BAD_ADDRESS))?)?,
            user: named(unescaped(user)),
            method: method.into(),
            target: unescaped(target),
        })
    }

    fn common_time(&mut self, text: &[u8; COMMON_TIME]) -> Result<u64, Cause> {
        if let Some((last, time_ms)) = &self.last_time
            && last == text
        {
            return Ok(*time_ms);
        }
        let time = Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text).or(Err(BAD_TIME))?;
        let time_ms = checked(time.as_millisecond())?;
        self.last_time = Some((*text, time_ms));
        Ok(time_ms)
    }
}

/// The fields of both Caddy's and Traefik's lines, so that one pass reads either.
#[derive(Deserialize)]
struct Json<'a> {
    #[serde(borrow)]
    request: Option<CaddyRequest<'a>>,
    ts: Option<serde_json::Value>,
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
    #[serde(borrow)]
    remote_ip: Option<Text<'a>>,
    #[serde(borrow)]
    method: Option<Text<'a>>,
    #[serde(borrow)]
    uri: Option<Text<'a>>,
}

/// Serde borrows a `Cow` only where it is a field by itself, not inside an `Option`.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

fn json(line: &[u8]) -> Result<Request<'_>, Cause> {
    // One check of the whole line is far quicker than serde's check of each string.
    let line = str::from_utf8(line).or(Err(NOT_A_REQUEST))?;
    let line: Json = serde_json::from_str(line).or(Err(NOT_A_REQUEST))?;
    if let (Some(Text(client)), Some(Text(start))) = (line.client_host, line.start) {
        // Traefik logs the whole of an X-Forwarded-For. Its last address is the one that the
        // client could not forge.
        let client = client.rsplit(',').next().unwrap_or_default();
        return Ok(Request {
            time_ms: rfc_3339(&start)?,
            address: address(client.trim())?,
            user: named(bytes(line.client_username)),
            method: bytes(line.request_method),
            target: bytes(line.request_path),
        });
    }
    // Caddy's error log repeats requests of its access log.
    let is_access = (line.logger).is_none_or(|Text(name)| name.starts_with("http.log.access"));
    let request = line.request.filter(|_| is_access).ok_or(NOT_A_REQUEST)?;
    let Text(client) = (request.client_ip.or(request.remote_ip)).ok_or(NOT_A_REQUEST)?;
    let time = line.ts.ok_or(NOT_A_REQUEST)?;
    Ok(Request {
        time_ms: match time.as_f64() {
            Some(seconds) => checked((seconds * 1000.0).round() as i64)?,
            None => rfc_3339(time.as_str().ok_or(BAD_TIME)?)?,
        },
        address: address(&client)?,
        user: bytes(line.user_id),
        method: bytes(request.method),
        target: bytes(request.uri),
    })
}

fn bytes(text: Option<Text<'_>>) -> Cow<'_, [u8]> {
    match text {
        Some(Text(Cow::Borrowed(text))) => text.as_bytes().into(),
        Some(Text(Cow::Owned(text))) => text.into_bytes().into(),
        None => Cow::default(),
    }
}

fn unescaped(field: &[u8]) -> Cow<'_, [u8]> {
    match field.contains(&b'\\') {
        true => crate::text::unescape(field).into(),
        false => field.into(),
    }
}

/// Servers log a dash for no user, and Apache two quotes for an empty one.
fn named(user: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    match &*user {
        b"-" | b"\"\"" => Cow::default(),
        _ => user,
    }
}

fn address(text: &str) -> Result<IpAddr, Cause> {
    let without_zone = text.split('%').next().unwrap_or_default();
    without_zone.parse().or(Err(BAD_ADDRESS))
}

fn rfc_3339(text: &str) -> Result<u64, Cause> {
    let time: Timestamp = text.parse().or(Err(BAD_TIME))?;
    checked(time.as_millisecond())
}

fn checked(time_ms: i64) -> Result<u64, Cause> {
    let is_valid = (0..END_OF_TIME).contains(&time_ms);
    is_valid.then_some(time_ms as u64).ok_or(BAD_TIME)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time after 1,700,000,000 s, the address, the user, the method and the target.
    fn read(line: &str) -> Result<String, Cause> {
        let request = Parser::default().parse(line.as_bytes())?;
        let texts = [request.user, request.method, request.target].map(crate::text::printable);
        let time = request.time_ms - 1_700_000_000_000;
        Ok(format!("{time}|{}|{}", request.address, texts.join("|")))
    }

    #[test]
    fn the_common_and_combined_formats() {
        for (line, expected) in [
            (
                r#"192.0.2.1 - - [14/Nov/2023:22:13:21 +0000] "GET /a?b HTTP/1.1" 200 5"#,
                "1000|192.0.2.1||GET|/a?b",
            ),
            (
                r#"::1 - ann [15/Nov/2023:03:43:20 +0530] "POST /\xC3\xA9 HTTP/2.0" 200 5 "-" "x] "y""#,
                "0|::1|ann|POST|/é",
            ),
            (
                r#"fe80::1%eth0 - a [01/Jan/2020:00:00:00 +0000] \"b [14/Nov/2023:14:13:20 -0800] "GET /" 200 5"#,
                r#"0|fe80::1|a [01/Jan/2020:00:00:00 +0000] \"b|GET|/"#,
            ),
            (
                r#"192.0.2.1 - "" [14/Nov/2023:22:13:20 +0000] "-" 408 0 "/x" "-""#,
                r#"0|192.0.2.1||-"|"#,
            ),
        ] {
            assert_eq!(read(line).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn the_json_of_caddy_and_traefik() {
        for (line, expected) in [
            (
                r#"{"ts":1700000000.25,"request":{"remote_ip":"10.0.0.1","client_ip":"192.0.2.1","method":"GET","uri":"/a?b\u0026c"},"user_id":"ann"}"#,
                "250|192.0.2.1|ann|GET|/a?b&c",
            ),
            (
                r#"{"ts":"2023-11-14T23:13:20.007+0100","logger":"http.log.access.log0","request":{"remote_ip":"::1"}}"#,
                "7|::1|||",
            ),
            (
                r#"{"ClientHost":"10.9.9.9, 192.0.2.1","ClientUsername":"-","RequestMethod":"PUT","RequestPath":"/a","StartUTC":"2023-11-14T22:13:20.123456789Z"}"#,
                "123|192.0.2.1||PUT|/a",
            ),
        ] {
            assert_eq!(read(line).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_line_that_cannot_be_read_gives_its_cause() {
        for (line, cause) in [
            ("hello", UNKNOWN_FORMAT),
            (
                "::1 - - [14/Nov/2023:22:13:20 +0000] \"GET /\"\r::1",
                BARE_RETURN,
            ),
            (r#"] ""#, UNKNOWN_FORMAT),
            (
                r#"a.example:80 192.0.2.1 - - [14/Nov/2023:22:13:20 +0000] "GET /""#,
                BAD_ADDRESS,
            ),
            (
                r#"192.0.2.1 - - [31/Nov/2023:22:13:20 +0000] "GET /""#,
                BAD_TIME,
            ),
            (
                r#"192.0.2.1 - - [14/Nov/1969:22:13:20 +0000] "GET /""#,
                BAD_TIME,
            ),
            (
                r#"{"ts":1700000000000,"request":{"remote_ip":"::1"}}"#,
                BAD_TIME,
            ),
            (
                r#"{"ts":1,"logger":"http.log.error","request":{"remote_ip":"::1"}}"#,
                NOT_A_REQUEST,
            ),
            (r#"{"ts":1,"request":{"remote_ip":"::1""#, NOT_A_REQUEST),
        ] {
            assert_eq!(read(line), Err(cause), "{line}");
        }
    }
}
