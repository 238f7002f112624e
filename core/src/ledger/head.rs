//! The part of a record that is small for every algorithm: its use, booking, ban and override.

use crate::algorithm::bucket::{Level, Totals, product};
use crate::encoding::{Reader, Writer};
use crate::policy::{Kind, Shape};
use crate::{MAX_COUNT, MAX_DURATION};

/// Which fields a stored head has.
const USE: u8 = 1;
const WRITTEN: u8 = 1 << 1;
const BOOKED: u8 = 1 << 2;
const BANNED: u8 = 1 << 3;
const OVERRIDE: u8 = 1 << 4;
const LAST_BAN: u8 = 1 << 5;
const OLDER_USE: u8 = 1 << 6;

/// The bytes of a time.
const TIME: usize = 6;

/// The end of an override that lasts until it is removed.
pub const FOREVER: u64 = (1 << (8 * TIME)) - 1;

/// A rule whose last write is further ahead of the clock than this and its window starts afresh.
const CLOCK_TOLERANCE: u64 = 60_000;

pub type Encoded = Writer<144>;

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
    /// The length of the last ban, if bans grow, and until when it makes the next one longer.
    pub last_ban: u64,
    pub probation_end: u64,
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
        level: Level,
        /// Those of this generation.
        totals: Totals,
    },
    /// The time is that of the last charge.
    Quota { time: u64, end: u64, count: u64 },
    /// The slots are the record's body.
    Slots { last_end: u64 },
}

impl Head {
    /// Fills a head that is new. A log's time is left for the caller to take from the list.
    #[inline(always)]
    pub fn decode(&mut self, bytes: &[u8], shape: Shape) -> Option<()> {
        let mut reader = Reader(bytes);
        let fields = reader.field::<1>()? as u8;
        self.limit = reader.number_up_to(MAX_COUNT)?;
        if fields & USE != 0 {
            self.generation = reader.field::<4>()? as u32;
            self.used = Use::decode(&mut reader, shape)?;
        }
        match fields {
            ..=USE => Some(()),
            _ => self.decode_rare(fields, reader),
        }
    }

    /// The fields that plain hits on a rate never need.
    fn decode_rare(&mut self, fields: u8, mut reader: Reader) -> Option<()> {
        let mut time = |field| {
            (fields & field == 0)
                .then_some(0)
                .or_else(|| reader.field::<TIME>())
        };
        (self.written, self.booked) = (time(WRITTEN)?, time(BOOKED)?);
        (self.ban_end, self.override_end) = (time(BANNED)?, time(OVERRIDE)?);
        if fields & OVERRIDE != 0 {
            self.override_limit = reader.number_up_to(MAX_COUNT)?;
        }
        if fields & LAST_BAN != 0 {
            self.probation_end = reader.field::<TIME>()?;
            self.last_ban = reader.number_up_to(MAX_DURATION)?;
        }
        if let (1.., Use::Bucket { level, .. }) = (fields & OLDER_USE, &mut self.used) {
            level.older = reader.wide().filter(|&older| older <= level.drops)?;
            level.older_rate = reader.number_up_to(MAX_COUNT).filter(|&rate| rate > 0)?;
        }
        (fields < OLDER_USE << 1).then_some(())
    }

    #[inline(always)]
    pub fn encode(&self, writer: &mut Encoded) {
        let has_use = !matches!(self.used, Use::None);
        let times = self.written | self.booked | self.ban_end | self.override_end;
        let rare = match times | self.probation_end > 0 || self.older_use().is_some() {
            true => self.rare_fields(),
            false => 0,
        };
        writer.bytes(&[rare | (USE * u8::from(has_use))]);
        writer.number(self.limit);
        if has_use {
            writer.field::<4>(self.generation.into());
            self.used.encode(writer);
        }
        if rare > 0 {
            self.encode_rare(writer);
        }
    }

    fn rare_fields(&self) -> u8 {
        let flag = |flag, time: u64| flag * u8::from(time > 0);
        flag(WRITTEN, self.written)
            | flag(BOOKED, self.booked)
            | flag(BANNED, self.ban_end)
            | flag(OVERRIDE, self.override_end)
            | flag(LAST_BAN, self.probation_end)
            | self.older_use().map_or(0, |_| OLDER_USE)
    }

    fn encode_rare(&self, writer: &mut Encoded) {
        for time in [self.written, self.booked, self.ban_end, self.override_end] {
            if time > 0 {
                writer.field::<TIME>(time);
            }
        }
        if self.override_end > 0 {
            writer.number(self.override_limit);
        }
        if self.probation_end > 0 {
            writer.field::<TIME>(self.probation_end);
            writer.number(self.last_ban);
        }
        if let Some(level) = self.older_use() {
            writer.wide(level.older);
            writer.number(level.older_rate);
        }
    }

    #[inline(always)]
    fn older_use(&self) -> Option<&Level> {
        match &self.used {
            Use::Bucket { level, .. } if level.older > 0 => Some(level),
            _ => None,
        }
    }

    /// The limit in force at `time` for a call that has `asked` for one.
    #[inline(always)]
    pub fn limit_at(&self, time: u64, asked: u64) -> u64 {
        match time < self.override_end {
            true => self.override_limit,
            false => asked,
        }
    }

    /// Whether format 1 lacks something that this head has.
    #[inline]
    pub fn needs_format_2(&self) -> bool {
        self.probation_end > 0 || self.override_end == FOREVER || self.older_use().is_some()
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

    /// A bucket's level at `now`, and the rate at which that drains. The use drains at the limit
    /// that was in force when it was stored. Once no override is, a higher limit speeds that up.
    #[inline(always)]
    pub fn level_at(&self, now: u64, asked: u64) -> (Level, u64) {
        let Use::Bucket {
            mut time,
            mut level,
            ..
        } = self.used
        else {
            return (Level::default(), self.limit_at(now, asked));
        };
        let mut rate = self.limit.max(asked);
        if time < self.override_end {
            level = level.after(
                self.override_end.min(now).saturating_sub(time),
                self.override_limit,
            );
            if now < self.override_end {
                return (level, self.override_limit);
            }
            (time, rate) = (self.override_end, rate.max(self.override_limit));
        }
        (level.after(now.saturating_sub(time), rate), rate)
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
                let (level, rate) = self.level_at(from, 0);
                // No charge leaves a bucket much more than two years from full.
                match level.wait_to_lose(level.drops, rate).ms() {
                    None | Some(0) => 0,
                    Some(ms) => from + ms.min(3 * MAX_DURATION),
                }
            }
            Use::Quota { end, .. } => end,
            Use::Slots { last_end } => last_end,
        };
        let marks_end = (self.ban_end.max(self.probation_end)).max(self.override_end);
        use_end.max(self.booked).max(marks_end).min(FOREVER)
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
                level: Level::of(
                    (reader.wide()).filter(|&drops| drops <= product(MAX_COUNT, shape.window))?,
                ),
                totals: Totals {
                    charged: reader.number()?,
                    given_back: reader.wide()?,
                },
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
                level,
                totals,
            } => {
                writer.field::<TIME>(time);
                writer.wide(level.drops);
                writer.number(totals.charged);
                writer.wide(totals.given_back);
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
