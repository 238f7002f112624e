//! The algorithms' arithmetic, for the primitives and for policies alike. Each is one rule's use at
//! one instant, and counts its waits from that instant.

pub mod bucket;
pub mod list;
pub mod log;
pub mod quota;
pub mod slide;
pub mod slots;

use crate::decision::Wait;
use crate::host::Patch;
use crate::{Error, MAX_COUNT, Result};

/// A change to a stored list or table of slots. A patch's offset counts from the start of that.
pub enum Change {
    /// The usual change.
    Patch(Patch),
    /// In the order of their offsets.
    Patches(Vec<Patch>),
    /// A new list, whose bytes are made only once they are needed.
    Rewrite(list::Rewrite),
    Replace(Vec<u8>),
}

pub trait Meter {
    /// The whole units that still fit; `None` when use exceeds the limit.
    fn room(&self) -> Option<u64>;

    #[inline(always)]
    fn fits(&self, cost: u64) -> bool {
        self.room().is_some_and(|room| cost <= room)
    }

    /// The shortest wait after which `cost` fits. Asked only when it does not fit now.
    fn wait_for(&self, cost: u64) -> Wait;

    /// The shortest wait after which nothing is in use.
    fn wait_until_idle(&self) -> Wait;

    /// The units in use, rounded up.
    fn used(&self) -> u64;
}

/// `used + cost`, or an error if that exceeds `MAX_COUNT`.
#[inline]
fn add_use(used: u64, cost: u64) -> Result<u64> {
    used.checked_add(cost)
        .filter(|&sum| sum <= MAX_COUNT)
        .ok_or_else(use_too_large)
}

fn use_too_large() -> Error {
    Error::invalid("COST would take the key's use past 2^53 - 1")
}
