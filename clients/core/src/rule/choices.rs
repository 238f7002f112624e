//! A rule's settings that are one of a few words.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::setting::choice;
use crate::{Error, Identity, Result};

/// How a rule counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
    /// As a policy spells it.
    pub fn name(self) -> &'static str {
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

    fn from_str(text: &str) -> Result<Self> {
        let all = [Self::Log, Self::Slide, Self::Bucket, Self::Quota];
        choice("algorithm", text, &all.map(|it| (it.name(), it)))
    }
}

/// What becomes of a hit that Redis doesn't answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnError {
    /// This process goes on limiting by itself, in memory.
    #[default]
    Local,
    /// It is allowed.
    Allow,
    /// It is refused; a guard answers 503.
    Deny,
}

impl FromStr for OnError {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let choices = [
            ("local", Self::Local),
            ("allow", Self::Allow),
            ("deny", Self::Deny),
        ];
        choice("on_error", text, &choices)
    }
}

/// What a rule does with a request that lacks its identity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Missing {
    /// It is limited by its client address, in a count apart from the rules by address.
    #[default]
    Address,
    /// It shares one count with all such requests.
    Shared,
    /// The rule doesn't limit it.
    Skip,
    /// It is refused with 429.
    Deny,
}

impl Missing {
    /// What stands in for an identity of this kind, if anything does. `address` is the client's.
    pub(crate) fn stand_in(self, kind: &str, address: &Identity) -> Option<Identity> {
        match self {
            Self::Address => Some(Identity::lacking(kind, Some(address))),
            Self::Shared => Some(Identity::lacking(kind, None)),
            Self::Skip | Self::Deny => None,
        }
    }
}

impl FromStr for Missing {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let choices = [
            ("address", Self::Address),
            ("shared", Self::Shared),
            ("skip", Self::Skip),
            ("deny", Self::Deny),
        ];
        choice("missing", text, &choices)
    }
}
