//! `rl serve`, by itself and behind the proxies' shipped files.
//!
//! The ignored tests need Traefik, Envoy, Prometheus or the Python client. `make test-gateway`
//! runs them.

mod support;

mod bounds;
mod checks;
mod dashboard;
mod deployment;
mod envoy;
mod file;
mod identities;
mod jobs;
mod lifecycle;
mod manual;
mod metrics;
mod programs;
mod proxies;
mod reloading;
mod setup;
mod shared;
mod tokens;
