//! All that the rl module does, without the server: policies, algorithms, stored formats and commands.
//!
//! There is no I/O and no clock here. A command takes its keys and the time from a [`host::Host`],
//! which is Redis in the module and a map in memory elsewhere. All times and durations are whole
//! milliseconds.

mod algorithm;
pub mod command;
mod decision;
mod encoding;
mod error;
pub mod host;
mod ledger;
pub mod memory;
pub mod number;
pub mod packed;
pub mod policy;
pub mod primitive;
pub mod syntax;

pub use decision::{Decision, Wait};
pub use error::{Error, Result};

/// The largest count: Lua and JavaScript hold every whole number up to here exactly.
pub const MAX_COUNT: u64 = (1 << 53) - 1;

/// The longest window, ban or age: 366 days.
pub const MAX_DURATION: u64 = 366 * DAY;

/// The most denials that one command may report with `REFUSED`.
pub const MAX_REFUSED: u64 = u32::MAX as u64;

const DAY: u64 = 24 * 60 * 60 * 1000;
