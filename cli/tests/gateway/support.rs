//! The harness, and the program under test.

pub use rl_harness::*;

pub fn rl() -> std::process::Command {
    without_settings(env!("CARGO_BIN_EXE_rl"))
}
