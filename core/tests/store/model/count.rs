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
struct Bucket {
    level: i64,
    at: i64,
    /// Running totals.
    regained: i64,
    given_back: i64,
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

    /// The limit that a caller who asks at `now` is told to expect at `later`.
    fn expected_limit(&self, rule: &Rule, now: i64, later: i64) -> i64 {
        match self.override_at(now) {
            Some(0) => self.limit(rule, later),
            _ => self.limit(rule, now),
        }
    }

    /// What a bucket regains from its last change until `later`, as reckoned at `now`.
    fn regained(&self, rule: &Rule, now: i64, later: i64) -> i64 {
        let (from, to) = (self.bucket.at, self.time(later).max(self.bucket.at));
        let (limit, end) = match self.overridden {
            Some((limit, end)) if limit > 0 && self.present(now) < end => (limit, to),
            Some((limit, end)) => (limit, end.clamp(from, to)),
            None => (0, from),
        };
        let asked = rule.asked_limit() as i64;
        ((end - from).saturating_mul(limit)).saturating_add((to - end).saturating_mul(asked))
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

    /// The use at `later`, times [`unit`], as reckoned at `now`.
    fn scaled_use(&self, rule: &Rule, now: i64, later: i64) -> i64 {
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
            Algorithm::Bucket { .. } => {
                (self.bucket.level - self.regained(rule, now, later)).max(0)
            }
            Algorithm::Quota { .. } if time < self.period_end(rule) => self.period.used,
            Algorithm::Quota { .. } => 0,
            Algorithm::Concurrent { .. } => {
                self.slots.values().filter(|&&end| time < end).count() as i64
            }
        }
    }

    /// Rounded up.
    pub fn used(&self, rule: &Rule, now: i64) -> i64 {
        (self.scaled_use(rule, now, now) + unit(rule) - 1) / unit(rule)
    }

    /// The highest cost that fits at `later`, times [`unit`]. It is negative in debt.
    fn room(&self, rule: &Rule, now: i64, later: i64) -> i64 {
        let capacity = match (&rule.algorithm, self.expected_limit(rule, now, later)) {
            (&Algorithm::Bucket { burst: Some(burst) }, 1..) => burst as i64,
            (_, limit) => limit,
        };
        capacity * unit(rule) - self.scaled_use(rule, now, later)
    }

    pub fn remaining(&self, rule: &Rule, now: i64) -> i64 {
        match self.is_booked(now) {
            true => 0,
            false => (self.room(rule, now, now) / unit(rule)).max(0),
        }
    }

    /// The time until `cost` fits, behind those who wait. `None` is never.
    pub fn wait(&self, rule: &Rule, cost: i64, now: i64) -> Option<i64> {
        let wait = least(|wait| {
            // Even at no cost, a call that an override of 0 holds up waits for its end and its turn.
            let is_held_up = wait > 0 && self.override_at(now) == Some(0);
            let is_shut = is_held_up && self.override_at(now + wait).is_some();
            let is_in_turn = cost == 0 && !is_held_up || !self.is_booked(now + wait);
            is_in_turn && !is_shut && self.room(rule, now, now + wait) >= cost * unit(rule)
        });
        if rule.is_rate() || matches!(wait, None | Some(0)) {
            return wait;
        }
        // The hint counts from when there are slots to be had at all.
        let from = match self.overridden {
            Some((0, end)) => self.present(now).max(end),
            _ => self.present(now),
        };
        let first_end = self.slots.values().filter(|&&end| from < end).min();
        let hint = first_end.map_or(from, |&end| end.min(from + SECOND));
        wait.min(Some(hint - now))
    }

    /// The time until nothing is in use or booked.
    pub fn reset_after(&self, rule: &Rule, now: i64) -> Option<i64> {
        least(|wait| self.scaled_use(rule, now, now + wait) == 0 && !self.is_booked(now + wait))
    }

    /// Brings a bucket's level up to `moment`.
    pub fn drain(&mut self, rule: &Rule, now: i64, moment: i64) {
        let regained = self.regained(rule, now, moment).min(self.bucket.level);
        self.bucket.level -= regained;
        self.bucket.regained += regained;
        self.bucket.at = self.time(moment);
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
                self.drain(rule, now, moment);
                self.bucket.level += cost * window;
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
                after.drain(rule, now, now);
                let (then, bucket) = (charge.bucket, &mut after.bucket);
                let held = then.level - (bucket.given_back - then.given_back);
                let most = (charged * window).max(held) - (bucket.regained - then.regained);
                let back = (amount * window).min(most).clamp(0, bucket.level);
                bucket.level -= back;
                bucket.given_back += back;
            }
            Algorithm::Quota { .. } if charge.period == self.period.number => {
                after.period.used -= amount;
            }
            _ => {}
        }
        after.last_write = self.present(now);
        (after.scaled_use(rule, now, now) < self.scaled_use(rule, now, now)).then_some(after)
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
