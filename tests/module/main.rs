//! Black-box tests of `librl.so` in real servers, one file per concern.
//!
//! `RL_SERVER` names the server's program, and `RL_MODULE` the library that `make` has built.

mod support;

mod buckets;
mod counters;
mod declarations;
mod errors;
mod lists;
mod model;
mod parity;
mod properties;
mod sessions;
mod several;
mod smoke;
mod stats;
