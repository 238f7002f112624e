//! Reads one line of an access log, in the format that was given or in any of the known ones.

mod common;
mod directive;
mod format;
mod haproxy;
mod json;
mod values;

use std::borrow::Cow;
use std::net::IpAddr;

use anyhow::Result;

pub use self::format::Format;
use self::format::Reader;
use self::values::Clock;
pub use self::values::address;
use super::callers::By;

/// Why a line can't be read, or why its caller is in doubt.
pub type Cause = &'static str;

const UNKNOWN_FORMAT: Cause = "its format is not a known one: describe it with --format";
const BARE_RETURN: Cause = "it has a carriage return without a line feed";
const NO_FIELDS: Cause = "--by needs to know its fields: name them with --format";
const AMBIGUOUS: Cause = "it can be read in two ways, with different callers or paths";
const OTHER_ADDRESSES: Cause =
    "another field has addresses. If the caller is there, name that field with --format and --by";

#[derive(Debug, Default, PartialEq)]
pub struct Request<'a> {
    pub time_ms: u64,
    /// Who connected to the server.
    pub peer: Option<IpAddr>,
    /// The addresses of `X-Forwarded-For`, between commas.
    pub forwarded: Cow<'a, [u8]>,
    /// The field that `--by` names, or else the user. Empty if the request had none.
    pub name: Cow<'a, [u8]>,
    pub method: Cow<'a, [u8]>,
    /// The path and query, as they were sent.
    pub target: Cow<'a, [u8]>,
    /// Why the caller may be someone other than the peer.
    pub doubt: Option<Cause>,
    /// `forwarded` was chosen by its place in the line, and may be another field.
    pub is_guessed: bool,
    /// The server has followed `forwarded` already, and `peer` is what it found.
    pub is_followed: bool,
}

#[derive(Clone)]
pub struct Parser {
    by: By,
    given: Option<Reader>,
    envoy: Reader,
    clock: Clock,
}

impl Parser {
    pub fn new(format: Option<&Format>, by: &By) -> Result<Self> {
        Ok(Self {
            by: by.clone(),
            given: format.map(|format| format.reader(by)).transpose()?,
            envoy: Reader::of_envoy(by),
            clock: Clock::default(),
        })
    }

    /// Whether a line may have an API key or the like, at a place that isn't known.
    pub fn may_meet_secrets(&self) -> bool {
        self.given.is_some() || matches!(self.by, By::Field(_))
    }

    pub fn ends_in_caller(&self) -> bool {
        self.given.as_ref().is_some_and(Reader::ends_in_caller)
    }

    pub fn parse<'a>(&mut self, line: &'a [u8]) -> Result<Request<'a>, Cause> {
        // Servers escape it. Here it would pass many requests off as one.
        if memchr::memchr(b'\r', line).is_some() {
            return Err(BARE_RETURN);
        }
        if let Some(given) = &self.given {
            return given.read(line, &mut self.clock);
        }
        if line.starts_with(b"{") {
            return json::read(line, None, &self.by);
        }
        if let Some(request) = json::caddys_console(line, &self.by) {
            return request;
        }
        if matches!(line, [b'[', _, _, _, _, b'-', ..]) {
            return self.envoy.read_envoy(line, &mut self.clock, &self.by);
        }
        let request = common::read(line, &mut self.clock)
            .or_else(|| haproxy::read(line, &mut self.clock))
            .ok_or(UNKNOWN_FORMAT)??;
        match self.by {
            By::Field(_) => Err(NO_FIELDS),
            By::Ip | By::User => Ok(request),
        }
    }
}

#[cfg(test)]
mod tests;
