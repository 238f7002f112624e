//! The slow way to store a change: it looks at every record, drops those that have ended, finds
//! places for those that need one, and works out the key's expiry. Also the limits of a key.

use std::ops::Range;

use super::{BAN, Entry, HEADER, HOLE, LENGTH, Ledger, Lifetime, REVIEW, Record, SIZE, TAG};
use crate::decision::Wait;
use crate::encoding::write_field;
use crate::host::{Bytes, Patch, Patches, Write};
use crate::{MAX_DURATION, Result};

const MAX_RECORDS: usize = 1024;
const MAX_VALUE: usize = (16 << 20) - 1;
/// The most that live records may take. The rest of `MAX_VALUE` is for holes, without which each
/// change to a full key would rewrite all of it.
const MAX_LIVE_BYTES: usize = 15 << 20;

/// A value below this size has too few records to reach either limit with one call.
const NEVER_FULL: usize = 8 << 10;

/// A value whose other records take no more than this is always written whole, with no holes.
const SMALL: usize = 512;

/// A record that has not ended.
struct Live<'a, 'e> {
    source: Source<'a, 'e>,
    size: usize,
    end: u64,
}

enum Source<'a, 'e> {
    Unchanged(Record<'a>),
    Changed(&'e Entry<'a>),
}

/// The records that a tidy keeps, and the gaps between them.
#[derive(Default)]
struct Survey<'a, 'e> {
    live: Vec<Live<'a, 'e>>,
    /// Runs of records that have ended or must move, and of holes. Each says whether it is one
    /// hole already.
    gaps: Vec<(Range<usize>, bool)>,
    lifetime: Lifetime,
}

impl<'a> Ledger<'a> {
    /// Stores the `changed` entries and the key's ban. Without a time, nothing is taken to have
    /// ended and the expiry is never put off.
    #[inline(never)]
    pub fn tidy(&self, mut changed: Vec<&Entry<'a>>, now: Option<u64>) -> Result<Write> {
        changed.sort_unstable_by_key(|entry| entry.offset());
        let mut survey = self.survey(&changed, now)?;
        let ban = if self.ban > now.unwrap_or(0) {
            self.ban
        } else {
            0
        };
        if survey.live.is_empty() && ban == 0 {
            return Ok(Write::Delete);
        }
        let Lifetime { needed, ample } = survey.lifetime;
        let (needed, ample) = match (now, self.ttl) {
            (Some(now), _) => (
                needed.max(ban.saturating_sub(now)),
                ample.max(ban.saturating_sub(now)),
            ),
            (None, ttl) if ban > 0 => (0, ttl.unwrap_or(MAX_DURATION.max(ample))),
            (None, ttl) => (0, ttl.map_or(ample, |ttl| ttl.min(ample))),
        };
        let ample = ample.max(1);

        let mut header = [0; HEADER];
        header[..LENGTH.start].copy_from_slice(&TAG.bytes(1));
        write_field(&mut header[BAN], ban);
        write_field(&mut header[REVIEW], survey.review());
        let Some((mut patches, length)) = survey.place(self.value.len()) else {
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
    fn survey<'e>(&self, changed: &[&'e Entry<'a>], now: Option<u64>) -> Result<Survey<'a, 'e>> {
        let mut survey = Survey::default();
        let mut changed = changed.iter().copied().peekable();
        while let Some(entry) = changed.next_if(|entry| entry.stored_size() == 0) {
            survey.add(Source::Changed(entry), entry, entry.size_after(), now);
        }
        for record in self.records() {
            let record = record?;
            let size = record.bytes.len();
            let stays =
                if let Some(entry) = changed.next_if(|entry| entry.offset() == record.offset) {
                    let new_size = entry.size_after();
                    survey.add(Source::Changed(entry), entry, new_size, now) && new_size == size
                } else {
                    !record.id.is_empty()
                        && survey.add(Source::Unchanged(record), &Entry::of(record)?, size, now)
                };
            let span = record.offset..record.offset + size;
            match survey.gaps.last_mut() {
                _ if stays => {}
                Some(last) if last.0.end == span.start => *last = (last.0.start..span.end, false),
                _ => survey.gaps.push((span, record.id.is_empty())),
            }
        }
        Ok(survey)
    }

    /// Cheap, and false for nearly every key.
    #[inline]
    pub fn may_be_full(&self) -> bool {
        self.value.len() >= NEVER_FULL
    }

    /// The room that is left for the rules of one call, whose records count as they are.
    pub fn room<'e>(
        &self,
        named: impl Iterator<Item = &'e Entry<'a>> + Clone,
        now: u64,
    ) -> Result<Room>
    where
        'a: 'e,
    {
        let mut room = Room {
            records: MAX_RECORDS as isize,
            bytes: MAX_LIVE_BYTES as isize,
            ends: Vec::new(),
        };
        for record in self.records() {
            let record = record?;
            if record.id.is_empty() {
                continue;
            }
            // A rule of the call needs its record again when it has ended, but hardly any bytes.
            let is_named = named.clone().any(|entry| entry.offset() == record.offset);
            room.records -= isize::from(is_named);
            let left = Entry::of(record)?.end().saturating_sub(now);
            if left > 0 {
                let (records, bytes) = (isize::from(!is_named), record.bytes.len() as isize);
                room.ends.push((left, records, bytes));
                room.records -= records;
                room.bytes -= bytes;
            }
        }
        Ok(room)
    }
}

pub struct Room {
    records: isize,
    bytes: isize,
    /// The time left to each live rule, and the records and bytes that its end frees.
    ends: Vec<(u64, isize, isize)>,
}

impl Room {
    /// Takes room for more records and bytes, or gives the wait until enough rules have ended.
    pub fn take(&mut self, records: usize, bytes: usize) -> std::result::Result<(), Wait> {
        let (mut spare_records, mut spare_bytes) =
            (self.records - records as isize, self.bytes - bytes as isize);
        let is_enough = |spare_records, spare_bytes| {
            (records == 0 || spare_records >= 0) && (bytes == 0 || spare_bytes >= 0)
        };
        if is_enough(spare_records, spare_bytes) {
            (self.records, self.bytes) = (spare_records, spare_bytes);
            return Ok(());
        }
        self.ends.sort_unstable();
        let last_to_end = self.ends.iter().find(|(_, records, bytes)| {
            spare_records += records;
            spare_bytes += bytes;
            is_enough(spare_records, spare_bytes)
        });
        Err(last_to_end.map_or(Wait::NEVER, |&(left, ..)| Wait::of(left)))
    }
}

impl<'a, 'e> Survey<'a, 'e> {
    /// Returns whether the record is live.
    fn add(
        &mut self,
        source: Source<'a, 'e>,
        entry: &Entry,
        size: usize,
        now: Option<u64>,
    ) -> bool {
        let (end, window) = (entry.end(), entry.shape.window);
        if end <= now.unwrap_or(0) {
            return false;
        }
        // A record written far in the future shows that either the clock is wrong now or it was
        // then. The record stays, for as long as it had left at its last write.
        let now = now.filter(|&now| !entry.head.is_far_ahead(now, window));
        let from = now.unwrap_or_else(|| entry.head.last_write());
        self.lifetime.cover(end.saturating_sub(from), entry.shape);
        self.live.push(Live { source, size, end });
        true
    }

