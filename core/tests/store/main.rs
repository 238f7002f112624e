//! What `docs/policies.md` promises, tried on the memory store. One file per concern.

mod support;

mod calendars;
mod clocks;
mod damage;
mod eviction;
mod meetings;
mod model;
mod options;
mod packed;
mod properties;
mod receipts;
mod sizes;
