//! One call of a command: its arguments, its keys and its reply.

use std::cell::Cell;
use std::ffi::{CString, c_int, c_long};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrayvec::ArrayVec;
use redis_module::raw::{self, RedisModuleCtx, RedisModuleString};

use super::key::ReadOnlyKey;
use super::{Key, KeyAccess, OK, clock, hidden_keys, memory};

pub trait Handler {
    type Error: Display;

    /// Replies, or returns an error and leaves the reply to the caller.
    fn run(call: &Call) -> Result<(), Self::Error>;
}

/// A handler in the form that the server calls.
#[derive(Clone, Copy)]
pub struct Entry(pub(super) raw::RedisModuleCmdFunc);

impl Entry {
    pub const fn of<H: Handler>() -> Self {
        Self(Some(enter::<H>))
    }
}

unsafe extern "C" fn enter<H: Handler>(
    context: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    let call = Call {
        context,
        // SAFETY: the server passes `argc` strings, the command's name at least, which outlive
        // the call. `Text` is a transparent pointer to one.
        arguments: unsafe { std::slice::from_raw_parts(argv.cast(), argc as usize) },
        opened_keys: Cell::new(false),
    };
    // A panic that reached the server's frames would abort the process.
    let finished = catch_unwind(AssertUnwindSafe(|| {
        if let Err(error) = H::run(&call) {
            call.reply_error(&error);
        }
    }));
    if finished.is_err() {
        call.reply_error(&"ERR internal error in the rl module; please report it");
    }
    OK
}

/// One argument: any bytes.
#[repr(transparent)]
pub struct Text(pub(super) *mut RedisModuleString);

impl AsRef<[u8]> for Text {
    #[inline(always)]
    fn as_ref(&self) -> &[u8] {
        let mut len = 0;
        // SAFETY: a `Text` is only ever borrowed from a call's arguments, which the server neither
        // frees nor changes during the call.
        unsafe {
            let bytes = api!(RedisModule_StringPtrLen)(self.0, &mut len);
            std::slice::from_raw_parts(bytes.cast(), len)
        }
    }
}

/// Exists only while the server waits for a handler, so `context` is always valid.
pub struct Call<'a> {
    context: *mut RedisModuleCtx,
    arguments: &'a [Text],
    opened_keys: Cell<bool>,
}

impl Call<'_> {
    /// The command's name comes first.
    #[inline]
    pub fn arguments(&self) -> &[Text] {
        self.arguments
    }

    pub fn now(&self) -> u64 {
        clock::now()
    }

    /// Whether the server would now refuse a command that needs memory. For a call whose first
    /// argument is a key, before it opens any.
    #[inline(always)]
    pub fn is_out_of_memory(&self) -> bool {
        assert!(!self.opened_keys.get());
        // SAFETY: the context is that of this call, which has no key open.
        unsafe { memory::is_full(self.context, &self.arguments[1]) }
    }

    /// Opens the arguments at `positions` into `keys`, and returns the time from which their
    /// expiries count. Opens none and returns `None` if two are the same: a write through one
    /// handle would leave the other dangling. For that reason, too, it works once per call.
    #[inline(always)]
    pub fn open_keys<'a, const N: usize>(
        &'a self,
        positions: impl ExactSizeIterator<Item = usize> + Clone,
        keys: &mut ArrayVec<Key<'a>, N>,
    ) -> Option<u64> {
        assert!(!self.opened_keys.replace(true));
        let names = positions.map(|position| &self.arguments[position]);
        if names.len() > 1 && !all_different::<N>(names.clone()) {
            return None;
        }
        let now = clock::now();
        for name in names {
            // SAFETY: the context outlives `'a`, and this is the only handle on the key.
            keys.push(unsafe { Key::open(self.context, name, now) });
        }
        Some(now)
    }

    /// Opens one argument for reading alone, in place of [`Self::open_keys`], and also returns the
    /// time from which its expiry counts.
    pub fn open_to_read(&self, position: usize) -> (ReadOnlyKey<'_>, u64) {
        assert!(!self.opened_keys.replace(true));
        let (name, now) = (&self.arguments[position], clock::now());
        // SAFETY: the context outlives the key, and this is the only handle on it.
        (unsafe { ReadOnlyKey::open(self.context, name, now) }, now)
    }

    /// For a command with [`Keys::Declared`](super::Keys), before anything else: names all its keys,
    /// in order. Returns whether to carry the call out. If not, the server only wanted to know the
    /// keys, or one of them was refused, and the handler must return without a reply.
    #[must_use]
    pub fn declare_keys(&self, keys: impl Iterator<Item = (usize, KeyAccess)> + Clone) -> bool {
        if hidden_keys::in_use() {
            let keys = keys.map(|(position, access)| (&self.arguments[position], access));
            // SAFETY: the context is that of this call.
            let checked = unsafe { hidden_keys::check(self.context, &self.arguments[0], keys) };
            return checked.map_err(|error| self.reply_error(&error)).is_ok();
        }
        // SAFETY: the context is valid.
        if unsafe { api!(RedisModule_IsKeysPositionRequest)(self.context) } == 0 {
            return true;
        }
        keys.for_each(|(position, access)| self.declare_key(position, access));
        false
    }

    fn declare_key(&self, position: usize, access: KeyAccess) {
        assert!(position < self.arguments.len());
        // SAFETY: the context is valid, and the position is that of an argument.
        unsafe {
            match raw::RedisModule_KeyAtPosWithFlags {
                Some(declare) => declare(self.context, position as c_int, access.flags() as c_int),
                None => api!(RedisModule_KeyAtPos)(self.context, position as c_int),
            }
        }
    }

    #[inline(always)]
    pub fn reply_integer(&self, number: i64) {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_ReplyWithLongLong)(self.context, number) };
    }

    /// `len` replies must follow.
    #[inline(always)]
    pub fn reply_array(&self, len: usize) {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_ReplyWithArray)(self.context, len as c_long) };
    }

    pub fn reply_ok(&self) {
        // SAFETY: the context is valid, and the server copies the text.
        unsafe { api!(RedisModule_ReplyWithSimpleString)(self.context, c"OK".as_ptr()) };
    }

    pub fn reply_bytes(&self, bytes: &[u8]) {
        // SAFETY: the context is valid, and the server copies the bytes.
        unsafe {
            api!(RedisModule_ReplyWithStringBuffer)(
                self.context,
                bytes.as_ptr().cast(),
                bytes.len(),
            )
        };
    }

    #[cold]
    fn reply_error(&self, error: &dyn Display) {
        let line = CString::new(error.to_string()).unwrap_or_else(|_| c"ERR".into());
        // SAFETY: the context is valid, and the server copies the line.
        unsafe { api!(RedisModule_ReplyWithError)(self.context, line.as_ptr()) };
    }
}

/// Sorts rather than compare every pair, which on 96 huge keys would stall the server.
#[inline(always)]
fn all_different<'a, const N: usize>(names: impl Iterator<Item = &'a Text>) -> bool {
    let mut sorted = ArrayVec::<&[u8], N>::new();
    names.for_each(|name| sorted.push(name.as_ref()));
    if N > 2 {
        sorted.sort_unstable_by_key(|name| (name.len(), *name));
    }
    sorted.windows(2).all(|pair| pair[0] != pair[1])
}
