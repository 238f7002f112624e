//! Times as arguments.

/// Milliseconds, written as seconds.
pub fn seconds(ms: i64) -> String {
    format!("{}.{:03}", ms / 1000, ms % 1000)
}