    /// When a third of the bytes will have ended, if no rule is hit again.
    fn review(&mut self) -> u64 {
        self.live.sort_by_key(|live| live.end);
        let (all, mut ended) = (self.live.iter().map(|live| live.size).sum::<usize>(), 0);
        let third = self.live.iter().find(|live| {
            ended += live.size;
            3 * ended >= all
        });
        third.map_or(0, |live| live.end)
    }

    /// The patches that store the change in a value of `length` bytes, and its new length. Gives
    /// `None` where writing it whole costs little more, or frees a third of it.
    fn place(&mut self, mut length: usize) -> Option<(Patches, usize)> {
        let changed = || {
            self.live.iter().filter_map(|live| match live.source {
                Source::Changed(entry) => Some((entry, live.size)),
                Source::Unchanged(_) => None,
            })
        };
        let moving = || changed().filter(|(entry, size)| entry.stored_size() != *size);
        let free: usize = self.gaps.iter().map(|(gap, _)| gap.len()).sum();
        let staying = length.checked_sub(HEADER + free)?;
        let disturbed = free.max(moving().map(|(_, size)| size).sum());
        if disturbed > 0 && staying <= SMALL + 2 * disturbed {
            return None;
        }

        let mut patches = Patches::new();
        for (entry, _) in changed().filter(|(entry, size)| entry.stored_size() == *size) {
            let stays = entry.patch_in_place(&mut patches);
            debug_assert!(stays);
        }
        if self.gaps.last().is_none_or(|(gap, _)| gap.end < length) {
            self.gaps.push((length..length, true));
        }
        for (entry, size) in moving() {
            // The last gap can grow, as the value does.
            let last = self.gaps.len() - 1;
            let fits = self.gaps.iter().position(|(gap, _)| gap.len() >= size);
            let (gap, is_hole) = &mut self.gaps[fits.unwrap_or(last)];
            let size = if gap.len() < size + HOLE {
                size.max(gap.len())
            } else {
                size
            };
            patches.push(entry.patch_at(gap.start, size));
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
        let length = HEADER + self.live.iter().map(|live| live.size).sum::<usize>();
        write_field(&mut header[LENGTH], length as u64);
        let mut value = Vec::with_capacity(length + 16);
        value.extend_from_slice(&header);
        for live in &self.live {
            match live.source {
                Source::Unchanged(record) => value.extend_from_slice(record.bytes),
                Source::Changed(entry) => entry.append_to(&mut value, live.size),
            }
        }
        value
    }
}
