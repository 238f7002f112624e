//! The client for **rl**, a rate-limiting module for Redis and Valkey.
//!
//! The module decides. This crate finds who is calling, sends one `RL.HIT` and survives an outage.
//! Its keys are those of the other clients, so services in any language can draw on one quota.
//!
//! | to | use | feature |
//! |---|---|---|
//! | limit an axum, hyper or tonic service | [`RateLimitLayer`] | `axum` (default), `tower`, `tonic` |
//! | limit anything else in async code | [`Limiter`] | `tokio` |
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
#[cfg(feature = "tokio")]
mod rules;

pub use redis;

#[cfg(feature = "tower")]
pub use layer::RateLimitLayer;
#[cfg(feature = "tokio")]
pub use {
    error::Error,
    limiter::{Decision, IntoStore, Limiter, LimiterBuilder, Outcome, RuleDecision, Slot},
    rl_client_core::url::StoreUrl,
    rl_client_core::{
        Algorithm, Cost, Error as RuleError, Identity, IntoRule, OnError, Rate, Rule,
    },
    rules::Rules,
};

#[cfg(all(doctest, feature = "axum"))]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(all(doctest, feature = "axum"))]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;

#[cfg(all(doctest, feature = "axum"))]
#[doc = include_str!("../../../docs/testing.md")]
struct Testing;
