//! Joins each algorithm to a rule's record: reads its use at a time, charges it and gives back.

use super::receipt::Part;
use crate::Result;
use crate::algorithm::bucket::{Bucket, Totals};
use crate::algorithm::list::Refunds;
use crate::algorithm::log::Log;
use crate::algorithm::quota::Quota;
use crate::algorithm::slide::Slide;
use crate::algorithm::slots::Slots;
use crate::algorithm::{Change, Meter};
use crate::decision::Wait;
use crate::ledger::{Record, Use};
use crate::policy::{Algorithm, Rule, period_end};

pub enum AnyMeter<'a> {
    Log(Log<'a>),
    Slide(Slide),
    Bucket(Bucket),
    Quota(Quota),
    Slots(Slots<'a>),
}

macro_rules! each {
    ($any:expr, $meter:ident => $body:expr) => {
        match $any {
            AnyMeter::Log($meter) => $body,
            AnyMeter::Slide($meter) => $body,
            AnyMeter::Bucket($meter) => $body,
            AnyMeter::Quota($meter) => $body,
            AnyMeter::Slots($meter) => $body,
        }
    };
}

impl Meter for AnyMeter<'_> {
    #[inline(always)]
    fn room(&self) -> Option<u64> {
        each!(self, meter => meter.room())
    }

    #[inline(always)]
    fn fits(&self, cost: u64) -> bool {
        each!(self, meter => meter.fits(cost))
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

impl<'a> AnyMeter<'a> {
    /// The use at `time`, which is not before any time in the record, under the limit then in force.
    #[inline(always)]
    pub fn read(record: &Record<'a>, rule: &Rule, time: u64) -> Self {
        let limit = record.head.limit_at(time, rule.asked_limit());
        let (window, stored) = (rule.window_ms, &record.head.used);
        match rule.algorithm {
            Algorithm::Log => Self::Log(Log::new(record.list, limit, window, time)),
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
                let level = record.head.level_at(time, rule.asked_limit());
                Self::Bucket(Bucket::new(limit, burst.unwrap_or(limit), window, level))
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
            Algorithm::Concurrent { .. } => Self::Slots(Slots::new(record.body, limit, time)),
        }
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        match self {
            Self::Slide(slide) => slide.previous == 0 && slide.current == 0,
            Self::Bucket(bucket) => bucket.level.drops == 0,
            Self::Log(log) => log.used() == 0,
            Self::Quota(quota) => quota.used() == 0,
            Self::Slots(slots) => slots.used() == 0,
        }
    }

    /// Adds `cost`, at least 1, at the meter's `time`. A slot's lease runs from `start`.
    #[inline(always)]
    pub fn charge(
        &mut self,
        record: &mut Record,
        rule: &Rule,
        cost: u64,
        (time, start): (u64, u64),
        nonce: impl Fn() -> u32,
    ) -> Result<Part> {
        let is_idle = self.is_idle();
        if is_idle {
            let head = record.change_head();
            (head.generation, head.used) = (nonce(), Use::None);
        }
        let (place, mark) = match (&mut *self, &rule.algorithm) {
            (Self::Log(log), _) => {
                record.change_body(log.charge(cost, Refunds::Expected)?);
                record.head.used = Use::Log { time };
                (time, 0)
            }
            (Self::Slide(slide), _) => {
                slide.charge(cost)?;
                store_slide(record, slide, time);
                (time, 0)
            }
            (Self::Bucket(bucket), _) => {
                let mut totals = totals(record);
                bucket.set_rate(record.head.limit_at(time, rule.asked_limit()));
                let mark = bucket.charge_hit(cost, &mut totals)?;
                store_bucket(record, bucket, rule, time, totals);
                (mark.charged, mark.given_back)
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
                record.change_head().used = Use::Quota { time, end, count };
                (0, 0)
            }
            (Self::Slots(slots), Algorithm::Concurrent { lease_ms }) => {
                let serial = nonce();
                let (change, index) = slots.take(start + lease_ms, serial);
                store_slots(record, slots, change);
                (index as u64, serial.into())
            }
            _ => unreachable!("a meter is read by its rule"),
        };
        Ok(Part {
            cost,
            generation: record.head.generation,
            place,
            mark,
        })
    }

    /// Gives back up to `amount` of the hit of `part`, as far as that still counts at `time`.
    pub fn give_back(
        &mut self,
        record: &mut Record,
        rule: &Rule,
        part: Part,
        amount: u64,
        time: u64,
    ) {
        if self.is_idle() || part.generation != record.head.generation {
            return;
        }
        match (self, record.head.used) {
            (Self::Log(log), _) => {
                if let Some(change) = log.refund_hit(amount, part.place) {
                    record.change_body(change);
                    record.head.used = match log.used() {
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
                store_slide(record, slide, time);
            }
            (Self::Bucket(bucket), Use::Bucket { mut totals, .. }) => {
                let mark = Totals {
                    charged: part.place,
                    given_back: part.mark,
                };
                if bucket.give_back(amount, mark, &mut totals) {
                    store_bucket(record, bucket, rule, time, totals);
                }
            }
            (Self::Quota(quota), Use::Quota { time, end, .. }) => {
                quota.refund(amount);
                let count = quota.count;
                record.change_head().used = Use::Quota { time, end, count };
            }
            _ => {}
        }
    }

    /// Stores a bucket's use as it is at `time`, after the limit in force has changed.
    pub fn follow_override(&mut self, record: &mut Record, rule: &Rule, time: u64) {
        if let (Self::Bucket(bucket), Use::Bucket { totals, .. }) = (self, record.head.used) {
            store_bucket(record, bucket, rule, time, totals);
        }
    }

    /// The cell of the hit of `part` and the end of its lease, if it still holds its slot.
    pub fn lease(&self, part: Part) -> Option<(usize, u64)> {
        match self {
            Self::Slots(slots) => slots.find(part.place.try_into().ok()?, part.mark as u32),
            _ => None,
        }
    }

    /// Moves the end of the lease in that `cell`, or frees its slot.
    pub fn set_lease(&mut self, record: &mut Record, part: Part, cell: usize, end: Option<u64>) {
        if let Self::Slots(slots) = self {
            let change = match end {
                Some(end) => slots.renew(cell, part.mark as u32, end),
                None => slots.release(cell),
            };
            store_slots(record, slots, change);
        }
    }
}

#[inline]
fn store_slide(record: &mut Record, slide: &Slide, time: u64) {
    record.change_head().used = Use::Slide {
        time,
        previous: slide.previous,
        current: slide.current,
    };
}

fn totals(record: &Record) -> Totals {
    match record.head.used {
        Use::Bucket { totals, .. } => totals,
        _ => Totals::default(),
    }
}

/// A stored bucket drains at the limit in force at its time, which the head must tell.
#[inline(always)]
fn store_bucket(record: &mut Record, bucket: &mut Bucket, rule: &Rule, time: u64, totals: Totals) {
    let head = record.change_head();
    head.limit = rule.asked_limit();
    bucket.set_rate(head.limit_at(time, head.limit));
    let level = bucket.level;
    head.used = Use::Bucket {
        time,
        level,
        totals,
    };
}

fn store_slots(record: &mut Record, slots: &Slots, change: Change) {
    record.change_body(change);
    record.change_head().used = Use::Slots {
        last_end: slots.last_end,
    };
}
