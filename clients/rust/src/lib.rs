//! The client for **rl**, a rate-limiting module for Redis and Valkey.
//!
//! The module decides. This crate names the keys, sends the command and survives an outage. Its
//! keys are those of the Python client, so services in both languages can draw on one quota.
//!
//! | to | use | feature |
//! |---|---|---|
//! | limit an axum, hyper or tonic service | [`RateLimitLayer`] | `axum` (default), `tower`, `tonic` |
//! | limit anything else in async code | [`Limiter`] | `tokio`; `cluster` for a cluster |
//! | send the commands on a connection of your own | [`command`] | none; `aio` for an async one |
#![warn(missing_docs, missing_debug_implementations)]
#![forbid(unsafe_code)]
#![cfg_attr(not(feature = "tower"), allow(rustdoc::broken_intra_doc_links))]

pub mod command;
#[cfg(feature = "tokio")]
mod connection;
#[cfg(feature = "tokio")]
mod error;
#[cfg(feature = "tower")]
pub mod layer;
#[cfg(feature = "tokio")]
mod limiter;

pub use redis;

#[cfg(feature = "tokio")]
pub use error::Error;
#[cfg(feature = "tower")]
pub use layer::RateLimitLayer;
#[cfg(feature = "tokio")]
pub use limiter::{
    Algorithm, Cost, Decision, Identity, IntoRule, Keys, Limiter, LimiterBuilder, OnError, Outcome,
    Rate, Rule, RuleDecision, Rules,
};

#[cfg(all(doctest, feature = "axum"))]
#[doc = include_str!("../README.md")]
struct Readme;
