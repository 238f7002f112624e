//! Envoy's rate limit service. `docs/envoy.md` describes it.
//!
//! `config` and `files` read the YAML into a `tree` for each domain. For a call, `plan` finds what
//! each descriptor asks for, `service` asks the limiter, and `answer` words the result.

mod answer;
mod caller;
mod config;
mod counts;
mod demand;
mod files;
mod limit;
pub mod messages;
mod plan;
mod receipt;
pub mod server;
mod service;
mod tls;
mod tree;
mod unvectored;

pub use caller::{identity, parse_caller};
pub(crate) use config::{Config, Table};
pub(crate) use service::serve;
