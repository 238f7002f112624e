//! Envoy's rate limit service. The tests in `shipped` and `tls` go through a real Envoy.

mod addresses;
mod answers;
mod costs;
mod files;
mod matching;
mod receipts;
pub mod setup;
mod shipped;
mod tls;
