//! Takes cost back from a list's entries, with small writes however many entries follow them.

use std::ops::Range;

use super::layout::{BLOCK, Format, GROUP};
use super::{List, Rewrite};
use crate::algorithm::Change;
use crate::host::{Bytes, Patch};

/// A refund that would write more slots than this rewrites the list in format 2 instead.
pub const MOST_SLOTS: usize = 256;

/// `cost` taken from the entries before `end`, last first.
#[derive(Clone, Copy)]
pub struct Cut {
    end: usize,
    cost: u64,
    /// The total of the first `end` entries afterwards.
    floor: u64,
}

impl Cut {
    pub const NONE: Self = Self {
        end: 0,
        cost: 0,
        floor: 0,
    };
}

impl List<'_> {
    /// Takes `cost` from the entries of `from`, which hold at least that much, last first.
    pub fn take(&self, cost: u64, from: Range<usize>, live: Range<usize>, window: u64) -> Change {
        let end = from.end;
        let floor = self.total(end).saturating_sub(cost);
        let cut = Cut { end, cost, floor };
        // The oldest entry that loses cost.
        let first = self.reaching(floor + 1, from).min(end - 1);
        let shifts = match self.layout.format {
            Format::Plain => self.len - end <= MOST_SLOTS,
            Format::Deducting => end == self.len,
        };
        if shifts {
            // Entries of no cost, which format 2 may have, must not be left at the end.
            let start = match floor {
                0 => 0,
                _ => self.reaching(floor, 0..first) + 1,
            };
            Change::Patch(self.shift(start.min(first), cut))
        } else if self.layout.format == Format::Deducting && end - first <= MOST_SLOTS {
            Change::Patches(self.deduct(first, cut))
        } else {
            Change::Rewrite(Rewrite::deducting(self, live, cut, window))
        }
    }

    /// The total of the first `count` entries after a cut.
    #[inline]
    pub(super) fn total_after(&self, count: usize, cut: Cut) -> u64 {
        match self.total(count) {
            total if count < cut.end => total.min(cut.floor),
            total => total.saturating_sub(cut.cost),
        }
    }

    /// The times and totals of those entries of `range` that have a cost after a cut.
    #[inline]
    pub(super) fn entries(
        &self,
        range: Range<usize>,
        cut: Cut,
    ) -> impl Iterator<Item = (u64, u64)> {
        let mut before = self.total_after(range.start, cut);
        range.filter_map(move |index| {
            let total = self.total_after(index + 1, cut);
            (total > before).then(|| {
                before = total;
                (self.time(index), total)
            })
        })
    }

    /// Writes the entries from `start` on again, without those that have no cost left.
    fn shift(&self, start: usize, cut: Cut) -> Patch {
        self.fill(start..self.len, self.entries(start..self.len, cut))
    }

    /// Lowers the totals from `first` to the end of the cut's block, and adds the cost to the
    /// deductions of the later blocks in its group and of the later groups.
    fn deduct(&self, first: usize, cut: Cut) -> Vec<Patch> {
        let slots = first..cut.end.next_multiple_of(BLOCK).min(self.len);
        let entry = |index| (self.time(index), self.total_after(index + 1, cut));
        let mut patches = vec![self.fill(slots.clone(), slots.map(entry))];

        let group_end = cut.end.next_multiple_of(GROUP).min(self.len);
        let blocks = cut.end.div_ceil(BLOCK)..group_end.div_ceil(BLOCK);
        let groups = cut.end.div_ceil(GROUP)..self.len.div_ceil(GROUP);
        patches.extend(self.add(
            blocks.map(|block| self.layout.block_offset(block)),
            cut.cost,
        ));
        patches.extend(self.add(
            groups.map(|group| self.layout.group_offset(group)),
            cut.cost,
        ));
        patches
    }

    /// Puts times and totals into the first of `slots`, and empties the others.
    fn fill(&self, slots: Range<usize>, entries: impl Iterator<Item = (u64, u64)>) -> Patch {
        let offset = self.layout.offset(slots.start);
        let size = self.layout.offset(slots.end) - offset;
        let mut bytes = Bytes::from_elem(0, size + 16);
        let sums = (slots.zip(entries)).map(|(at, (time, total))| (time, self.sum_for(at, total)));
        self.layout.pack_all(sums, &mut bytes);
        bytes.truncate(size);
        Patch { offset, bytes }
    }

    /// Adds to the neighbouring deductions at `offsets`, if there are any.
    fn add(&self, offsets: impl Iterator<Item = usize> + Clone, cost: u64) -> Option<Patch> {
        let raised = |offset| self.deduction(offset).saturating_add(cost).to_le_bytes();
        Some(Patch {
            offset: offsets.clone().next()?,
            bytes: offsets.flat_map(raised).collect(),
        })
    }
}
