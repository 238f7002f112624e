//! A memory store that panics when a call breaks a promise that holds for any input.

use rl_core::host::NO_EXPIRY;
use rl_core::memory::{MemoryStore, Reply};
use rl_core::{Error, MAX_COUNT, Result};

/// The store's clock. It stands still, and calls bring their own time with `NOW`.
const CLOCK: u64 = 1_740_000_000_000;

pub struct Store(MemoryStore);

impl Default for Store {
    fn default() -> Self {
        Self(MemoryStore::new(usize::MAX))
    }
}

impl Store {
    pub fn value(&self, key: &str) -> Option<Vec<u8>> {
        self.0.get(key.as_bytes()).map(|(value, _)| value.into())
    }

    pub fn set(&mut self, key: &str, value: Vec<u8>, ttl: u64) {
        self.0.set(key.as_bytes(), value, CLOCK + ttl);
    }

    /// Changes a key's value behind the commands' backs, and keeps its expiry.
    pub fn damage(&mut self, key: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let (value, expiry) = self.0.get(key.as_bytes()).unwrap_or((&[], CLOCK + 1000));
        let mut value = value.to_vec();
        change(&mut value);
        self.0.set(key.as_bytes(), value, expiry);
    }

    pub fn overwrite(&mut self, key: &str, offset: u16, byte: u8) {
        self.damage(key, |value| {
            if let Some(at) = usize::from(offset).checked_rem(value.len()) {
                value[at] = byte;
            }
        });
    }

    /// For the many calls that only build a value up. It checks nothing, and is much quicker.
    pub fn unchecked(&mut self, arguments: &[impl AsRef<[u8]>]) {
        let _ = self.0.call(arguments, CLOCK);
    }

    pub fn call(&mut self, arguments: &[impl AsRef<[u8]>]) -> Result<Reply> {
        // Any argument may be a key.
        let keys = |store: &MemoryStore| -> Vec<_> {
            let stored = arguments.iter().map(|word| store.get(word.as_ref()));
            stored
                .map(|key| key.map(|(value, expiry)| (value.to_vec(), expiry)))
                .collect()
        };
        let before = keys(&self.0);
        let result = self.0.call(arguments, CLOCK);
        let after = keys(&self.0);
        match &result {
            Ok(reply) => check_reply(reply),
            Err(error) => {
                check_error(error);
                assert!(before == after, "an error must change nothing");
            }
        }
        for (_, key) in before.iter().zip(&after).filter(|(old, new)| old != new) {
            if let Some((value, expiry)) = key {
                assert!((1..16 << 20).contains(&value.len()));
                assert!(
                    *expiry < 1 << 63 || *expiry == NO_EXPIRY,
                    "the server would refuse this expiry"
                );
            }
        }
        result
    }

    /// As [`Self::call`], and also returns whether the value of the first key has changed.
    pub fn call_and_compare(&mut self, arguments: &[impl AsRef<str>]) -> (Result<Reply>, bool) {
        let words: Vec<_> = arguments.iter().map(AsRef::as_ref).collect();
        let before = self.value(words[1]);
        (self.call(&words), before != self.value(words[1]))
    }
}

/// An error is one short line.
pub fn check_error(error: &Error) {
    let line = error.to_string();
    assert!(line.len() < 1000, "{line}");
    assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
}

fn check_reply(reply: &Reply) {
    match reply {
        // `RL.SLIDE` without `LIMIT` adds up two counts.
        Reply::Integer(count) => assert!((-1..=2 * MAX_COUNT as i64).contains(count)),
        Reply::Array(items) => items.iter().for_each(check_reply),
        Reply::Ok | Reply::Bytes(_) => {}
    }
}

/// The fields of a decision, which must be in range.
pub fn decision(reply: &Reply) -> Vec<i64> {
    let Reply::Array(items) = reply else {
        panic!("not a decision: {reply:?}");
    };
    let field = |item: &Reply| match *item {
        Reply::Integer(number) if number <= MAX_COUNT as i64 => number,
        _ => panic!("not a decision: {reply:?}"),
    };
    let fields: Vec<_> = items.iter().map(field).collect();
    assert!(matches!(fields[0], 0 | 1) && fields[1] >= 0, "{fields:?}");
    fields
}
