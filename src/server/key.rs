//! An open key. Each change replicates itself as a core command with an absolute expiry time, so
//! replicas and the AOF need no module and may apply it at any later time.

use std::ffi::{CStr, c_int};
use std::ops::Range;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleKey};

use super::OK;
use super::call::Text;
use super::options::{self, Closing};

const READ: c_int = raw::REDISMODULE_READ as c_int;
const WRITE: c_int = raw::REDISMODULE_WRITE as c_int;

const DECRBY: &CStr = c"DECRBY";
const DEL: &CStr = c"DEL";
const INCR: &CStr = c"INCR";
const INCRBY: &CStr = c"INCRBY";
const PEXPIREAT: &CStr = c"PEXPIREAT";
const SET: &CStr = c"SET";
const SETRANGE: &CStr = c"SETRANGE";
pub const REPLICATED_COMMANDS: [&CStr; 7] = [DECRBY, DEL, INCR, INCRBY, PEXPIREAT, SET, SETRANGE];

#[derive(Clone, Copy)]
pub enum Content<'a> {
    Absent,
    String(&'a [u8]),
    OtherType,
}

/// `context` and `handle` are valid for `'a`, and no other handle is open on the same key.
pub struct Key<'a> {
    context: *mut RedisModuleCtx,
    handle: *mut RedisModuleKey,
    name: &'a Text,
    now: u64,
    closing: Closing,
}

/// Replicates a command whose first argument is the key and whose others are bytes.
macro_rules! replicate {
    (@ $context:expr, $name:expr, $command:expr, $format:literal $(, $bytes:expr)*) => {
        // SAFETY: the format has `s` for the key and `b` for each pointer and length, which the
        // server copies. Loading has checked that the server knows the command.
        unsafe {
            api!(RedisModule_Replicate)(
                $context, $command.as_ptr(), $format.as_ptr(), $name.0
                $(, $bytes.as_ptr(), $bytes.len())*
            )
        }
    };
    ($key:expr, $($command:tt)*) => {{
        $key.closing = Closing::Changed;
        replicate!(@ $key.context, $key.name, $($command)*);
    }};
}

impl<'a> Key<'a> {
    /// # Safety
    /// `context` is valid for `'a`, and during that time no other handle is open on `name`.
    #[inline(always)]
    pub(super) unsafe fn open(context: *mut RedisModuleCtx, name: &'a Text, now: u64) -> Self {
        // SAFETY: the caller vouches for the context. Opening to write always gives a handle, and
        // changes nothing that a client could see, `keyspace_misses` included.
        let handle = unsafe { api!(RedisModule_OpenKey)(context, name.0, READ | WRITE) }.cast();
        Self {
            context,
            handle,
            name,
            now,
            closing: Closing::Unchanged,
        }
    }

    pub fn name(&self) -> &[u8] {
        self.name.as_ref()
    }

    /// The value, and the milliseconds to its expiry if it has one.
    #[inline(always)]
    pub fn read(&self) -> (Content<'_>, Option<u64>) {
        match self.content() {
            Content::Absent => (Content::Absent, None),
            // SAFETY: the key exists.
            content => (content, unsafe { self.ttl() }),
        }
    }

