//! Tells an outage from one bad command, and logs when an outage starts and ends.

use std::time::{Duration, Instant};

use redis::RedisError;

/// Whether the error would meet any command, and not just the one that got it.
pub(crate) fn is_outage(error: &RedisError) -> bool {
    match error.code() {
        Some("ERR") => lacks_module(error) || says(error, "max number of clients"),
        Some("WRONGTYPE" | "CROSSSLOT" | "MOVED" | "ASK" | "TRYAGAIN") => false,
        _ => true,
    }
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

pub(super) struct Health {
    server: String,
    outage: Option<Outage>,
    /// A server at the edge of its memory fails and recovers many times a second.
    budget: LogBudget,
}

struct Outage {
    start: Instant,
    logged: Option<Fault>,
}

/// The graver is also logged in mid-outage: the usual way to lose the module is a restart without it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Fault {
    Down,
    NoModule,
}

impl Health {
    pub fn new(server: String) -> Self {
        Self {
            server,
            outage: None,
            budget: LogBudget::default(),
        }
    }

    pub fn failed(&mut self, error: &RedisError) {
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
                "rate limiting is down: the server lacks the rl module. Add `loadmodule \
                 /path/to/librl.so` to its configuration, or start it with --loadmodule"
            ),
        }
    }

    pub fn decided(&mut self) {
        if let Some(outage) = self.outage.take().filter(|outage| outage.logged.is_some()) {
            let (server, lasted) = (self.server.as_str(), outage.start.elapsed());
            tracing::warn!(server, ?lasted, "rate limiting has resumed");
        }
    }
}
