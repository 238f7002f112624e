//! An exact sliding window over a list of hits.

use std::ops::Range;

use super::list::{List, Refunds};
use super::{Change, Meter, add_use};
use crate::Result;
use crate::decision::Wait;

/// With this many live entries, further hits share one entry per 1/65,536 of the window.
const EXACT_ENTRIES: usize = 1 << 16;

/// Room for the exact entries and for a window's worth of shared ones. A list gets this long only
/// if its callers change the window.
const MAX_ENTRIES: usize = 2 * EXACT_ENTRIES + 2;

/// A list as it is at one instant. Charge or refund it at most once: `list` goes on showing what
/// was stored, so a second change would not see the first.
pub struct Log<'a> {
    limit: u64,
    window: u64,
    pub list: List<'a>,
    /// The entries before this one are a window old or older, and wait for the next rewrite.
    first_live: usize,
    used: u64,
    /// The time of the newest entry.
    pub newest: u64,
    /// The time that was asked for or that of the newest entry, whichever is later.
    pub now: u64,
}

impl<'a> Log<'a> {
    #[inline(always)]
    pub fn new(list: List<'a>, limit: u64, window: u64, now: u64) -> Self {
        let newest = list.newest();
        let now = now.max(newest);
        let first_live = list.count_older(now, window);
        Self {
            limit,
            window,
            used: (list.total(list.len())).saturating_sub(list.total(first_live)),
            list,
            first_live,
            newest,
            now,
        }
    }

    #[inline]
    fn live(&self) -> Range<usize> {
        self.first_live..self.list.len()
    }

    /// Whether hits at these two times may share an entry in a long list.
    fn are_close(&self, a: u64, b: u64) -> bool {
        let step = self.window / EXACT_ENTRIES as u64 + 1;
        a / step == b / step
    }

    /// Whether the present hit joins the newest entry, which then takes the present time.
    #[inline]
    fn joins_newest(&self) -> bool {
        match self.live().len() {
            0 => false,
            1..EXACT_ENTRIES => self.newest == self.now,
            EXACT_ENTRIES..MAX_ENTRIES => self.are_close(self.newest, self.now),
            _ => true,
        }
    }

    #[inline]
    fn wait_until_forgotten(&self, time: u64) -> Wait {
        // Only a damaged list has a live entry with no time left.
        Wait::of((time + self.window).saturating_sub(self.now).max(1))
    }

    #[inline(always)]
    pub fn charge(&mut self, cost: u64, refunds: Refunds) -> Result<Change> {
        let len = self.list.len();
        let index = len - usize::from(self.joins_newest());
        self.used = add_use(self.used, cost)?;
        self.newest = self.now;

        let mostly_unused = self.list.slots() > 2 * self.live().len() + 128;
        Ok(
            match self.list.put(index, self.now, self.list.total(len) + cost) {
                Some(patch) if !mostly_unused => Change::Patch(patch),
                _ => (self.list).rewrite(
                    self.first_live..index,
                    self.now,
                    self.used,
                    self.window,
                    refunds,
                ),
            },
        )
    }

    /// Takes up to `cost` from the hits that are at least `age` old, newest first.
    pub fn refund(&mut self, cost: u64, age: u64) -> Option<Change> {
        self.take(cost, self.first_live..self.list.count_older(self.now, age))
    }

    /// Takes up to `cost` from the entry of the hit at `time`, if that still counts.
    pub fn refund_hit(&mut self, cost: u64, time: u64) -> Option<Change> {
        // A hit that is a window old gives nothing back. Its entry may have been dropped, and the
        // next one could be mistaken for an entry that the hit shares.
        let age = (self.now.checked_sub(time)).filter(|&age| age < self.window)?;
        let index = self.list.count_older(self.now, age + 1);
        let is_there = self.live().contains(&index) && self.are_close(self.list.time(index), time);
        is_there.then(|| self.take(cost, index..index + 1))?
    }

    fn take(&mut self, cost: u64, from: Range<usize>) -> Option<Change> {
        let held = (self.list.total(from.end)).saturating_sub(self.list.total(from.start));
        let taken = cost.min(held).min(self.used);
        if from.is_empty() || taken == 0 {
            return None;
        }
        self.used -= taken;
        if from.end == self.list.len() && self.used > 0 {
            let total = self.list.total(from.end) - taken;
            self.newest = (self.list).time(self.list.reaching(total, 0..from.end - 1));
        }
        Some(self.list.take(taken, from, self.live(), self.window))
    }
}

