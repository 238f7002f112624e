//! The limits of a key. Shadows may use what enforced rules leave free, until those need it.

use std::ops::{Add, Sub};

use super::{FOREVER, Ledger, Record};
use crate::Result;
use crate::decision::Wait;

/// The rest of a value's 16 MiB is for holes, without which each change to a full key would rewrite
/// all of it.
const MOST: Size = Size {
    records: 1024,
    bytes: 15 << 20,
};

/// A value below this size has too few records to reach either limit with one call.
const NEVER_FULL: usize = 8 << 10;

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub records: isize,
    pub bytes: isize,
}

pub struct Room {
    /// What enforced rules leave free.
    free: Size,
    of_shadows: Size,
    /// The time left to each live enforced rule, and what its end frees.
    ends: Vec<(Wait, Size)>,
}

pub(super) fn holds(records: usize, bytes: usize) -> bool {
    records <= MOST.records as usize && bytes <= MOST.bytes as usize
}

impl<'a> Ledger<'a> {
    /// Cheap, and false for nearly every key.
    #[inline]
    pub fn may_be_full(&self) -> bool {
        self.value.len() >= NEVER_FULL
    }

    /// The room that is left for the rules of one call, whose records count as they are.
    pub fn room<'e>(
        &self,
        named: impl Iterator<Item = &'e Record<'a>> + Clone,
        now: u64,
    ) -> Result<Room>
    where
        'a: 'e,
    {
        let mut room = Room {
            free: MOST,
            of_shadows: Size::default(),
            ends: Vec::new(),
        };
        for record in self.records() {
            let record = record?;
            let end = record.end();
            // A rule of the call needs its record again when it has ended, but hardly any bytes.
            let is_named = named.clone().any(|own| own.offset() == record.offset());
            let kept = Size {
                records: is_named.into(),
                bytes: 0,
            };
            let taken = match end > now {
                true => Size {
                    records: 1,
                    bytes: record.stored_size() as isize,
                },
                false => kept,
            };
            if record.shape.is_shadow {
                room.of_shadows = room.of_shadows + taken;
                continue;
            }
            room.free = room.free - taken;
            if end > now && end < FOREVER {
                room.ends.push((Wait::of(end - now), taken - kept));
            }
        }
        Ok(room)
    }
}

impl Room {
    /// Takes room for enforced rules, or gives the wait until enough others have ended.
    pub fn take(&mut self, needed: Size) -> std::result::Result<(), Wait> {
        if needed.fits_in(self.free) {
            self.free = self.free - needed;
            return Ok(());
        }
        self.ends.sort_unstable_by_key(|&(left, _)| left);
        let mut free = self.free;
        let last_to_end = self.ends.iter().find(|&&(_, freed)| {
            free = free + freed;
            needed.fits_in(free)
        });
        Err(last_to_end.map_or(Wait::NEVER, |&(left, _)| left))
    }

    /// Takes room for one record's change, if there is any.
    pub fn take_for(&mut self, record: &Record) -> bool {
        let needed = record.growth();
        if !record.shape.is_shadow {
            return self.take(needed).is_ok();
        }
        let fits = needed.fits_in(self.free - self.of_shadows);
        if fits {
            self.of_shadows = self.of_shadows + needed;
        }
        fits
    }
}

impl Size {
    fn fits_in(self, free: Self) -> bool {
        self.records <= free.records.max(0) && self.bytes <= free.bytes.max(0)
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            records: self.records + other.records,
            bytes: self.bytes + other.bytes,
        }
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            records: self.records - other.records,
            bytes: self.bytes - other.bytes,
        }
    }
}
