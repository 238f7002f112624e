//! `rl serve`, by itself and behind the proxies' shipped files.
//!
//! The ignored tests need Traefik, promtool or the Python client. `make test-gateway` runs them.

mod support;

mod checks;
mod file;
mod lifecycle;
mod manual;
mod metrics;
mod programs;
mod proxies;
mod setup;
