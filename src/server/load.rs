//! Loading the module, and refusing to unload it.

use std::ffi::{CStr, c_int};
use std::panic::catch_unwind;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleInfoCtx, RedisModuleString};

use super::key::REPLICATED_COMMANDS;
use super::product::has_command;
use super::{Description, Entry, FAILED, OK, hidden_keys, log, options, product, register};
use crate::MODULE;

pub type Command = (Description, Entry);

/// Reports each field of the module's `INFO` section.
type Info = fn(&mut dyn FnMut(&CStr, u64));

pub struct Module {
    pub name: &'static CStr,
    pub commands: fn() -> Vec<Command>,
    pub start: fn(),
    pub info: Info,
}

/// 6.2.0 brought `SET ... PXAT`, which replication needs.
const OLDEST_SERVER: c_int = 0x06_02_00;

/// `MODULE LIST` shows 1.2.3 as 10203.
fn version() -> c_int {
    let parts = env!("CARGO_PKG_VERSION").split('.');
    parts.fold(0, |version, part| version * 100 + part.parse().unwrap_or(0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn RedisModule_OnLoad(
    context: *mut RedisModuleCtx,
    _argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    let api_version = raw::REDISMODULE_APIVER_1 as c_int;
    // SAFETY: the context is the server's. Nothing allocates before this has found the allocator.
    if unsafe {
        raw::Export_RedisModule_Init(context, MODULE.name.as_ptr(), version(), api_version)
    } != OK
    {
        return FAILED;
    }
    // SAFETY: the context is that of this call.
    let loaded = catch_unwind(|| unsafe { load(context, argc) });
    let Err(cause) = loaded.unwrap_or_else(|_| Err("an internal error".into())) else {
        return OK;
    };
    // SAFETY: the context is that of this call.
    unsafe { log::warning(context, format!("rl cannot load: {cause}")) };
    FAILED
}

/// # Safety
/// `context` is the one that the server passed to `RedisModule_OnLoad`.
unsafe fn load(context: *mut RedisModuleCtx, argc: c_int) -> Result<(), String> {
    // SAFETY: the caller vouches for the context, and the version comes before any newer function.
    unsafe {
        if product::version() < OLDEST_SERVER {
            return Err("it needs Redis 6.2 or later, or Valkey".into());
        }
        if argc > 0 {
            return Err("it takes no arguments".into());
        }
        if let Some(name) = (REPLICATED_COMMANDS.iter()).find(|name| !has_command(context, name)) {
            let name = name.to_string_lossy();
            return Err(format!(
                "it replicates its writes as {name}, which rename-command has taken away"
            ));
        }

        hidden_keys::initialise(context)?;
        options::initialise(context);
        api!(RedisModule_RegisterInfoFunc)(context, Some(info));
        for (description, entry) in (MODULE.commands)() {
            if !register::command(context, &description, entry) {
                let name = description.name;
                return Err(format!("the server refused the command {name}"));
            }
        }
    }
    (MODULE.start)();
    Ok(())
}

/// A server would free the commands, keep the clients and ACL rules that point to them, and crash.
/// Valkey also calls this as it shuts down, and carries on.
#[unsafe(no_mangle)]
unsafe extern "C" fn RedisModule_OnUnload(context: *mut RedisModuleCtx) -> c_int {
    let line = "rl stays loaded until the server stops; upgrade or remove it by a restart";
    // SAFETY: the context is that of this call.
    let _ = catch_unwind(|| unsafe { log::warning(context, line.into()) });
    FAILED
}

unsafe extern "C" fn info(context: *mut RedisModuleInfoCtx, _for_crash_report: c_int) {
    // SAFETY: the context is valid during this call, and the server copies the names. An empty
    // name gives the section the module's own.
    let _ = catch_unwind(|| unsafe {
        api!(RedisModule_InfoAddSection)(context, c"".as_ptr());
        (MODULE.info)(&mut |name, value| {
            api!(RedisModule_InfoAddFieldULongLong)(context, name.as_ptr(), value);
        });
    });
}
