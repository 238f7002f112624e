//! The rate-limit headers, in either style.

use std::fmt::Write;
use std::str::FromStr;

use arrayvec::ArrayVec;

use super::{advised_seconds, seconds_up};
use crate::{Error, Result, Verdict, setting};

const LIMIT: &str = "x-ratelimit-limit";
const REMAINING: &str = "x-ratelimit-remaining";
const RESET: &str = "x-ratelimit-reset";
const IETF_POLICY: &str = "ratelimit-policy";
const IETF_STATE: &str = "ratelimit";
/// The largest integer that a structured field holds.
const LARGEST_INTEGER: u64 = 999_999_999_999_999;

/// The style of the rate-limit headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Headers {
    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset`.
    #[default]
    XRateLimit,
    /// `RateLimit-Policy` and `RateLimit`, as the IETF's drafts have them.
    Ietf,
    /// None at all.
    None,
}

/// What to do to a response: remove every line with one of `names`, and then add `lines`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HeaderChange {
    pub names: &'static [&'static str],
    pub lines: ArrayVec<(&'static str, String), 3>,
}

impl FromStr for Headers {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match (
            &*text.trim().to_ascii_lowercase(),
            setting::switch("headers", text),
        ) {
            ("ietf", _) => Ok(Self::Ietf),
            ("x-ratelimit", _) | (_, Ok(true)) => Ok(Self::XRateLimit),
            ("none", _) | (_, Ok(false)) => Ok(Self::None),
            _ => Err(Error::bad(
                "headers",
                text,
                "true, false, x-ratelimit, ietf or none",
            )),
        }
    }
}

impl Headers {
    /// Those of both styles, in lower case.
    pub const NAMES: [&'static str; 5] = [LIMIT, REMAINING, RESET, IETF_POLICY, IETF_STATE];

    /// The headers that describe a verdict. The application's `own` lines of this style stay in
    /// their place if they show less remaining.
    pub fn change(self, verdict: &Verdict, own: &[(&[u8], &[u8])]) -> HeaderChange {
        let their = |name: &str| {
            let line = own
                .iter()
                .find(|(it, _)| it.eq_ignore_ascii_case(name.as_bytes()))?;
            Some(String::from_utf8_lossy(line.1))
        };
        let (names, their_remaining): (&'static [_], _) = match self {
            _ if !verdict.has_figures() || verdict.rule().is_shadow() => return Default::default(),
            Self::None => return HeaderChange::default(),
            Self::XRateLimit => (
                &[LIMIT, REMAINING, RESET],
                their(REMAINING).and_then(number),
            ),
            Self::Ietf => (
                &[IETF_POLICY, IETF_STATE],
                their(IETF_STATE).and_then(least_remaining),
            ),
        };
        let lines = if their_remaining.is_some_and(|theirs| theirs < verdict.figures.remaining) {
            let line = |name: &&'static str| Some((*name, their(name)?.into_owned()));
            names.iter().filter_map(line).collect()
        } else if self == Self::Ietf {
            ietf(verdict).into_iter().collect()
        } else {
            let figures = &verdict.figures;
            let reset =
                (figures.reset_after_ms).map(|ms| seconds_up(figures.at_ms.saturating_add(ms)));
            let numbers = [Some(figures.limit), Some(figures.remaining), reset];
            let line = |(name, number): (&&'static str, Option<u64>)| {
                Some((*name, itoa::Buffer::new().format(number?).into()))
            };
            names.iter().zip(numbers).filter_map(line).collect()
        };
        HeaderChange { names, lines }
    }
}

fn number(text: impl AsRef<str>) -> Option<u64> {
    let text = text.as_ref();
    text.trim().parse().ok().filter(|_| !text.contains('+'))
}

fn least_remaining(line: impl AsRef<str>) -> Option<u64> {
    let remaining = |parameter: &str| match parameter.trim().split_once('=')? {
        ("r" | "a", value) => number(value),
        _ => None,
    };
    line.as_ref().split([';', ',']).filter_map(remaining).min()
}

/// Draft 12 renamed `r` and `t` to `a` and `w`. Both pairs are sent, for callers of either.
fn ietf(verdict: &Verdict) -> [(&'static str, String); 2] {
    let (rule, figures) = (verdict.rule(), &verdict.figures);
    let label = quoted(rule.label());
    let remaining = figures.remaining.min(LARGEST_INTEGER);
    let seconds = match figures.allowed {
        true => figures.reset_after_ms.map(seconds_up),
        false => figures.retry_after_ms.map(advised_seconds),
    };
    let state = match seconds {
        Some(seconds) => format!("{label};r={remaining};t={seconds};a={remaining};w={seconds}"),
        None => format!("{label};r={remaining};a={remaining}"),
    };
    let unit = match rule.is_concurrent() {
        true => r#"qu="concurrent-requests""#.into(),
        false => format!("w={}", seconds_up(rule.window_ms())),
    };
    let policy = format!("{label};q={};{unit}", figures.limit.min(LARGEST_INTEGER));
    [(IETF_POLICY, policy), (IETF_STATE, state)]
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
