//! A count stored as a decimal string, as `INCR` keeps it.

use crate::host::{Bytes, Write};
use crate::number::plain_count;
use crate::{Error, Result};

pub struct Counter {
    pub count: u64,
    /// The expiry to give it when it is written, if it is new or has lost its own.
    missing_ttl: Option<u64>,
}

impl Counter {
    #[inline]
    pub fn read(value: Option<&[u8]>, ttl: Option<u64>, lifetime: u64) -> Result<Self> {
        Ok(Self {
            count: parse(value, "key")?,
            missing_ttl: (value.is_none() || ttl.is_none()).then_some(lifetime),
        })
    }

    #[inline]
    pub fn set(&mut self, to: u64) -> Write {
        if to == self.count {
            return Write::Nothing;
        }
        let from = std::mem::replace(&mut self.count, to);
        match self.missing_ttl {
            None => Write::Counter { from, to },
            Some(ttl) => Write::Replace {
                bytes: Bytes::from_slice(itoa::Buffer::new().format(to).as_bytes()),
                ttl,
            },
        }
    }
}

/// Takes only the spelling that `INCR` takes, since replicas apply a hit with it.
#[inline]
pub fn parse(value: Option<&[u8]>, argument: &str) -> Result<u64> {
    match value {
        None | Some(b"0") => Some(0),
        Some([b'0', ..]) => None,
        Some(digits) => plain_count(digits),
    }
    .ok_or_else(|| {
        Error::invalid(format_args!(
            "{argument} must hold a counter: a whole number from 0 to 2^53 - 1"
        ))
    })
}
