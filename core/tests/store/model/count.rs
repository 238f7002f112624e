//! What one key holds for one rule. The model only knows the use at a time and whether a cost then
//! fits; it finds the waits by searching.

use std::collections::BTreeMap;

use rl_core::policy::{Algorithm, Rule};

use super::calendar::period_end;
use crate::support::{DAY, MINUTE, SECOND};

#[derive(Clone, Debug, Default)]
pub struct Count {
    /// The time and cost of each hit in a log, by the hit's number.
    log: BTreeMap<usize, (i64, i64)>,
    /// The counter of each window of a slide.
    windows: BTreeMap<i64, i64>,
    bucket: Bucket,
    period: Period,
    /// The end of each slot's lease, by the hit's number.
    pub slots: BTreeMap<usize, i64>,
    /// What each hit was charged, by its number, for as long as its receipt gives something back.
    charges: BTreeMap<usize, Charge>,

    pub last_write: i64,
    pub last_limit: Option<i64>,
    pub booked_until: i64,
    pub banned_until: i64,
    /// The limit, and when it ends.
    pub overridden: Option<(i64, i64)>,
}

/// Tokens are kept times the window, so that the level falls by the limit each millisecond.
#[derive(Clone, Debug, Default)]
pub struct Bucket {
    level: i64,
    rate: i64,
    /// The part of the level that a higher rate allowed, and that rate.
    older: (i64, i64),
    at: i64,
    /// Running totals.
    charged: i64,
    regained: i64,
    given_back: i64,
}

impl Bucket {
    /// Lets the time pass until `to`, at no less than `rate`.
    fn drain(&mut self, to: i64, rate: i64) {
        self.rate = self.rate.max(rate);
        let (older, fast) = (self.older.0, self.older.1.max(self.rate).max(1));
        let fast_ms = (to - self.at).clamp(0, (older + fast - 1) / fast);
        let slow_ms = (to - self.at - fast_ms).max(0);
        let of_older = (fast_ms * fast).min(older);
        let regained = (of_older + slow_ms * self.rate).min(self.level);
        self.older.0 -= of_older;
        self.level -= regained;
        self.regained += regained;
        self.at = to;
    }

    fn set_rate(&mut self, rate: i64) {
        let fast = self.older.1.max(self.rate);
        if rate < self.rate && self.older.0 == 0 {
            self.older = (self.level, self.rate);
        } else if rate < self.rate && self.older.0 == self.level {
            self.older.1 = fast;
        } else if rate < self.rate {
            let is_empty = |ms| {
                let mut later = self.clone();
                later.drain(self.at + ms, 0);
                later.level == 0
            };
            let ms = least(is_empty).unwrap();
            self.older = (
                self.level,
                ((self.level + ms - 1) / ms).clamp(self.rate, fast),
            );
        } else if rate > self.rate && rate >= fast {
            self.older = (0, 0);
        }
        self.rate = rate;
    }
}

#[derive(Clone, Debug, Default)]
struct Period {
    used: i64,
    end: i64,
    last_charge: i64,
    number: usize,
}

#[derive(Clone, Debug)]
struct Charge {
    at: i64,
    /// The bucket just after the hit.
    bucket: Bucket,
    period: usize,
}

/// Uses are kept times this, so that they are whole.
fn unit(rule: &Rule) -> i64 {
    match rule.algorithm {
        Algorithm::Slide | Algorithm::Bucket { .. } => rule.window_ms as i64,
        _ => 1,
    }
}

impl Count {
    /// Forgets all but the override and the rule's clock.
    pub fn reset(&mut self) {
        *self = Self {
            overridden: self.overridden,
            last_write: self.last_write,
            ..Self::default()
        };
    }

    pub fn starts_afresh(&self, rule: &Rule, now: i64) -> bool {
        self.last_write > now + MINUTE + rule.window_ms as i64
    }

    /// The rule's clock, which stands still while `now` is behind its last write.
    pub fn present(&self, now: i64) -> i64 {
        now.max(self.last_write)
    }

    /// The time that a charge at `now` is for.
    pub fn time(&self, now: i64) -> i64 {
        self.present(now).max(self.booked_until)
    }

    /// The wait until the rule's clock reaches `end`.
    pub fn left(&self, end: i64, now: i64) -> i64 {
        if end > self.present(now) {
            end - now
        } else {
            0
        }
    }

    pub fn is_booked(&self, now: i64) -> bool {
        self.booked_until > self.present(now)
    }

    pub fn override_at(&self, now: i64) -> Option<i64> {
        (self.overridden).and_then(|(limit, end)| (self.present(now) < end).then_some(limit))
    }

