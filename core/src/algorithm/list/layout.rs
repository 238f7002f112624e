//! Where a list's header, slots and deductions are, and how an entry is packed into a slot.

use std::ops::Range;

use crate::encoding::{Tag, read_field, write_field};

pub const TAG: Tag = Tag {
    letters: *b"RLF",
    newest: 2,
    command: "RL.FIXED",
    remedy: "DEL resets it",
};
const SLOT_SIZE: usize = 4;
const TIME_BITS: usize = 5;
const BASE: Range<usize> = 6..12;
const SLOTS: Range<usize> = 12..16;
const HEADER: usize = SLOTS.end;

/// More than any list needs. It bounds the work that a forged value can cause.
const MAX_SLOTS: usize = 1 << 18;

/// Format 2 has a deduction for each block of slots, and one for each group of blocks.
pub const BLOCK: usize = 64;
pub const GROUP: usize = 64 * BLOCK;
pub const DEDUCTION: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// Every entry costs at least 1, so a slot holds only the total's excess over the number of
    /// entries, which at cost 1 takes next to no bits.
    Plain = 1,
    /// A slot holds the total plus its deductions, so a refund need not touch every later slot.
    Deducting = 2,
}

/// A list's format, its number of slots and the widths of their fields. Each rewrite chooses them
/// anew.
#[derive(Clone, Copy)]
pub struct Layout {
    pub format: Format,
    pub slot_size: u8,
    pub time_bits: u8,
    pub sum_bits: u8,
    pub slots: u32,
    /// Times are stored as `time - base + 1`, which leaves 0 to mark an empty slot.
    pub base: u64,
}

impl Layout {
    pub const EMPTY: Self = Self {
        format: Format::Plain,
        slot_size: 1,
        time_bits: 8,
        sum_bits: 0,
        slots: 0,
        base: 0,
    };

    #[inline(always)]
    pub fn read(value: &[u8], version: u8) -> Option<Self> {
        let header: &[u8; HEADER] = value.first_chunk()?;
        let (slot_size, time_bits) = (header[SLOT_SIZE], header[TIME_BITS]);
        let sum_bits = (8 * u32::from(slot_size)).checked_sub(time_bits.into())?;
        let slots = read_field(&header[SLOTS]) as u32;
        let sound = (1..=40).contains(&time_bits) && sum_bits <= 62 && slots as usize <= MAX_SLOTS;
        sound.then_some(Self {
            format: match version {
                1 => Format::Plain,
                _ => Format::Deducting,
            },
            slot_size,
            time_bits,
            sum_bits: sum_bits as u8,
            slots,
            base: read_field(&header[BASE]) as u64,
        })
    }

    pub fn write(self, value: &mut [u8]) {
        value[..SLOT_SIZE].copy_from_slice(&TAG.bytes(self.format as u8));
        value[SLOT_SIZE] = self.slot_size;
        value[TIME_BITS] = self.time_bits;
        write_field(&mut value[BASE], self.base);
        write_field(&mut value[SLOTS], self.slots);
    }

    /// Leaves room for another window of time, for the last slot's `sum` to double, and for
    /// more entries in proportion, which makes the cost of rewrites constant per hit.
    pub fn fitting(format: Format, entries: usize, window: u64, base: u64, sum: u64) -> Self {
        let bits = |number: u64| (u64::BITS - number.leading_zeros()) as u8;
        let time_bits = bits(2 * window);
        let slot_size = (time_bits + bits(2 * sum).min(55)).div_ceil(8);
        let layout = Self {
            format,
            slot_size,
            time_bits,
            sum_bits: 8 * slot_size - time_bits,
            slots: entries as u32,
            base,
        };
        layout.with_slots(entries + entries / 16 + entries.min(32) * 3 / 4 + 3)
    }

    /// For a list that is a key's whole value. jemalloc rounds up to one of four sizes per
    /// doubling, so those bytes may as well be slots.
    pub fn filling_its_allocation(self) -> Self {
        /// The most that the server adds to a string's bytes.
        const STRING_OVERHEAD: usize = 10;

        let size = self.offset(self.slots as usize) + STRING_OVERHEAD;
        let allocated = size.next_multiple_of((size.next_power_of_two() / 8).max(16));
        self.with_slots((allocated - STRING_OVERHEAD - HEADER) / usize::from(self.slot_size))
    }

    fn with_slots(self, slots: usize) -> Self {
        let slots = self.slots.max(slots.min(MAX_SLOTS) as u32);
        Self { slots, ..self }
    }

    #[inline]
    pub fn offset(self, index: usize) -> usize {
        // Both factors are small, and saying so spares each read of a slot a check.
        HEADER + index as u32 as usize * usize::from(self.slot_size)
    }

    /// The offset of the deduction of block number `block`.
    pub fn block_offset(self, block: usize) -> usize {
        self.offset(self.slots as usize) + DEDUCTION * block
    }

    pub fn group_offset(self, group: usize) -> usize {
        self.block_offset((self.slots as usize).div_ceil(BLOCK) + group)
    }

    #[inline]
    pub fn size(self) -> usize {
        match self.format {
            Format::Plain => self.offset(self.slots as usize),
            Format::Deducting => self.group_offset((self.slots as usize).div_ceil(GROUP)),
        }
    }

    /// One slot's bytes, at the start of an array that is otherwise zeros.
    #[inline]
    pub fn pack(self, time: u64, sum: u64) -> [u8; 16] {
        let time = time.wrapping_sub(self.base).wrapping_add(1);
        (u128::from(time) << (self.sum_bits & 63) | u128::from(sum)).to_le_bytes()
    }

    #[inline]
    pub fn holds(self, time: u64, sum: u64) -> bool {
        time >= self.base
            && (time - self.base + 1) >> self.time_bits == 0
            && sum >> self.sum_bits == 0
    }

    /// Packs times and sums into the zeroed slots at the start of `out`, which has 16 bytes to spare.
    #[inline]
    pub fn pack_all(self, slots: impl Iterator<Item = (u64, u64)>, out: &mut [u8]) {
        let mut offset = 0;
        slots.for_each(|(time, sum)| {
            out[offset..][..16].copy_from_slice(&self.pack(time, sum));
            offset += usize::from(self.slot_size);
        });
    }
}
