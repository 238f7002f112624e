//! The server's clock, in Unix milliseconds.

use redis_module::raw;

/// From 7.2 on this is the time by which the server expires keys, which stands still during a
/// transaction or a script.
#[inline]
pub fn now() -> u64 {
    // SAFETY: the API's pointers are set once, at load, and these functions take no arguments.
    let ms = unsafe {
        match raw::RedisModule_CachedMicroseconds {
            Some(microseconds) => microseconds() / 1000,
            None => api!(RedisModule_Milliseconds)(),
        }
    };
    ms.max(0) as u64
}
