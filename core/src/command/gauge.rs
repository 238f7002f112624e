//! Joins each algorithm to a rule's record: reads its use at a time, charges it and gives back.

use super::receipt::Part;
use crate::Result;
use crate::algorithm::Meter;
use crate::algorithm::bucket::Bucket;
use crate::algorithm::log::Log;
use crate::algorithm::quota::Quota;
use crate::algorithm::slide::Slide;
use crate::algorithm::slots::{self, Slots};
use crate::decision::Wait;
use crate::ledger::{Edit, Entry, Use};
use crate::policy::{Algorithm, Rule, period_end};

/// The tokens that a bucket has charged are counted modulo 2^63.
const CHARGED: u64 = u64::MAX >> 1;

pub enum Gauge<'a> {
    Log(Log<'a>),
    Slide(Slide),
    Bucket(Bucket),
    Quota(Quota),
    Slots(Slots<'a>),
}

macro_rules! each {
    ($gauge:expr, $meter:ident => $body:expr) => {
        match $gauge {
            Gauge::Log($meter) => $body,
            Gauge::Slide($meter) => $body,
            Gauge::Bucket($meter) => $body,
            Gauge::Quota($meter) => $body,
            Gauge::Slots($meter) => $body,
        }
    };
}

impl Meter for Gauge<'_> {
    #[inline(always)]
    fn room(&self) -> Option<u64> {
        each!(self, meter => meter.room())
    }

    fn wait_for(&self, cost: u64) -> Wait {
        each!(self, meter => meter.wait_for(cost))
    }

    #[inline(always)]
    fn wait_until_idle(&self) -> Wait {
        each!(self, meter => meter.wait_until_idle())
    }

    fn used(&self) -> u64 {
        each!(self, meter => meter.used())
    }
}

impl From<slots::Change> for Edit {
    fn from(change: slots::Change) -> Self {
        match change {
            slots::Change::Patch(patch) => Self::Patch(patch),
            slots::Change::Table(table) => Self::Replace(table),
        }
    }
}

impl<'a> Gauge<'a> {
    /// The use at `time`, which is not before any time in the entry, under the `limit` in force.
    #[inline(always)]
    pub fn read(entry: &Entry<'a>, rule: &Rule, limit: u64, time: u64) -> Self {
        let (window, stored) = (rule.window_ms, &entry.head.used);
        match rule.algorithm {
            Algorithm::Log => Self::Log(Log::new(entry.list, limit, window, time)),
            Algorithm::Slide => {
                let (previous, current) = match *stored {
                    Use::Slide {
                        time: written,
                        previous,
                        current,
                    } => match (time / window).saturating_sub(written / window) {
                        0 => (previous, current),
                        1 => (current, 0),
                        _ => (0, 0),
                    },
                    _ => (0, 0),
                };
                Self::Slide(Slide {
                    limit,
                    window,
                    previous,
                    current,
                    elapsed: (time % window).into(),
                })
            }
            Algorithm::Bucket { burst } => {
                let used = entry.head.drops_at(time, rule.asked_limit());
                Self::Bucket(Bucket::new(limit, burst.unwrap_or(limit), window, used))
            }
            Algorithm::Quota { until_ms, .. } => {
                let (end, count) = match *stored {
                    Use::Quota { time, end, count } => {
                        let until = until_ms.filter(|&until| until > time);
                        (until.map_or(end, |until| until.min(end)), count)
                    }
                    _ => (0, 0),
                };
                Self::Quota(Quota {
                    limit,
                    count: if end > time { count } else { 0 },
                    time_left: end.saturating_sub(time),
                })
            }
            Algorithm::Concurrent { .. } => Self::Slots(Slots::new(entry.body, limit, time)),
        }
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        match self {
            Self::Slide(slide) => slide.previous == 0 && slide.current == 0,
            Self::Bucket(bucket) => bucket.used == 0,
            Self::Log(log) => log.used() == 0,
            Self::Quota(quota) => quota.used() == 0,
            Self::Slots(slots) => slots.used() == 0,
        }
    }

