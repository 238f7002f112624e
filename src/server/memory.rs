//! Whether the server is out of memory, for commands that it does not refuse by itself.

use std::io;

use redis_module::raw::{self, RedisModuleCtx};

use super::call::Text;

/// # Safety
/// `context` is that of a call which has no key open, and `key` is one of its keys.
#[inline(always)]
pub unsafe fn is_full(context: *mut RedisModuleCtx, key: &Text) -> bool {
    // SAFETY: the caller vouches for both. The ratio is 0 on a server without a limit.
    unsafe { api!(RedisModule_GetUsedMemoryRatio)() >= 1.0 && refuses_writes(context, key) }
}

/// # Safety
/// As for [`is_full`].
#[cold]
unsafe fn refuses_writes(context: *mut RedisModuleCtx, key: &Text) -> bool {
    const OVER_LIMIT: u32 = raw::REDISMODULE_CTX_FLAGS_MAXMEMORY | raw::REDISMODULE_CTX_FLAGS_OOM;
    // SAFETY: the caller vouches for the context. The format has `s` for the key and `c` for each
    // C string, and the reply is freed once.
    unsafe {
        let flags = api!(RedisModule_GetContextFlags)(context) as u32;
        if flags & OVER_LIMIT != OVER_LIMIT || flags & raw::REDISMODULE_CTX_FLAGS_EVICT == 0 {
            return flags & OVER_LIMIT == OVER_LIMIT;
        }
        // A server that evicts is often a little over its limit, and is full only if it found
        // nothing to evict. A write of no bytes tells, since `M` makes it heed that. Redis 6.2 has
        // no `M`, and fails with another `errno`.
        let [command, format, offset, bytes] =
            [c"SETRANGE", c"Mscc", c"0", c""].map(|it| it.as_ptr());
        let reply = api!(RedisModule_Call)(context, command, format, key.0, offset, bytes);
        if reply.is_null() {
            return io::Error::last_os_error().raw_os_error() == Some(libc::ENOSPC);
        }
        api!(RedisModule_FreeCallReply)(reply);
        false
    }
}
