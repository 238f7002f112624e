//! Tells an outage from one bad command, and logs when an outage starts and ends.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use redis::RedisError;

/// Whether the error would meet any command, and not just the one that got it.
pub(crate) fn is_outage(error: &RedisError) -> bool {
    match error.code() {
        Some("ERR") => lacks_module(error) || is_full(error),
        Some("WRONGTYPE" | "CROSSSLOT" | "MOVED" | "ASK" | "TRYAGAIN") => false,
        _ => true,
    }
}

pub(super) fn is_full(error: &RedisError) -> bool {
    says(error, "max number of clients")
}

fn lacks_module(error: &RedisError) -> bool {
    says(error, "unknown command")
}

fn says(error: &RedisError, start: &str) -> bool {
    error.detail().is_some_and(|text| text.starts_with(start))
}

/// Keeps a fault that recurs with every few requests from flooding the log.
#[derive(Default)]
pub(crate) struct LogBudget([Option<Instant>; 5]);

impl LogBudget {
    /// Takes one of the minute's lines, if any is left.
    pub fn spend(&mut self) -> bool {
        let is_free = |line: &&mut Option<Instant>| {
            line.is_none_or(|written| written.elapsed() >= Duration::from_secs(60))
        };
        let line = self.0.iter_mut().find(is_free);
        line.map(|line| *line = Some(Instant::now())).is_some()
    }
}

/// The default one logs nothing.
#[derive(Default)]
pub(super) struct Health {
    disconnected: AtomicBool,
    /// The last hit was answered with an error that any hit would get.
    refusing: AtomicBool,
    /// That error was OOM.
    out_of_memory: AtomicBool,
    /// No hit has been decided since the last fault.
    in_outage: AtomicBool,
    log: Option<Mutex<OutageLog>>,
}

impl Health {
    pub fn logged(server: String) -> Self {
        let log = OutageLog {
            server,
            outage: None,
            budget: LogBudget::default(),
        };
        Self {
            log: Some(log.into()),
            ..Self::default()
        }
    }

    pub fn is_up(&self) -> bool {
        !self.disconnected.load(Relaxed) && !self.refusing.load(Relaxed)
    }

    /// True if there has been no fault, or a hit has been decided since the last one.
    pub fn is_sound(&self) -> bool {
        !self.in_outage.load(Relaxed)
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.refusing.load(Relaxed) && self.out_of_memory.load(Relaxed)
    }

    pub fn connected(&self) {
        self.disconnected.store(false, Relaxed);
    }

    pub fn disconnected(&self, error: &RedisError) {
        self.disconnected.store(true, Relaxed);
        self.failed(error);
    }

    pub fn refused(&self, error: &RedisError) {
        self.refusing.store(true, Relaxed);
        (self.out_of_memory).store(error.code() == Some("OOM"), Relaxed);
        self.failed(error);
    }

    pub fn decided(&self) {
        if self.in_outage.load(Relaxed) {
            for flag in [&self.in_outage, &self.refusing, &self.disconnected] {
                flag.store(false, Relaxed);
            }
            self.write(OutageLog::decided);
        }
    }

    pub fn failed(&self, error: &RedisError) {
        self.in_outage.store(true, Relaxed);
        self.write(|log| log.failed(error));
    }

    fn write(&self, entry: impl FnOnce(&mut OutageLog)) {
        if let Some(log) = &self.log {
            entry(&mut log.lock().unwrap_or_else(PoisonError::into_inner));
        }
    }
}

struct OutageLog {
    server: String,
    outage: Option<Outage>,
    /// A server at the edge of its memory fails and recovers many times a second.
    budget: LogBudget,
}

struct Outage {
    start: Instant,
    logged: Option<Fault>,
}

/// An outage's cause, from mild to grave. A graver cause is logged even in the middle of an outage,
/// because the usual way to lose the module is a restart without it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Fault {
    Down,
    NoModule,
}

impl OutageLog {
    fn failed(&mut self, error: &RedisError) {
        let outage = self.outage.get_or_insert_with(|| Outage {
            start: Instant::now(),
            logged: None,
        });
        let fault = if lacks_module(error) {
            Fault::NoModule
        } else {
            Fault::Down
        };
        if outage.logged >= Some(fault) || !self.budget.spend() {
            return;
        }
        outage.logged = Some(fault);
        let server = self.server.as_str();
        match fault {
            Fault::Down => {
                tracing::warn!(server, %error, "rate limiting is down; the outage policy applies");
            }
            Fault::NoModule => tracing::error!(
                server,
                "rate limiting is down: the server lacks the rl module, or has one without \
                 RL.HIT. Add `loadmodule /path/to/librl.so` to its configuration"
            ),
        }
    }

    fn decided(&mut self) {
        if let Some(outage) = self.outage.take().filter(|outage| outage.logged.is_some()) {
            let (server, lasted) = (self.server.as_str(), outage.start.elapsed());
            tracing::warn!(server, ?lasted, "rate limiting has resumed");
        }
    }
}
