//! A limit on how many hits hold a slot at once.
//!
//! The stored table has a cell for each slot: when its lease ends, and a serial number that tells
//! its holder from earlier ones. A hit keeps its cell until the table shrinks. Reading the table
//! takes time in proportion to its size.

use super::{Change, Meter};
use crate::decision::Wait;
use crate::encoding::{Writer, read_field};
use crate::host::Patch;
use crate::policy::MAX_SLOTS;

const END: usize = 6;
const CELL: usize = END + 4;

/// A table of up to this many cells never shrinks.
const SMALL: usize = 16;

/// Nobody knows when a holder will release, so a denied hit is told to try again after this long.
const HINT: u64 = 1000;

/// The whole cells at the start of `bytes`.
pub fn table(bytes: &[u8]) -> &[u8] {
    &bytes[..(bytes.len() / CELL).min(MAX_SLOTS as usize) * CELL]
}

/// The slots as they are at one instant. Change them at most once: `table` goes on showing what was
/// stored.
pub struct Slots<'a> {
    limit: u64,
    table: &'a [u8],
    now: u64,
    held: u64,
    first_end: u64,
    pub last_end: u64,
}

fn ends(table: &[u8]) -> impl Iterator<Item = u64> {
    (table.as_chunks::<CELL>().0.iter()).map(|cell| read_field(&cell[..END]) as u64)
}

fn cell(index: usize, end: u64, serial: u32) -> Patch {
    let mut cell = Writer::<CELL>::new();
    cell.field::<END>(end);
    cell.field::<4>(serial.into());
    Patch {
        offset: index * CELL,
        bytes: cell.to_bytes(),
    }
}

impl<'a> Slots<'a> {
    pub fn new(table: &'a [u8], limit: u64, now: u64) -> Self {
        let (mut held, mut first_end, mut last_end) = (0, u64::MAX, 0);
        for end in ends(table).filter(|&end| end > now) {
            (held, first_end, last_end) = (held + 1, first_end.min(end), last_end.max(end));
        }
        Self {
            limit: limit.min(MAX_SLOTS),
            table,
            now,
            held,
            first_end,
            last_end,
        }
    }

    /// Takes a slot, for which there is room. Also returns the index of its cell.
    pub fn take(&mut self, end: u64, serial: u32) -> (Change, usize) {
        self.held += 1;
        self.last_end = self.last_end.max(end);
        let free = ends(self.table).position(|end| end <= self.now);
        match free.filter(|_| !self.is_mostly_empty()) {
            Some(index) => (Change::Patch(cell(index, end, serial)), index),
            None => {
                let cells = [self.table, &cell(0, end, serial).bytes].concat();
                (self.resized(&cells), self.held as usize - 1)
            }
        }
    }

    /// The cell of the hit with that serial number, and the end of its lease, if it still holds its
    /// slot. `index` is the cell that the hit was given.
    pub fn find(&self, index: usize, serial: u32) -> Option<(usize, u64)> {
        let cells = self.table.as_chunks::<CELL>().0;
        let if_own = |index: usize| {
            let (end, own) = cells.get(index)?.split_at(END);
            let end = (own == serial.to_le_bytes()).then(|| read_field(end) as u64)?;
            (end > self.now).then_some((index, end))
        };
        // When the table shrinks, cells move towards its front.
        if_own(index).or_else(|| (0..index.min(cells.len())).find_map(if_own))
    }

    /// For a slot that is held.
    pub fn renew(&mut self, index: usize, serial: u32, end: u64) -> Change {
        self.last_end = self.last_end.max(end);
        self.set(cell(index, end, serial))
    }

    /// For a slot that is held.
    pub fn release(&mut self, index: usize) -> Change {
        self.held -= 1;
        let others = ends(self.table).enumerate().filter(|&(at, _)| at != index);
        self.last_end = others.map(|(_, end)| end).max().unwrap_or(0);
        self.set(cell(index, 0, 0))
    }

    /// A record keeps its size until it needs well under half of it, so the new table must be far
    /// smaller. Otherwise its padding would be read as cells, and every call would shrink it again.
    fn is_mostly_empty(&self) -> bool {
        self.table.len() / CELL > SMALL.max(6 * self.held as usize)
    }

    fn set(&self, patch: Patch) -> Change {
        if !self.is_mostly_empty() {
            return Change::Patch(patch);
        }
        let mut table = self.table.to_vec();
        table[patch.offset..patch.end()].copy_from_slice(&patch.bytes);
        self.resized(&table)
    }

    /// A table with the cells of `cells` that are held, in their order, and about as many free ones.
    fn resized(&self, cells: &[u8]) -> Change {
        let held = (cells.chunks_exact(CELL).zip(ends(cells))).filter(|&(_, end)| end > self.now);
        let mut table: Vec<u8> = held.flat_map(|(cell, _)| cell).copied().collect();
        let size = 2 * self.held.saturating_sub(1);
        table.resize(size.clamp(2, MAX_SLOTS) as usize * CELL, 0);
        Change::Replace(table)
    }
}

impl Meter for Slots<'_> {
    fn room(&self) -> Option<u64> {
        self.limit.checked_sub(self.held)
    }

    fn wait_for(&self, _cost: u64) -> Wait {
        match self.limit {
            0 => Wait::NEVER,
            _ => Wait::of(HINT.min(self.first_end - self.now)),
        }
    }

    fn wait_until_idle(&self) -> Wait {
        Wait::of(self.last_end.saturating_sub(self.now))
    }

    fn used(&self) -> u64 {
        self.held
    }
}