impl Meter for Log<'_> {
    #[inline]
    fn room(&self) -> Option<u64> {
        self.limit.checked_sub(self.used)
    }

    fn wait_for(&self, cost: u64) -> Wait {
        let Some(may_stay) = self.limit.checked_sub(cost) else {
            return Wait::NEVER;
        };
        let len = self.list.len();
        let must_go = self.list.total(len) - may_stay;
        let last_to_go = self.list.reaching(must_go, self.first_live..len - 1);
        self.wait_until_forgotten(self.list.time(last_to_go))
    }

    #[inline]
    fn wait_until_idle(&self) -> Wait {
        match self.used {
            0 => Wait::NONE,
            _ => self.wait_until_forgotten(self.newest),
        }
    }

    #[inline]
    fn used(&self) -> u64 {
        self.used
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const WINDOW: u64 = 20_000;

    fn apply(value: &[u8], list: &List, change: Change) -> Vec<u8> {
        let mut new = Vec::new();
        match change {
            Change::Rewrite(rewrite) => rewrite.append_to(&mut new, list),
            Change::Replace(bytes) => new = bytes,
            Change::Patch(patch) => return apply(value, list, Change::Patches(vec![patch])),
            Change::Patches(patches) => {
                new = value.to_vec();
                assert!(patches.is_sorted_by(|a, b| a.end() <= b.offset));
                for patch in patches {
                    new[patch.offset..patch.end()].copy_from_slice(&patch.bytes);
                }
            }
        }
        new
    }

    /// Takes from those of `hits` that are `chosen`, newest first.
    fn take(hits: &mut Vec<(u64, u64)>, mut owed: u64, chosen: impl Fn(u64) -> bool) {
        for (_, cost) in hits.iter_mut().rev().filter(|(time, _)| chosen(*time)) {
            let taken = owed.min(*cost);
            (*cost, owed) = (*cost - taken, owed - taken);
            if owed == 0 {
                break;
            }
        }
        hits.retain(|&(_, cost)| cost > 0);
    }

    /// The list grows past one group of deductions, and changes format many times.
    #[test]
    fn refunds_anywhere_in_a_long_list_leave_what_a_plain_list_has() {
        let mut rng = Rng::with_seed(1);
        let (mut value, mut hits, mut now) = (Vec::new(), Vec::<(u64, u64)>::new(), 0);
        let (mut in_format_2, mut longest) = (0, 0);
        for step in 0..30_000 {
            now += rng.u64(0..3);
            let list = List::open(&value).unwrap_or(List::ABSENT);
            let mut log = Log::new(list, 0, WINDOW, now);
            hits.drain(..hits.partition_point(|&(time, _)| time + WINDOW <= now));
            let cost = rng.choice([1, 1, 2, 7, 100]).unwrap();
            let change = match rng.u16(0..1000) {
                kind @ 0..60 => {
                    let age = rng.choice([0, 3, 300, WINDOW]).unwrap() * rng.u64(0..100) / 100;
                    let cost = if kind == 0 { 100 * cost } else { cost };
                    take(&mut hits, cost, |time| time + age <= now);
                    log.refund(cost, age)
                }
                60..120 => {
                    let back = rng.choice([5, WINDOW + 100]).unwrap();
                    let at = now.saturating_sub(rng.u64(0..back));
                    take(&mut hits, cost, |time| time == at);
                    log.refund_hit(cost, at)
                }
                _ => {
                    hits.push((now, cost));
                    let refunds = [Refunds::Rare, Refunds::Expected][step / 15_000];
                    log.charge(cost, refunds).ok()
                }
            };
            if let Some(&(newest, _)) = hits.last() {
                assert_eq!(log.wait_until_idle(), Wait::of(newest + WINDOW - now));
            }
            let (used, until_idle) = (log.used(), log.wait_until_idle());
            if let Some(change) = change {
                value = apply(&value, &list, change);
            }
            let list = List::open(&value).unwrap_or(List::ABSENT);
            let stored = Log::new(list, used, WINDOW, now);
            assert_eq!(stored.used(), used, "step {step}");
            assert_eq!(stored.wait_until_idle(), until_idle);
            if step % 100 == 1 {
                assert_eq!(used, hits.iter().map(|hit| hit.1).sum());
                let gone = rng.usize(1..=hits.len());
                let cost = hits[..gone].iter().map(|hit| hit.1).sum();
                assert_eq!(
                    stored.wait_for(cost),
                    Wait::of(hits[gone - 1].0 + WINDOW - now)
                );
            }
            in_format_2 += usize::from(value.get(3) == Some(&2));
            longest = longest.max(list.len());
        }
        assert!(in_format_2 > 20_000 && longest > 2 * 4096);
    }
}
