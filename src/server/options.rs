//! The module's option bits.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use redis_module::raw::{self, RedisModuleCtx};

use super::product::is_valkey;

/// Without this, `repl-diskless-load swapdb` stops serving reads for the whole server. The module
/// keeps nothing about the keyspace between calls, so the server may swap it at any time.
const HANDLES_ASYNC_LOADING: c_int = raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD as c_int;

/// Valkey refuses atomic slot migration unless every module sets this. Redis may give the bit
/// another meaning.
const VALKEY_HANDLES_SLOT_MIGRATION: c_int = 1 << 5;

static LASTING: AtomicI32 = AtomicI32::new(HANDLES_ASYNC_LOADING);

/// What closing a key tells `WATCH` and client tracking.
#[derive(Clone, Copy)]
pub enum Closing {
    Changed = 0,
    Unchanged = raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED as isize,
}

/// # Safety
/// `context` is valid.
pub unsafe fn initialise(context: *mut RedisModuleCtx) {
    if is_valkey() {
        LASTING.fetch_or(VALKEY_HANDLES_SLOT_MIGRATION, Relaxed);
    }
    // SAFETY: the caller vouches for the context.
    unsafe { prepare(context, Closing::Changed) };
}

/// Sets what the next `CloseKey` signals. `SignalModifiedKey` would do too, but on Redis 8.8 it
/// looks the key up again, which adds a twentieth to the cost of a hit.
///
/// # Safety
/// `context` is valid.
#[inline(always)]
pub unsafe fn prepare(context: *mut RedisModuleCtx, closing: Closing) {
    let options = LASTING.load(Relaxed) | closing as c_int;
    // SAFETY: the caller vouches for the context.
    unsafe { api!(RedisModule_SetModuleOptions)(context, options) };
}
