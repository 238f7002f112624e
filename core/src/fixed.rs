//! `FIXED`: an exact sliding window over a list of hits.

use super::hit_list::{HitList, Patch};
use super::meter::{self, Meter, add_use};
use super::{Algorithm, Clock, Result, Rule, State, Wait, Write};

pub const ALGORITHM: Algorithm = Algorithm {
    name: "FIXED",
    summary: "Limits hits with an exact sliding window.",
    complexity: "O(log N) amortised, where N is the number of hits in the window",
    clock: Clock::ServerOrNow,
    takes_burst: false,
    decide: |rule, state, action| meter::decide(Fixed::read(rule, state)?, rule.cost, action),
    count: Some(count),
};

/// With this many live entries, further hits share one entry per 1/65,536 of the window.
const EXACT_ENTRIES: usize = 1 << 16;

/// The exact entries and a window's worth of shared ones. Only a changing window reaches it.
const MAX_ENTRIES: usize = 2 * EXACT_ENTRIES + 2;

struct Fixed<'a> {
    limit: u64,
    window: u64,
    list: HitList<'a>,
    /// The entries before this one are a window old or older, and wait for the next rewrite.
    first_live: usize,
    used: u64,
    /// The time of the newest entry.
    newest: u64,
    caller_now: u64,
    /// The caller's time or that of the newest entry, whichever is later.
    now: u64,
    ttl: Option<u64>,
}

fn count(rule: &Rule, state: &State) -> Result<(u64, Write)> {
    let mut fixed = Fixed::read(rule, state)?;
    let write = fixed.charge(1)?;
    Ok((fixed.used, write))
}

impl<'a> Fixed<'a> {
    #[inline(always)]
    fn read(rule: &Rule, state: &State<'a>) -> Result<Self> {
        let list = match state.value {
            Some(value) => HitList::open(value)?,
            None => HitList::ABSENT,
        };
        let newest = list.len().checked_sub(1).map_or(0, |last| list.time(last));
        let now = state.now.max(newest);
        let first_live = list.count_older(now, rule.window);
        Ok(Self {
            limit: rule.limit,
            window: rule.window,
            used: (list.total(list.len())).saturating_sub(list.total(first_live)),
            list,
            first_live,
            newest,
            caller_now: state.now,
            now,
            ttl: state.ttl,
        })
    }

    #[inline]
    fn live_entries(&self) -> usize {
        self.list.len() - self.first_live
    }

    /// Whether the present hit joins the newest entry, which then takes the present time.
    #[inline]
    fn joins_newest(&self) -> bool {
        match self.live_entries() {
            0 => false,
            1..EXACT_ENTRIES => self.newest == self.now,
            EXACT_ENTRIES..MAX_ENTRIES => {
                let step = self.window / EXACT_ENTRIES as u64 + 1;
                self.newest / step == self.now / step
            }
            _ => true,
        }
    }

    #[inline]
    fn wait_until_forgotten(&self, time: u64) -> Wait {
        Wait::of((time + self.window).saturating_sub(self.caller_now))
    }

    /// A key gets two windows, so that its expiry moves only once per window.
    fn lifetime(&self) -> u64 {
        2 * self.window
    }

    #[inline]
    fn patch(&self, Patch { offset, bytes }: Patch) -> Write {
        let longest = self.lifetime();
        let needed = (self.wait_until_idle().ms()).map_or(longest, |ms| ms.min(longest));
        let suits = |ttl| (needed..=longest).contains(&ttl);
        Write::Patch {
            offset,
            bytes,
            ttl: (!self.ttl.is_some_and(suits)).then_some(longest),
        }
    }
}

impl Meter for Fixed<'_> {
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

    #[inline(always)]
    fn charge(&mut self, cost: u64) -> Result<Write> {
        let len = self.list.len();
        let index = len - usize::from(self.joins_newest());
        self.used = add_use(self.used, cost)?;
        self.newest = self.now;

        let mostly_unused = self.list.slots() > 2 * self.live_entries() + 128;
        Ok(
            match self.list.put(index, self.now, self.list.total(len) + cost) {
                Some(patch) if !mostly_unused => self.patch(patch),
                _ => Write::Replace {
                    bytes: (self.list).rewrite(
                        self.first_live..index,
                        self.now,
                        self.used,
                        self.window,
                    ),
                    ttl: self.lifetime(),
                },
            },
        )
    }

    fn refund(&mut self, cost: u64, age: u64) -> Write {
        let old_enough = self.first_live..self.list.count_older(self.now, age);
        let held =
            (self.list.total(old_enough.end)).saturating_sub(self.list.total(self.first_live));
        let taken = cost.min(held).min(self.used);
        if old_enough.is_empty() || taken == 0 {
            return Write::Nothing;
        }
        let takes_newest = old_enough.end == self.list.len();
        let (patch, staying) = self.list.take(taken, old_enough);
        self.used -= taken;
        if takes_newest && staying > 0 {
            self.newest = self.list.time(staying - 1);
        }
        self.patch(patch)
    }
}
