//! `RL.QUOTA`: a counter whose period is its key's expiry.

use super::counter::Counter;
use super::keyed::Keyed;
use crate::Result;
use crate::algorithm::Meter;
use crate::algorithm::quota::Quota;
use crate::host::{Stored, Write};

pub struct Parameters {
    pub window: u64,
}

pub struct QuotaKey {
    quota: Quota,
    counter: Counter,
    lost_expiry: bool,
}

impl Parameters {
    #[inline]
    pub fn read(&self, key: Stored, limit: u64) -> Result<QuotaKey> {
        // The server keeps a key through the millisecond of its expiry. Ending the period one
        // millisecond before that makes every wait equal to `PTTL`.
        let (value, ttl) = match (key.value.string()?, key.ttl) {
            (_, Some(0)) => (None, None),
            stored => stored,
        };
        let counter = Counter::read(value, ttl, self.window)?;
        Ok(QuotaKey {
            quota: Quota {
                limit,
                count: counter.count,
                time_left: ttl.unwrap_or(self.window),
            },
            counter,
            lost_expiry: value.is_some() && ttl.is_none(),
        })
    }
}

impl Keyed for QuotaKey {
    #[inline]
    fn meter(&self) -> &impl Meter {
        &self.quota
    }

    #[inline]
    fn charge(&mut self, cost: u64) -> Result<Write> {
        self.quota.charge(cost)?;
        Ok(self.counter.set(self.quota.count))
    }

    fn refund(&mut self, cost: u64, _age: u64) -> Write {
        self.quota.refund(cost);
        self.counter.set(self.quota.count)
    }

    /// A full counter without an expiry would deny for ever.
    fn repair(&self) -> Write {
        if !self.lost_expiry {
            return Write::Nothing;
        }
        Write::Expire {
            ttl: self.quota.time_left,
        }
    }
}
