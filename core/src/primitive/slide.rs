//! `RL.SLIDE`: two counters, in keys that the caller names by its own clock.

use super::counter::{self, Counter};
use super::keyed::Keyed;
use crate::algorithm::Meter;
use crate::algorithm::slide::Slide;
use crate::host::{Stored, Value, Write};
use crate::{Result, number};

pub struct Parameters {
    pub window: u64,
    /// The number of the present window.
    pub idx: u64,
    /// Not rounded, as the Lua script has it.
    pub now_seconds: f64,
}

pub struct SlideKey {
    slide: Slide,
    current: Counter,
}

impl Parameters {
    #[inline(always)]
    pub fn read(&self, key: Stored, previous: Value, limit: u64) -> Result<SlideKey> {
        let (value, previous) = (key.value.string()?, previous.string()?);
        // A counter is needed until the end of the next window.
        let current = Counter::read(value, key.ttl, 2 * self.window)?;
        let start = i128::from(self.idx) * i128::from(self.window);
        let slide = Slide {
            limit,
            window: self.window,
            previous: counter::parse(previous, "prevkey")?,
            current: current.count,
            elapsed: i128::from(number::to_ms(self.now_seconds)) - start,
        };
        Ok(SlideKey { slide, current })
    }

    #[inline(always)]
    pub fn count(&self, key: Stored, previous: Value) -> Result<(u64, Write)> {
        let mut key = self.read(key, previous, 0)?;
        let count = key.slide.count_as_script(self.idx, self.now_seconds)?;
        Ok((count, key.current.set(key.slide.current)))
    }
}

impl Keyed for SlideKey {
    #[inline]
    fn meter(&self) -> &impl Meter {
        &self.slide
    }

    #[inline]
    fn charge(&mut self, cost: u64) -> Result<Write> {
        self.slide.charge(cost)?;
        Ok(self.current.set(self.slide.current))
    }

    fn refund(&mut self, cost: u64, _age: u64) -> Write {
        self.slide.current = self.slide.current.saturating_sub(cost);
        self.current.set(self.slide.current)
    }
}
