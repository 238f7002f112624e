//! What can go wrong, and what a client should log. A denial is not an error, and neither is a hit
//! during an outage.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each text names the cause. The name of an option stands in backticks, spelt as Python does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// A bad rule, cost, network or other setting.
    Invalid(String),
    /// A call without an outage policy failed, or may not have run.
    Store(String),
    /// A wait would not be allowed within its time-out.
    TimedOut(String),
    /// A wait would never end, as when the cost exceeds a limit.
    NeverFits(String),
}

impl Error {
    #[cold]
    pub(crate) fn invalid(cause: impl fmt::Display) -> Self {
        Self::Invalid(cause.to_string())
    }

    /// For a setting whose text is not what was `expected`.
    #[cold]
    pub(crate) fn bad(setting: &str, text: &str, expected: impl fmt::Display) -> Self {
        let shown: String = text.chars().take(60).collect();
        Self::Invalid(format!("`{setting}` must be {expected}, not {shown:?}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Invalid(cause)
        | Self::Store(cause)
        | Self::TimedOut(cause)
        | Self::NeverFits(cause)) = self;
        f.write_str(cause)
    }
}

impl std::error::Error for Error {}

impl From<rl_core::Error> for Error {
    fn from(error: rl_core::Error) -> Self {
        Self::Invalid(error.cause().into())
    }
}

/// A line for the application's log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub level: Level,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Warning,
    Error,
}

impl Notice {
    pub(crate) fn warning(text: String) -> Self {
        let level = Level::Warning;
        Self { level, text }
    }

    pub(crate) fn error(text: String) -> Self {
        let level = Level::Error;
        Self { level, text }
    }
}
