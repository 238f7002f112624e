//! The common and combined formats: `address identity user [time] "request" status size ...`

use std::iter;
use std::net::IpAddr;

use super::values::{
    BAD_ADDRESS, Clock, address, ends_in_address, method_and_target, present, unescaped,
};
use super::{AMBIGUOUS, Cause, OTHER_ADDRESSES, Request};

const TWO_ADDRESSES: Cause = "it begins with two addresses, and the first was taken for the \
    site's. If that is wrong, give --format";

/// The length of `31/Dec/2026:23:59:59 +0100`.
const TIME: usize = 26;

/// `None` for a line of another shape. The user may hold spaces and brackets, so the time is known by
/// the quote that follows it.
pub fn read<'a>(line: &'a [u8], clock: &mut Clock) -> Option<Result<Request<'a>, Cause>> {
    let mut readings = memchr::memchr_iter(b']', line).filter_map(|end| {
        let tail = line[end..]
            .strip_prefix(b"] ")
            .filter(|tail| tail.starts_with(b"\""))?;
        let (head, time) = line[..end].split_last_chunk::<TIME>()?;
        Some((head.strip_suffix(b" [")?, time, tail))
    });
    let (head, time, tail) = readings.next()?;
    // Traefik escapes nothing in its first field, where a caller could write a whole line.
    Some(match readings.next() {
        Some(_) => Err(AMBIGUOUS),
        None => clock
            .read(time)
            .and_then(|time_ms| request(head, time_ms, tail)),
    })
}

fn request<'a>(head: &'a [u8], time_ms: u64, tail: &'a [u8]) -> Result<Request<'a>, Cause> {
    let (before, peer, user) = client(head)?;
    let mut fields = quoted(tail);
    let (method, target) = method_and_target(fields.next().unwrap_or_default());
    // The default file of nginx has X-Forwarded-For after the referrer and the user agent.
    let mut forwarded = fields.nth(2).unwrap_or_default();
    let mut doubt = fields.any(ends_in_address).then_some(OTHER_ADDRESSES);
    if before.trim_ascii_end().ends_with(b",") {
        // Traefik logs the whole of an X-Forwarded-For as the client.
        let end = memchr::memchr(b' ', &head[before.len()..]).unwrap_or_default();
        forwarded = &head[..before.len() + end];
    } else if !before.is_empty() && address(before).is_some() {
        doubt = Some(TWO_ADDRESSES);
    }
    Ok(Request {
        time_ms,
        peer: Some(peer),
        forwarded: forwarded.into(),
        name: present(unescaped(user)),
        method: method.into(),
        target: unescaped(target),
        doubt,
    })
}

/// What stands before the client, such as the site's name; the client; and the user. The client is
/// the address before the identity, which is a dash unless the server asks identd.
fn client(head: &[u8]) -> Result<(&[u8], IpAddr, &[u8]), Cause> {
    let dashes = (0..head.len()).filter(|&at| head[at..].starts_with(b" - "));
    let mut readings = dashes.filter_map(|end| {
        let start = memchr::memrchr2(b' ', b',', &head[..end]).map_or(0, |gap| gap + 1);
        Some((
            &head[..start],
            address(&head[start..end])?,
            &head[end + 3..],
        ))
    });
    match (readings.next(), readings.next()) {
        (Some(only), None) => Ok(only),
        (Some(_), Some(_)) => Err(AMBIGUOUS),
        (None, _) => {
            let words: Vec<_> = head.split(|&byte| byte == b' ').collect();
            match words[..] {
                [client, identity, user] if address(identity).is_none() => {
                    Ok((&[], address(client).ok_or(BAD_ADDRESS)?, user))
                }
                _ => Err(BAD_ADDRESS),
            }
        }
    }
}

/// The fields between quotes. Apache escapes a quote within one by a backslash.
fn quoted(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let backslashes = |end| text[..end].iter().rev().take_while(|&&byte| byte == b'\\');
    let mut quotes =
        memchr::memchr_iter(b'"', text).filter(move |&at| backslashes(at).count() % 2 == 0);
    iter::from_fn(move || Some(&text[quotes.next()? + 1..quotes.next().unwrap_or(text.len())]))
}
