//! Numbers as clients print them: `60`, `60.0`, `1.74000003025E9`.

use crate::{Error, MAX_COUNT, MAX_DURATION, Result};

/// Enough for a double printed with every digit. Longer text is refused unread.
const MAX_TEXT: usize = 128;

/// Unix seconds stay below this until the year 5138. Unix milliseconds passed it in 1973.
const TIME_LIMIT: f64 = 1e11;
pub(crate) const LAST_MS: u64 = 1000 * TIME_LIMIT as u64;

#[inline]
pub fn count(text: &[u8], name: &str) -> Result<u64> {
    (plain_count(text).or_else(|| printed_count(text)))
        .ok_or_else(|| expected(name, "a whole number from 0 to 2^53 - 1"))
}

/// A count written in digits alone.
#[inline]
pub fn plain_count(digits: &[u8]) -> Option<u64> {
    if !(1..=16).contains(&digits.len()) {
        return None;
    }
    let mut count = 0;
    for &byte in digits {
        let digit = u64::from(byte).wrapping_sub(b'0'.into());
        if digit > 9 {
            return None;
        }
        count = count * 10 + digit;
    }
    (count <= MAX_COUNT).then_some(count)
}

/// A window or a ban, in milliseconds.
#[inline]
pub fn duration(text: &[u8], name: &str) -> Result<u64> {
    duration_seconds(text, name).map(to_ms)
}

/// A window that rounding would not change.
#[inline]
pub fn exact_duration(text: &[u8], name: &str) -> Result<u64> {
    let seconds = duration_seconds(text, name)?;
    let ms = to_ms(seconds);
    if ms as f64 / 1000.0 != seconds {
        return Err(expected(name, "a whole number of milliseconds, in seconds"));
    }
    Ok(ms)
}

/// An age or a wait, which may be 0.
pub fn span_or_zero(text: &[u8], name: &str) -> Result<u64> {
    span(text, 0.0)
        .map(to_ms)
        .ok_or_else(|| expected(name, "a number of seconds from 0 to 31622400 (366 days)"))
}

/// How long a ban or an override lasts. Only a true 0 ends it, never a time that rounds to 0.
pub fn term(text: &[u8]) -> Result<u64> {
    (span(text, 0.001).or(real(text).filter(|&seconds| seconds == 0.0)))
        .map(to_ms)
        .ok_or_else(|| expected("seconds", "0, or from 0.001 to 31622400 (366 days)"))
}

#[inline]
pub fn unix_ms(text: &[u8], name: &str) -> Result<u64> {
    unix_seconds(text, name).map(to_ms)
}

#[inline]
pub fn unix_seconds(text: &[u8], name: &str) -> Result<f64> {
    match real(text) {
        Some(seconds @ 0.0..TIME_LIMIT) => Ok(seconds),
        Some(TIME_LIMIT..=f64::MAX) => Err(expected(
            name,
            "Unix seconds below 1e11; this looks like milliseconds",
        )),
        _ => Err(expected(name, "Unix seconds, from 0 to below 1e11")),
    }
}

/// Rounds to the nearest millisecond.
#[inline]
pub fn to_ms(seconds: f64) -> u64 {
    (seconds * 1000.0 + 0.5) as i64 as u64
}

#[inline]
fn duration_seconds(text: &[u8], name: &str) -> Result<f64> {
    span(text, 0.001).ok_or_else(|| {
        expected(
            name,
            "a number of seconds from 0.001 to 31622400 (366 days)",
        )
    })
}

#[inline]
fn span(text: &[u8], least: f64) -> Option<f64> {
    real(text).filter(|seconds| (least..=(MAX_DURATION / 1000) as f64).contains(seconds))
}

#[inline]
fn real(text: &[u8]) -> Option<f64> {
    // Nearly every window is a short whole number.
    if text.len() <= 8
        && let Some(whole) = plain_count(text)
    {
        return Some(whole as i64 as f64);
    }
    if text.len() > MAX_TEXT {
        return None;
    }
    fast_float2::parse(text).ok()
}

#[cold]
fn printed_count(text: &[u8]) -> Option<u64> {
    let number = real(text).filter(|number| (0.0..=MAX_COUNT as f64).contains(number))?;
    let count = number as u64;
    // A double drops the fraction of 9007199254740990.5, so the text's own digits are counted.
    let digits = count.checked_ilog10().map_or(0, |log| log as usize + 1);
    (count as f64 == number && significant_digits(text) <= digits).then_some(count)
}

fn significant_digits(text: &[u8]) -> usize {
    let mantissa = text.iter().take_while(|b| !b.eq_ignore_ascii_case(&b'e'));
    (mantissa.filter(|byte| byte.is_ascii_digit()))
        .skip_while(|&&digit| digit == b'0')
        .zip(1..)
        .filter_map(|(&digit, place)| (digit != b'0').then_some(place))
        .last()
        .unwrap_or(0)
}

#[cold]
fn expected(name: &str, what: &str) -> Error {
    Error::invalid(format_args!("{name} must be {what}"))
}
