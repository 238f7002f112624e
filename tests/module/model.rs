//! The algorithms as `docs/commands.md` words them, with no regard for speed. The model only knows
//! whether a cost fits at a time; it finds `remaining` and the waits by searching.

use std::collections::BTreeMap;

use crate::support::Fields;

const MAX_COUNT: i64 = (1 << 53) - 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Hit,
    Peek,
    Force,
    Refund { age: i64 },
}

#[derive(Clone, Copy, Debug)]
pub struct Ask {
    pub now: i64,
    pub limit: i64,
    pub burst: i64,
    pub cost: i64,
}

#[derive(Clone, Debug)]
pub enum Use {
    /// A count per window.
    Slide(BTreeMap<i64, i64>),
    /// The time and cost of each hit.
    Fixed(Vec<(i64, i64)>),
    /// Tokens times the window, and when.
    Bucket(i128, i64),
    /// A quota runs on the server's clock. Its period never ends during a test.
    Quota(i64),
}

#[derive(Clone, Debug)]
pub struct Model {
    pub window: i64,
    pub state: Use,
}

impl Model {
    /// The time that a call at `now` counts as.
    fn time(&self, now: i64) -> i64 {
        match &self.state {
            Use::Fixed(hits) => hits.last().map_or(now, |&(last, _)| now.max(last)),
            Use::Bucket(_, written) => now.max(*written),
            Use::Slide(_) | Use::Quota(_) => now,
        }
    }

    /// The use after a wait, times the window.
    fn scaled_use(&self, ask: Ask, wait: i64) -> i128 {
        let (now, window) = (self.time(ask.now + wait), self.window);
        let scale = |count: i64, by: i64| i128::from(count) * i128::from(by);
        match &self.state {
            Use::Slide(counts) => {
                // A call cannot see the windows after its own.
                let visible = |idx| counts.get(&idx).filter(|_| idx <= ask.now / window);
                let count = |idx| visible(idx).copied().unwrap_or(0);
                let idx = now / window;
                scale(count(idx - 1), window - now % window) + scale(count(idx), window)
            }
            Use::Fixed(hits) => (hits.iter())
                .filter(|(time, _)| now - time < window)
                .map(|&(_, cost)| scale(cost, window))
                .sum(),
            Use::Bucket(used, written) => (used - scale(now - written, ask.limit)).max(0),
            Use::Quota(count) if wait < window => scale(*count, window),
            Use::Quota(_) => 0,
        }
    }

    fn fits(&self, ask: Ask, cost: i64, wait: i64) -> bool {
        let capacity = match self.state {
            Use::Bucket(..) if ask.limit > 0 => ask.burst,
            _ => ask.limit,
        };
        self.scaled_use(ask, wait) <= i128::from(capacity - cost) * i128::from(self.window)
    }

    pub fn has_room(&self, ask: Ask) -> bool {
        self.fits(ask, ask.cost, 0)
    }

    pub fn apply(&mut self, ask: Ask, mode: Mode) -> Fields {
        let allowed = matches!(mode, Mode::Force | Mode::Refund { .. }) || self.has_room(ask);
        match mode {
            _ if ask.cost == 0 => {}
            Mode::Hit | Mode::Force if allowed => self.charge(ask),
            Mode::Refund { age } => self.refund(ask, age),
            _ => {}
        }
        let too_costly = least(|cost| !self.fits(ask, cost, 0));
        [
            allowed.into(),
            too_costly.map_or(MAX_COUNT, |cost| (cost - 1).max(0)),
            least(|wait| allowed || self.fits(ask, ask.cost, wait)).unwrap_or(-1),
            least(|wait| self.scaled_use(ask, wait) == 0).unwrap_or(-1),
        ]
    }

    fn charge(&mut self, ask: Ask) {
        let (now, window, used) = (self.time(ask.now), self.window, self.scaled_use(ask, 0));
        match &mut self.state {
            Use::Slide(counts) => *counts.entry(now / window).or_default() += ask.cost,
            Use::Fixed(hits) => {
                hits.retain(|(time, _)| now - time < window);
                hits.push((now, ask.cost));
            }
            Use::Bucket(..) => {
                self.state = Use::Bucket(used + i128::from(ask.cost) * i128::from(window), now);
            }
            Use::Quota(count) => *count += ask.cost,
        }
    }

    fn refund(&mut self, ask: Ask, age: i64) {
        let (now, window, used) = (self.time(ask.now), self.window, self.scaled_use(ask, 0));
        match &mut self.state {
            Use::Slide(counts) => {
                let count = counts.entry(now / window).or_default();
                *count -= ask.cost.min(*count);
            }
            Use::Fixed(hits) => {
                let mut owed = ask.cost;
                for (time, cost) in hits.iter_mut().rev() {
                    if (age..window).contains(&(now - *time)) {
                        let taken = owed.min(*cost);
                        *cost -= taken;
                        owed -= taken;
                    }
                }
                hits.retain(|&(_, cost)| cost > 0);
            }
            Use::Bucket(..) => {
                let regained = i128::from(age) * i128::from(ask.limit);
                let back = (i128::from(ask.cost) * i128::from(window) - regained).min(used);
                if back > 0 {
                    self.state = Use::Bucket(used - back, now);
                }
            }
            Use::Quota(count) => *count -= ask.cost.min(*count),
        }
    }
}

/// The least number from which `holds` is true, if it is true at the largest count.
fn least(holds: impl Fn(i64) -> bool) -> Option<i64> {
    if holds(0) {
        return Some(0);
    }
    let mut yes = 1;
    while !holds(yes) {
        if yes == MAX_COUNT {
            return None;
        }
        yes = (yes * 16).min(MAX_COUNT);
    }
    let mut no = 0;
    while yes - no > 1 {
        let middle = no + (yes - no) / 2;
        *(if holds(middle) { &mut yes } else { &mut no }) = middle;
    }
    Some(yes)
}
