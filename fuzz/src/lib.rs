//! What the targets share: a store that checks each call, and histories to play on it.

pub mod number;
pub mod policies;
pub mod primitives;
pub mod store;