    /// Adds `cost`, at least 1, at the gauge's `time`. A slot's lease runs from `start`.
    #[inline(always)]
    pub fn charge(
        &mut self,
        entry: &mut Entry,
        rule: &Rule,
        cost: u64,
        (time, start): (u64, u64),
        nonce: impl Fn() -> u32,
    ) -> Result<Part> {
        let is_idle = self.is_idle();
        if is_idle {
            let head = entry.change_head();
            (head.generation, head.used) = (nonce(), Use::None);
        }
        let (place, mark) = match (&mut *self, &rule.algorithm) {
            (Self::Log(log), _) => {
                entry.change_body(log.charge(cost)?);
                entry.head.used = Use::Log { time };
                (time, 0)
            }
            (Self::Slide(slide), _) => {
                slide.charge(cost)?;
                store_slide(entry, slide, time);
                (time, 0)
            }
            (Self::Bucket(bucket), _) => {
                let before = bucket.used;
                bucket.charge(cost)?;
                let (charged, given) = store_bucket(entry, bucket, time, cost, 0);
                (charged, given + before)
            }
            (
                Self::Quota(quota),
                Algorithm::Quota {
                    months,
                    zone,
                    until_ms,
                },
            ) => {
                if is_idle {
                    let end = period_end(rule.window_ms, *months, zone.as_ref(), *until_ms, time);
                    quota.time_left = end - time;
                }
                quota.charge(cost)?;
                let (end, count) = (time + quota.time_left, quota.count);
                entry.change_head().used = Use::Quota { time, end, count };
                (0, 0)
            }
            (Self::Slots(slots), Algorithm::Concurrent { lease_ms }) => {
                let serial = nonce();
                let (change, index) = slots.take(start + lease_ms, serial);
                store_slots(entry, slots, change);
                (index as u64, serial.into())
            }
            _ => unreachable!("a gauge is read by its rule"),
        };
        Ok(Part {
            cost,
            generation: entry.head.generation,
            place,
            mark,
        })
    }

    /// Gives back up to `amount` of the hit of `part`, as far as that still counts at `time`.
    pub fn give_back(&mut self, entry: &mut Entry, part: Part, amount: u64, time: u64) {
        if self.is_idle() || part.generation != entry.head.generation {
            return;
        }
        match (self, entry.head.used) {
            (Self::Log(log), _) => {
                if let Some(change) = log.refund_hit(amount, part.place) {
                    entry.change_body(change);
                    entry.head.used = match log.used() {
                        0 => Use::None,
                        _ => Use::Log { time: log.newest },
                    };
                }
            }
            (Self::Slide(slide), _) => {
                let count = match (time / slide.window).checked_sub(part.place / slide.window) {
                    Some(0) => &mut slide.current,
                    Some(1) => &mut slide.previous,
                    _ => return,
                };
                *count = count.saturating_sub(amount);
                store_slide(entry, slide, time);
            }
            (Self::Bucket(bucket), Use::Bucket { charged, given, .. }) => {
                // Use drains oldest first, so what is left of this hit is the present use less all
                // that later hits charged. Refunds since this hit may have come out of those later
                // charges, so they are added back, except for as much as the older use could
                // account for.
                let later = bucket.drops(charged.wrapping_sub(part.place) & CHARGED);
                let own = (bucket.used + given.saturating_sub(part.mark)).saturating_sub(later);
                let back = bucket.drops(amount).min(own).min(bucket.used);
                if back > 0 {
                    bucket.used -= back;
                    store_bucket(entry, bucket, time, 0, back);
                }
            }
            (Self::Quota(quota), Use::Quota { time, end, .. }) => {
                quota.refund(amount);
                let count = quota.count;
                entry.change_head().used = Use::Quota { time, end, count };
            }
            _ => {}
        }
    }

    /// Stores a bucket's use as it is at `time`, so that another rate can apply from then on.
    pub fn bring_up_to_date(&self, entry: &mut Entry, time: u64) {
        if let (Self::Bucket(bucket), Use::Bucket { .. }) = (self, entry.head.used) {
            store_bucket(entry, bucket, time, 0, 0);
        }
    }

    /// When the lease of the hit of `part` ends, if it still holds its slot.
    pub fn lease_end(&self, part: Part) -> Option<u64> {
        match self {
            Self::Slots(slots) => slots.lease_end(part.place.try_into().ok()?, part.mark as u32),
            _ => None,
        }
    }

    /// Moves the end of a lease that stands, or frees its slot.
    pub fn set_lease(&mut self, entry: &mut Entry, part: Part, end: Option<u64>) {
        if let Self::Slots(slots) = self {
            let change = match end {
                Some(end) => slots.renew(part.place as usize, part.mark as u32, end),
                None => slots.release(part.place as usize),
            };
            store_slots(entry, slots, change);
        }
    }
}

#[inline]
fn store_slide(entry: &mut Entry, slide: &Slide, time: u64) {
    entry.change_head().used = Use::Slide {
        time,
        previous: slide.previous,
        current: slide.current,
    };
}

/// Returns all that the bucket has now charged and given back.
#[inline]
fn store_bucket(
    entry: &mut Entry,
    bucket: &Bucket,
    time: u64,
    cost: u64,
    back: u128,
) -> (u64, u128) {
    let (charged, given) = match entry.head.used {
        Use::Bucket { charged, given, .. } => ((charged + cost) & CHARGED, given + back),
        _ => (cost, back),
    };
    entry.change_head().used = Use::Bucket {
        time,
        drops: bucket.used,
        charged,
        given,
    };
    (charged, given)
}

fn store_slots(entry: &mut Entry, slots: &Slots, change: slots::Change) {
    entry.change_body(change);
    entry.change_head().used = Use::Slots {
        last_end: slots.last_end,
    };
}
