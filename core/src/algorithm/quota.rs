//! A count that is forgotten all at once, when its period ends.

use super::{Meter, add_use};
use crate::Result;
use crate::decision::Wait;

pub struct Quota {
    pub limit: u64,
    pub count: u64,
    pub time_left: u64,
}

impl Quota {
    #[inline]
    pub fn charge(&mut self, cost: u64) -> Result<()> {
        self.count = add_use(self.count, cost)?;
        Ok(())
    }

    pub fn refund(&mut self, cost: u64) {
        self.count = self.count.saturating_sub(cost);
    }
}

impl Meter for Quota {
    #[inline]
    fn room(&self) -> Option<u64> {
        self.limit.checked_sub(self.count)
    }

    fn wait_for(&self, cost: u64) -> Wait {
        if cost > self.limit {
            return Wait::NEVER;
        }
        Wait::of(self.time_left)
    }

    #[inline]
    fn wait_until_idle(&self) -> Wait {
        match self.count {
            0 => Wait::NONE,
            _ => Wait::of(self.time_left),
        }
    }

    #[inline]
    fn used(&self) -> u64 {
        self.count
    }
}
