//! The server's module API behind a small safe face. All unsafe code, and every difference between
//! servers and their versions, is here.
//!
//! It uses the crate's raw bindings alone: the layer above them allocates on every call, panics on
//! key types that it does not know, and needs newer servers.

/// A function that every supported server has. Loading checks the server's version.
macro_rules! api {
    ($function:ident) => {{
        let function = redis_module::raw::$function;
        function.expect(concat!("the server lacks ", stringify!($function)))
    }};
}

mod call;
mod clock;
mod description;
mod hidden_keys;
mod key;
mod load;
mod log;
mod memory;
mod options;
mod product;
mod register;

pub use call::{Call, Entry, Handler};
pub use description::{Argument, Description, KeyAccess, Keys, Kind, Role};
pub use key::{Content, Key};
pub use load::{Command, Module};

use std::ffi::c_int;

const OK: c_int = redis_module::raw::REDISMODULE_OK as c_int;
const FAILED: c_int = redis_module::raw::REDISMODULE_ERR as c_int;

/// The server's allocator makes the module's memory count in `INFO memory`. It aborts outside a
/// server.
#[cfg(not(test))]
#[global_allocator]
static ALLOCATOR: redis_module::alloc::RedisAlloc = redis_module::alloc::RedisAlloc;
