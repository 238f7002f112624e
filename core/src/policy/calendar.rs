//! Time zones, and when a quota's period ends.

use std::fmt;
use std::str::FromStr;

use jiff::civil::{DateTime, date};
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};
use jiff::{Span, Timestamp};

use crate::error::quoted;
use crate::{DAY, Error, Result};

/// A zone of the database that is compiled in, or an offset from UTC. No file is ever read.
#[derive(Clone, Debug, PartialEq)]
pub struct Zone {
    name: String,
    rules: TimeZone,
}

impl Zone {
    /// As the database spells it, or in the form `+09:00`.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn is_utc(&self) -> bool {
        matches!(self.name(), "UTC" | "Etc/UTC" | "+00:00" | "-00:00")
    }

    fn named(text: &str) -> Option<Self> {
        let rules = TimeZoneDatabase::bundled().get(text).ok()?;
        let name = rules.iana_name()?.into();
        Some(Self { name, rules })
    }

    fn offset(text: &str) -> Option<Self> {
        let &[sign @ (b'+' | b'-'), h, hh, b':', m, mm] = text.as_bytes() else {
            return None;
        };
        let below = |end, digits: [u8; 2]| crate::number::plain_count(&digits).filter(|&n| n < end);
        let seconds = (below(24, [h, hh])? * 3600 + below(60, [m, mm])? * 60) as i32;
        let offset = Offset::from_seconds(if sign == b'-' { -seconds } else { seconds }).ok()?;
        Some(Self {
            name: text.into(),
            rules: offset.to_time_zone(),
        })
    }
}

impl FromStr for Zone {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::offset(text).or_else(|| Self::named(text)).ok_or_else(|| {
            Error::invalid(format_args!(
                "unknown time zone {}; use a name such as Asia/Tokyo, or an offset such as +09:00",
                quoted(text, 64)
            ))
        })
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// The end of the period that holds `now`. Periods count from `until` if it is given. Otherwise
/// months count from January of year 0, weeks from Monday, 5 January 1970, and all else from 1970.
pub fn period_end(
    window: u64,
    months: u32,
    zone: Option<&Zone>,
    until: Option<u64>,
    now: u64,
) -> u64 {
    if let Some(until) = until.filter(|&until| until > now) {
        return until;
    }
    let first_day = if window.is_multiple_of(7 * DAY) { 4 } else { 0 };
    if months == 0 && zone.is_none() {
        let origin = until.unwrap_or(first_day * DAY);
        return now + window - (now + window - origin % window) % window;
    }
    let zone = zone.map_or(TimeZone::UTC, |zone| zone.rules.clone());
    let local = |ms: u64| Timestamp::from_millisecond(ms as i64).map(|at| zone.to_datetime(at));
    let by_calendar = || {
        let today = local(now)?;
        let origin: DateTime = match (until, months) {
            (Some(until), _) => local(until)?,
            (None, 0) => date(1970, 1, 1 + first_day as i8).into(),
            (None, _) => date(0, 1, 1).into(),
        };
        let month = |at: DateTime| i64::from(at.year()) * 12 + i64::from(at.month());
        let (elapsed, step) = match months {
            0 => (
                today.date().duration_since(origin.date()).as_hours() / 24,
                (window / DAY) as i64,
            ),
            _ => (month(today) - month(origin), months.into()),
        };
        // Each end is counted from the origin, so a short month does not shorten the later ones.
        let mut count = elapsed.div_euclid(step) * step;
        loop {
            let span = match months {
                0 => Span::new().try_days(count)?,
                _ => Span::new().try_months(count)?,
            };
            let end = zone
                .to_timestamp(origin.checked_add(span)?)?
                .as_millisecond();
            if end > now as i64 {
                return Ok::<_, jiff::Error>(end as u64);
            }
            count += step;
        }
    };
    // The calendar ends with the year 9999, which only a damaged value can reach.
    by_calendar().unwrap_or(now + window)
}
