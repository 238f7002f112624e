//! Which node of a cluster serves which key.

use std::ops::RangeInclusive;

use redis::{FromRedisValue, Value};
use rl_client_core::url::Host;

pub(super) const SLOTS: u16 = 16_384;

/// An address as `node` reported it. A node that doesn't know by which name clients reach the
/// cluster leaves the name out, and means its own.
fn resolve(node: &Host, name: &str, port: u16) -> Host {
    let name = if name.is_empty() { &node.name } else { name }.to_owned();
    Host { name, port }
}

/// The target of a MOVED or ASK from `node`. An IPv6 address comes without brackets.
pub(super) fn redirect(node: &Host, target: &str) -> Option<Host> {
    let (name, port) = target.rsplit_once(':')?;
    Some(resolve(node, name, port.parse().ok()?))
}

/// The primary of each range in the reply of `node` to CLUSTER SLOTS.
pub(super) fn primaries(node: &Host, reply: &Value) -> Vec<(RangeInclusive<u16>, Host)> {
    let number = |value| u16::from_redis_value_ref(value).ok();
    let ranges = reply.as_sequence().unwrap_or_default().iter();
    ranges
        .filter_map(|range| {
            let [first, last, primary, ..] = range.as_sequence()? else {
                return None;
            };
            let [name, port, ..] = primary.as_sequence()? else {
                return None;
            };
            let name = Option::<String>::from_redis_value_ref(name).ok()?;
            let host = resolve(node, &name.unwrap_or_default(), number(port)?);
            Some((number(first)?..=number(last)?.min(SLOTS - 1), host))
        })
        .collect()
}

/// Only the text between the first braces counts, if there is any.
pub(super) fn slot(key: &[u8]) -> u16 {
    let tag = || {
        let rest = &key[key.iter().position(|byte| *byte == b'{')? + 1..];
        let length = rest.iter().position(|byte| *byte == b'}')?;
        (length > 0).then(|| &rest[..length])
    };
    crc16::State::<crc16::XMODEM>::calculate(tag().unwrap_or(key)) % SLOTS
}
