//! The slow way to store a change: it looks at every record, drops those that have ended, finds
//! places for those that need one, and works out the key's expiry.

use std::ops::Range;

use super::room;
use super::{
    BAN, HEADER, HOLE, LENGTH, Ledger, Lifetime, PERMANENT, Place, REVIEW, Record, SIZE, TAG,
};
use crate::encoding::write_field;
use crate::host::{Bytes, NO_EXPIRY, Patch, Patches, Write};
use crate::{MAX_DURATION, Result};

const MAX_VALUE: usize = (16 << 20) - 1;

/// A value whose other records take no more than this is always written whole, with no holes.
const SMALL: usize = 512;

/// A record that has not ended.
struct Live<'a, 'e> {
    source: Source<'a, 'e>,
    size: usize,
    end: u64,
}

enum Source<'a, 'e> {
    Unchanged(Place<'a>),
    Changed(&'e Record<'a>),
}

/// The records that a tidy keeps, and the gaps between them.
#[derive(Default)]
struct Survey<'a, 'e> {
    live: Vec<Live<'a, 'e>>,
    /// Runs of records that have ended or must move, and of holes. Each says whether it is one
    /// hole already.
    gaps: Vec<(Range<usize>, bool)>,
    lifetime: Lifetime,
    needs_format_2: bool,
    /// False when enforced rules need the room.
    keeps_shadows: bool,
}

impl<'a> Ledger<'a> {
    /// Stores the `changed` records and the key's ban. Without a time, nothing is taken to have
    /// ended and the expiry is never put off.
    #[inline(never)]
    pub fn tidy(&self, mut changed: Vec<&Record<'a>>, now: Option<u64>) -> Result<Write> {
        changed.sort_unstable_by_key(|record| record.offset());
        let mut survey = self.survey(&changed, now, true)?;
        if !room::holds(survey.live.len(), survey.bytes()) {
            survey = self.survey(&changed, now, false)?;
        }
        let ban = if self.ban > now.unwrap_or(0) {
            self.ban
        } else {
            0
        };
        if survey.live.is_empty() && ban == 0 {
            return Ok(Write::Delete);
        }
        let Lifetime { needed, ample } = survey.lifetime;
        let is_permanent = needed == NO_EXPIRY;
        let (needed, ample) = match (now, self.ttl) {
            _ if is_permanent => (needed, ample),
            (Some(now), _) => (
                needed.max(ban.saturating_sub(now)),
                ample.max(ban.saturating_sub(now)),
            ),
            (None, ttl) if ban > 0 => (0, ttl.unwrap_or(MAX_DURATION.max(ample))),
            (None, ttl) => (0, ttl.map_or(ample, |ttl| ttl.min(ample))),
        };
        let ample = ample.max(1);

        let mut header = [0; HEADER];
        header[..LENGTH.start].copy_from_slice(&TAG.bytes(1 + u8::from(survey.needs_format_2)));
        write_field(&mut header[BAN], ban);
        let review = survey.review().min(PERMANENT - 1);
        write_field(
            &mut header[REVIEW],
            review | (PERMANENT * u64::from(is_permanent)),
        );
        // Only a whole new value takes an expiry away.
        let may_patch = !is_permanent || self.ttl == Some(NO_EXPIRY);
        let Some((mut patches, length)) = may_patch
            .then(|| survey.patches(self.value.len()))
            .flatten()
        else {
            let bytes = survey.whole(header).into();
            return Ok(Write::Replace { bytes, ttl: ample });
        };
        write_field(&mut header[LENGTH], length as u64);
        if !self.value.starts_with(&header) {
            let bytes = Bytes::from_slice(&header);
            patches.push(Patch { offset: 0, bytes });
        }
        patches.sort_unstable_by_key(|patch| patch.offset);
        let suits = (self.ttl).is_some_and(|ttl| (needed..=ample).contains(&ttl));
        let ttl = (!suits).then_some(ample);
        Ok(Write::Patch { patches, ttl })
    }

    /// `changed` is in the order of its offsets, with new records first.
    fn survey<'e>(
        &self,
        changed: &[&'e Record<'a>],
        now: Option<u64>,
        keeps_shadows: bool,
    ) -> Result<Survey<'a, 'e>> {
        let mut survey = Survey {
            keeps_shadows,
            ..Survey::default()
        };
        let mut changed = changed.iter().copied().peekable();
        while let Some(record) = changed.next_if(|record| record.stored_size() == 0) {
            survey.add(Source::Changed(record), record, record.size_after(), now);
        }
        for place in self.places() {
            let place = place?;
            let size = place.bytes.len();
            let stays =
                if let Some(record) = changed.next_if(|record| record.offset() == place.offset) {
                    let new_size = record.size_after();
                    survey.add(Source::Changed(record), record, new_size, now) && new_size == size
                } else {
                    !place.id.is_empty()
                        && survey.add(Source::Unchanged(place), &Record::of(place)?, size, now)
                };
            let span = place.offset..place.offset + size;
            match survey.gaps.last_mut() {
                _ if stays => {}
                Some(last) if last.0.end == span.start => *last = (last.0.start..span.end, false),
                _ => survey.gaps.push((span, place.id.is_empty())),
            }
        }
        Ok(survey)
    }
}

