//! One call on the memory store, as the commands see it.

use std::cell::Cell;

use super::Reply;
use super::keys::{Key, Keys, Rank};
use crate::host::{Event, Host, KeyArgument, NO_EXPIRY, Stored, Value, Write};
use crate::ledger::Ledger;
use crate::{Result, command};

/// Its keys are out of the store until it closes.
pub struct Session<'a, A> {
    arguments: &'a [A],
    store: &'a mut Keys,
    nonce: &'a Cell<u32>,
    now: u64,
    keys: Vec<OpenKey>,
    /// Whether the call may have set a ban or an override.
    pub sets_marks: bool,
    /// The arrays of the reply that are not yet full, each with its length.
    arrays: Vec<(Vec<Reply>, usize)>,
    reply: Reply,
}

struct OpenKey {
    name: Vec<u8>,
    key: Option<Key>,
    rank: Rank,
}

impl<'a, A: AsRef<[u8]>> Session<'a, A> {
    pub fn new(arguments: &'a [A], store: &'a mut Keys, nonce: &'a Cell<u32>, now: u64) -> Self {
        Self {
            arguments,
            store,
            nonce,
            now,
            keys: Vec::new(),
            sets_marks: false,
            arrays: Vec::new(),
            reply: Reply::Ok,
        }
    }

    pub fn usage(&mut self) -> Result<()> {
        let options = command::parse_usage(self.arguments)?;
        self.open(&[KeyArgument::at(1)]);
        let key = self.keys[0].key.take();
        let result = command::usage(&options, stored(key.as_ref(), self.now), self.now, self);
        self.keys[0].key = key;
        result
    }

    pub fn close(self) -> Reply {
        for OpenKey {
            name,
            key,
            mut rank,
        } in self.keys
        {
            let Some(mut key) = key else { continue };
            if self.sets_marks || rank == Rank::Marked {
                // A key of `RL.ALL` stands for a ban by being there.
                let ledger = Ledger::open(stored(Some(&key), self.now));
                key.marks_end = ledger.map_or(key.expiry, |ledger| ledger.marks_end());
                rank = if key.marks_end > self.now {
                    Rank::Marked
                } else {
                    Rank::Denied
                };
            }
            self.store.put(name, key, rank);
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

fn stored(key: Option<&Key>, now: u64) -> Stored<'_> {
    Stored {
        value: key.map_or(Value::Absent, |key| Value::String(&key.value)),
        ttl: (key.filter(|key| key.expiry != NO_EXPIRY)).map(|key| key.expiry - now),
    }
}

impl<A: AsRef<[u8]>> Host for Session<'_, A> {
    fn open(&mut self, keys: &[KeyArgument]) -> Option<u64> {
        for argument in keys {
            let name = self.arguments[argument.position].as_ref();
            if self.keys.iter().any(|open| open.name == name) {
                return None;
            }
            let (name, key, rank) = match self.store.take(name) {
                Some((name, key, rank)) if key.expiry >= self.now => (name, Some(key), rank),
                _ => (name.into(), None, Rank::Ordinary),
            };
            self.keys.push(OpenKey { name, key, rank });
        }
        Some(self.now)
    }

    fn name(&self, key: usize) -> &[u8] {
        &self.keys[key].name
    }

    fn read(&self, key: usize) -> Stored<'_> {
        stored(self.keys[key].key.as_ref(), self.now)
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
                let (value, expiry) = (bytes.to_vec(), self.now.saturating_add(*ttl));
                *slot = Some(Key::new(value, expiry));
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

    fn is_full(&self) -> bool {
        false
    }

    fn nonce(&self) -> u32 {
        self.nonce.replace(self.nonce.get().wrapping_add(1))
    }

    fn count(&mut self, event: Event, _times: u64) {
        self.sets_marks |= event == Event::Banned;
    }

    fn count_key(&mut self, key: usize, event: Event, _times: u64) {
        let rank = &mut self.keys[key].rank;
        if event == Event::Denied && *rank == Rank::Ordinary {
            *rank = Rank::Denied;
        }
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
