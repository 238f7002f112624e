//! The algorithms and their stored formats. Everything here is a pure function of a rule, the
//! stored bytes and the time; a change to a key comes back as a [`Write`] for the caller to apply.
//!
//! All times and durations are whole milliseconds.

mod ban;
mod bucket;
mod counter;
mod decision;
mod error;
mod fixed;
mod hit_list;
mod judge;
mod meter;
pub mod number;
pub mod parse;
mod quota;
mod rule;
mod slide;
mod storage;

pub use counter::plain_count;
pub use decision::{Decision, Outcome, Wait};
pub use error::{Error, Result};
pub use judge::judge;
pub use rule::{Algorithm, Ban, Clock, Mode, Rule};
pub use storage::{State, Stored, Value, Write};

/// Each entry becomes a command of its own and a kind of rule in `RL.ALL`.
pub const ALGORITHMS: &[&Algorithm] = &[
    &slide::ALGORITHM,
    &fixed::ALGORITHM,
    &bucket::ALGORITHM,
    &quota::ALGORITHM,
];

/// The largest count: Lua and JavaScript hold every whole number up to here exactly.
pub const MAX_COUNT: u64 = (1 << 53) - 1;

/// The longest window, ban or age: 366 days.
pub const MAX_DURATION: u64 = 366 * 24 * 60 * 60 * 1000;
