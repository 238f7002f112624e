//! A limit on how many hits hold a slot at once.
//!
//! The stored table has a cell for each slot: when its lease ends, and a serial number that tells
//! its holder from earlier ones. A hit keeps its cell, so a receipt can name it. Reading the table
//! takes time in proportion to its size.

use super::Meter;
use crate::decision::Wait;
use crate::encoding::{Writer, read_field};
use crate::host::Patch;
use crate::policy::MAX_SLOTS;

const END: usize = 6;
const CELL: usize = END + 4;

/// Nobody knows when a holder will release, so a denied hit is told to try again after this long.
const HINT: u64 = 1000;

/// The whole cells at the start of `bytes`.
pub fn table(bytes: &[u8]) -> &[u8] {
    &bytes[..(bytes.len() / CELL).min(MAX_SLOTS as usize) * CELL]
}

pub enum Change {
    Patch(Patch),
    Table(Vec<u8>),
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
        // A table that was large for a burst starts small again.
        let is_too_large = self.held == 0 && self.table.len() > 16 * CELL;
        let table = if is_too_large { &[] } else { self.table };
        self.held += 1;
        self.last_end = self.last_end.max(end);
        if let Some(index) = ends(table).position(|end| end <= self.now) {
            return (Change::Patch(cell(index, end, serial)), index);
        }
        let index = table.len() / CELL;
        let mut grown = [table, &cell(index, end, serial).bytes].concat();
        grown.resize((2 * index).clamp(2, MAX_SLOTS as usize) * CELL, 0);
        (Change::Table(grown), index)
    }

    /// When the lease of that hit ends, if it still holds its slot.
    pub fn lease_end(&self, index: usize, serial: u32) -> Option<u64> {
        let cell = self.table.as_chunks::<CELL>().0.get(index)?;
        let end = read_field(&cell[..END]) as u64;
        (end > self.now && read_field(&cell[END..]) as u32 == serial).then_some(end)
    }

    /// For a slot that is held.
    pub fn renew(&mut self, index: usize, serial: u32, end: u64) -> Change {
        self.last_end = self.last_end.max(end);
        Change::Patch(cell(index, end, serial))
    }

    /// For a slot that is held.
    pub fn release(&mut self, index: usize) -> Change {
        self.held -= 1;
        let others = ends(self.table).enumerate().filter(|&(at, _)| at != index);
        self.last_end = others.map(|(_, end)| end).max().unwrap_or(0);
        Change::Patch(cell(index, 0, 0))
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
