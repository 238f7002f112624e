//! The stored format of `FIXED`: a header, entries in time order, then empty slots.
//!
//! An entry holds its time and the running total of costs, so any question is a binary search and
//! a hit writes one slot. Every entry costs at least 1, so only the total's excess over the number
//! of entries is stored, which at cost 1 takes next to no bits. `docs/formats.md` has the layout.
//!
//! Checking the order of the entries would take time that grows with the list, so only the header
//! is checked. Entries out of order give meaningless counts, but no panic and no endless loop.

use std::ops::Range;

use super::Result;
use super::storage::{Bytes, Tag, read_field, write_field};

const TAG: Tag = Tag {
    bytes: *b"RLF\x01",
    command: "RL.FIXED",
};
const SLOT_SIZE: usize = 4;
const TIME_BITS: usize = 5;
const BASE: Range<usize> = 6..12;
const SLOTS: Range<usize> = 12..16;
const HEADER: usize = SLOTS.end;

/// More than any list needs. It bounds the work that a forged value can cause.
const MAX_SLOTS: usize = 1 << 18;

/// How entries are packed. Chosen anew at each rewrite.
#[derive(Clone, Copy)]
struct Layout {
    slot_size: usize,
    time_bits: u32,
    excess_bits: u32,
    /// Times are stored as `time - base + 1`, which leaves 0 to mark an empty slot.
    base: u64,
}

impl Layout {
    fn new(slot_size: usize, time_bits: u32, base: u64) -> Option<Self> {
        let excess_bits = (8 * slot_size as u32).checked_sub(time_bits)?;
        ((1..=40).contains(&time_bits) && excess_bits <= 62).then_some(Self {
            slot_size,
            time_bits,
            excess_bits,
            base,
        })
    }

    /// Leaves room for another window of time, and for the excess to double.
    fn fitting(window: u64, base: u64, excess: u64) -> Self {
        let bits = |number: u64| u64::BITS - number.leading_zeros();
        let time_bits = bits(2 * window);
        let slot_size = (time_bits + bits(2 * excess)).div_ceil(8);
        Self {
            slot_size: slot_size as usize,
            time_bits,
            excess_bits: 8 * slot_size - time_bits,
            base,
        }
    }

    #[inline]
    fn offset(self, index: usize) -> usize {
        HEADER + index * self.slot_size
    }

    /// The slot's bytes come first, and zeros follow.
    #[inline]
    fn pack(self, entry: Entry) -> [u8; 16] {
        let time = entry.time.wrapping_sub(self.base).wrapping_add(1);
        (u128::from(time) << (self.excess_bits & 63) | u128::from(entry.excess)).to_le_bytes()
    }

    #[inline]
    fn holds(self, entry: Entry) -> bool {
        entry.time >= self.base
            && (entry.time - self.base + 1) >> self.time_bits == 0
            && entry.excess >> self.excess_bits == 0
    }

    /// Packs `entries` into the zeroed slots at the start of `out`, which has 16 bytes to spare.
    #[inline]
    fn pack_all(self, entries: impl Iterator<Item = Entry>, out: &mut [u8]) {
        for (index, entry) in entries.enumerate() {
            out[index * self.slot_size..][..16].copy_from_slice(&self.pack(entry));
        }
    }
}

#[derive(Clone, Copy)]
struct Entry {
    time: u64,
    /// The costs of this entry and all before it, less their number.
    excess: u64,
}

impl Entry {
    #[inline]
    fn new(index: usize, time: u64, total: u64) -> Self {
        let excess = total.saturating_sub(index as u64 + 1);
        Self { time, excess }
    }

    fn less(self, excess: u64) -> Self {
        let excess = self.excess.saturating_sub(excess);
        Self { excess, ..self }
    }
}

/// New bytes for part of a value.
pub struct Patch {
    pub offset: usize,
    pub bytes: Bytes,
}

pub struct HitList<'a> {
    value: &'a [u8],
    layout: Layout,
    slots: usize,
    len: usize,
}

impl<'a> HitList<'a> {
    /// A key that does not exist.
    pub const ABSENT: Self = Self {
        value: &[],
        layout: Layout {
            slot_size: 1,
            time_bits: 8,
            excess_bits: 0,
            base: 0,
        },
        slots: 0,
        len: 0,
    };

    #[inline(always)]
    pub fn open(value: &'a [u8]) -> Result<Self> {
        TAG.check(value)?;
        let mut list = Self::from_header(value).ok_or_else(|| TAG.damaged())?;
        list.len = first_where(0..list.slots, |index| list.time_field(index) == 0);
        Ok(list)
    }

