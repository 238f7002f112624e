//! Real servers and connections, for the tests of the module, the Rust client and the command.
//!
//! `RL_SERVER` names the server's program, and `RL_MODULE` the library that `make` has built.

mod client;
mod cluster;
mod ports;
pub mod production;
mod programs;
mod sentinels;
mod server;
mod tls;

pub use client::{Client, Decision, Entry, Fields, Usage};
pub use cluster::{Clients, Cluster};
pub use ports::free_port;
pub use programs::{Process, in_repository, url, without_settings};
pub use sentinels::Sentinels;
pub use server::{Server, eventually, module_path};
pub use tls::Authority;
