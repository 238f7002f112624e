//! How the algorithms see keys, and the changes that they may ask for.

use smallvec::SmallVec;

use super::{Clock, Error, Result, Rule};

/// Everything that an ordinary hit writes fits inline.
pub type Bytes = SmallVec<[u8; 32]>;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Absent,
    String(&'a [u8]),
    OtherType,
}

/// One key as the server holds it.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub value: Value<'a>,
    /// The time to its expiry, if it has one.
    pub ttl: Option<u64>,
}

/// What one rule decides on.
pub struct State<'a> {
    pub value: Option<&'a [u8]>,
    pub ttl: Option<u64>,
    /// The value of `prevkey`.
    pub previous: Option<&'a [u8]>,
    /// The caller's time if it gave one, else the server's.
    pub now: u64,
}

impl<'a> State<'a> {
    #[inline]
    pub fn of(rule: &Rule, keys: &[Stored<'a>], server_now: u64) -> Result<Self> {
        let previous = match rule.algorithm.clock {
            Clock::Caller => string(&keys[rule.key + 1])?,
            Clock::Server | Clock::ServerOrNow => None,
        };
        Ok(Self {
            value: string(&keys[rule.key])?,
            ttl: keys[rule.key].ttl,
            previous,
            now: rule.now.unwrap_or(server_now),
        })
    }
}

#[inline]
fn string<'a>(key: &Stored<'a>) -> Result<Option<&'a [u8]>> {
    match key.value {
        Value::Absent => Ok(None),
        Value::String(bytes) => Ok(Some(bytes)),
        // The server's own words, which clients match on.
        Value::OtherType => Err(Error::wrong_type(
            "Operation against a key holding the wrong kind of value",
        )),
    }
}

#[derive(Debug, PartialEq)]
pub enum Write {
    Nothing,
    /// A new value for a counter that exists and keeps its expiry.
    Counter {
        from: u64,
        to: u64,
    },
    /// Overwrites part of a value that exists, and moves its expiry if `ttl` is given.
    Patch {
        offset: usize,
        bytes: Bytes,
        ttl: Option<u64>,
    },
    Replace {
        bytes: Bytes,
        ttl: u64,
    },
    Expire {
        ttl: u64,
    },
}

/// The first bytes of a binary value: three letters for its kind, then the format's version.
pub struct Tag {
    pub bytes: [u8; 4],
    pub command: &'static str,
}

impl Tag {
    #[inline]
    pub fn check(&self, value: &[u8]) -> Result<()> {
        if value.starts_with(&self.bytes) {
            return Ok(());
        }
        let command = self.command;
        Err(match value.strip_prefix(&self.bytes[..3]) {
            Some([version, ..]) => Error::wrong_type(format_args!(
                "key holds format {version} of {command}, which this version of rl cannot read"
            )),
            _ => Error::wrong_type(format_args!(
                "key holds a string that {command} did not write"
            )),
        })
    }

    pub fn damaged(&self) -> Error {
        let command = self.command;
        Error::wrong_type(format_args!(
            "key holds a damaged {command} value; DEL resets it"
        ))
    }
}

/// Reads an unsigned little-endian field of up to 16 bytes.
#[inline]
pub fn read_field(field: &[u8]) -> u128 {
    let mut bytes = [0; 16];
    bytes[..field.len()].copy_from_slice(field);
    u128::from_le_bytes(bytes)
}

/// The inverse of [`read_field`], for a number that fits.
#[inline]
pub fn write_field(field: &mut [u8], number: impl Into<u128>) {
    field.copy_from_slice(&number.into().to_le_bytes()[..field.len()]);
}
