//! This window's count, plus the share of the previous one that still overlaps.

use super::{Meter, add_use};
use crate::Result;
use crate::decision::Wait;

pub struct Slide {
    pub limit: u64,
    pub window: u64,
    pub previous: u64,
    pub current: u64,
    /// The time since this window began. Outside `0..window` if the `idx` of `RL.SLIDE` is off.
    pub elapsed: i128,
}

impl Slide {
    #[inline]
    pub fn charge(&mut self, cost: u64) -> Result<()> {
        add_use(self.used(), cost)?;
        self.current += cost;
        Ok(())
    }

    /// Adds a hit and gives the use in doubles, in this order of operations, to match the very
    /// replies of the Lua script.
    #[inline]
    pub fn count_as_script(&mut self, idx: u64, now_seconds: f64) -> Result<u64> {
        self.current = add_use(self.current, 1)?;
        let window = self.window as f64 / 1000.0;
        let fraction = ((now_seconds - idx as f64 * window) / window).clamp(0.0, 1.0);
        Ok((self.previous as f64 * (1.0 - fraction) + self.current as f64) as u64)
    }

    /// The shortest wait until use, which now exceeds `target`, has fallen to it.
    #[inline]
    fn wait_until(&self, target: u64) -> Wait {
        // The previous count fades during this window, and the current one during the next.
        let (fading, may_stay, gone_at) = match target.checked_sub(self.current) {
            Some(spare) => (self.previous, spare, self.window),
            None => (self.current, target, 2 * self.window),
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
        // `current` is tested first: after a hit it is not 0, which spares the division in `used`.
        if self.current == 0 && self.used() == 0 {
            return Wait::NONE;
        }
        self.wait_until(0)
    }

    #[inline]
    fn used(&self) -> u64 {
        let overlap = self.window - self.elapsed.clamp(0, self.window.into()) as u64;
        let carried = u128::from(self.previous) * u128::from(overlap);
        self.current + carried.div_ceil(self.window.into()) as u64
    }
}
