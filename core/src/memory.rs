//! The module's commands on keys in this process's memory.

use std::cell::Cell;

use hashlink::LinkedHashMap;

use crate::error::quoted;
use crate::host::{Event, Host, KeyArgument, Stored, Value, Write};
use crate::policy::Cache;
use crate::primitive::{self, AllRequest, Primitive};
use crate::syntax::{is_word, missing};
use crate::{Error, Result, command};

/// What a key takes beside its name and its value.
const KEY_OVERHEAD: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Ok,
    Integer(i64),
    Bytes(Vec<u8>),
    Array(Vec<Reply>),
}

/// Answers every `RL.` command but `RL.TOP` as the module does.
///
/// When it is full it forgets the key that was used longest ago. Keys that have been denied, banned
/// or overridden go last, for as long as they take no more than half of it.
pub struct MemoryStore {
    max_bytes: usize,
    ordinary: Keys,
    guarded: Keys,
    policies: Cache,
    nonce: Cell<u32>,
}

#[derive(Default)]
struct Keys {
    by_last_use: LinkedHashMap<Vec<u8>, Key>,
    bytes: usize,
}

struct Key {
    value: Vec<u8>,
    /// The last millisecond in which the key exists.
    expiry: u64,
}

impl MemoryStore {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            ordinary: Keys::default(),
            guarded: Keys::default(),
            policies: Cache::default(),
            nonce: Cell::new(crate::host::first_nonce()),
        }
    }

    /// The number of keys. Some may have expired.
    pub fn len(&self) -> usize {
        self.ordinary.by_last_use.len() + self.guarded.by_last_use.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn bytes(&self) -> usize {
        self.ordinary.bytes + self.guarded.bytes
    }

    /// A key's value, as the server would hold it, and the last millisecond in which it exists.
    pub fn get(&self, name: &[u8]) -> Option<(&[u8], u64)> {
        let key = (self.ordinary.by_last_use.get(name)).or(self.guarded.by_last_use.get(name))?;
        Some((&key.value, key.expiry))
    }

    /// The inverse of [`Self::get`].
    pub fn set(&mut self, name: &[u8], value: Vec<u8>, expiry: u64) {
        self.guarded.remove(name);
        self.ordinary.remove(name);
        self.ordinary.insert(name.into(), Key { value, expiry });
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
        let mut session = Session {
            arguments,
            stores: [&mut self.ordinary, &mut self.guarded],
            nonce: &self.nonce,
            now: now_ms.min(crate::number::LAST_MS),
            keys: Vec::new(),
            guards: is("BAN") || is("OVERRIDE"),
            arrays: Vec::new(),
            reply: Reply::Ok,
        };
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
        self.evict(now_ms);
        result.map(|()| reply)
    }

    fn evict(&mut self, now: u64) {
        for keys in [&mut self.ordinary, &mut self.guarded] {
            while keys
                .by_last_use
                .front()
                .is_some_and(|(_, key)| key.expiry < now)
            {
                keys.remove_oldest();
            }
        }
        while self.bytes() > self.max_bytes {
            match self.guarded.bytes > self.max_bytes / 2 {
                true => self.guarded.remove_oldest(),
                false => self.ordinary.remove_oldest(),
            }
        }
    }
}

fn size(name: &[u8], key: &Key) -> usize {
    KEY_OVERHEAD + name.len() + key.value.capacity()
}

impl Keys {
    fn insert(&mut self, name: Vec<u8>, key: Key) {
        self.bytes += size(&name, &key);
        self.by_last_use.insert(name, key);
    }

    fn remove(&mut self, name: &[u8]) -> Option<(Vec<u8>, Key)> {
        let (name, key) = self.by_last_use.remove_entry(name)?;
        self.bytes -= size(&name, &key);
        Some((name, key))
    }

    fn remove_oldest(&mut self) {
        if let Some((name, key)) = self.by_last_use.pop_front() {
            self.bytes -= size(&name, &key);
        }
    }
}

/// One call. Its keys are out of the store until it closes.
struct Session<'a, A> {
    arguments: &'a [A],
    /// The ordinary keys and the guarded ones.
    stores: [&'a mut Keys; 2],
    nonce: &'a Cell<u32>,
    now: u64,
    keys: Vec<OpenKey>,
    /// Whether this is `RL.BAN` or `RL.OVERRIDE`, whose key is among the last to be evicted.
    guards: bool,
    /// The arrays of the reply that are not yet full, each with its length.
    arrays: Vec<(Vec<Reply>, usize)>,
    reply: Reply,
}

