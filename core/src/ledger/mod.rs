//! The value that holds all of one key's rules: a header, then a record for each rule, with holes
//! where records have ended. `docs/formats.md` has the layout.
//!
//! A hit patches its own records where they lie. Only `tidy` moves or drops any.

mod entry;
mod head;
mod tidy;

use std::ops::Range;

pub use entry::{Edit, Entry};
pub use head::Use;

use crate::Result;
use crate::encoding::{Reader, Tag, read_field};
use crate::host::{Patches, Stored, Write};
use crate::policy::{Id, Kind, Shape};

pub const TAG: Tag = Tag {
    letters: *b"RLP",
    newest: 1,
    command: "RL.HIT",
};
const LENGTH: Range<usize> = 4..7;
const BAN: Range<usize> = 7..13;
const REVIEW: Range<usize> = 13..19;
const HEADER: usize = REVIEW.end;

/// The bytes of a record's size.
const SIZE: usize = 3;
/// A hole is a size and an empty id.
const HOLE: usize = SIZE + 1;

pub struct Ledger<'a> {
    /// Empty if the key is absent.
    value: &'a [u8],
    ttl: Option<u64>,
    /// When the key's ban ends.
    pub ban: u64,
    /// From this time on, enough rules may have ended for a write to look for them.
    review: u64,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    offset: usize,
    bytes: &'a [u8],
    /// Empty for a hole.
    pub id: &'a [u8],
    /// What follows the id.
    rest: &'a [u8],
}

impl<'a> Ledger<'a> {
    #[inline(always)]
    pub fn open(key: Stored<'a>) -> Result<Self> {
        let Some(value) = key.value.string()? else {
            return Ok(Self {
                value: &[],
                ttl: None,
                ban: 0,
                review: 0,
            });
        };
        TAG.version(value)?;
        let header = (value.first_chunk::<HEADER>())
            .filter(|header| read_field(&header[LENGTH]) as usize == value.len())
            .ok_or_else(|| TAG.damaged())?;
        Ok(Self {
            value,
            ttl: key.ttl,
            ban: read_field(&header[BAN]) as u64,
            review: read_field(&header[REVIEW]) as u64,
        })
    }

    #[inline(always)]
    fn record(&self, offset: usize) -> Option<Record<'a>> {
        let from_here = self.value.get(offset..)?;
        let bytes = from_here.get(..Reader(from_here).field::<SIZE>()? as usize)?;
        let mut reader = Reader(bytes.get(SIZE..)?);
        Some(Record {
            offset,
            bytes,
            id: reader.text()?,
            rest: reader.0,
        })
    }

    /// The records and holes, in order. An error is the last item.
    #[inline(always)]
    pub fn records(&self) -> impl Iterator<Item = Result<Record<'a>>> {
        let mut offset = HEADER;
        std::iter::from_fn(move || {
            (offset < self.value.len()).then(|| {
                let record = self.record(offset);
                offset = record.map_or(usize::MAX, |record| offset + record.bytes.len());
                record.ok_or_else(|| TAG.damaged())
            })
        })
    }

    #[inline(always)]
    pub fn find(&self, id: &Id) -> Result<Option<Record<'a>>> {
        let id = id.bytes();
        for record in self.records() {
            let record = record?;
            // Ids that differ only in their scope share a long start, so the last byte is the
            // quickest test.
            if record.id.last() == id.last() && record.id == id {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// The write that stores the `changed` entries.
    #[inline(always)]
    pub fn commit<'e>(
        &self,
        changed: impl Iterator<Item = &'e Entry<'a>> + Clone,
        now: u64,
    ) -> Result<Write>
    where
        'a: 'e,
    {
        let mut patches = Patches::new();
        let mut lifetime = Lifetime::default();
        let mut covered = HEADER;
        let mut stay = true;
        for entry in changed.clone() {
            lifetime.cover(entry.end().saturating_sub(now), entry.shape);
            covered += entry.stored_size();
            stay = stay && entry.patch_in_place(&mut patches);
        }
        if stay && patches.is_empty() {
            return Ok(Write::Nothing);
        }
        let others_may_have_ended = now >= self.review && covered < self.value.len();
        match self.ttl {
            Some(ttl) if stay && !others_may_have_ended => {
                patches.sort_unstable_by_key(|patch| patch.offset);
                let ttl = (ttl < lifetime.needed).then_some(lifetime.ample);
                Ok(Write::Patch { patches, ttl })
            }
            _ => self.tidy(changed.collect(), Some(now)),
        }
    }

    /// Whether the key's expiry may be too late, now that a rule which was to end at `old_end` has
    /// changed to `entry`.
    pub fn outlasts(&self, entry: &Entry, old_end: u64, now: u64) -> bool {
        let ample = |end: u64| Lifetime::ample(end.saturating_sub(now), entry.shape);
        (self.ttl).is_some_and(|ttl| ample(entry.end()) < ttl && ttl <= 2 * ample(old_end))
    }
}

/// How long a key must last, and how long it is made to last so that most hits need not move its
/// expiry.
#[derive(Default)]
struct Lifetime {
    needed: u64,
    ample: u64,
}

impl Lifetime {
    #[inline]
    fn ample(needed: u64, shape: Shape) -> u64 {
        const MINUTE: u64 = 60_000;
        let spare = match shape.kind {
            Kind::Slots => needed / 2,
            // Further hits do not put off the end of a period.
            Kind::Quota => shape.window.min(MINUTE),
            Kind::Log | Kind::Slide | Kind::Bucket => shape.window.min(needed.max(MINUTE)),
        };
        needed + spare
    }

    #[inline]
    fn cover(&mut self, needed: u64, shape: Shape) {
        self.needed = self.needed.max(needed);
        self.ample = self.ample.max(Self::ample(needed, shape));
    }
}
