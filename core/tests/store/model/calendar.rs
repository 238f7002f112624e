//! Where a quota's periods end.

use jiff::civil::date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use rl_core::policy::{Algorithm, Rule};

use crate::support::DAY;

/// The end of a period that begins at `time`.
pub fn period_end(rule: &Rule, time: i64) -> i64 {
    let Algorithm::Quota {
        months,
        zone,
        until_ms,
    } = &rule.algorithm
    else {
        unreachable!("only quotas have periods");
    };
    let (window, months) = (rule.window_ms as i64, i64::from(*months));
    let until = until_ms.map(|until| until as i64);
    if let Some(until) = until.filter(|&until| until > time) {
        return until;
    }
    if window % DAY != 0 {
        return time + window - (time - until.unwrap_or(0)) % window;
    }

    let zone = zone.as_ref().map_or(TimeZone::UTC, |zone| {
        let parser = jiff::fmt::temporal::DateTimeParser::new();
        parser.parse_time_zone(zone.to_string()).unwrap()
    });
    let first = match until {
        Some(until) => zone.to_datetime(Timestamp::from_millisecond(until).unwrap()),
        None if months > 0 => date(0, 1, 1).into(),
        None if window % (7 * DAY) == 0 => date(1970, 1, 5).into(),
        None => date(1970, 1, 1).into(),
    };
    let end = |periods: i64| {
        let span = match months {
            0 => Span::new().days(periods * window / DAY),
            _ => Span::new().months(periods * months),
        };
        zone.to_timestamp(first + span).unwrap().as_millisecond()
    };
    // The count starts from a number of periods that have certainly ended.
    let average = if months > 0 {
        months * 2_629_746_000
    } else {
        window
    };
    let ended = ((time - end(0)) / average - 2).max(1);
    (ended..).map(end).find(|&end| end > time).unwrap()
}
