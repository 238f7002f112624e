//! The part of a record that is small for every algorithm: its use, booking, ban and override.

use crate::algorithm::bucket::{drained, product, wait_to_regain};
use crate::encoding::{Reader, Writer};
use crate::policy::{Kind, Shape};
use crate::{MAX_COUNT, MAX_DURATION};

/// Which fields a stored head has.
const USE: u8 = 1;
const WRITTEN: u8 = 1 << 1;
const BOOKED: u8 = 1 << 2;
const BANNED: u8 = 1 << 3;
const OVERRIDE: u8 = 1 << 4;

/// The bytes of a time.
const TIME: usize = 6;

/// A rule whose last write is further ahead of the clock than this and its window starts afresh.
const CLOCK_TOLERANCE: u64 = 60_000;

pub type Encoded = Writer<112>;

/// One rule's state, apart from its list or slots. A booking, ban or override whose time is 0, or
/// has passed, is not in force.
#[derive(Clone, Copy, Default)]
pub struct Head {
    /// The limit that the last charge asked for, or else the rate's.
    pub limit: u64,
    /// Changes whenever use starts from nothing, so that older receipts give nothing back.
    pub generation: u32,
    /// The time of the last write, where the time in `used` does not tell it.
    pub written: u64,
    /// The moment of the last hit in the queue.
    pub booked: u64,
    pub ban_end: u64,
    pub override_limit: u64,
    pub override_end: u64,
    pub used: Use,
}

#[derive(Clone, Copy, Default)]
pub enum Use {
    #[default]
    None,
    /// The list is the record's body, and the time is that of its newest entry.
    Log { time: u64 },
    /// The counts of the window that holds `time`, and of the one before.
    Slide {
        time: u64,
        previous: u64,
        current: u64,
    },
    Bucket {
        time: u64,
        drops: u128,
        /// All that this generation has charged, in tokens modulo 2^63.
        charged: u64,
        /// All that it has given back, in drops.
        given: u128,
    },
    /// The time is that of the last charge.
    Quota { time: u64, end: u64, count: u64 },
    /// The slots are the record's body.
    Slots { last_end: u64 },
}

impl Head {
    /// A log's time is left for the caller to take from the list.
    #[inline(always)]
    pub fn decode(bytes: &[u8], shape: Shape) -> Option<Self> {
        let mut reader = Reader(bytes);
        let fields = reader.field::<1>()? as u8;
        let mut head = Self {
            limit: reader.number_up_to(MAX_COUNT)?,
            ..Self::default()
        };
        if fields & USE != 0 {
            head.generation = reader.field::<4>()? as u32;
            head.used = Use::decode(&mut reader, shape)?;
        }
        if fields > USE {
            let mut time = |field| {
                (fields & field == 0)
                    .then_some(0)
                    .or_else(|| reader.field::<TIME>())
            };
            (head.written, head.booked) = (time(WRITTEN)?, time(BOOKED)?);
            (head.ban_end, head.override_end) = (time(BANNED)?, time(OVERRIDE)?);
            if fields & OVERRIDE != 0 {
                head.override_limit = reader.number_up_to(MAX_COUNT)?;
            }
        }
        (fields < OVERRIDE << 1).then_some(head)
    }

    #[inline(always)]
    pub fn encode(&self, writer: &mut Encoded) {
        let times = [
            (WRITTEN, self.written),
            (BOOKED, self.booked),
            (BANNED, self.ban_end),
            (OVERRIDE, self.override_end),
        ];
        let has_use = !matches!(self.used, Use::None);
        let present = |fields, &(field, time): &(u8, u64)| fields | (field * u8::from(time > 0));
        let fields = times.iter().fold(USE * u8::from(has_use), present);
        writer.bytes(&[fields]);
        writer.number(self.limit);
        if has_use {
            writer.field::<4>(self.generation.into());
            self.used.encode(writer);
        }
        if fields > USE {
            for (_, time) in times.into_iter().filter(|&(_, time)| time > 0) {
                writer.field::<TIME>(time);
            }
            if self.override_end > 0 {
                writer.number(self.override_limit);
            }
        }
    }

