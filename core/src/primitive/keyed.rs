//! What each primitive's key offers to the judge.

use crate::Result;
use crate::algorithm::Meter;
use crate::host::Write;

/// An algorithm together with the key that holds its use.
pub trait Keyed {
    fn meter(&self) -> &impl Meter;

    /// How far the caller's clock is behind the meter's.
    fn behind(&self) -> u64 {
        0
    }

    /// Adds `cost`, at least 1, whether or not it fits.
    fn charge(&mut self, cost: u64) -> Result<Write>;

    /// Takes back up to `cost`, at least 1.
    fn refund(&mut self, cost: u64, age: u64) -> Write;

    /// What must be written even though nothing is charged.
    fn repair(&self) -> Write {
        Write::Nothing
    }
}
