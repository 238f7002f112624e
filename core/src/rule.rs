//! What a caller asks: a rule, its algorithm and the mode.

use super::meter::Action;
use super::{Outcome, Result, State, Write};

/// All that the rest of the module knows about an algorithm.
pub struct Algorithm {
    /// In upper case, without the `RL.` prefix.
    pub name: &'static str,
    pub summary: &'static str,
    pub complexity: &'static str,
    pub clock: Clock,
    pub takes_burst: bool,
    pub decide: fn(&Rule, &State, Action) -> Result<Outcome>,
    /// The form without `LIMIT`, where there is one.
    pub count: Option<Count>,
}

/// Records one hit and returns the use that includes it.
type Count = fn(&Rule, &State) -> Result<(u64, Write)>;

/// Where an algorithm's time comes from, which decides its arguments.
#[derive(Clone, Copy, PartialEq)]
pub enum Clock {
    Server,
    /// The server's, unless `NOW` gives another.
    ServerOrNow,
    /// The caller's, who keeps a key per window: `prevkey window idx now`.
    Caller,
}

#[derive(Clone, Copy)]
pub struct Rule {
    pub algorithm: &'static Algorithm,
    /// An index into the command's keys. Under [`Clock::Caller`] the next one is `prevkey`.
    pub key: usize,
    /// At least 1.
    pub window: u64,
    pub limit: u64,
    pub cost: u64,
    pub burst: u64,
    /// The caller's time, if it gave one.
    pub now: Option<u64>,
    /// The same in seconds, not rounded. Only under [`Clock::Caller`].
    pub now_seconds: f64,
    /// The number of the present window. Only under [`Clock::Caller`].
    pub idx: u64,
    pub ban: Option<Ban>,
}

#[derive(Clone, Copy)]
pub struct Ban {
    /// An index into the command's keys.
    pub key: usize,
    pub duration: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// No mode was given: charge if there is room.
    Hit,
    Peek,
    Force,
    Refund {
        age: u64,
    },
}