impl<'a, 'e> Survey<'a, 'e> {
    /// Returns whether the record is live.
    fn add(
        &mut self,
        source: Source<'a, 'e>,
        record: &Record,
        size: usize,
        now: Option<u64>,
    ) -> bool {
        let (end, window) = (record.end(), record.shape.window);
        if end <= now.unwrap_or(0) || record.shape.is_shadow && !self.keeps_shadows {
            return false;
        }
        // A record written far in the future shows that either the clock is wrong now or it was
        // then. The record stays, for as long as it had left at its last write.
        let now = now.filter(|&now| !record.head.is_far_ahead(now, window));
        let from = now.unwrap_or_else(|| record.head.last_write());
        self.lifetime.cover(end, from, record.shape);
        self.needs_format_2 |= record.head.needs_format_2();
        self.live.push(Live { source, size, end });
        true
    }

    fn bytes(&self) -> usize {
        self.live.iter().map(|live| live.size).sum()
    }

    /// When a third of the bytes will have ended, if no rule is hit again.
    fn review(&mut self) -> u64 {
        self.live.sort_by_key(|live| live.end);
        let (all, mut ended) = (self.bytes(), 0);
        let third = self.live.iter().find(|live| {
            ended += live.size;
            3 * ended >= all
        });
        third.map_or(0, |live| live.end)
    }

    /// The patches that store the change in a value of `length` bytes, and its new length. Gives
    /// `None` where writing it whole costs little more, or frees a third of it.
    fn patches(&mut self, mut length: usize) -> Option<(Patches, usize)> {
        let changed = || {
            self.live.iter().filter_map(|live| match live.source {
                Source::Changed(record) => Some((record, live.size)),
                Source::Unchanged(_) => None,
            })
        };
        let moving = || changed().filter(|(record, size)| record.stored_size() != *size);
        let free: usize = self.gaps.iter().map(|(gap, _)| gap.len()).sum();
        let staying = length.checked_sub(HEADER + free)?;
        let disturbed = free.max(moving().map(|(_, size)| size).sum());
        if disturbed > 0 && staying <= SMALL + 2 * disturbed {
            return None;
        }

        let mut patches = Patches::new();
        for (record, _) in changed().filter(|(record, size)| record.stored_size() == *size) {
            let stays = record.patch_in_place(&mut patches);
            debug_assert!(stays);
        }
        if self.gaps.last().is_none_or(|(gap, _)| gap.end < length) {
            self.gaps.push((length..length, true));
        }
        for (record, size) in moving() {
            // The last gap can grow, as the value does.
            let last = self.gaps.len() - 1;
            let fits = self.gaps.iter().position(|(gap, _)| gap.len() >= size);
            let (gap, is_hole) = &mut self.gaps[fits.unwrap_or(last)];
            let size = if gap.len() < size + HOLE {
                size.max(gap.len())
            } else {
                size
            };
            patches.push(record.patch_at(gap.start, size));
            gap.start += size;
            gap.end = gap.end.max(gap.start);
            length = length.max(gap.end);
            *is_hole = false;
        }
        for (gap, _) in (self.gaps.iter()).filter(|(gap, is_hole)| !is_hole && !gap.is_empty()) {
            let mut bytes = Bytes::from_elem(0, HOLE);
            write_field(&mut bytes[..SIZE], gap.len() as u64);
            let offset = gap.start;
            patches.push(Patch { offset, bytes });
        }
        (length <= MAX_VALUE).then_some((patches, length))
    }

    /// Small records come first, so that one write can reach all of them and a list after them.
    fn whole(&mut self, mut header: [u8; HEADER]) -> Vec<u8> {
        self.live.sort_by_key(|live| live.size);
        let length = HEADER + self.bytes();
        write_field(&mut header[LENGTH], length as u64);
        let mut value = Vec::with_capacity(length + 16);
        value.extend_from_slice(&header);
        for live in &self.live {
            match live.source {
                Source::Unchanged(place) => value.extend_from_slice(place.bytes),
                Source::Changed(record) => record.append_to(&mut value, live.size),
            }
        }
        value
    }
}
