//! The commands that look at callers, or change what one may do.

pub mod ban;
mod caller;
pub mod in_force;
pub mod listed;
pub mod log;
pub mod override_limit;
pub mod reset;
mod rules;
pub mod usage;

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use rl_core::MAX_DURATION;
use rl_core::policy::parse_duration;

/// The value of `--for`. It is spelt like a ban's length in a policy, or as a sum of those, such as
/// the `4h 33m` that the reports show.
fn length(text: &str) -> Result<Duration> {
    let (mut rest, mut milliseconds) = (text, 0);
    loop {
        let unit = rest.find(char::is_alphabetic).unwrap_or(rest.len());
        let next = rest[unit..].find(|character: char| character.is_ascii_digit());
        let part;
        (part, rest) = rest.split_at(next.map_or(rest.len(), |next| unit + next));
        milliseconds += parse_duration(part).map_err(|error| anyhow!("{}", error.cause()))?;
        ensure!(milliseconds <= MAX_DURATION, "it may be at most 366 days");
        if rest.is_empty() {
            return Ok(Duration::from_millis(milliseconds));
        }
    }
}

/// Quotes text so that a shell passes it on as it is.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
