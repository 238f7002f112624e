//! The common and combined formats: `address identity user [time] "request" status size ...`

use std::net::IpAddr;

use super::values::{
    BAD_ADDRESS, Clock, address, bare_address, hides_a_client, listed_addresses, loose_addresses,
    method_and_target, pieces, present, split_last, unescaped,
};
use super::{AMBIGUOUS, Cause, OTHER_ADDRESSES, Request};

const CUT: Cause = "it is cut short within quotes";
const TWO_ADDRESSES: Cause = "it begins with two addresses, and the first was taken for the \
    site's. If that is wrong, give --format";

/// The length of `31/Dec/2026:23:59:59 +0100`.
const TIME: usize = 26;

/// Places in [`between_quotes`]. After the user agent, Traefik has a count of requests, and the
/// default file of nginx has `X-Forwarded-For`.
const REQUEST: usize = 1;
const AFTER_AGENT: usize = 6;
const FORWARDED: usize = 7;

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
    let (mut request, mut forwarded, mut is_traefiks) = (&b""[..], &b""[..], false);
    let (mut others, mut last_place) = (Vec::new(), 0);
    for (place, piece) in between_quotes(tail).enumerate() {
        last_place = place;
        match place {
            REQUEST => request = piece,
            AFTER_AGENT if is_count(piece) && tail.ends_with(b"ms") => is_traefiks = true,
            FORWARDED if !is_traefiks => forwarded = piece,
            _ if place % 2 == 1 => others.extend(listed_addresses(piece)),
            _ => others.extend(loose_addresses(piece)),
        }
    }
    if last_place == REQUEST || (last_place == FORWARDED && !forwarded.is_empty()) {
        return Err(CUT);
    }
    let (method, target) = method_and_target(request);
    others.retain(|&other| other != peer && listed_addresses(forwarded).all(|hop| hop != other));
    let last = split_last(forwarded).1;
    let has_port = bare_address(last).is_none() && address(last).is_some();
    let is_guessed = has_port || !others.is_empty();

    let client_end = memchr::memchr(b' ', &head[before.len()..]).unwrap_or_default();
    let (to_client, after_client) = head.split_at(before.len() + client_end);
    let mut around = loose_addresses(before).chain(loose_addresses(after_client));
    let has_others = !others.is_empty() || around.any(|other| other != peer);
    let mut doubt = has_others.then_some(OTHER_ADDRESSES);
    // Traefik logs the whole of an X-Forwarded-For as the client.
    if before.trim_ascii_end().ends_with(b",") {
        forwarded = to_client;
    } else if !before.is_empty() && address(before).is_some() {
        doubt = Some(TWO_ADDRESSES);
    } else if is_traefiks {
        forwarded = &to_client[before.len()..];
    }
    Ok(Request {
        time_ms,
        peer: Some(peer),
        forwarded: forwarded.into(),
        name: present(unescaped(user)),
        method: method.into(),
        target: unescaped(target),
        doubt,
        is_guessed,
        is_followed: false,
    })
}

fn is_count(piece: &[u8]) -> bool {
    let digits = piece.trim_ascii();
    !digits.is_empty() && digits.iter().all(u8::is_ascii_digit)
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
        (Some(only), None) if !hides_a_client(only.2) => Ok(only),
        (Some(_), _) => Err(AMBIGUOUS),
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

/// The text outside and inside of quotes, by turns. Apache escapes a quote by a backslash.
fn between_quotes(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let backslashes = |end| text[..end].iter().rev().take_while(|&&byte| byte == b'\\');
    let quotes =
        memchr::memchr_iter(b'"', text).filter(move |&at| backslashes(at).count() % 2 == 0);
    pieces(text, quotes)
}
