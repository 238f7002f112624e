//! `RL.FIXED`: a log in a key of its own.

use smallvec::smallvec;

use super::keyed::Keyed;
use crate::Result;
use crate::algorithm::list::{List, Refunds};
use crate::algorithm::log::Log;
use crate::algorithm::{Change, Meter};
use crate::host::{Stored, Write};

pub struct Parameters {
    pub window: u64,
    pub now: Option<u64>,
}

pub struct LogKey<'a> {
    log: Log<'a>,
    /// A key gets two windows, so that its expiry moves only once per window.
    lifetime: u64,
    behind: u64,
    ttl: Option<u64>,
}

impl Parameters {
    #[inline(always)]
    pub fn read<'a>(&self, key: Stored<'a>, limit: u64, server_now: u64) -> Result<LogKey<'a>> {
        let list = match key.value.string()? {
            Some(value) => List::open(value)?,
            None => List::ABSENT,
        };
        let now = self.now.unwrap_or(server_now);
        let log = Log::new(list, limit, self.window, now);
        Ok(LogKey {
            behind: log.now - now,
            log,
            lifetime: 2 * self.window,
            ttl: key.ttl,
        })
    }

    #[inline(always)]
    pub fn count(&self, key: Stored, server_now: u64) -> Result<(u64, Write)> {
        let mut key = self.read(key, 0, server_now)?;
        let write = key.charge(1)?;
        Ok((key.log.used(), write))
    }
}

impl LogKey<'_> {
    #[inline(always)]
    fn store(&self, change: Change) -> Write {
        let ttl = self.lifetime;
        let patches = match change {
            Change::Patch(patch) => smallvec![patch],
            Change::Patches(patches) => patches.into(),
            Change::Replace(_) => unreachable!("a list is replaced by a rewrite"),
            Change::Rewrite(rewrite) => {
                let bytes = rewrite.into_value(&self.log.list).into();
                return Write::Replace { bytes, ttl };
            }
        };
        let until_idle = self.log.wait_until_idle().later_by(self.behind);
        let needed = until_idle.ms().map_or(ttl, |ms| ms.min(ttl));
        let suits = self.ttl.is_some_and(|left| (needed..=ttl).contains(&left));
        let ttl = (!suits).then_some(ttl);
        Write::Patch { patches, ttl }
    }
}

impl Keyed for LogKey<'_> {
    #[inline]
    fn meter(&self) -> &impl Meter {
        &self.log
    }

    #[inline]
    fn behind(&self) -> u64 {
        self.behind
    }

    #[inline(always)]
    fn charge(&mut self, cost: u64) -> Result<Write> {
        let change = self.log.charge(cost, Refunds::Rare)?;
        Ok(self.store(change))
    }

    fn refund(&mut self, cost: u64, age: u64) -> Write {
        (self.log.refund(cost, age)).map_or(Write::Nothing, |change| self.store(change))
    }
}
