//! Which node of a cluster serves which key.

use std::ops::RangeInclusive;

use redis::{ConnectionAddr, ConnectionInfo, FromRedisValue, Value};

pub(super) const SLOTS: u16 = 16_384;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// `None` for a Unix socket.
    pub fn of(server: &ConnectionInfo) -> Option<Self> {
        match server.addr().clone() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                Some(Self { host, port })
            }
            _ => None,
        }
    }

    /// This address, with the credentials and TLS settings of another server.
    pub fn with_settings_of(&self, other: &ConnectionInfo) -> ConnectionInfo {
        let mut target = other.addr().clone();
        match &mut target {
            ConnectionAddr::TcpTls { host, port, .. } => {
                (*host, *port) = (self.host.clone(), self.port);
            }
            _ => target = ConnectionAddr::Tcp(self.host.clone(), self.port),
        }
        other.clone().set_addr(target)
    }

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

/// Only the text between the first braces counts, if there is any.
pub(super) fn slot(key: &[u8]) -> u16 {
    let tag = || {
        let rest = &key[key.iter().position(|byte| *byte == b'{')? + 1..];
        let length = rest.iter().position(|byte| *byte == b'}')?;
        (length > 0).then(|| &rest[..length])
    };
    crc16::State::<crc16::XMODEM>::calculate(tag().unwrap_or(key)) % SLOTS
}
