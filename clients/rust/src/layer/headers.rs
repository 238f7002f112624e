//! The rate-limit headers, in either style.

use std::fmt::Write;
use std::str::FromStr;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::response::{advised_seconds, seconds_up};
use crate::command::RuleVerdict;
use crate::{Error, Rule};

/// In each style, the header that says what remains comes first.
static X_RATE_LIMIT: [HeaderName; 3] = [
    HeaderName::from_static("x-ratelimit-remaining"),
    HeaderName::from_static("x-ratelimit-limit"),
    HeaderName::from_static("x-ratelimit-reset"),
];
static IETF: [HeaderName; 2] = [
    HeaderName::from_static("ratelimit"),
    HeaderName::from_static("ratelimit-policy"),
];
/// The largest integer that a structured field holds.
const LARGEST_INTEGER: u64 = 999_999_999_999_999;

/// The style of the rate-limit headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Headers {
    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset`.
    #[default]
    XRateLimit,
    /// `RateLimit-Policy` and `RateLimit`, as the IETF's draft has them.
    Ietf,
    /// None at all.
    None,
}

impl FromStr for Headers {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_ascii_lowercase().as_str() {
            "x-ratelimit" | "true" => Ok(Self::XRateLimit),
            "ietf" => Ok(Self::Ietf),
            "none" | "false" => Ok(Self::None),
            _ => Err(Error::Invalid(format!(
                "bad headers {text:?}: expected x-ratelimit, ietf or none"
            ))),
        }
    }
}

impl Headers {
    /// `now` is the time since the Unix epoch.
    pub(super) fn write(
        self,
        map: &mut HeaderMap,
        rule: &Rule,
        answer: RuleVerdict,
        now: Duration,
    ) {
        let (verdict, limit) = (answer.verdict, answer.limit);
        match self {
            Self::None => {}
            Self::XRateLimit => {
                let theirs = first_line(map, &X_RATE_LIMIT[0]).and_then(number);
                let reset = verdict.reset_after.map(|wait| seconds_up(now + wait));
                let ours = [Some(verdict.remaining), Some(limit), reset];
                // `HeaderValue::from` would allocate twice for each number.
                let ours = ours.map(|number| number?.to_string().try_into().ok());
                merge(map, &X_RATE_LIMIT, ours, is_less(theirs, verdict.remaining));
            }
            Self::Ietf => {
                let theirs = first_line(map, &IETF[0]).and_then(least_remaining);
                let ours = ietf(rule, answer).map(|text| HeaderValue::try_from(text).ok());
                merge(map, &IETF, ours, is_less(theirs, verdict.remaining));
            }
        }
    }
}

/// Leaves one set of headers, with one line for each: the application's or ours.
fn merge<const N: usize>(
    map: &mut HeaderMap,
    names: &[HeaderName; N],
    ours: [Option<HeaderValue>; N],
    keep_theirs: bool,
) {
    for (name, ours) in names.iter().zip(ours) {
        match if keep_theirs {
            map.get(name).cloned()
        } else {
            ours
        } {
            Some(value) => map.insert(name, value),
            None => map.remove(name),
        };
    }
}

fn is_less(theirs: Option<u64>, ours: u64) -> bool {
    theirs.is_some_and(|theirs| theirs < ours)
}

fn first_line<'a>(map: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    map.get(name)?.to_str().ok()
}

fn number(text: &str) -> Option<u64> {
    text.trim().parse().ok().filter(|_| !text.contains('+'))
}

fn least_remaining(line: &str) -> Option<u64> {
    let remaining = |parameter: &str| number(parameter.trim().strip_prefix("r=")?);
    line.split([';', ',']).filter_map(remaining).min()
}

/// The values of `RateLimit` and `RateLimit-Policy`.
fn ietf(rule: &Rule, RuleVerdict { verdict, limit }: RuleVerdict) -> [String; 2] {
    let label = quoted(rule.label());
    let mut state = format!("{label};r={}", verdict.remaining.min(LARGEST_INTEGER));
    let seconds = match verdict.allowed {
        true => verdict.reset_after.map(seconds_up),
        false => verdict.retry_after.map(advised_seconds),
    };
    if let Some(seconds) = seconds {
        _ = write!(state, ";t={seconds}");
    }
    let unit = match rule.is_concurrent() {
        true => r#"qu="concurrent-requests""#.into(),
        false => format!("w={}", seconds_up(rule.rate().window())),
    };
    [
        state,
        format!("{label};q={};{unit}", limit.min(LARGEST_INTEGER)),
    ]
}

/// A structured field's string holds only printable ASCII.
fn quoted(label: &str) -> String {
    let mut text = String::from('"');
    for byte in label.bytes() {
        match byte {
            b'"' | b'\\' => text.extend(['\\', byte.into()]),
            b' '..=b'~' => text.push(byte.into()),
            _ => _ = write!(text, "%{byte:02X}"),
        }
    }
    text + "\""
}
