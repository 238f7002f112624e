//! What an HTTP caller is told, in any framework.

mod headers;
mod refusal;

pub use headers::{HeaderChange, Headers};
pub use refusal::Refusal;

fn seconds_up(ms: u64) -> u64 {
    ms.div_ceil(1000)
}

/// A wait as `Retry-After` gives it.
fn advised_seconds(ms: u64) -> u64 {
    seconds_up(ms).max(1)
}
