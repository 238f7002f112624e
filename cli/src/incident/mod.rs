//! The commands that look at one caller, or change what the caller may do.

pub mod ban;
mod caller;
pub mod override_limit;
pub mod reset;
pub mod usage;

use std::time::Duration;

use anyhow::{Result, anyhow};
use rl_core::policy::parse_duration;

/// The value of `--for`, which is spelt like a ban's length in a policy.
fn length(text: &str) -> Result<Duration> {
    let milliseconds = parse_duration(text).map_err(|error| anyhow!("{}", error.cause()))?;
    Ok(Duration::from_millis(milliseconds))
}

/// Quotes text so that a shell passes it on as it is.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
