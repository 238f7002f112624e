//! The server's log.

use std::ffi::CString;

use redis_module::raw::RedisModuleCtx;

/// # Safety
/// `context` is valid.
pub unsafe fn warning(context: *mut RedisModuleCtx, line: String) {
    let line = CString::new(line).unwrap_or_default();
    // SAFETY: the caller vouches for the context, and the format takes one string.
    unsafe { api!(RedisModule_Log)(context, c"warning".as_ptr(), c"%s".as_ptr(), line.as_ptr()) };
}
