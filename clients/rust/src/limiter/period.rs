//! When a quota's period ends.

use std::time::{Duration, SystemTime};

use time::{Date, Month, UtcDateTime};

use super::rate::DAY_MS;
use super::rule::Spec;

const WEEK_MS: u64 = 7 * DAY_MS;
/// 5 January 1970.
const FIRST_MONDAY_MS: u64 = 4 * DAY_MS;

pub(super) fn unix_ms(time: SystemTime) -> u64 {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
    u64::try_from(since_epoch.unwrap_or_default().as_millis()).unwrap_or(u64::MAX)
}

/// The end, in Unix milliseconds, of the period that holds `now_ms`. It is always later.
pub(super) fn end_ms(spec: &Spec, now_ms: u64) -> u64 {
    let window_ms = spec.rate.window_ms;
    let origin_ms = match spec.period_end {
        // To the nearest millisecond, as in every client: dates from a database have microseconds.
        Some(end) => unix_ms(end + Duration::from_micros(500)),
        None if spec.rate.months > 0 => {
            // Only a clock past the year 9999 is off the calendar.
            return end_of_months(spec.rate.months, now_ms).unwrap_or(now_ms + window_ms);
        }
        None if window_ms.is_multiple_of(WEEK_MS) => FIRST_MONDAY_MS,
        None => 0,
    };
    match now_ms.checked_sub(origin_ms) {
        Some(since_origin) => now_ms - since_origin % window_ms + window_ms,
        None => origin_ms,
    }
}

fn end_of_months(months: u64, now_ms: u64) -> Option<u64> {
    let now = UtcDateTime::from_unix_timestamp((now_ms / 1000).try_into().ok()?).ok()?;
    let month = u64::try_from(now.year()).ok()? * 12 + u64::from(u8::from(now.month())) - 1;
    let next = (month / months + 1) * months;
    let (year, month) = ((next / 12).try_into().ok()?, (next % 12).try_into().ok()?);
    let first_day = Date::from_calendar_date(year, Month::January.nth_next(month), 1).ok()?;
    let seconds = first_day.midnight().as_utc().unix_timestamp();
    Some(u64::try_from(seconds).ok()? * 1000)
}
