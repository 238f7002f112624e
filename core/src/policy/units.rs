//! Windows and durations as people write them: `minute`, `10s`, `1.5 hours`.

use std::fmt;

use crate::error::quoted;
use crate::{DAY, Error, MAX_DURATION};

/// The cause of a refusal, to which the policy's parser adds the rule.
pub type Parsed<T> = Result<T, String>;

struct Unit {
    /// The short spelling and the full one come first.
    spellings: &'static [&'static str],
    ms: u64,
    months: u32,
}

const fn unit(spellings: &'static [&'static str], ms: u64, months: u32) -> Unit {
    Unit {
        spellings,
        ms,
        months,
    }
}

pub const MONTH: u64 = 30 * DAY;

const UNITS: [Unit; 8] = [
    unit(&["ms", "millisecond", "milliseconds"], 1, 0),
    unit(&["s", "second", "seconds", "sec", "secs"], 1000, 0),
    unit(&["m", "minute", "minutes", "min", "mins"], 60_000, 0),
    unit(&["h", "hour", "hours", "hr", "hrs"], 3_600_000, 0),
    unit(&["d", "day", "days"], DAY, 0),
    unit(&["w", "week", "weeks"], 7 * DAY, 0),
    unit(&["mo", "month", "months"], MONTH, 1),
    unit(&["y", "year", "years", "yr", "yrs"], 365 * DAY, 12),
];

#[derive(Clone, Copy)]
pub struct Window {
    pub ms: u64,
    /// 0 unless it is in months or years.
    pub months: u32,
}

/// Milliseconds that print with their count, even if that is 1.
pub struct Duration(pub u64);

/// A count and a unit, such as `15m`, in milliseconds.
pub fn parse_duration(text: &str) -> crate::Result<u64> {
    let mut rest = text;
    match duration(&mut rest) {
        Ok(ms) if rest.trim().is_empty() => Ok(ms),
        other => Err(Error::invalid(format_args!(
            "bad duration {}: {}",
            quoted(text, 32),
            other.err().unwrap_or_else(|| NEEDS_BOTH.into())
        ))),
    }
}

const NEEDS_BOTH: &str = "a duration is a count and a unit, such as 15m or 90s";

pub fn duration(rest: &mut &str) -> Parsed<u64> {
    let count = decimal(rest);
    if count.is_empty() || rest.trim().is_empty() {
        return Err(NEEDS_BOTH.into());
    }
    Ok(times_unit(count, rest)?.ms)
}

pub fn window(rest: &mut &str) -> Parsed<Window> {
    match decimal(rest) {
        "" => times_unit("1", rest),
        count => times_unit(count, rest),
    }
}

/// Takes the digits and points that come next, after any spaces.
pub fn decimal<'a>(rest: &mut &'a str) -> &'a str {
    take(rest, |c| c.is_ascii_digit() || c == '.')
}

/// Takes all up to the next space, after any spaces.
pub fn word<'a>(rest: &mut &'a str) -> &'a str {
    take(rest, |c| !c.is_whitespace())
}

fn take<'a>(rest: &mut &'a str, wanted: impl Fn(char) -> bool) -> &'a str {
    let text = rest.trim_start();
    let taken;
    (taken, *rest) = text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()));
    taken
}

fn times_unit(count: &str, rest: &mut &str) -> Parsed<Window> {
    let word = word(rest);
    let is_spelt = |unit: &&Unit| unit.spellings.iter().any(|s| s.eq_ignore_ascii_case(word));
    let unit = UNITS.iter().find(is_spelt).ok_or_else(|| {
        let found = match word {
            "" => "the unit is missing".into(),
            _ => format!("unknown unit {}", quoted(word, 32)),
        };
        format!("{found}; use ms, second, minute, hour, day, week, month or year")
    })?;
    let out_of_range = || "a time must be whole milliseconds, from 1 ms to 366 days".to_owned();
    let (scaled, scale) = fraction(count).ok_or_else(out_of_range)?;
    if unit.months > 0 && scale > 1 {
        return Err("months and years need a whole count".into());
    }
    let ms = scaled * u128::from(unit.ms);
    if ms % scale != 0 || !(1..=MAX_DURATION.into()).contains(&(ms / scale)) {
        return Err(out_of_range());
    }
    Ok(Window {
        ms: (ms / scale) as u64,
        months: scaled as u32 * unit.months,
    })
}

/// A decimal count as a numerator and a denominator: `1.50` gives 15 and 10. `None` for one with so
/// many digits that it is out of range anyway.
fn fraction(count: &str) -> Option<(u128, u128)> {
    let (whole, decimals) = count.split_once('.').unwrap_or((count, "0"));
    let whole: u64 = whole.parse().ok().filter(|&whole| whole <= MAX_DURATION)?;
    let significant = decimals.trim_end_matches('0');
    if decimals.is_empty() || significant.len() > 15 {
        return None;
    }
    let scale = 10_u128.pow(significant.len() as u32);
    let part = match significant {
        "" => 0,
        digits => digits.parse().ok()?,
    };
    Some((u128::from(whole) * scale + part, scale))
}

impl Window {
    /// The count in the largest unit that needs no fraction, and that unit.
    fn in_units(self) -> (u64, &'static Unit) {
        let (length, size): (u64, fn(&Unit) -> u64) = match self.months {
            0 => (self.ms, |unit| if unit.months > 0 { 0 } else { unit.ms }),
            months => (months.into(), |unit| unit.months.into()),
        };
        let fits = |unit: &&Unit| length.checked_rem(size(unit)) == Some(0);
        let unit = UNITS.iter().rfind(fits).unwrap_or(&UNITS[0]);
        (length / size(unit), unit)
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.in_units() {
            (1, unit) => f.write_str(unit.spellings[1]),
            (count, unit) => write!(f, "{count}{}", unit.spellings[0]),
        }
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ms, months) = (self.0, 0);
        let (count, unit) = Window { ms, months }.in_units();
        write!(f, "{count}{}", unit.spellings[0])
    }
}