    #[inline]
    fn from_header(value: &'a [u8]) -> Option<Self> {
        let header: &[u8; HEADER] = value.first_chunk()?;
        let base = read_field(&header[BASE]) as u64;
        let layout = Layout::new(header[SLOT_SIZE].into(), header[TIME_BITS].into(), base)?;
        let slots = read_field(&header[SLOTS]) as usize;
        (slots <= MAX_SLOTS && value.len() == layout.offset(slots)).then_some(Self {
            value,
            layout,
            slots,
            len: 0,
        })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn slots(&self) -> usize {
        self.slots
    }

    /// The `N` bytes that end with a slot. The header keeps this in bounds for the first slots,
    /// and one load of a fixed size is far quicker than a copy of the slot's own.
    #[inline]
    fn ending_with<const N: usize>(&self, index: usize) -> [u8; N] {
        let end = self.layout.offset(index + 1);
        let mut bytes = [0; N];
        bytes.copy_from_slice(&self.value[end - N..end]);
        bytes
    }

    #[inline]
    fn time_field(&self, index: usize) -> u64 {
        u64::from_le_bytes(self.ending_with(index)) >> (64 - self.layout.time_bits)
    }

    #[inline]
    pub fn time(&self, index: usize) -> u64 {
        (self.layout.base + self.time_field(index)).saturating_sub(1)
    }

    #[inline]
    fn entry(&self, index: usize) -> Entry {
        let bytes = u128::from_le_bytes(self.ending_with(index));
        let slot = (bytes >> (128 - 8 * self.layout.slot_size)) as u64;
        Entry {
            time: self.time(index),
            excess: slot & ((1 << self.layout.excess_bits) - 1),
        }
    }

    /// The costs of the first `count` entries.
    #[inline]
    pub fn total(&self, count: usize) -> u64 {
        match count {
            0 => 0,
            _ => self.entry(count - 1).excess + count as u64,
        }
    }

    /// The number of entries that are at least `age` old at `now`.
    #[inline]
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
    #[inline]
    pub fn put(&self, index: usize, time: u64, total: u64) -> Option<Patch> {
        let entry = Entry::new(index, time, total);
        (index < self.slots && self.layout.holds(entry)).then(|| {
            let mut bytes = [0; 32];
            bytes[..16].copy_from_slice(&self.layout.pack(entry));
            Patch {
                offset: self.layout.offset(index),
                bytes: Bytes::from_buf_and_len(bytes, self.layout.slot_size),
            }
        })
    }

    /// A new value with the entries of `keep`, then one at `time` that brings their costs to
    /// `total`. All of them lie within one `window`.
    #[inline(never)]
    pub fn rewrite(&self, keep: Range<usize>, time: u64, total: u64, window: u64) -> Bytes {
        let last = Entry::new(keep.len(), time, total);
        let base = if keep.is_empty() {
            time
        } else {
            self.time(keep.start)
        };
        let layout = Layout::fitting(window, base, last.excess);
        let slots = slots_for(keep.len() + 1, layout);

        let mut value = vec![0; layout.offset(slots) + 16];
        value[..SLOT_SIZE].copy_from_slice(&TAG.bytes);
        value[SLOT_SIZE] = layout.slot_size as u8;
        value[TIME_BITS] = layout.time_bits as u8;
        write_field(&mut value[BASE], base);
        write_field(&mut value[SLOTS], slots as u64);

        let dropped_excess = self.total(keep.start) - keep.start as u64;
        let last_offset = layout.offset(keep.len());
        let kept = keep.map(|index| self.entry(index).less(dropped_excess));
        layout.pack_all(kept, &mut value[HEADER..]);
        layout.pack_all([last].into_iter(), &mut value[last_offset..]);
        value.truncate(layout.offset(slots));
        Bytes::from_vec(value)
    }

    /// Takes `cost` from the entries of `range`, which hold at least that much, last first.
    /// Also returns how many of the first `range.end` entries stay.
    pub fn take(&self, cost: u64, range: Range<usize>) -> (Patch, usize) {
        let end = range.end;
        let total = self.total(end).saturating_sub(cost);
        let first_changed = self.reaching(total + 1, range).min(end - 1);
        let reduced = (total > self.total(first_changed))
            .then(|| Entry::new(first_changed, self.time(first_changed), total));
        let staying = first_changed + usize::from(reduced.is_some());
        let taken_excess = cost.saturating_sub((end - staying) as u64);
        let newer = (end..self.len).map(|index| self.entry(index).less(taken_excess));

        let size = (self.len - first_changed) * self.layout.slot_size;
        let mut bytes = Bytes::from_elem(0, size + 16);
        self.layout
            .pack_all(reduced.into_iter().chain(newer), &mut bytes);
        bytes.truncate(size);
        let offset = self.layout.offset(first_changed);
        (Patch { offset, bytes }, staying)
    }
}

/// Spare slots in proportion to the entries make the cost of rewrites constant per hit.
fn slots_for(entries: usize, layout: Layout) -> usize {
    /// The most that the server adds to a string's bytes.
    const STRING_OVERHEAD: usize = 10;

    let wanted = entries + entries / 16 + entries.min(32) + 2;
    // jemalloc rounds up to one of four sizes per doubling, so those bytes may as well be slots.
    let size = layout.offset(wanted) + STRING_OVERHEAD;
    let allocated = size.next_multiple_of((size.next_power_of_two() / 8).max(16));
    ((allocated - STRING_OVERHEAD - HEADER) / layout.slot_size).min(MAX_SLOTS.max(entries))
}

/// Binary search: the first index of `range` from which `test` holds, else `range.end`.
#[inline]
fn first_where(range: Range<usize>, test: impl Fn(usize) -> bool) -> usize {
    let Range { mut start, mut end } = range;
    while start < end {
        let middle = start + (end - start) / 2;
        if test(middle) {
            end = middle;
        } else {
            start = middle + 1;
        }
    }
    end
}
