//! The stored list of a log: a header, entries in time order, then empty slots.
//!
//! An entry holds its time and the running total of costs, so any question is a binary search and
//! a hit writes one slot. `docs/formats.md` has the layout.
//!
//! Checking the order of the entries would take time that grows with the list, so only the header
//! is checked. Entries out of order give meaningless counts, but no panic and no endless loop.

mod layout;
mod refund;
mod rewrite;

use std::ops::Range;

use layout::{BLOCK, DEDUCTION, Format, GROUP, Layout, TAG};
pub use rewrite::{Refunds, Rewrite};

use crate::Result;
use crate::encoding::read_field;
use crate::host::{Bytes, Patch};

#[derive(Clone, Copy)]
pub struct List<'a> {
    value: &'a [u8],
    layout: Layout,
    len: usize,
}

impl<'a> List<'a> {
    pub const ABSENT: Self = Self {
        value: &[],
        layout: Layout::EMPTY,
        len: 0,
    };

    /// A list that is a key's whole value.
    #[inline(always)]
    pub fn open(value: &'a [u8]) -> Result<Self> {
        TAG.version(value)?;
        (Self::at_start_of(value).filter(|list| list.value.len() == value.len()))
            .ok_or_else(|| TAG.damaged())
    }

    #[inline(always)]
    pub fn at_start_of(bytes: &'a [u8]) -> Option<Self> {
        let layout = Layout::read(bytes, TAG.version(bytes).ok()?)?;
        let mut list = Self {
            value: bytes.get(..layout.size())?,
            layout,
            len: 0,
        };
        list.len = first_where(0..list.slots(), |index| list.time_field(index) == 0);
        Some(list)
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.value
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn slots(&self) -> usize {
        self.layout.slots as usize
    }

    /// The 8 bytes before `end`. The header keeps this in bounds for the first slots, and one load of
    /// a fixed size is far quicker than a copy of a slot's own.
    #[inline(always)]
    fn word_before(&self, end: usize) -> u64 {
        u64::from_le_bytes(
            *self.value[..end]
                .last_chunk()
                .expect("a header comes first"),
        )
    }

    /// The low 64 bits of a slot, or all of a smaller one.
    #[inline(always)]
    fn low_bits(&self, index: usize) -> u64 {
        let size = usize::from(self.layout.slot_size).min(8);
        self.word_before(self.layout.offset(index) + size) >> (64 - 8 * size)
    }

    #[inline(always)]
    fn time_field(&self, index: usize) -> u64 {
        self.word_before(self.layout.offset(index + 1)) >> (64 - self.layout.time_bits)
    }

    #[inline]
    pub fn time(&self, index: usize) -> u64 {
        (self.layout.base + self.time_field(index)).saturating_sub(1)
    }

    /// The time of the last entry, or 0.
    #[inline]
    pub fn newest(&self) -> u64 {
        self.len.checked_sub(1).map_or(0, |last| self.time(last))
    }

    /// The costs of the first `count` entries.
    #[inline(always)]
    pub fn total(&self, count: usize) -> u64 {
        let Some(index) = count.checked_sub(1) else {
            return 0;
        };
        let sum = self.low_bits(index) & ((1 << self.layout.sum_bits) - 1);
        match self.layout.format {
            Format::Plain => sum + count as u64,
            Format::Deducting => sum.saturating_sub(self.deductions(index)),
        }
    }

    /// What slot `index` must hold for the total up to it to be `total`.
    #[inline]
    fn sum_for(&self, index: usize, total: u64) -> u64 {
        match self.layout.format {
            Format::Plain => total.saturating_sub(index as u64 + 1),
            Format::Deducting => total.saturating_add(self.deductions(index)),
        }
    }

    #[inline(never)]
    fn deductions(&self, index: usize) -> u64 {
        (self.deduction(self.layout.block_offset(index / BLOCK)))
            .saturating_add(self.deduction(self.layout.group_offset(index / GROUP)))
    }

    fn deduction(&self, offset: usize) -> u64 {
        read_field(&self.value[offset..][..DEDUCTION]) as u64
    }

    /// The number of entries that are at least `age` old at `now`.
    #[inline(always)]
    pub fn count_older(&self, now: u64, age: u64) -> usize {
        let is_newer = |index| self.time(index) + age > now;
        // Few entries are ever stale, so look near the front first.
        let mut near = 0..1;
        while near.end < self.len && !is_newer(near.end - 1) {
            near = near.end..8 * near.end;
        }
        first_where(near.start..near.end.min(self.len), is_newer)
    }

    /// The first entry of `range` that brings the total to `total` or more, else `range.end`.
    pub fn reaching(&self, total: u64, range: Range<usize>) -> usize {
        first_where(range, |index| self.total(index + 1) >= total)
    }

    /// Sets the last entry or the one after it, if the slots and their fields have room.
    #[inline(always)]
    pub fn put(&self, index: usize, time: u64, total: u64) -> Option<Patch> {
        let sum = (index < self.slots()).then(|| self.sum_for(index, total))?;
        self.layout.holds(time, sum).then(|| {
            let mut bytes = [0; 32];
            bytes[..16].copy_from_slice(&self.layout.pack(time, sum));
            Patch {
                offset: self.layout.offset(index),
                bytes: Bytes::from_buf_and_len(bytes, self.layout.slot_size.into()),
            }
        })
    }
}

/// Binary search: the first index of `range` from which `test` holds, else `range.end`.
#[inline]
fn first_where(range: Range<usize>, test: impl Fn(usize) -> bool) -> usize {
    let Range { mut start, mut end } = range;
    while start < end {
        let middle = (start + end) / 2;
        if test(middle) {
            end = middle;
        } else {
            start = middle + 1;
        }
    }
    end
}
