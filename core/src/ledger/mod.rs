//! The value that holds all of one key's rules: a header, then a record for each rule, with holes
//! where records have ended. `docs/formats.md` has the layout.
//!
//! A hit patches its own records where they lie. Only `tidy` moves or drops any.

mod head;
mod record;
mod room;
mod tidy;

use std::ops::Range;

pub use head::{FOREVER, Use};
pub use record::Record;
pub use room::Size;

use crate::Result;
use crate::encoding::{Reader, Tag, read_field};
use crate::host::{NO_EXPIRY, Stored, Write};
use crate::policy::{Id, Kind, Shape};

pub const TAG: Tag = Tag {
    letters: *b"RLP",
    newest: 2,
    command: "RL.HIT",
    remedy: "RL.RESET clears it",
};
const LENGTH: Range<usize> = 4..7;
const BAN: Range<usize> = 7..13;
const REVIEW: Range<usize> = 13..19;
const HEADER: usize = REVIEW.end;
/// This bit of the review time says that the key is meant to have no expiry.
const PERMANENT: u64 = 1 << 47;

/// The bytes of a record's size.
const SIZE: usize = 3;
/// A hole is a size and an empty id.
const HOLE: usize = SIZE + 1;

pub struct Ledger<'a> {
    /// Empty if the key is absent.
    value: &'a [u8],
    version: u8,
    /// `None` if the key is absent, or has lost an expiry that it should have.
    ttl: Option<u64>,
    /// When the key's ban ends.
    pub ban: u64,
    /// From this time on, enough rules may have ended for a write to look for them.
    review: u64,
}

/// Where a record or a hole lies, and its bytes.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    offset: usize,
    bytes: &'a [u8],
    /// Empty for a hole.
    id: &'a [u8],
    /// What follows the id.
    rest: &'a [u8],
}

impl<'a> Ledger<'a> {
    #[inline(always)]
    pub fn open(key: Stored<'a>) -> Result<Self> {
        let Some(value) = key.value.string()? else {
            return Ok(Self {
                value: &[],
                version: 0,
                ttl: None,
                ban: 0,
                review: 0,
            });
        };
        let version = TAG.version(value)?;
        let header = (value.first_chunk::<HEADER>())
            .filter(|header| read_field(&header[LENGTH]) as usize == value.len())
            .ok_or_else(|| TAG.damaged())?;
        let review = read_field(&header[REVIEW]) as u64;
        Ok(Self {
            value,
            version,
            ttl: (key.ttl).or((review & PERMANENT != 0).then_some(NO_EXPIRY)),
            ban: read_field(&header[BAN]) as u64,
            review: review & !PERMANENT,
        })
    }

    #[inline(always)]
    fn place(&self, offset: usize) -> Option<Place<'a>> {
        let from_here = self.value.get(offset..)?;
        let start @ [.., id_length] = *from_here.first_chunk::<HOLE>()?;
        let bytes = from_here.get(..(u32::from_le_bytes(start) & 0xff_ffff) as usize)?;
        let (id, rest) = match id_length {
            // Nearly every id is short enough for its length to take one byte.
            ..0x80 => bytes.get(HOLE..)?.split_at_checked(id_length.into())?,
            _ => {
                let mut reader = Reader(bytes.get(SIZE..)?);
                (reader.text()?, reader.0)
            }
        };
        Some(Place {
            offset,
            bytes,
            id,
            rest,
        })
    }

    /// The records and holes, in order. An error is the last item.
    fn places(&self) -> impl Iterator<Item = Result<Place<'a>>> {
        let mut offset = HEADER;
        std::iter::from_fn(move || {
            (offset < self.value.len()).then(|| {
                let place = self.place(offset);
                offset = place.map_or(usize::MAX, |place| offset + place.bytes.len());
                place.ok_or_else(|| TAG.damaged())
            })
        })
    }

    pub fn records(&self) -> impl Iterator<Item = Result<Record<'a>>> {
        (self.places())
            .filter(|place| !place.as_ref().is_ok_and(|place| place.id.is_empty()))
            .map(|place| Record::of(place?))
    }

    #[inline(always)]
    pub fn find(&self, id: &Id) -> Result<Option<Place<'a>>> {
        let (id, mut offset) = (id.bytes(), HEADER);
        while offset < self.value.len() {
            let place = self.place(offset).ok_or_else(|| TAG.damaged())?;
            // Ids that differ only in their scope share a long start, so the last byte is the
            // quickest test.
            if place.id.len() == id.len() && place.id.last() == id.last() && place.id == id {
                return Ok(Some(place));
            }
            offset += place.bytes.len();
        }
        Ok(None)
    }

    /// Fills an empty [`Write::Patch`], so that it stores the `changed` records where they lie.
    /// Returns false if the key must be tidied instead.
    #[inline(always)]
    pub fn patch<'e>(
        &self,
        changed: impl Iterator<Item = &'e Record<'a>>,
        now: u64,
        write: &mut Write,
    ) -> bool
    where
        'a: 'e,
    {
        let Write::Patch { patches, ttl } = write else {
            return false;
        };
        let (mut lifetime, mut covered) = (Lifetime::default(), HEADER);
        for record in changed {
            if self.version < 2 && record.head.needs_format_2() || !record.patch_in_place(patches) {
                return false;
            }
            lifetime.cover(record.end(), now, record.shape);
            covered += record.stored_size();
        }
        if patches.is_empty() {
            *write = Write::Nothing;
            return true;
        }
        if !patches.is_sorted_by_key(|patch| patch.offset) {
            patches.sort_unstable_by_key(|patch| patch.offset);
        }
        let Some(left) = self.ttl else { return false };
        *ttl = (left < lifetime.needed).then_some(lifetime.ample);
        let others_may_have_ended = now >= self.review && covered < self.value.len();
        !others_may_have_ended && *ttl != Some(NO_EXPIRY)
    }

    /// When the last of the key's bans and overrides ends.
    pub fn marks_end(&self) -> u64 {
        let heads = self.records().flatten().map(|record| record.head);
        heads.fold(self.ban, |end, it| end.max(it.ban_end).max(it.override_end))
    }

    /// Whether the key's expiry may be too late, now that a rule which was to end at `old_end` has
    /// changed to `record`.
    pub fn outlasts(&self, record: &Record, old_end: u64, now: u64) -> bool {
        let ample = |end: u64| Lifetime::ample(end.saturating_sub(now), record.shape);
        (self.ttl).is_some_and(|ttl| ample(record.end()) < ttl && ttl <= 2 * ample(old_end))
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
    fn cover(&mut self, end: u64, now: u64, shape: Shape) {
        if end == FOREVER {
            (self.needed, self.ample) = (NO_EXPIRY, NO_EXPIRY);
        }
        let needed = end.saturating_sub(now);
        self.needed = self.needed.max(needed);
        self.ample = self.ample.max(Self::ample(needed, shape));
    }
}
