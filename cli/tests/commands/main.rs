//! The operators' commands, run as the real program against real servers.

mod help;
#[path = "../support/mod.rs"]
mod support;
