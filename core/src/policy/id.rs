//! What a rule is known by in a key: its algorithm, window, zone, scope, `shadow`, and its name or
//! else the limit in its rate. These bytes are stored, so their layout never changes.

use super::rule::DEFAULT_LEASE;
use super::units::MONTH;
use super::{Algorithm, Rule};
use crate::encoding::{Reader, Writer};
use crate::{DAY, MAX_COUNT, MAX_DURATION};

const KIND: u8 = 0b111;
const SHADOW: u8 = 1 << 3;
const NAMED: u8 = 1 << 4;
const IN_MONTHS: u8 = 1 << 5;
const ZONED: u8 = 1 << 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Log = 1,
    Slide = 2,
    Bucket = 3,
    Quota = 4,
    Slots = 5,
}

/// As much of a rule as it takes to read its record and to tell when that ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub kind: Kind,
    /// 0 for slots. A quota's month counts as 31 days.
    pub window: u64,
    pub is_shadow: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Id {
    bytes: Vec<u8>,
    pub shape: Shape,
}

impl Id {
    pub fn of(rule: &Rule) -> Self {
        let (kind, months, zone) = match &rule.algorithm {
            Algorithm::Log => (Kind::Log, 0, None),
            Algorithm::Slide => (Kind::Slide, 0, None),
            Algorithm::Bucket { .. } => (Kind::Bucket, 0, None),
            Algorithm::Quota { months, zone, .. } => (Kind::Quota, *months, zone.as_ref()),
            Algorithm::Concurrent { .. } => (Kind::Slots, 0, None),
        };
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let flags = kind as u8
            | flag(rule.shadow, SHADOW)
            | flag(rule.name.is_some(), NAMED)
            | flag(months > 0, IN_MONTHS)
            | flag(zone.is_some(), ZONED);
        let length = if months > 0 {
            months.into()
        } else {
            rule.window_ms
        };

        let name = rule.name.as_deref().unwrap_or_default();
        let mut start = Writer::<24>::new();
        start.bytes(&[flags]);
        start.number(length);
        start.number(
            rule.name
                .as_ref()
                .map_or(rule.limit, |name| name.len() as u64),
        );
        let zone = zone.map_or("", |zone| zone.name());
        let zone_length = &[zone.len() as u8][..usize::from(!zone.is_empty())];
        let scope = rule.scope.as_deref().unwrap_or_default();
        let parts = [
            start.written(),
            name.as_bytes(),
            zone_length,
            zone.as_bytes(),
            scope.as_bytes(),
        ];
        Self {
            bytes: parts.concat(),
            shape: Shape::new(kind, flags, length),
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The rule that stored bytes stand for. A named rule gets `limit` in its rate.
    pub fn rule(bytes: &[u8], limit: u64) -> Option<Rule> {
        let shape = Shape::read(bytes)?;
        let mut reader = Reader(bytes);
        let (flags, length) = (reader.field::<1>()? as u8, reader.number()?);
        let text = |bytes| str::from_utf8(bytes).ok();
        let (name, limit) = match flags & NAMED {
            0 => (None, reader.number_up_to(MAX_COUNT)?),
            _ => (Some(text(reader.text()?)?.into()), limit),
        };
        let zone = match flags & ZONED {
            0 => None,
            _ => Some(text(reader.text()?)?.parse().ok()?),
        };
        let (months, window_ms) = match flags & IN_MONTHS {
            0 => (0, length),
            _ => (length as u32, length * MONTH),
        };
        Some(Rule {
            name,
            limit,
            window_ms,
            algorithm: match shape.kind {
                Kind::Log => Algorithm::Log,
                Kind::Slide => Algorithm::Slide,
                Kind::Bucket => Algorithm::Bucket { burst: None },
                Kind::Quota => Algorithm::Quota {
                    months,
                    zone,
                    until_ms: None,
                },
                Kind::Slots => Algorithm::Concurrent {
                    lease_ms: DEFAULT_LEASE,
                },
            },
            call_limit: None,
            cost: None,
            ban_ms: None,
            longest_ban_ms: None,
            scope: Some(text(reader.0)?.to_owned()).filter(|scope| !scope.is_empty()),
            shadow: flags & SHADOW != 0,
        })
    }
}

impl Shape {
    fn new(kind: Kind, flags: u8, length: u64) -> Self {
        let window = match flags & IN_MONTHS {
            0 => length,
            _ => length * 31 * DAY,
        };
        Self {
            kind,
            window,
            is_shadow: flags & SHADOW != 0,
        }
    }

    /// From the bytes of a stored id.
    pub fn read(id: &[u8]) -> Option<Self> {
        let mut reader = Reader(id);
        let (flags, length) = (reader.field::<1>()? as u8, reader.number()?);
        let kinds = [
            Kind::Log,
            Kind::Slide,
            Kind::Bucket,
            Kind::Quota,
            Kind::Slots,
        ];
        let kind = *kinds.get(usize::from(flags & KIND).checked_sub(1)?)?;
        let lengths = match (kind, flags & IN_MONTHS) {
            (Kind::Slots, 0) => 0..=0,
            (_, 0) => 1..=MAX_DURATION,
            (Kind::Quota, _) => 1..=12,
            _ => return None,
        };
        (lengths.contains(&length)).then(|| Self::new(kind, flags, length))
    }
}
