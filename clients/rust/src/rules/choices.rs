//! The settings that are one of a few words.

use std::str::FromStr;

use crate::Error;

/// How a rule counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Algorithm {
    /// An exact sliding window.
    #[default]
    Log,
    /// An estimated sliding window, for large limits in constant memory.
    Slide,
    /// A token bucket, for bursts and pacing.
    Bucket,
    /// A calendar period, or one that the application ends.
    Quota,
}

impl Algorithm {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Slide => "slide",
            Self::Bucket => "bucket",
            Self::Quota => "quota",
        }
    }
}

impl FromStr for Algorithm {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        [Self::Log, Self::Slide, Self::Bucket, Self::Quota]
            .into_iter()
            .find(|algorithm| text.trim().eq_ignore_ascii_case(algorithm.name()))
            .ok_or_else(|| {
                Error::Invalid(format!(
                    "bad algorithm {text:?}: expected log, slide, bucket or quota"
                ))
            })
    }
}

/// What becomes of a hit that Redis doesn't answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnError {
    /// This process goes on limiting by itself, in memory.
    #[default]
    Local,
    /// It is allowed.
    Allow,
    /// It is refused; the layer answers 503.
    Deny,
}

impl FromStr for OnError {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_ascii_lowercase().as_str() {
            "local" => Ok(Self::Local),
            "allow" => Ok(Self::Allow),
            "deny" => Ok(Self::Deny),
            _ => Err(Error::Invalid(format!(
                "bad on_error {text:?}: expected local, allow or deny"
            ))),
        }
    }
}
