//! A model of the server's keys, for the core crate to run on.

pub mod history;
pub mod keys;
