//! Rates as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::Error;

/// The largest limit, burst or cost that the module takes.
pub(crate) const MAX_UNITS: u64 = (1 << 53) - 1;
pub(crate) const DAY_MS: u64 = 86_400_000;
/// The longest window or ban that the module takes.
pub(crate) const MAX_MS: u64 = 366 * DAY_MS;

struct Unit {
    /// The full name first. These take a plural `s`.
    names: &'static [&'static str],
    symbol: &'static str,
    ms: u64,
    months: u64,
}

const fn unit(names: &'static [&'static str], symbol: &'static str, ms: u64, months: u64) -> Unit {
    Unit {
        names,
        symbol,
        ms,
        months,
    }
}

const UNITS: [Unit; 8] = [
    unit(&["millisecond"], "ms", 1, 0),
    unit(&["second", "sec"], "s", 1000, 0),
    unit(&["minute", "min"], "m", 60_000, 0),
    unit(&["hour", "hr"], "h", 3_600_000, 0),
    unit(&["day"], "d", DAY_MS, 0),
    unit(&["week"], "w", 7 * DAY_MS, 0),
    unit(&["month"], "mo", 30 * DAY_MS, 1),
    unit(&["year", "yr"], "y", 365 * DAY_MS, 12),
];

/// A limit per window: `100/minute`, `100 per minute`, `5/10s`, `1000 / 2 Hours`.
///
/// ```
/// # use std::time::Duration;
/// let rate: redis_rl::Rate = "5/10s".parse()?;
/// assert_eq!((rate.limit(), rate.window()), (5, Duration::from_secs(10)));
/// # Ok::<(), redis_rl::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub(crate) limit: u64,
    pub(crate) window_ms: u64,
    /// Zero unless the window was given in months or years.
    pub(crate) months: u64,
}

impl Rate {
    /// A limit of at most 2^53 - 1, per window of whole milliseconds from 1 ms to 366 days.
    pub fn new(limit: u64, window: Duration) -> Result<Self, Error> {
        Self::checked(limit.into(), window.as_nanos(), 1_000_000, 0)
            .map_err(|cause| Error::Invalid(format!("bad rate {limit} per {window:?}: {cause}")))
    }

    /// The units allowed per window.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// The window, with 30 days to a month and 365 to a year.
    pub fn window(&self) -> Duration {
        Duration::from_millis(self.window_ms)
    }

    /// The window is `parts / parts_per_ms` milliseconds.
    fn checked(
        limit: u128,
        parts: u128,
        parts_per_ms: u128,
        months: u64,
    ) -> Result<Self, &'static str> {
        let window_ms = u64::try_from(parts / parts_per_ms).unwrap_or(u64::MAX);
        if !parts.is_multiple_of(parts_per_ms) || !(1..=MAX_MS).contains(&window_ms) {
            return Err("the window must be whole milliseconds, from 1 ms to 366 days");
        }
        match u64::try_from(limit) {
            Ok(limit @ ..=MAX_UNITS) => Ok(Self {
                limit,
                window_ms,
                months,
            }),
            _ => Err("the limit must be at most 2^53 - 1"),
        }
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        let (limit, period) = text
            .split_once('/')
            .or_else(|| text.split_once("per"))
            .ok_or("write a limit and a window, such as 100/minute or 5/10s")?;
        // Only ".0": "1.000" is a thousand to many people.
        let limit = limit.trim();
        let limit = digits(limit.strip_suffix(".0").unwrap_or(limit))
            .ok_or("the limit must be a whole number without separators")?;

        let period = period.trim();
        let name = period.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let count = &period[..period.len() - name.len()];
        let name = name.trim_start();
        let singular = name.strip_suffix('s').unwrap_or(name);
        let unit = UNITS
            .iter()
            .find(|unit| unit.symbol == name || unit.names.contains(&singular))
            .ok_or("the unit must be ms, second, minute, hour, day, week, month or year")?;

        let (count, scale) = match count {
            "" => (1, 1),
            count => decimal(count).ok_or("the window's count must be a number")?,
        };
        if unit.months > 0 && !count.is_multiple_of(scale) {
            return Err("months and years need a whole count");
        }
        let whole_count = u64::try_from(count / scale).unwrap_or(u64::MAX);
        let months = whole_count.saturating_mul(unit.months);
        Self::checked(limit, count.saturating_mul(unit.ms.into()), scale, months)
    }
}

fn digits(text: &str) -> Option<u128> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// A decimal number as a numerator and a power of ten.
fn decimal(text: &str) -> Option<(u128, u128)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let scale = 10u64.checked_pow(fraction.len().try_into().ok()?)?;
    Some((digits(&format!("{whole}{fraction}"))?, scale.into()))
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(&text.to_ascii_lowercase())
            .map_err(|cause| Error::Invalid(format!("bad rate {text:?}: {cause}")))
    }
}

impl fmt::Display for Rate {
    /// Writes the window in the largest unit that divides it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fits = |unit: &&Unit| {
            self.window_ms.is_multiple_of(unit.ms)
                && self.months == self.window_ms / unit.ms * unit.months
        };
        let unit = UNITS.iter().rfind(fits).unwrap_or(&UNITS[0]);
        match self.window_ms / unit.ms {
            1 => write!(f, "{}/{}", self.limit, unit.names[0]),
            count => write!(f, "{}/{count}{}", self.limit, unit.symbol),
        }
    }
}
