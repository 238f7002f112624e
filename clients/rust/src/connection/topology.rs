//! Which node of a cluster serves which key.

use std::ops::RangeInclusive;

use redis::{FromRedisValue, Value};

pub(super) const SLOTS: u16 = 16_384;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// An address as this node reported it. A node that doesn't know by which name clients reach
    /// the cluster leaves the host out, and means its own.
    fn resolve(&self, host: &str, port: u16) -> Self {
        let host = if host.is_empty() { &self.host } else { host };
        let host = host.to_owned();
        Self { host, port }
    }

    /// The target of a MOVED or ASK from this node. An IPv6 host comes without brackets.
    pub fn redirect(&self, target: &str) -> Option<Self> {
        let (host, port) = target.rsplit_once(':')?;
        Some(self.resolve(host, port.parse().ok()?))
    }

    /// The primary of each range in this node's reply to CLUSTER SLOTS.
    pub fn primaries(&self, reply: &Value) -> Vec<(RangeInclusive<u16>, Self)> {
        let number = |value| u16::from_redis_value_ref(value).ok();
        let ranges = reply.as_sequence().unwrap_or_default().iter();
        ranges
            .filter_map(|range| {
                let [first, last, primary, ..] = range.as_sequence()? else {
                    return None;
                };
                let [host, port, ..] = primary.as_sequence()? else {
                    return None;
                };
                let host = Option::<String>::from_redis_value_ref(host).ok()?;
                let address = self.resolve(&host.unwrap_or_default(), number(port)?);
                Some((number(first)?..=number(last)?.min(SLOTS - 1), address))
            })
            .collect()
    }
}

/// The slot of one of the limiter's keys, which all have a hash tag that isn't empty.
pub(super) fn slot(key: &str) -> u16 {
    let tag = key
        .split_once('{')
        .and_then(|(_, rest)| rest.split_once('}'))
        .map_or(key, |(tag, _)| tag);
    crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % SLOTS
}
