//! The core crate's store, answering commands as a server does.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use redis::{Cmd, Value};
use rl_core::memory::{self, MemoryStore};

use crate::command::arguments;
use crate::connection::{Failure, Reply};

pub(super) type Clock = Arc<dyn Fn() -> SystemTime + Send + Sync>;

pub(super) struct Memory {
    store: Mutex<MemoryStore>,
    clock: Clock,
}

impl Memory {
    pub fn new(max_bytes: usize, clock: Clock) -> Self {
        let store = MemoryStore::new(max_bytes).into();
        Self { store, clock }
    }

    /// The time since the Unix epoch.
    pub fn now(&self) -> Duration {
        let now = (self.clock)().duration_since(SystemTime::UNIX_EPOCH);
        now.unwrap_or_default()
    }

    pub fn run(&self, cmd: Cmd) -> Reply {
        let now_ms = u64::try_from(self.now().as_millis()).unwrap_or(u64::MAX);
        let words: Vec<_> = arguments(&cmd).collect();
        let store = self.store.lock();
        let reply = store
            .unwrap_or_else(PoisonError::into_inner)
            .call(&words, now_ms);
        reply.map(value).map_err(|error| {
            let cause = Some(error.cause().to_string());
            Failure::before_running(redis::make_extension_error(error.code().into(), cause), cmd)
        })
    }
}

fn value(reply: memory::Reply) -> Value {
    match reply {
        memory::Reply::Ok => Value::Okay,
        memory::Reply::Integer(number) => Value::Int(number),
        memory::Reply::Bytes(bytes) => Value::BulkString(bytes),
        memory::Reply::Array(items) => Value::Array(items.into_iter().map(value).collect()),
    }
}
