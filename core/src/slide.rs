//! `SLIDE`: this window's counter, plus the share of the previous one that still overlaps.

use super::counter::{self, Counter};
use super::meter::{self, Meter};
use super::{Algorithm, Clock, Result, Rule, State, Wait, Write};

pub const ALGORITHM: Algorithm = Algorithm {
    name: "SLIDE",
    summary: "Limits hits with a sliding window estimated from two counters.",
    complexity: "O(1)",
    clock: Clock::Caller,
    takes_burst: false,
    decide: |rule, state, action| meter::decide(Slide::read(rule, state)?, rule.cost, action),
    count: Some(count),
};

struct Slide {
    limit: u64,
    window: u64,
    previous: u64,
    current: Counter,
    /// The time since window `idx` began. Outside `0..window` if the caller's `idx` is off.
    elapsed: i128,
}

/// In doubles and in this order of operations, to give the very replies of the Lua script.
fn count(rule: &Rule, state: &State) -> Result<(u64, Write)> {
    let mut slide = Slide::read(rule, state)?;
    let write = slide.current.add(1)?;
    let window = rule.window as f64 / 1000.0;
    let fraction = ((rule.now_seconds - rule.idx as f64 * window) / window).clamp(0.0, 1.0);
    let estimate = slide.previous as f64 * (1.0 - fraction) + slide.current.count as f64;
    Ok((estimate as u64, write))
}

impl Slide {
    #[inline(always)]
    fn read(rule: &Rule, state: &State) -> Result<Self> {
        Ok(Self {
            limit: rule.limit,
            window: rule.window,
            // A counter is needed until the end of the next window.
            current: Counter::read(state.value, state.ttl, 2 * rule.window)?,
            previous: counter::parse(state.previous, "prevkey")?,
            elapsed: i128::from(state.now) - i128::from(rule.idx) * i128::from(rule.window),
        })
    }

    /// The current count plus what still counts of the previous one, rounded up.
    #[inline]
    fn used(&self) -> u64 {
        let overlap = self.window - self.elapsed.clamp(0, self.window.into()) as u64;
        let carried = u128::from(self.previous) * u128::from(overlap);
        self.current.count + carried.div_ceil(self.window.into()) as u64
    }

    /// The shortest wait until use, which now exceeds `target`, has fallen to it.
    #[inline]
    fn wait_until(&self, target: u64) -> Wait {
        // The previous counter fades during this window, and the current one during the next.
        let (fading, may_stay, gone_at) = match target.checked_sub(self.current.count) {
            Some(spare) => (self.previous, spare, self.window),
            None => (self.current.count, target, 2 * self.window),
        };
        let early = match may_stay {
            0 => 0,
            _ => u128::from(may_stay) * u128::from(self.window) / u128::from(fading),
        };
        Wait::of((i128::from(gone_at) - early as i128 - self.elapsed).max(1))
    }
}

impl Meter for Slide {
    #[inline]
    fn room(&self) -> Option<u64> {
        self.limit.checked_sub(self.used())
    }

    fn wait_for(&self, cost: u64) -> Wait {
        (self.limit.checked_sub(cost)).map_or(Wait::NEVER, |target| self.wait_until(target))
    }

    #[inline]
    fn wait_until_idle(&self) -> Wait {
        // After a hit the first test settles it, without a division.
        if self.current.count == 0 && self.used() == 0 {
            return Wait::NONE;
        }
        self.wait_until(0)
    }

    #[inline]
    fn charge(&mut self, cost: u64) -> Result<Write> {
        meter::add_use(self.used(), cost)?;
        self.current.add(cost)
    }

    fn refund(&mut self, cost: u64, _age: u64) -> Write {
        self.current.subtract(cost)
    }
}
