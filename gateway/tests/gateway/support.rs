//! The harness, and the programs under test.

use std::path::Path;
use std::process::Command;

pub use rl_harness::*;

const SERVE: &str = env!("CARGO_BIN_EXE_rl-serve");

/// `rl serve`.
pub fn serve() -> Command {
    without_settings(SERVE)
}

/// The whole command, for a test that also plays an operator. `make test-cli` builds it.
pub fn rl() -> Command {
    let program = Path::new(SERVE).with_file_name("rl");
    assert!(program.exists(), "run `cargo build --package rl-cli` first");
    without_settings(program.to_str().unwrap())
}