    #[inline(always)]
    pub fn content(&self) -> Content<'_> {
        let mut len = 0;
        // SAFETY: the handle is valid. The first read may re-encode the value; after it the bytes
        // move only in methods that take `&mut self`.
        unsafe {
            // This gives null for every type but a string, also for a type that the API has no
            // number for.
            let bytes = api!(RedisModule_StringDMA)(self.handle, &mut len, READ);
            if bytes.is_null() {
                Content::OtherType
            } else if len == 0
                && api!(RedisModule_KeyType)(self.handle) == raw::REDISMODULE_KEYTYPE_EMPTY as c_int
            {
                Content::Absent
            } else {
                Content::String(std::slice::from_raw_parts(bytes.cast(), len))
            }
        }
    }

    /// # Safety
    /// The key exists: Redis 8.8 crashes when asked for the expiry of one that does not.
    #[inline(always)]
    unsafe fn ttl(&self) -> Option<u64> {
        // SAFETY: the handle is valid. Both functions return -1 for no expiry.
        unsafe {
            match raw::RedisModule_GetAbsExpire {
                Some(expiry) => {
                    (u64::try_from(expiry(self.handle)).ok()).map(|at| at.saturating_sub(self.now))
                }
                None => u64::try_from(api!(RedisModule_GetExpire)(self.handle)).ok(),
            }
        }
    }

    /// For a key that holds `from` in decimal. It keeps its expiry.
    #[inline(always)]
    pub fn change_counter(&mut self, from: u64, to: u64) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(to).as_bytes();
        match self.bytes_mut() {
            bytes if bytes.len() == digits.len() => bytes.copy_from_slice(digits),
            _ => {
                self.truncate(digits.len());
                self.bytes_mut().copy_from_slice(digits);
            }
        }
        if to == from + 1 {
            replicate!(self, INCR, c"s");
        } else {
            let command = if to > from { INCRBY } else { DECRBY };
            let step = buffer.format(to.abs_diff(from));
            replicate!(self, command, c"sb", step);
        }
    }

    /// Lets `change` write inside `range` of a string that exists, which grows to reach that far if
    /// need be. It keeps its expiry.
    #[inline(always)]
    pub fn edit(&mut self, range: Range<usize>, change: impl FnOnce(&mut [u8])) {
        let mut buffer = itoa::Buffer::new();
        let offset = buffer.format(range.start);
        let (context, name) = (self.context, self.name);
        self.closing = Closing::Changed;
        let mut value = self.bytes_mut();
        if value.len() < range.end {
            self.truncate(range.end);
            value = self.bytes_mut();
        }
        change(value);
        replicate!(@ context, name, SETRANGE, c"sbb", offset, value[range.clone()]);
    }

    /// For a key that is absent or holds a string. Without `ttl` it is left with no expiry.
    pub fn set(&mut self, bytes: &[u8], ttl: Option<u64>) {
        match self.content() {
            Content::Absent => self.truncate(bytes.len()),
            Content::String(old) if old.len() == bytes.len() => {}
            // Deleting the key would publish the event `new`, and forget how often it is used. A
            // string that grows gets double the memory that it needs, and the server takes the
            // spare part back only when a cut leaves it more than half empty. Hence three steps.
            Content::String(_) => {
                self.truncate(1);
                self.truncate(bytes.len() + 1);
                self.truncate(bytes.len());
            }
            Content::OtherType => unreachable!("only strings are replaced"),
        }
        self.bytes_mut().copy_from_slice(bytes);
        let Some(ttl) = ttl else {
            // SAFETY: the handle is valid, and no bytes are borrowed from it. -1 means no expiry.
            unsafe { api!(RedisModule_SetExpire)(self.handle, -1) };
            return replicate!(self, SET, c"sb", bytes);
        };
        let mut buffer = itoa::Buffer::new();
        let at = buffer.format(self.set_ttl(ttl));
        replicate!(self, SET, c"sbbb", bytes, "PXAT", at);
    }

    /// Does nothing if the key is absent.
    pub fn delete(&mut self) {
        if !matches!(self.content(), Content::Absent) {
            // SAFETY: the handle is valid, and no bytes are borrowed from it.
            unsafe { api!(RedisModule_DeleteKey)(self.handle) };
            replicate!(self, DEL, c"s");
        }
    }

    /// For a key that exists.
    pub fn expire(&mut self, ttl: u64) {
        let mut buffer = itoa::Buffer::new();
        let at = buffer.format(self.set_ttl(ttl));
        replicate!(self, PEXPIREAT, c"sb", at);
    }

    /// Returns the time of the expiry.
    fn set_ttl(&mut self, ttl: u64) -> u64 {
        let at = self.now + ttl;
        // SAFETY: the handle is valid, and no bytes are borrowed from it.
        let status = unsafe {
            match raw::RedisModule_SetAbsExpire {
                Some(set_expiry) => set_expiry(self.handle, at as i64),
                // Before 6.2.8, and 7.0.0 to 7.0.4. The server adds a later reading of its clock, so
                // the key may outlive its copy on a replica by a moment.
                None => api!(RedisModule_SetExpire)(self.handle, ttl as i64),
            }
        };
        assert_eq!(status, OK);
        at
    }

    /// Cuts the string, pads it with zeros, or creates it.
    fn truncate(&mut self, len: usize) {
        // SAFETY: the handle is valid, and no bytes are borrowed from it.
        let status = unsafe { api!(RedisModule_StringTruncate)(self.handle, len) };
        assert_eq!(status, OK);
    }

    #[inline(always)]
    fn bytes_mut(&mut self) -> &mut [u8] {
        let mut len = 0;
        // SAFETY: the handle is valid. Asking to write makes the server unshare the value, so
        // these bytes are this key's alone until its next method call.
        unsafe {
            let bytes = api!(RedisModule_StringDMA)(self.handle, &mut len, READ | WRITE);
            assert!(!bytes.is_null());
            std::slice::from_raw_parts_mut(bytes.cast(), len)
        }
    }
}

impl Drop for Key<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the handle is valid and is not used again.
        unsafe {
            options::prepare(self.context, self.closing);
            api!(RedisModule_CloseKey)(self.handle);
        }
    }
}

/// A key that cannot be changed. The server gives no handle on one that is absent.
pub struct ReadOnlyKey<'a>(Option<Key<'a>>);

impl<'a> ReadOnlyKey<'a> {
    /// # Safety
    /// As for [`Key::open`].
    pub(super) unsafe fn open(context: *mut RedisModuleCtx, name: &'a Text, now: u64) -> Self {
        // SAFETY: the caller vouches for the context.
        let handle = unsafe { api!(RedisModule_OpenKey)(context, name.0, READ) };
        Self((!handle.is_null()).then(|| Key {
            context,
            handle: handle.cast(),
            name,
            now,
            closing: Closing::Unchanged,
        }))
    }

    /// As [`Key::read`].
    pub fn read(&self) -> (Content<'_>, Option<u64>) {
        self.0.as_ref().map_or((Content::Absent, None), Key::read)
    }
}
