//! Which server this is, and what it has.

use std::ffi::{CStr, c_int, c_void};
use std::io;
use std::ptr::{self, NonNull};

use redis_module::raw::{self, RedisModuleCtx};

/// As `0xMMmmpp`, or 0 if the server is too old to say.
pub fn version() -> c_int {
    // SAFETY: the API's pointers are set once, at load, and the function takes no arguments.
    unsafe { raw::RedisModule_GetServerVersion.map_or(0, |version| version()) }
}

pub fn is_valkey() -> bool {
    function(c"ValkeyModule_Alloc").is_some()
}

/// Finds a function of the API that the bindings lack.
pub fn function(name: &CStr) -> Option<NonNull<c_void>> {
    let mut function = ptr::null_mut::<c_void>();
    // SAFETY: the server writes one pointer, if it has a function of that name.
    unsafe { api!(RedisModule_GetApi)(name.as_ptr(), (&raw mut function).cast()) };
    NonNull::new(function)
}

/// # Safety
/// `context` is valid.
pub unsafe fn has_command(context: *mut RedisModuleCtx, name: &CStr) -> bool {
    // SAFETY: the string lives until it is freed here. Without arguments the command has no keys,
    // so there is no array to free, and `errno` tells an unknown command from a short one.
    unsafe {
        let mut name = api!(RedisModule_CreateString)(context, name.as_ptr(), name.count_bytes());
        api!(RedisModule_GetCommandKeys)(context, &mut name, 1, &mut 0);
        let known = io::Error::last_os_error().raw_os_error() != Some(libc::ENOENT);
        api!(RedisModule_FreeString)(context, name);
        known
    }
}
