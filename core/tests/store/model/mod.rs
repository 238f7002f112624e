//! `docs/policies.md` as a plain model, and the memory store against it on random histories.

mod calendar;
mod count;
mod histories;
mod keys;
mod random;
