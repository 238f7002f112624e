//! `RL.BUCKET`: a bucket in a key of its own.

use std::ops::Range;

use smallvec::smallvec;

use super::keyed::Keyed;
use crate::algorithm::Meter;
use crate::algorithm::bucket::{Bucket, Level, drained, fills_in_time, product};
use crate::encoding::{Tag, read_field, write_field};
use crate::host::{Bytes, Patch, Stored, Write};
use crate::{Error, MAX_COUNT, MAX_DURATION, Result};

const TAG: Tag = Tag {
    letters: *b"RLB",
    newest: 1,
    command: "RL.BUCKET",
    remedy: "DEL resets it",
};
const TIME: Range<usize> = 4..10;
const WINDOW: Range<usize> = 10..15;
const USED: Range<usize> = 15..26;
const SIZE: usize = USED.end;

pub struct Parameters {
    pub window: u64,
    pub burst: u64,
    pub now: Option<u64>,
}

pub struct BucketKey {
    bucket: Bucket,
    window: u64,
    /// The caller's time or that of the last write, whichever is later.
    time: u64,
    behind: u64,
    ttl: Option<u64>,
}

impl Parameters {
    #[inline]
    pub fn read(&self, key: Stored, limit: u64, server_now: u64) -> Result<BucketKey> {
        if !fills_in_time(limit, self.burst, self.window) {
            return Err(Error::invalid(
                "BURST is too large: the bucket must fill within 366 days",
            ));
        }
        let now = self.now.unwrap_or(server_now);
        let (written, used) = match key.value.string()? {
            Some(value) => decode(value, self.window)?,
            None => (now, 0),
        };
        let time = now.max(written);
        let used = drained(used, time - written, limit);
        Ok(BucketKey {
            bucket: Bucket::new(limit, self.burst, self.window, (Level::of(used), limit)),
            window: self.window,
            time,
            behind: time - now,
            ttl: key.ttl,
        })
    }
}

/// The time of the last write, and the use then in drops of `window`.
#[inline]
fn decode(value: &[u8], window: u64) -> Result<(u64, u128)> {
    TAG.version(value)?;
    let value: &[u8; SIZE] = value.try_into().map_err(|_| TAG.damaged())?;
    let stored_window = read_field(&value[WINDOW]) as u64;
    let mut used = read_field(&value[USED]);
    if !(1..=MAX_DURATION).contains(&stored_window) || used > product(MAX_COUNT, stored_window) {
        return Err(TAG.damaged());
    }
    if stored_window != window {
        used = (used * u128::from(window)).div_ceil(stored_window.into());
    }
    Ok((read_field(&value[TIME]) as u64, used))
}

impl BucketKey {
    #[inline]
    fn store(&self) -> Write {
        let mut value = [0; 32];
        value[..TIME.start].copy_from_slice(&TAG.bytes(1));
        write_field(&mut value[TIME], self.time);
        write_field(&mut value[WINDOW], self.window);
        write_field(&mut value[USED], self.bucket.level.drops);
        let bytes = Bytes::from_buf_and_len(value, SIZE);

        // One call with a time far ahead must not keep the key, and deny, until that time comes.
        let until_full = (self.bucket.wait_until_idle()).later_by(self.behind.min(self.window));
        // A bucket that never refills keeps the expiry of the last limit that did.
        let needed = (until_full.ms().or(self.ttl))
            .map_or(self.window, |ms| ms.clamp(self.window, MAX_COUNT));
        // With some time to spare, most hits on a busy key need not move its expiry.
        let ample = needed + self.window / 2;
        match self.ttl {
            Some(ttl) if (needed..=ample).contains(&ttl) => Write::Patch {
                patches: smallvec![Patch { offset: 0, bytes }],
                ttl: None,
            },
            _ => Write::Replace { bytes, ttl: ample },
        }
    }
}

impl Keyed for BucketKey {
    #[inline]
    fn meter(&self) -> &impl Meter {
        &self.bucket
    }

    #[inline]
    fn behind(&self) -> u64 {
        self.behind
    }

    #[inline]
    fn charge(&mut self, cost: u64) -> Result<Write> {
        self.bucket.charge(cost)?;
        self.bucket.check_debt()?;
        Ok(self.store())
    }

    fn refund(&mut self, cost: u64, age: u64) -> Write {
        let before = self.bucket.level.drops;
        self.bucket.refund(cost, age);
        if self.bucket.level.drops == before {
            return Write::Nothing;
        }
        self.store()
    }
}
