//! Tells an outage from one bad command, and logs when an outage starts and ends.

use std::time::Instant;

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

pub(super) struct Health {
    server: String,
    outage: Option<Outage>,
}

struct Outage {
    start: Instant,
    told_to_load_module: bool,
}

impl Health {
    pub fn new(server: String) -> Self {
        Self {
            server,
            outage: None,
        }
    }

    pub fn failed(&mut self, error: &RedisError) {
        let server = self.server.as_str();
        let outage = self.outage.get_or_insert_with(|| {
            if !lacks_module(error) {
                tracing::warn!(server, %error, "rate limiting is down; the outage policy applies");
            }
            Outage {
                start: Instant::now(),
                told_to_load_module: false,
            }
        });
        // Also in mid-outage: the usual way to lose the module is a restart without it.
        if lacks_module(error) && !std::mem::replace(&mut outage.told_to_load_module, true) {
            tracing::error!(
                server,
                "rate limiting is down: the server lacks the rl module. Add `loadmodule \
                 /path/to/librl.so` to its configuration, or start it with --loadmodule"
            );
        }
    }

    pub fn decided(&mut self) {
        if let Some(outage) = self.outage.take() {
            let (server, lasted) = (self.server.as_str(), outage.start.elapsed());
            tracing::warn!(server, ?lasted, "rate limiting has resumed");
        }
    }
}
