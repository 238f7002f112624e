//! What `docs/policies.md` promises, tried on the memory store. One file per concern.

#[path = "../support/mod.rs"]
mod support;

mod calendars;
mod clocks;
mod eviction;
mod properties;
mod receipts;
mod sizes;
