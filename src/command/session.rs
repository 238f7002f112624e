//! One call in the server, as the core crate's commands see it.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arrayvec::ArrayVec;
use rl_core::host::{
    Event, Host, KeyArgument, NO_EXPIRY, Patch, Stored, Value, Write, first_nonce,
};

use super::stats;
use crate::server::{Call, Content, Key};

/// Patches that are at most this many bytes apart are replicated as one, since each replicated
/// command costs far more than copying them.
const NEAR: usize = 256;

/// For a call with up to `KEYS` keys.
pub struct Session<'a, const KEYS: usize> {
    call: &'a Call<'a>,
    keys: ArrayVec<Key<'a>, KEYS>,
    now: u64,
}

impl<'a, const KEYS: usize> Session<'a, KEYS> {
    #[inline(always)]
    pub fn new(call: &'a Call) -> Self {
        Self {
            call,
            keys: ArrayVec::new(),
            now: 0,
        }
    }
}

#[inline(always)]
pub fn stored((content, ttl): (Content<'_>, Option<u64>)) -> Stored<'_> {
    let value = match content {
        Content::Absent => Value::Absent,
        Content::String(bytes) => Value::String(bytes),
        Content::OtherType => Value::OtherType,
    };
    Stored { value, ttl }
}

#[inline(always)]
fn patch(key: &mut Key, patches: &[Patch]) {
    for near in patches.chunk_by(|a, b| b.offset - a.end() <= NEAR) {
        key.edit(near[0].offset..near[near.len() - 1].end(), |value| {
            for patch in near {
                value[patch.offset..patch.end()].copy_from_slice(&patch.bytes);
            }
        });
    }
}

impl<const KEYS: usize> Host for Session<'_, KEYS> {
    #[inline(always)]
    fn open(&mut self, keys: &[KeyArgument]) -> Option<u64> {
        let positions = keys.iter().map(|key| key.position);
        self.now = self.call.open_keys(positions, &mut self.keys)?;
        Some(self.now)
    }

    #[inline(always)]
    fn name(&self, key: usize) -> &[u8] {
        self.keys[key].name()
    }

    #[inline(always)]
    fn read(&self, key: usize) -> Stored<'_> {
        stored(self.keys[key].read())
    }

    #[inline(always)]
    fn value(&self, key: usize) -> Value<'_> {
        stored((self.keys[key].content(), None)).value
    }

    #[inline(always)]
    fn write(&mut self, key: usize, write: &Write) {
        let key = &mut self.keys[key];
        match *write {
            Write::Nothing => {}
            Write::Counter { from, to } => key.change_counter(from, to),
            Write::Patch { ref patches, ttl } => {
                patch(key, patches);
                if let Some(ttl) = ttl {
                    key.expire(ttl);
                }
            }
            Write::Replace { ref bytes, ttl } => key.set(bytes, (ttl != NO_EXPIRY).then_some(ttl)),
            Write::Expire { ttl } => key.expire(ttl),
            Write::Delete => key.delete(),
        }
    }

    #[inline(always)]
    fn is_full(&self) -> bool {
        self.call.is_out_of_memory()
    }

    fn nonce(&self) -> u32 {
        static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| first_nonce().into());
        NEXT.fetch_add(1, Relaxed)
    }

    #[inline(always)]
    fn count(&mut self, event: Event, times: u64) {
        stats::record(event, times);
    }

    fn count_key(&mut self, key: usize, event: Event, times: u64) {
        stats::record_key(self.name(key), event, times, self.now);
    }

    #[inline(always)]
    fn reply_integer(&mut self, number: i64) {
        self.call.reply_integer(number);
    }

    fn reply_bytes(&mut self, bytes: &[u8]) {
        self.call.reply_bytes(bytes);
    }

    #[inline(always)]
    fn reply_array(&mut self, len: usize) {
        self.call.reply_array(len);
    }

    fn reply_ok(&mut self) {
        self.call.reply_ok();
    }
}
