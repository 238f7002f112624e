//! Which server this is.

use std::ffi::{c_int, c_void};
use std::ptr;

use redis_module::raw;

use super::OK;

/// As `0xMMmmpp`, or 0 if the server is too old to say.
pub fn version() -> c_int {
    // SAFETY: the API's pointers are set once, at load, and the function takes no arguments.
    unsafe { raw::RedisModule_GetServerVersion.map_or(0, |version| version()) }
}

pub fn is_valkey() -> bool {
    let mut function = ptr::null_mut::<c_void>();
    // SAFETY: the server writes one pointer, if it has a function of that name.
    unsafe {
        api!(RedisModule_GetApi)(c"ValkeyModule_Alloc".as_ptr(), (&raw mut function).cast()) == OK
    }
}
