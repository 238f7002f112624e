//! What a command needs from whoever runs it: keys, a clock and a way to reply.

use std::hash::{BuildHasher, RandomState};

use smallvec::SmallVec;

use crate::{Error, Result};

/// One call's view of the server, or of the memory store. A key is known by its index among
/// those given to [`Host::open`].
pub trait Host {
    /// Opens the keys, once per call, and returns the time from which their expiries count.
    /// Returns `None` if two of them are the same.
    fn open(&mut self, keys: &[KeyArgument]) -> Option<u64>;
    fn name(&self, key: usize) -> &[u8];
    fn read(&self, key: usize) -> Stored<'_>;
    /// The value alone, which may spare the server a look-up.
    fn value(&self, key: usize) -> Value<'_>;
    fn write(&mut self, key: usize, write: &Write);

    /// Whether the host is out of memory. It is asked before any key is opened.
    fn is_full(&self) -> bool;

    /// A number that this host has not given out lately, and that another is unlikely to have.
    fn nonce(&self) -> u32;

    /// Tells of a real hit's result, once per command.
    fn count(&mut self, event: Event, times: u64);
    /// Tells of a key whose rule had no room for a real hit: `Denied` or `ShadowDenied`.
    fn count_key(&mut self, key: usize, event: Event, times: u64);

    fn reply_integer(&mut self, number: i64);
    fn reply_bytes(&mut self, bytes: &[u8]);
    /// `len` replies must follow.
    fn reply_array(&mut self, len: usize);
    fn reply_ok(&mut self);
}

/// A random start for [`Host::nonce`], so that a promoted replica does not repeat its primary's.
pub fn first_nonce() -> u32 {
    RandomState::new().hash_one(0) as u32
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Allowed,
    Denied,
    /// A denial started a ban. It is counted in addition to `Denied`.
    Banned,
    /// A shadow rule had no room. It is counted in addition to `Allowed` or `Denied`.
    ShadowDenied,
}

#[derive(Clone, Copy)]
pub struct KeyArgument {
    /// Counted from the command's name, which is 0.
    pub position: usize,
    pub read_only: bool,
}

impl KeyArgument {
    pub const fn at(position: usize) -> Self {
        Self {
            position,
            read_only: false,
        }
    }
}

#[inline(always)]
pub(crate) fn open(host: &mut impl Host, keys: &[KeyArgument]) -> Result<u64> {
    (host.open(keys)).ok_or_else(|| Error::invalid("the keys of one command must all be different"))
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Absent,
    String(&'a [u8]),
    OtherType,
}

impl<'a> Value<'a> {
    #[inline]
    pub(crate) fn string(self) -> Result<Option<&'a [u8]>> {
        match self {
            Self::Absent => Ok(None),
            Self::String(bytes) => Ok(Some(bytes)),
            // The server's own words, which clients match on.
            Self::OtherType => Err(Error::wrong_type(
                "Operation against a key holding the wrong kind of value",
            )),
        }
    }
}

/// One key as the server holds it.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub value: Value<'a>,
    /// The time to its expiry, if it has one.
    pub ttl: Option<u64>,
}

/// The bytes of a write. An ordinary hit's are few enough to need no allocation.
pub type Bytes = SmallVec<[u8; 32]>;

/// New bytes for part of a value.
#[derive(Clone, Debug, PartialEq)]
pub struct Patch {
    pub offset: usize,
    pub bytes: Bytes,
}

impl Patch {
    #[inline]
    pub fn end(&self) -> usize {
        self.offset + self.bytes.len()
    }
}

/// In the order of their offsets, and without overlap.
pub type Patches = SmallVec<[Patch; 3]>;

/// The `ttl` of a [`Write::Replace`] that leaves its key without an expiry.
pub const NO_EXPIRY: u64 = u64::MAX;

#[derive(Debug, PartialEq)]
pub enum Write {
    Nothing,
    /// A new value for a counter that exists and keeps its expiry.
    Counter {
        from: u64,
        to: u64,
    },
    /// Overwrites or extends a value that exists, and moves its expiry if `ttl` is given.
    Patch {
        patches: Patches,
        ttl: Option<u64>,
    },
    Replace {
        bytes: Bytes,
        ttl: u64,
    },
    Expire {
        ttl: u64,
    },
    Delete,
}
