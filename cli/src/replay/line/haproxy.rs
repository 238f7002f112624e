//! HAProxy's `httplog` and `httpslog`, with or without syslog's prefix:
//! `address:port [time] frontend backend/server ... {captured|headers} "request" ...`

use super::values::{
    BAD_ADDRESS, Clock, address, listed_addresses, loose_addresses, method_and_target,
};
use super::{AMBIGUOUS, Cause, OTHER_ADDRESSES, Request};

const NO_REQUEST: Cause = "it has no HTTP request";

/// `None` for a line of another shape. HAProxy escapes the quotes and braces that a caller sends.
pub fn read<'a>(line: &'a [u8], clock: &mut Clock) -> Option<Result<Request<'a>, Cause>> {
    let start = memchr::memmem::find(line, b" [")?;
    let (time, tail) = time_and_tail(&line[start..])?;
    let client = line[..start].rsplit(|&byte| byte == b' ').next()?;
    Some(clock.read(time).and_then(|time_ms| {
        // Another line was written after a cut one.
        if memchr::memchr_iter(b'[', tail)
            .any(|at| time_and_tail(&tail[at.saturating_sub(1)..]).is_some())
        {
            return Err(AMBIGUOUS);
        }
        // An IPv6 address has no brackets, so the port is whatever follows the last colon.
        let port = memchr::memrchr(b':', client).ok_or(BAD_ADDRESS)?;
        let mut parts = tail.split(|&byte| byte == b'"');
        let (details, request) = parts.next().zip(parts.next()).ok_or(NO_REQUEST)?;
        let (method, target) = method_and_target(request);
        let peer = address(&client[..port]).ok_or(BAD_ADDRESS)?;
        let captured = details.split(|byte| b"{|}".contains(byte)).skip(1);
        let mut others =
            (captured.flat_map(listed_addresses)).chain(parts.flat_map(loose_addresses));
        Ok(Request {
            time_ms,
            peer: Some(peer),
            method: method.into(),
            target: target.into(),
            doubt: others.any(|other| other != peer).then_some(OTHER_ADDRESSES),
            ..Request::default()
        })
    }))
}

fn time_and_tail(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let (time, tail) =
        (text.strip_prefix(b" [")?).split_at_checked("31/Dec/2026:23:59:59.999".len())?;
    Some((time, tail.strip_prefix(b"] ").filter(|_| time[20] == b'.')?))
}
