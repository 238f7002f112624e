//! The values that every format has: times, addresses, request lines and escaped text.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::{iter, mem};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::Cause;

pub const BAD_ADDRESS: Cause = "its client is not an IP address";
pub const BAD_TIME: Cause = "its time is not one that the format allows";

/// The module takes times up to here, in Unix milliseconds.
const END_OF_TIME: i64 = 100_000_000_000_000;

const LONGEST_ADDRESS: usize = 45;
/// Operating systems give outgoing connections a port from here on.
const FIRST_CLIENT_PORT: u16 = 32_768;

/// Neighbouring lines mostly have the same time, so the last one is kept.
#[derive(Clone, Default)]
pub struct Clock {
    last_text: Vec<u8>,
    last_ms: Option<u64>,
}

impl Clock {
    pub fn read(&mut self, text: &[u8]) -> Result<u64, Cause> {
        if self.last_text != text {
            text.clone_into(&mut self.last_text);
            self.last_ms = str::from_utf8(text).ok().and_then(time);
        }
        self.last_ms.ok_or(BAD_TIME)
    }
}

/// In Unix milliseconds. A time without a zone is taken as UTC.
pub fn time(text: &str) -> Option<u64> {
    let in_utc = |format| Offset::UTC.to_timestamp(DateTime::strptime(format, text)?);
    let time = match text.as_bytes() {
        [_, _, b'/', ..] if text.contains(' ') => Timestamp::strptime("%d/%b/%Y:%T %z", text),
        [_, _, b'/', ..] => in_utc("%d/%b/%Y:%T%.f"),
        [_, _, _, _, b'/', ..] => in_utc("%Y/%m/%d %T%.f"),
        [_, _, _, _, b'-', ..] => text.parse(),
        _ => return unix_time(text.parse().ok()?),
    };
    checked(time.ok()?.as_millisecond())
}

pub fn unix_time(seconds: f64) -> Option<u64> {
    checked((seconds * 1000.0).round() as i64).filter(|_| seconds.is_finite())
}

fn checked(time_ms: i64) -> Option<u64> {
    (0..END_OF_TIME)
        .contains(&time_ms)
        .then_some(time_ms as u64)
}

/// Every address has a dot or a colon. Most fields have neither, and the parser is slow to say so.
fn punctuated(text: &[u8]) -> Option<&[u8]> {
    (text.iter().any(|byte| matches!(byte, b'.' | b':'))).then_some(text)
}

/// It may have a zone or a port.
pub fn address(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(punctuated(text)?.trim_ascii()).ok()?;
    let without_zone = text.split('%').next()?;
    let with_port = || Some(text.parse::<SocketAddr>().ok()?.ip());
    let address = without_zone.parse().ok().or_else(with_port)?;
    Some(IpAddr::to_canonical(&address))
}

/// Splits a list at its last comma.
pub fn split_last(list: &[u8]) -> (&[u8], &[u8]) {
    memchr::memrchr(b',', list).map_or((&[], list), |at| (&list[..at], &list[at + 1..]))
}

/// The text around the bytes at `cuts`.
pub fn pieces(text: &[u8], cuts: impl Iterator<Item = usize>) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    (cuts.chain([text.len()])).map(move |end| &text[mem::replace(&mut start, end + 1)..end])
}

/// The entries of a field that may be a header that a proxy has set.
pub fn listed_addresses(field: &[u8]) -> impl Iterator<Item = IpAddr> {
    pieces(field, memchr::memchr_iter(b',', field)).filter_map(possible_client)
}

/// Those among fields that have no quotes.
pub fn loose_addresses(text: &[u8]) -> impl Iterator<Item = IpAddr> {
    let is_gap = |byte: &u8| matches!(byte, b' ' | b'\t' | b',' | b';' | b'=' | b'|');
    // An IPv6 address needs its brackets before a port, so each step is tried.
    (punctuated(text).into_iter())
        .flat_map(move |text| text.split(is_gap))
        .filter_map(|word| iter::successors(Some(word), peeled).find_map(possible_client))
}

/// Without one of the quotes or brackets around it.
fn peeled<'a>(word: &&'a [u8]) -> Option<&'a [u8]> {
    match word {
        [rest @ .., b'"' | b'\'' | b')' | b']' | b'}' | b'>']
        | [b'"' | b'\'' | b'(' | b'[' | b'{' | b'<', rest @ ..] => Some(rest),
        _ => None,
    }
}

/// Leaves out an upstream, which has a port and is on loopback, or a service's port in a private
/// network. Some balancers forward a client's port too.
fn possible_client(text: &[u8]) -> Option<IpAddr> {
    let text = Some(text.trim_ascii()).filter(|it| it.len() <= 2 * LONGEST_ADDRESS)?;
    bare_address(text).or_else(|| {
        let text = text.contains(&b':').then_some(text)?;
        let socket: SocketAddr = str::from_utf8(text).ok()?.parse().ok()?;
        let address = socket.ip().to_canonical();
        let is_private = match address {
            IpAddr::V4(it) => it.is_private(),
            IpAddr::V6(it) => it.is_unique_local(),
        };
        let is_upstream = address.is_loopback() || is_private && socket.port() < FIRST_CLIENT_PORT;
        (!is_upstream).then_some(address)
    })
}

pub fn bare_address(text: &[u8]) -> Option<IpAddr> {
    let text = text.trim_ascii();
    // Most fields fail this check, which is quicker than the parser.
    let is_part = |byte: &u8| byte.is_ascii_hexdigit() || matches!(byte, b'.' | b':');
    let text = text
        .iter()
        .all(is_part)
        .then_some(text)
        .and_then(punctuated)?;
    Some(IpAddr::to_canonical(
        &str::from_utf8(text).ok()?.parse().ok()?,
    ))
}

/// Whether a user's name holds the start of another line, which was written after a cut one.
pub fn hides_a_client(user: &[u8]) -> bool {
    let dashes = (0..user.len()).filter(|&at| user[at..].starts_with(b" - "));
    let starts = |end: usize| (end.saturating_sub(LONGEST_ADDRESS)..end).zip(iter::repeat(end));
    (dashes.flat_map(starts)).any(|(start, end)| bare_address(&user[start..end]).is_some())
}

/// The method and target of a line like `GET /a HTTP/1.1`. One that the server couldn't read may
/// have no target.
pub fn method_and_target(request: &[u8]) -> (&[u8], &[u8]) {
    let mut words = request.split(|&byte| byte == b' ');
    let mut next = || words.next().unwrap_or_default();
    (next(), next())
}

pub fn unescaped(field: &[u8]) -> Cow<'_, [u8]> {
    match field.contains(&b'\\') {
        true => crate::text::unescape(field).into(),
        false => field.into(),
    }
}

/// Servers log a dash for no value, and Apache two quotes for an empty user.
pub fn present(value: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    match &*value {
        b"-" | b"\"\"" => Cow::default(),
        _ => value,
    }
}
