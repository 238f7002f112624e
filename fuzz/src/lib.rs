//! The module's pure code, with a model of the server's keys for it to run on.

#[path = "../../src/command"]
pub mod command {
    pub mod number;
    pub mod parse;
}
#[path = "../../src/limiter/mod.rs"]
pub mod limiter;

pub mod history;
pub mod keys;
