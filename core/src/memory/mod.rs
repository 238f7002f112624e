//! The module's commands on keys in this process's memory.

mod keys;
mod session;

use std::cell::Cell;

use keys::{Key, Keys, Rank};
use session::Session;

use crate::error::quoted;
use crate::policy::Cache;
use crate::primitive::{self, AllRequest, Primitive};
use crate::syntax::{is_word, missing};
use crate::{Error, Result, command};

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Ok,
    Integer(i64),
    Bytes(Vec<u8>),
    Array(Vec<Reply>),
}

/// Answers every `RL.` command but `RL.TOP` as the module does.
///
/// When it is full it forgets the key that was used longest ago. Keys that have been denied go later
/// than others, for as long as they take less room than those. Keys with a ban or an override in
/// force stay, for as long as they take no more than three quarters of it.
pub struct MemoryStore {
    keys: Keys,
    policies: Cache,
    nonce: Cell<u32>,
}

impl MemoryStore {
    pub fn new(max_bytes: usize) -> Self {
        Self::with_seed(max_bytes, crate::host::first_nonce())
    }

    /// For a platform without randomness, such as WebAssembly. Stores with the same `seed` make
    /// the same receipts.
    pub fn with_seed(max_bytes: usize, seed: u32) -> Self {
        Self {
            keys: Keys::new(max_bytes),
            policies: Cache::default(),
            nonce: Cell::new(seed),
        }
    }

    /// The number of keys. Some may have expired.
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn bytes(&self) -> usize {
        self.keys.bytes()
    }

    /// Looks at every key. Otherwise an expired one goes when it is the longest unused.
    pub fn drop_expired(&mut self, now_ms: u64) {
        self.keys.drop_expired(now_ms);
    }

    /// A key's value, as the server would hold it, and the last millisecond in which it exists.
    pub fn get(&self, name: &[u8]) -> Option<(&[u8], u64)> {
        let key = self.keys.get(name)?;
        Some((&key.value, key.expiry))
    }

    /// The inverse of [`Self::get`].
    pub fn set(&mut self, name: &[u8], value: Vec<u8>, expiry: u64) {
        self.keys.take(name);
        self.keys
            .put(name.into(), Key::new(value, expiry), Rank::Ordinary);
    }

    /// Runs a command, whose name is the first argument, at the Unix time `now_ms`.
    pub fn call(&mut self, arguments: &[impl AsRef<[u8]>], now_ms: u64) -> Result<Reply> {
        let name = arguments
            .first()
            .ok_or_else(|| missing("the command"))?
            .as_ref();
        let is = |command: &str| {
            (name.split_at_checked(3)).is_some_and(|(prefix, rest)| {
                prefix.eq_ignore_ascii_case(b"RL.") && is_word(rest, command)
            })
        };
        let now = now_ms.min(crate::number::LAST_MS);
        let mut session = Session::new(arguments, &mut self.keys, &self.nonce, now);
        session.sets_marks = is("BAN") || is("OVERRIDE");
        let host = &mut session;
        let result = if is("HIT") {
            command::hit(arguments, &mut self.policies, host)
        } else if is("MHIT") {
            command::mhit(arguments, &mut self.policies, host)
        } else if is("USAGE") {
            host.usage()
        } else if is("OVERRIDE") {
            command::r#override(arguments, host)
        } else if is("BAN") {
            command::ban(arguments, host)
        } else if is("RESET") {
            command::reset(arguments, host)
        } else if is("ALL") {
            let mut request = AllRequest::empty();
            (request.parse_all(arguments)).and_then(|()| primitive::all(&request, host))
        } else if let Some(primitive) = Primitive::ALL.into_iter().find(|it| is(it.syntax().name)) {
            primitive::single(primitive, arguments, host)
        } else {
            Err(Error::invalid(format_args!(
                "unknown command {}",
                quoted(name, 32)
            )))
        };
        let reply = session.close();
        self.keys.evict(now);
        result.map(|()| reply)
    }
}