    #[inline(always)]
    pub fn last_write(&self) -> u64 {
        match self.used {
            // The use's time is that of the last write, unless the hit was queued: then it is the
            // moment that was booked, which may be still to come.
            Use::Log { time }
            | Use::Slide { time, .. }
            | Use::Bucket { time, .. }
            | Use::Quota { time, .. }
                if time > self.booked =>
            {
                time.max(self.written)
            }
            _ => self.written,
        }
    }

    #[inline(always)]
    pub fn is_far_ahead(&self, now: u64, window: u64) -> bool {
        self.last_write() > now + CLOCK_TOLERANCE + window
    }

    /// A bucket's drops at `now`. From the bucket's time until an override ends, it drains at the
    /// override's rate, and after that at `limit`.
    #[inline(always)]
    pub fn drops_at(&self, now: u64, limit: u64) -> u128 {
        let Use::Bucket { time, drops, .. } = self.used else {
            return 0;
        };
        let change = self.override_end.min(now).max(time);
        let drops = drained(drops, change - time, self.override_limit);
        drained(drops, now.saturating_sub(change), limit)
    }

    /// From this time on the record holds nothing.
    #[inline(always)]
    pub fn end(&self, window: u64) -> u64 {
        let use_end = match self.used {
            Use::None | Use::Quota { count: 0, .. } => 0,
            Use::Log { time } => time + window,
            Use::Slide {
                time,
                previous,
                current,
            } => match (previous, current) {
                (0, 0) => 0,
                (_, 0) => time - time % window + window,
                _ => time - time % window + 2 * window,
            },
            Use::Bucket { time, .. } => {
                let from = time.max(self.override_end);
                // No charge leaves a bucket more than two years from full, but an override can.
                match wait_to_regain(self.drops_at(from, self.limit), self.limit).ms() {
                    None | Some(0) => 0,
                    Some(ms) => from + ms.min(2 * MAX_DURATION),
                }
            }
            Use::Quota { end, .. } => end,
            Use::Slots { last_end } => last_end,
        };
        (use_end.max(self.booked)).max(self.ban_end.max(self.override_end))
    }
}

impl Use {
    #[inline(always)]
    fn decode(reader: &mut Reader, shape: Shape) -> Option<Self> {
        Some(match shape.kind {
            Kind::Log => Self::Log { time: 0 },
            Kind::Slide => Self::Slide {
                time: reader.field::<TIME>()?,
                previous: reader.number_up_to(MAX_COUNT)?,
                current: reader.number_up_to(MAX_COUNT)?,
            },
            Kind::Bucket => Self::Bucket {
                time: reader.field::<TIME>()?,
                drops: (reader.wide())
                    .filter(|&drops| drops <= product(MAX_COUNT, shape.window))?,
                charged: reader.number()?,
                given: reader.wide()?,
            },
            Kind::Quota => Self::Quota {
                time: reader.field::<TIME>()?,
                end: reader.field::<TIME>()?,
                count: reader.number_up_to(MAX_COUNT)?,
            },
            Kind::Slots => Self::Slots {
                last_end: reader.field::<TIME>()?,
            },
        })
    }

    #[inline(always)]
    fn encode(&self, writer: &mut Encoded) {
        match *self {
            Self::None | Self::Log { .. } => {}
            Self::Slide {
                time,
                previous,
                current,
            } => {
                writer.field::<TIME>(time);
                writer.number(previous);
                writer.number(current);
            }
            Self::Bucket {
                time,
                drops,
                charged,
                given,
            } => {
                writer.field::<TIME>(time);
                writer.wide(drops);
                writer.number(charged);
                writer.wide(given);
            }
            Self::Quota { time, end, count } => {
                writer.field::<TIME>(time);
                writer.field::<TIME>(end);
                writer.number(count);
            }
            Self::Slots { last_end } => writer.field::<TIME>(last_end),
        }
    }
}
