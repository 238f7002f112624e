//! Where in a request a value is.
//!
//! A service may take the first of several values or the last, so all must agree. It may also decode
//! them, so a new spelling of a value must not get a new count.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode;

use super::Caller;
use crate::check::Check;
use crate::matching::{Found, PathPattern};

/// Names are in lower case, but for a claim's.
#[derive(Clone, PartialEq)]
pub enum Source {
    Header(String),
    Cookie(String),
    Query(String),
    Parameter(String),
    Claim(String),
}

type Value<'a> = Cow<'a, [u8]>;

impl Source {
    /// `path` is that of the limit. An empty value is none.
    pub fn find<'a>(&self, caller: &'a Caller, path: Option<&PathPattern>) -> Found<Value<'a>> {
        let found = match self {
            Self::Claim(name) => match &caller.token {
                Found::One(token) => {
                    Found::among(token.claims.get(name).map(|it| it.as_bytes().into()))
                }
                Found::Nothing => Found::Nothing,
                Found::Several => Found::Several,
            },
            Self::Parameter(name) => match path.zip(caller.check.target.path.as_ref()) {
                Some((pattern, path)) => pattern
                    .parameter(name, path)
                    .map(|it| it.into_bytes().into()),
                None => Found::Nothing,
            },
            _ => self.find_in(caller.check),
        };
        found.and_then(|value| (!value.is_empty()).then_some(value))
    }

    /// The text of the request's token, without `Bearer`.
    pub fn find_token<'a>(&self, check: &Check<'a>) -> Found<Value<'a>> {
        let after_scheme = |value: &[u8]| {
            let (scheme, rest) = value.split_at_checked("bearer".len())?;
            let token = rest.trim_ascii_start();
            let has_scheme = scheme.eq_ignore_ascii_case(b"bearer") && token.len() < rest.len();
            has_scheme.then_some(value.len() - token.len())
        };
        let needs_scheme = matches!(self, Self::Header(name) if name == "authorization");
        self.find_in(check).and_then(|value| {
            let start = after_scheme(&value).or((!needs_scheme).then_some(0))?;
            Some(match value {
                Cow::Borrowed(value) => value[start..].into(),
                Cow::Owned(value) => value[start..].to_vec().into(),
            })
        })
    }

    fn find_in<'a>(&self, check: &Check<'a>) -> Found<Value<'a>> {
        match self {
            Self::Header(name) => Found::among(lines(check, name).map(Cow::from)),
            Self::Cookie(name) => {
                let pairs = lines(check, "cookie").flat_map(|line| line.split(|it| *it == b';'));
                Found::among(values(pairs, name, |text| {
                    percent_decode(unquoted(text)).into()
                }))
            }
            Self::Query(name) => {
                let pairs = check.query.split(|byte| b"&;#".contains(byte));
                Found::among(values(pairs, name, form_decoded))
            }
            Self::Parameter(_) | Self::Claim(_) => Found::Nothing,
        }
    }

    pub fn is_claim(&self) -> bool {
        matches!(self, Self::Claim(_))
    }

    /// Whether a browser's preflight has it too.
    pub fn is_in_url(&self) -> bool {
        matches!(self, Self::Query(_) | Self::Parameter(_))
    }

    /// The kind of an identity that has no name, like `header.x-api-key`.
    pub fn kind(&self) -> String {
        self.to_string().replacen(':', ".", 1).to_lowercase()
    }
}

/// A service behind CGI or FastCGI takes `X_Key` for `X-Key`.
fn lines<'a>(check: &Check<'a>, name: &str) -> impl Iterator<Item = &'a [u8]> {
    let dashed = |byte: &u8| if *byte == b'_' { b'-' } else { *byte };
    let is_named = move |other: &[u8]| {
        other.len() == name.len()
            && other
                .iter()
                .map(dashed)
                .eq(name.as_bytes().iter().map(dashed))
    };
    let named = check.headers.iter().filter(move |line| is_named(line.0));
    named.map(|line| line.1.trim_ascii())
}

/// The values of the pairs like `name=value`. Some frameworks read names in any letter case.
fn values<'a>(
    pairs: impl Iterator<Item = &'a [u8]>,
    name: &str,
    decode: fn(&'a [u8]) -> Value<'a>,
) -> impl Iterator<Item = Value<'a>> {
    pairs.filter_map(move |pair| {
        let mut halves = pair.splitn(2, |byte| *byte == b'=').map(<[u8]>::trim_ascii);
        let is_named = decode(halves.next()?).eq_ignore_ascii_case(name.as_bytes());
        is_named.then(|| match decode(halves.next().unwrap_or_default()) {
            Cow::Owned(value) => value.trim_ascii().to_vec().into(),
            borrowed => borrowed,
        })
    })
}

fn unquoted(text: &[u8]) -> &[u8] {
    match text {
        [b'"', inside @ .., b'"'] => inside,
        _ => text,
    }
}

fn form_decoded(text: &[u8]) -> Value<'_> {
    if !text.contains(&b'+') {
        return percent_decode(text).into();
    }
    let spaced = text
        .iter()
        .map(|byte| if *byte == b'+' { b' ' } else { *byte });
    percent_decode(&spaced.collect::<Vec<_>>()).collect()
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (word, written) = text.split_once(':').unwrap_or((text, ""));
        let (written, name) = (written.trim(), written.trim().to_ascii_lowercase());
        let (source, marks) = match word.trim().to_ascii_lowercase().as_str() {
            "header" if name == "host" => {
                let cause =
                    "a check's Host may be the gateway's own: use \"header:X-Forwarded-Host\"";
                return Err(cause.into());
            }
            "header" => (Self::Header(name), "-_."),
            "cookie" => (Self::Cookie(name), "-_.$"),
            "query" => (Self::Query(name), "-_.$[]"),
            "param" => (Self::Parameter(name), "-_"),
            "jwt" => (Self::Claim(written.into()), "-_.$:/@#"),
            _ => {
                return Err(format!(
                    "bad source {text:?}: expected header:, cookie:, query:, param: or jwt:, and a name"
                ));
            }
        };
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || marks.contains(c);
        match !written.is_empty() && written.chars().all(is_allowed) {
            true => Ok(source),
            false => Err(format!(
                "bad source {text:?}: expected one name after the colon. For several, write a list, \
                 like by = [\"header:A\", \"header:B\"]"
            )),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Cookie(name) => write!(f, "cookie:{name}"),
            Self::Query(name) => write!(f, "query:{name}"),
            Self::Parameter(name) => write!(f, "param:{name}"),
            Self::Claim(name) => write!(f, "jwt:{name}"),
        }
    }
}