struct OpenKey {
    name: Vec<u8>,
    key: Option<Key>,
    is_guarded: bool,
}

impl<A: AsRef<[u8]>> Session<'_, A> {
    fn usage(&mut self) -> Result<()> {
        let now = command::parse_usage(self.arguments)?.unwrap_or(self.now);
        self.open(&[KeyArgument::at(1)]);
        let key = self.keys[0].key.take();
        let result = command::usage(stored(&key, self.now), now, self);
        self.keys[0].key = key;
        result
    }

    fn close(self) -> Reply {
        for open in self.keys {
            if let Some(key) = open.key {
                self.stores[usize::from(open.is_guarded)].insert(open.name, key);
            }
        }
        self.reply
    }

    fn push(&mut self, reply: Reply) {
        let Some((items, len)) = self.arrays.last_mut() else {
            self.reply = reply;
            return;
        };
        items.push(reply);
        if items.len() == *len {
            let items = std::mem::take(items);
            self.arrays.pop();
            self.push(Reply::Array(items));
        }
    }
}

fn stored(key: &Option<Key>, now: u64) -> Stored<'_> {
    Stored {
        value: (key.as_ref()).map_or(Value::Absent, |key| Value::String(&key.value)),
        ttl: key.as_ref().map(|key| key.expiry - now),
    }
}

impl<A: AsRef<[u8]>> Host for Session<'_, A> {
    fn open(&mut self, keys: &[KeyArgument]) -> Option<u64> {
        for argument in keys {
            let name = self.arguments[argument.position].as_ref();
            if self.keys.iter().any(|open| open.name == name) {
                return None;
            }
            let mut stores = self.stores.iter_mut().zip([self.guards, true]);
            let found =
                stores.find_map(|(keys, is_guarded)| Some((keys.remove(name)?, is_guarded)));
            self.keys.push(match found {
                Some(((name, key), is_guarded)) if key.expiry >= self.now => OpenKey {
                    name,
                    key: Some(key),
                    is_guarded,
                },
                _ => OpenKey {
                    name: name.into(),
                    key: None,
                    is_guarded: self.guards,
                },
            });
        }
        Some(self.now)
    }

    fn name(&self, key: usize) -> &[u8] {
        &self.keys[key].name
    }

    fn read(&self, key: usize) -> Stored<'_> {
        stored(&self.keys[key].key, self.now)
    }

    fn value(&self, key: usize) -> Value<'_> {
        self.read(key).value
    }

    fn write(&mut self, key: usize, write: &Write) {
        let slot = &mut self.keys[key].key;
        match (write, slot.as_mut()) {
            (Write::Nothing, _) => {}
            (Write::Delete, _) => *slot = None,
            (Write::Replace { bytes, ttl }, _) => {
                debug_assert!(*ttl > 0);
                let (value, expiry) = (bytes.to_vec(), self.now + ttl);
                *slot = Some(Key { value, expiry });
            }
            (_, None) => unreachable!("the other writes are to keys that exist"),
            (Write::Counter { from, to }, Some(key)) => {
                // A replica is sent the difference.
                debug_assert_eq!(key.value, from.to_string().as_bytes());
                key.value = to.to_string().into();
            }
            (Write::Expire { ttl }, Some(key)) => key.expiry = self.now + ttl,
            (Write::Patch { patches, ttl }, Some(key)) => {
                debug_assert!(patches.is_sorted_by(|a, b| a.end() <= b.offset));
                for patch in patches {
                    debug_assert!(patch.offset <= key.value.len());
                    key.value.resize(key.value.len().max(patch.end()), 0);
                    key.value[patch.offset..patch.end()].copy_from_slice(&patch.bytes);
                }
                key.expiry = ttl.map_or(key.expiry, |ttl| self.now + ttl);
            }
        }
    }

    fn nonce(&self) -> u32 {
        self.nonce.replace(self.nonce.get().wrapping_add(1))
    }

    fn count(&mut self, _event: Event) {}

    fn count_denial(&mut self, key: usize) {
        self.keys[key].is_guarded = true;
    }

    fn reply_integer(&mut self, number: i64) {
        self.push(Reply::Integer(number));
    }

    fn reply_bytes(&mut self, bytes: &[u8]) {
        self.push(Reply::Bytes(bytes.into()));
    }

    fn reply_array(&mut self, len: usize) {
        match len {
            0 => self.push(Reply::Array(Vec::new())),
            _ => self.arrays.push((Vec::with_capacity(len), len)),
        }
    }

    fn reply_ok(&mut self) {
        self.push(Reply::Ok);
    }
}
