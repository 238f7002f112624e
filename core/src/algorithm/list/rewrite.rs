//! Writes a list anew, without the entries that no longer count.

use std::ops::Range;

use super::List;
use super::layout::{Format, Layout};
use super::refund::{Cut, MOST_SLOTS};
use crate::algorithm::Change;

/// Above this many entries, a list that expects refunds is in format 2 even if that takes more room.
const LONG: usize = 8192;

/// Whether a list's hits may well be given back long after they were charged.
#[derive(Clone, Copy, PartialEq)]
pub enum Refunds {
    Rare,
    Expected,
}

/// The plan of a new list. Its size is known before any work is spent on its bytes.
pub struct Rewrite {
    layout: Layout,
    keep: Range<usize>,
    cut: Cut,
    /// The time of an entry to add, and the total that it brings the new list to.
    added: Option<(u64, u64)>,
}

impl List<'_> {
    /// A list with the entries of `keep`, then one at `time` that brings their costs
    /// to `total`. All of them lie within one `window`.
    #[inline(never)]
    pub fn rewrite(
        &self,
        keep: Range<usize>,
        time: u64,
        total: u64,
        window: u64,
        refunds: Refunds,
    ) -> Change {
        let entries = keep.len() + 1;
        let base = if keep.is_empty() {
            time
        } else {
            self.time(keep.start)
        };
        // A late refund from a long list of format 1 would have to rewrite it. Format 2 takes hardly
        // more room if the entries are costly.
        let is_costly = entries > MOST_SLOTS && total >= 2 * entries as u64;
        let (format, sum) = match self.layout.format {
            _ if refunds == Refunds::Expected && (is_costly || entries > LONG) => {
                (Format::Deducting, total)
            }
            Format::Plain => (Format::Plain, total.saturating_sub(entries as u64)),
            // Some entries may have no cost, and will go.
            Format::Deducting => (Format::Plain, total),
        };
        Change::Rewrite(Rewrite {
            layout: Layout::fitting(format, entries, window, base, sum),
            keep,
            cut: Cut::NONE,
            added: Some((time, total)),
        })
    }
}

impl Rewrite {
    /// A list in format 2 with what a cut leaves of the entries of `keep`, of which there are some.
    pub(super) fn deducting(list: &List, keep: Range<usize>, cut: Cut, window: u64) -> Self {
        let total = list.total(keep.end).saturating_sub(list.total(keep.start));
        let base = list.time(keep.start);
        Self {
            layout: Layout::fitting(Format::Deducting, keep.len(), window, base, total),
            keep,
            cut,
            added: None,
        }
    }

    pub fn size(&self) -> usize {
        self.layout.size()
    }

    /// The new list as a key's whole value. `list` is as for [`Self::append_to`].
    pub fn into_value(mut self, list: &List) -> Vec<u8> {
        self.layout = self.layout.filling_its_allocation();
        let mut value = Vec::new();
        self.append_to(&mut value, list);
        value
    }

    /// Appends the new list's bytes to `out`. `list` is the one that the plan was made from.
    pub fn append_to(&self, out: &mut Vec<u8>, list: &List) {
        let start = out.len();
        out.resize(start + self.size() + 16, 0);
        let value = &mut out[start..];
        self.layout.write(value);

        let dropped = list.total_after(self.keep.start, self.cut);
        let kept = list.entries(self.keep.clone(), self.cut);
        let entries = (kept.map(|(time, total)| (time, total - dropped))).chain(self.added);
        let per_entry = u64::from(self.layout.format == Format::Plain);
        let mut implied = 0;
        let slots = entries.map(|(time, total)| {
            implied += per_entry;
            (time, total.saturating_sub(implied))
        });
        (self.layout).pack_all(slots, &mut value[self.layout.offset(0)..]);
        out.truncate(start + self.size());
    }
}
