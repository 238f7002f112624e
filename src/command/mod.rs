//! Arguments in, replies out: joins the pure `limiter` to the `server`.

pub mod describe;
mod limit;
pub mod stats;
mod top_keys;

use crate::server::{Call, Handler};
use rl_core::{ALGORITHMS, Error};

/// The command of `ALGORITHMS[INDEX]`, compiled for that algorithm alone.
pub struct Single<const INDEX: usize>;
pub struct All;
pub struct Top;

impl<const INDEX: usize> Handler for Single<INDEX> {
    type Error = Error;

    #[inline(always)]
    fn run(call: &Call) -> Result<(), Error> {
        limit::single(call, const { ALGORITHMS[INDEX % ALGORITHMS.len()] })
    }
}

impl Handler for All {
    type Error = Error;

    fn run(call: &Call) -> Result<(), Error> {
        limit::all(call)
    }
}

impl Handler for Top {
    type Error = Error;

    fn run(call: &Call) -> Result<(), Error> {
        stats::top(call)
    }
}
