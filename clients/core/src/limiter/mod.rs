//! The limiter: all that a process knows of one store, and the calls that an application makes.

mod background;
mod bans;
mod errands;
mod floods;
mod job;
mod judge;
mod late;
mod nesting;
mod operators;
mod outage;
mod owed;
mod primitives;
mod recent;
mod seen;
mod settle;
mod wait;

use rl_core::memory::MemoryStore;
use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub use job::{Job, Outcome, Step};
pub use operators::{RuleUsage, Term, Usage};
pub use primitives::Via;

use crate::charges::checked_prefix;
use crate::command::key_parts;
use crate::{Charges, Command, Identity, Notice, OnError, Record, Reply, Result};
use background::Workers;
use bans::Bans;
use floods::Floods;
use job::Work;
use judge::{Judging, Mode};
use late::Lost;
use owed::Owed;
use seen::Seen;
use wait::Waiting;

/// What a key of the memory store takes, with a rule or two of a few hits.
const USUAL_KEY_BYTES: usize = 335;
/// A client that never asks for its notices loses the later ones.
const MOST_NOTICES: usize = 16;

/// The time, by two clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// The wall clock, which the memory store follows.
    pub unix_ms: u64,
    /// A clock that never steps back, from any start.
    pub steady_ms: u64,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// Which Redis it is, such as its URL without the password, or `None` for `memory://`.
    /// Limiters with the same location and prefix can settle each other's decisions.
    pub location: Option<String>,
    pub prefix: String,
    pub on_error: OnError,
    /// The size of `memory://`, and of the memory that stands in for Redis in an outage.
    pub memory_bytes: usize,
    /// Random, or every process makes the same receipts.
    pub seed: u64,
}

/// It has no lock of its own. A client holds one for each call, and never while it waits.
pub struct Limiter {
    prefix: String,
    on_error: OnError,
    memory: MemoryStore,
    memory_bytes: usize,
    /// Whether `memory` is the store, and no stand-in for Redis.
    is_in_memory: bool,
    /// Whether a command can have only one key.
    is_cluster: bool,
    /// Equal for limiters with the same store and prefix.
    store: u64,
    /// Different for each limiter and process.
    seed: u64,
    draws: u64,
    /// The server's Unix time less the steady clock, as of its last reply.
    server_offset_ms: Option<i64>,
    floods: Floods,
    seen: Seen,
    owed: Owed,
    lost: Lost,
    bans: Bans,
    workers: Workers,
    notices: Vec<Notice>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            location: None,
            prefix: "rl:".into(),
            on_error: OnError::default(),
            memory_bytes: 32 << 20,
            seed: 0,
        }
    }
}

impl Settings {
    /// The `memory_bytes` for a URL's `max_keys`.
    pub fn bytes_for(max_keys: usize) -> usize {
        max_keys.saturating_mul(USUAL_KEY_BYTES)
    }
}

impl Limiter {
    pub fn new(settings: Settings) -> Result<Self> {
        let (prefix, seed) = (checked_prefix(settings.prefix)?, settings.seed);
        let location = settings.location.as_deref();
        let place = location.map_or(seed, |location| xxh3_64(location.as_bytes()));
        Ok(Self {
            store: xxh3_64_with_seed(prefix.as_bytes(), place),
            prefix,
            on_error: settings.on_error,
            memory: MemoryStore::with_seed(settings.memory_bytes, seed as u32),
            memory_bytes: settings.memory_bytes,
            is_in_memory: location.is_none(),
            is_cluster: false,
            seed,
            draws: 0,
            server_offset_ms: None,
            floods: Floods::new(seed),
            seen: Seen::new(seed),
            owed: Owed::new(seed),
            lost: Lost::new(seed),
            bans: Bans::default(),
            workers: Workers::default(),
            notices: Vec::new(),
        })
    }

    /// Decides, and charges all the rules or none. Its outcome is [`Outcome::Decided`].
    pub fn hit(&self, charges: Charges) -> Job {
        self.admit(&Record::default(), charges)
    }

    /// A hit at a guard. A count that the request has met at an earlier guard is charged only what
    /// it costs more here, and judged again only then or under a lower limit.
    pub fn admit(&self, record: &Record, charges: Charges) -> Job {
        self.judge(record, charges, Mode::Hit)
    }

    /// Decides without charging.
    pub fn peek(&self, charges: Charges) -> Job {
        self.judge(&Record::default(), charges, Mode::Peek)
    }

    /// Records a cost that has been incurred, even past the limit.
    pub fn charge(&self, charges: Charges) -> Job {
        self.judge(&Record::default(), charges, Mode::Force)
    }

    /// Gives a cost back to quotas, without a receipt and never below 0. Other rules are left out.
    pub fn uncharge(&self, mut charges: Charges) -> Job {
        charges.list.retain(|charge| charge.rule().is_quota());
        self.judge(&Record::default(), charges, Mode::Refund)
    }

    /// Sleeps until it is the hit's turn, or ends as [`Outcome::GaveUp`].
    pub fn wait(&self, charges: Charges, timeout_ms: Option<u64>) -> Job {
        Job::new(Work::Wait(Box::new(Waiting::new(charges, timeout_ms))))
    }

    fn judge(&self, record: &Record, charges: Charges, mode: Mode) -> Job {
        Job::new(Work::Judge(Judging::new(self, record, charges, mode)))
    }

    /// The key that has all of an identity's counts.
    pub fn key(&self, identity: &Identity) -> Vec<u8> {
        key_parts(&self.prefix, identity).concat()
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Spares the limiter the one `CROSSSLOT` error from which it would learn this.
    pub fn set_cluster(&mut self, is_cluster: bool) {
        self.is_cluster = is_cluster;
    }

    /// Lines to log. Each is given once.
    pub fn notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// For the child of a fork, which owes nothing and has none of its parent's workers.
    pub fn forked(&mut self, seed: u64) {
        (self.seed, self.workers) = (seed, Workers::default());
        (self.floods, self.owed, self.lost) = (Floods::new(seed), Owed::new(seed), Lost::new(seed));
    }

    /// Runs any of the module's commands on `memory://`, or on the stand-in for Redis.
    pub fn call_memory(&mut self, command: &Command, unix_ms: u64) -> Reply<'static> {
        let words: SmallVec<[_; 8]> = command.words().collect();
        self.memory.call(&words, unix_ms).into()
    }

    pub fn memory(&self) -> &MemoryStore {
        &self.memory
    }

    pub fn drop_expired(&mut self, unix_ms: u64) {
        self.memory.drop_expired(unix_ms);
    }

    pub fn clear_memory(&mut self) {
        self.memory = MemoryStore::with_seed(self.memory_bytes, self.draw() as u32);
    }

    fn notify(&mut self, notice: Notice) {
        if self.notices.len() < MOST_NOTICES {
            self.notices.push(notice);
        }
    }

    /// A random number.
    fn draw(&mut self) -> u64 {
        self.draws += 1;
        xxh3_64_with_seed(&self.draws.to_le_bytes(), self.seed)
    }

    fn set_server_time(&mut self, server_ms: u64, now: Now) {
        self.server_offset_ms = Some(server_ms.wrapping_sub(now.steady_ms) as i64);
    }

    /// The Unix time by the server's clock, as far as it is known.
    fn server_ms(&self, now: Now) -> u64 {
        let by_server = |offset| now.steady_ms.saturating_add_signed(offset);
        self.server_offset_ms.map_or(now.unix_ms, by_server)
    }
}
