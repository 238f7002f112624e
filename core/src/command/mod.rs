//! The commands that keep all of a caller's rules in one key: `RL.HIT`, `RL.MHIT`, and those for
//! operators.
//!
//! They all go one way: parse, open the keys, decide, write, reply. Nothing is written until all is
//! decided, so an error changes no key. `arguments` always starts with the command's name.

mod hit;
mod judge;
mod meter;
mod open_rule;
mod operator;
mod receipt;
mod request;

pub use hit::{hit, mhit};
pub use operator::{ban, r#override, parse_usage, reset, usage};