    pub fn limit(&self, rule: &Rule, now: i64) -> i64 {
        self.override_at(now).unwrap_or(rule.asked_limit() as i64)
    }

    /// The limit in force when a call at `now` is judged.
    fn limit_of_turn(&self, rule: &Rule, now: i64) -> i64 {
        self.limit(rule, self.time(now))
    }

    /// The bucket when a call at `now` is judged.
    pub fn bucket_at(&self, rule: &Rule, now: i64) -> Bucket {
        let (mut bucket, to) = (self.bucket.clone(), self.time(now));
        if let Some((limit, end)) = self.overridden.filter(|&(_, end)| bucket.at < end) {
            bucket.drain(end.min(to), limit);
            if to < end {
                return bucket;
            }
        }
        bucket.drain(
            to,
            self.last_limit.unwrap_or(0).max(rule.asked_limit() as i64),
        );
        bucket
    }

    /// Takes `bucket` as this call leaves it.
    pub fn keep(&mut self, rule: &Rule, now: i64, mut bucket: Bucket) {
        bucket.set_rate(self.limit_of_turn(rule, now));
        self.bucket = bucket;
        self.last_limit = Some(rule.asked_limit() as i64);
    }

    fn period_end(&self, rule: &Rule) -> i64 {
        match rule.algorithm {
            Algorithm::Quota {
                until_ms: Some(until),
                ..
            } if until as i64 > self.period.last_charge => self.period.end.min(until as i64),
            _ => self.period.end,
        }
    }

    /// The use at `later`, times [`unit`].
    fn scaled_use(&self, rule: &Rule, later: i64) -> i64 {
        let (time, window) = (self.time(later), rule.window_ms as i64);
        match rule.algorithm {
            Algorithm::Log => (self.log.values())
                .filter(|(at, _)| time - at < window)
                .map(|(_, cost)| cost)
                .sum(),
            Algorithm::Slide => {
                let count = |index| self.windows.get(&index).copied().unwrap_or(0);
                count(time / window - 1) * (window - time % window) + count(time / window) * window
            }
            Algorithm::Bucket { .. } => self.bucket_at(rule, later).level,
            Algorithm::Quota { .. } if time < self.period_end(rule) => self.period.used,
            Algorithm::Quota { .. } => 0,
            Algorithm::Concurrent { .. } => {
                self.slots.values().filter(|&&end| time < end).count() as i64
            }
        }
    }

    /// Rounded up.
    pub fn used(&self, rule: &Rule, now: i64) -> i64 {
        (self.scaled_use(rule, now) + unit(rule) - 1) / unit(rule)
    }

    /// The highest cost that fits at `later`, times [`unit`]. It is negative in debt.
    fn room(&self, rule: &Rule, later: i64) -> i64 {
        let capacity = match (&rule.algorithm, self.limit_of_turn(rule, later)) {
            (&Algorithm::Bucket { burst: Some(burst) }, 1..) => burst as i64,
            (_, limit) => limit,
        };
        capacity * unit(rule) - self.scaled_use(rule, later)
    }

    pub fn remaining(&self, rule: &Rule, now: i64) -> i64 {
        match self.is_booked(now) {
            true => 0,
            false => (self.room(rule, now) / unit(rule)).max(0),
        }
    }

    /// The time until `cost` fits, behind those who wait. `None` is never.
    pub fn wait(&self, rule: &Rule, cost: i64, now: i64) -> Option<i64> {
        let wait = self.wait_from(rule, cost, now, 0);
        if rule.is_rate() || wait == Some(0) {
            return wait;
        }
        // The hint counts from when there are slots to be had at all.
        let hint = |from: i64| {
            let first_end = self.slots.values().filter(|&&end| from < end).min();
            let is_open = self.limit(rule, from) > 0;
            is_open.then(|| *first_end.unwrap_or(&from).min(&(from + SECOND)))
        };
        let first = hint(self.present(now));
        let end = match self.overridden.filter(|_| self.override_at(now).is_some()) {
            Some((_, end)) if first.is_none_or(|first| first >= end) => end,
            _ => return Some(first? - now),
        };
        Some(
            if self.room(rule, end) > 0 {
                end
            } else {
                hint(end)?
            } - now,
        )
    }

    /// The same, but for a hit that comes no sooner than `earliest`, and with no hints.
    pub fn wait_from(&self, rule: &Rule, cost: i64, now: i64, earliest: i64) -> Option<i64> {
        let fits =
            |at| (cost == 0 || !self.is_booked(at)) && self.room(rule, at) >= cost * unit(rule);
        // A hit may fit until an override ends, and then not for a while.
        let (from, end) = (now + earliest, self.overridden.map_or(0, |(_, end)| end));
        let before_end =
            (self.time(from) < end).then(|| least(|wait| from + wait >= end || fits(from + wait)));
        let from = from + before_end.flatten().unwrap_or(0);
        Some(from + least(|wait| fits(from + wait))? - now)
    }

