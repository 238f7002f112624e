//! What `docs/policies.md` promises, tried on the memory store. One file per concern.

mod support;

mod calendars;
mod clocks;
mod eviction;
mod model;
mod properties;
mod receipts;
mod sizes;
