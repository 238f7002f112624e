//! Black-box tests of `librl.so` in real servers, one file per concern.
//!
//! `RL_SERVER` names the server's program, and `RL_MODULE` the library that `make` has built.
//! `RL_SETUP=production` sets the servers up as `tests/harness/src/production.rs` describes.

mod support;

mod buckets;
mod cluster;
mod counters;
mod damage;
mod declarations;
mod errors;
mod features;
mod formats;
mod lists;
mod loading;
mod manual;
mod memory_store;
mod model;
mod parity;
mod persistence;
mod policy_errors;
mod policy_server;
mod policy_sizes;
mod pressure;
mod properties;
mod replication;
mod sessions;
mod several;
mod smoke;
mod soak;
mod stats;
mod threads;
mod upgrades;
mod valgrind;