    /// The time until nothing is in use or booked.
    pub fn reset_after(&self, rule: &Rule, now: i64) -> Option<i64> {
        least(|wait| self.scaled_use(rule, now + wait) == 0 && !self.is_booked(now + wait))
    }

    /// Notes a ban or an override. A rule without use forgets the limit of its last charge.
    pub fn mark(&mut self, rule: &Rule, now: i64) {
        if self.used(rule, now) == 0 {
            self.bucket = Bucket {
                rate: 0,
                ..self.bucket_at(rule, now)
            };
            self.last_limit = None;
        }
        self.last_write = self.present(now);
    }

    /// Charges hit number `hit`, which is made at `now`, for `moment`.
    pub fn charge(&mut self, rule: &Rule, cost: i64, hit: usize, now: i64, moment: i64) {
        let (at, window) = (self.time(moment), rule.window_ms as i64);
        match rule.algorithm {
            Algorithm::Log => {
                self.log.retain(|_, (time, _)| at - *time < window);
                self.log.insert(hit, (at, cost));
            }
            Algorithm::Slide => *self.windows.entry(at / window).or_default() += cost,
            Algorithm::Bucket { .. } => {
                self.keep(rule, moment, self.bucket_at(rule, moment));
                self.bucket.level += cost * window;
                self.bucket.charged += cost * window;
            }
            Algorithm::Quota { .. } => {
                self.period.end = self.period_end(rule);
                if at >= self.period.end || self.period.used == 0 {
                    self.period.end = period_end(rule, at);
                    self.period.used = 0;
                    self.period.number += 1;
                }
                self.period.used += cost;
                self.period.last_charge = at;
            }
            Algorithm::Concurrent { lease_ms } => {
                self.slots.retain(|_, end| *end > now.max(self.last_write));
                self.slots.insert(hit, at + lease_ms as i64);
            }
        }
        let (bucket, period) = (self.bucket.clone(), self.period.number);
        self.charges.insert(hit, Charge { at, bucket, period });
        self.last_write = self.present(now);
        self.last_limit = Some(rule.asked_limit() as i64);
        if moment > self.last_write && rule.is_rate() {
            self.booked_until = self.booked_until.max(moment);
        }
    }

    /// The count after `amount` of the `charged` units of hit number `hit` have been given back,
    /// unless none of them still count.
    pub fn given_back(
        &self,
        rule: &Rule,
        hit: usize,
        charged: i64,
        amount: i64,
        now: i64,
    ) -> Option<Self> {
        let mut after = self.clone();
        let charge = after.charges.remove(&hit)?;
        let window = rule.window_ms as i64;
        match rule.algorithm {
            Algorithm::Log => {
                after.log.entry(hit).and_modify(|(_, cost)| *cost -= amount);
            }
            Algorithm::Slide => *after.windows.get_mut(&(charge.at / window)).unwrap() -= amount,
            Algorithm::Bucket { .. } => {
                let (then, mut bucket) = (charge.bucket, after.bucket_at(rule, now));
                let held = then.level - (bucket.given_back - then.given_back);
                let most = (charged * window).max(held) - (bucket.regained - then.regained);
                let back = (amount * window).min(most).clamp(0, bucket.level);
                let newer = bucket.level - bucket.older.0 - (bucket.charged - then.charged);
                bucket.older.0 = (bucket.older.0 - (back - newer.clamp(0, back))).max(0);
                bucket.level -= back;
                bucket.given_back += back;
                after.keep(rule, now, bucket);
            }
            Algorithm::Quota { .. } if charge.period == self.period.number => {
                after.period.used -= amount;
            }
            _ => {}
        }
        after.last_write = self.present(now);
        (after.scaled_use(rule, now) < self.scaled_use(rule, now)).then_some(after)
    }
}

/// The least wait from which `holds` is true, if it is true within a century.
fn least(holds: impl Fn(i64) -> bool) -> Option<i64> {
    let (mut no, mut yes) = (-1, 0);
    while !holds(yes) {
        if yes > 36_500 * DAY {
            return None;
        }
        (no, yes) = (yes, yes * 16 + 1000);
    }
    while yes - no > 1 {
        let middle = no + (yes - no) / 2;
        *(if holds(middle) { &mut yes } else { &mut no }) = middle;
    }
    Some(yes)
}
