//! Checks the keys that a command could not declare, as the server would have.
//!
//! Some servers ask a command for its keys on an I/O thread, and crash in their own code when that
//! command is a module's. There a command with [`Keys::Declared`](super::Keys) shows the server its
//! first key alone, and the others are hidden. Trial calls, which the server judges but does not
//! run, then put those through the same checks.

use std::ffi::{CStr, c_char, c_int, c_longlong, c_void};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis_module::raw::{self, RedisModuleCtx};

use super::call::Text;
use super::{KeyAccess, OK, product};

const CROSSSLOT: &str = "CROSSSLOT Keys in request don't hash to the same slot";
const NOPERM: &str = "NOPERM No permissions to access a key";
const TRYAGAIN: &str = "TRYAGAIN Multiple keys request during rehashing of slot";
const UNCHECKED: &str = "ERR the server could not check the keys of this command";

static IN_USE: AtomicBool = AtomicBool::new(false);
static IN_CLUSTER: AtomicBool = AtomicBool::new(false);

/// # Safety
/// `context` is valid.
pub unsafe fn initialise(context: *mut RedisModuleCtx) -> Result<(), &'static str> {
    // SAFETY: the caller vouches for the context.
    let flags = unsafe { api!(RedisModule_GetContextFlags)(context) };
    let in_cluster = flags & raw::REDISMODULE_CTX_FLAGS_CLUSTER as c_int != 0;
    // Later versions than those tested get the way that is safe on any thread.
    let in_use = match (product::is_valkey(), product::version() >> 8) {
        (_, ..0x08_00) => false,
        // `CONFIG SET` can start Valkey's threads at any time.
        (true, ..=0x09_01) => in_cluster,
        // SAFETY: the caller vouches for the context.
        (false, ..=0x08_08) => (unsafe { io_threads(context) }) != Some(1),
        _ => true,
    };
    // SAFETY: the caller vouches for the context.
    if in_use && in_cluster && !unsafe { product::has_command(context, c"EXISTS") } {
        return Err("it checks keys with EXISTS, which rename-command has taken away");
    }
    IN_CLUSTER.store(in_cluster, Relaxed);
    IN_USE.store(in_use, Relaxed);
    Ok(())
}

#[inline]
pub fn in_use() -> bool {
    IN_USE.load(Relaxed)
}

/// Redis fixes the number when it starts. `None` if this version cannot tell.
///
/// # Safety
/// `context` is valid.
unsafe fn io_threads(context: *mut RedisModuleCtx) -> Option<c_longlong> {
    type Get = unsafe extern "C" fn(*mut RedisModuleCtx, *const c_char, *mut c_longlong) -> c_int;
    let get = product::function(c"RedisModule_ConfigGetNumeric")?;
    let mut threads = 0;
    // SAFETY: the function has that signature, and the caller vouches for the context.
    let status = unsafe {
        std::mem::transmute::<*mut c_void, Get>(get.as_ptr())(
            context,
            c"io-threads".as_ptr(),
            &mut threads,
        )
    };
    (status == OK).then_some(threads)
}

/// The server has already accepted the first of `keys`. The error is the reply.
///
/// # Safety
/// `context` is that of a running call, and `command` is its first argument.
pub unsafe fn check<'a>(
    context: *mut RedisModuleCtx,
    command: &Text,
    keys: impl Iterator<Item = (&'a Text, KeyAccess)> + Clone,
) -> Result<(), &'static str> {
    // SAFETY: the caller vouches for the context.
    unsafe {
        for (key, access) in keys.clone().skip(1) {
            if !matches!(access, KeyAccess::Read) || !may_read(context, key) {
                check_update(context, command, key)?;
            }
        }
        if IN_CLUSTER.load(Relaxed) {
            check_slot(context, keys.map(|(key, _)| key))?;
        }
    }
    Ok(())
}

/// Asks whether the caller could run the command with `key` as its first key. Unlike a check of the
/// key alone, this keeps the user's ACL selectors apart, and a refusal shows in `ACL LOG`.
///
/// # Safety
/// As for [`check`].
unsafe fn check_update(
    context: *mut RedisModuleCtx,
    command: &Text,
    key: &Text,
) -> Result<(), &'static str> {
    // SAFETY: the caller vouches for the context, and the server ends every string with a NUL.
    let refusal = unsafe {
        let name = api!(RedisModule_StringPtrLen)(command.0, std::ptr::null_mut());
        trial(context, CStr::from_ptr(name), c"CDv", &[key.0])
    };
    match refusal {
        // `ENOTSUP` is a caller without a user, such as another module, which may do anything.
        // `EPERM` comes from the slot check, which follows the ACL check.
        None | Some(libc::ENOTSUP | libc::EPERM) => Ok(()),
        Some(libc::EACCES) => Err(NOPERM),
        Some(_) => Err(UNCHECKED),
    }
}

/// Whether the caller's patterns let it read `key`. For a user with selectors the server does not
/// say which of them matched, so the answer is no, and that user needs the right to update the key.
///
/// # Safety
/// As for [`check`].
unsafe fn may_read(context: *mut RedisModuleCtx, key: &Text) -> bool {
    // SAFETY: the caller vouches for the context. Each object is freed once, after its last use.
    unsafe {
        let name = api!(RedisModule_GetCurrentUserName)(context);
        if name.is_null() {
            return false;
        }
        let user = api!(RedisModule_GetModuleUserFromUserName)(name);
        api!(RedisModule_FreeString)(context, name);
        if user.is_null() {
            return false;
        }
        let rules = Text(api!(RedisModule_GetModuleUserACLString)(user));
        let has_selectors = rules.as_ref().windows(2).any(|pair| pair == b" (");
        api!(RedisModule_FreeString)(context, rules.0);
        let access = raw::REDISMODULE_CMD_KEY_ACCESS as c_int;
        let matches = api!(RedisModule_ACLCheckKeyPermissions)(user, key.0, access) == OK;
        api!(RedisModule_FreeModuleUser)(user);
        matches && !has_selectors
    }
}

/// Refuses keys of several slots, and keys that a migration has split between two nodes.
///
/// # Safety
/// As for [`check`].
unsafe fn check_slot<'a>(
    context: *mut RedisModuleCtx,
    keys: impl Iterator<Item = &'a Text>,
) -> Result<(), &'static str> {
    let keys: Vec<_> = keys.map(|key| key.0).collect();
    let [first, others @ ..] = &keys[..] else {
        return Ok(());
    };
    if others.is_empty() {
        return Ok(());
    }
    // SAFETY: the caller vouches for the context, and the keys are arguments of its call.
    unsafe {
        let slot_of = api!(RedisModule_ClusterKeySlot);
        let slot = slot_of(*first);
        if others.iter().any(|&key| slot_of(key) != slot) {
            return Err(CROSSSLOT);
        }
        match trial(context, c"EXISTS", c"Dv", &keys) {
            None => Ok(()),
            // Once a script has named keys of two slots, Valkey 9.1.0 refuses every trial, even one
            // without keys. Such a refusal says nothing about our keys, and must not stop limiting.
            Some(libc::EPERM) if trial(context, c"PING", c"Dv", &[]) == Some(libc::EPERM) => Ok(()),
            Some(libc::EPERM) => Err(TRYAGAIN),
            Some(_) => Err(UNCHECKED),
        }
    }
}

/// The `errno` with which the server would refuse the command, if it would.
///
/// # Safety
/// `context` and `arguments` are valid, and `format` has `D`, for a dry run, and ends in `v`.
unsafe fn trial(
    context: *mut RedisModuleCtx,
    command: &CStr,
    format: &CStr,
    arguments: &[*mut raw::RedisModuleString],
) -> Option<c_int> {
    // SAFETY: `v` takes an array of strings and its length, and the reply is freed once.
    unsafe {
        let (command, format) = (command.as_ptr(), format.as_ptr());
        let call = api!(RedisModule_Call);
        let reply = call(
            context,
            command,
            format,
            arguments.as_ptr(),
            arguments.len(),
        );
        let errno = io::Error::last_os_error().raw_os_error();
        // For a command that it would run, Redis has no reply and leaves an old `errno` standing.
        if reply.is_null() {
            return None;
        }
        let kind = api!(RedisModule_CallReplyType)(reply);
        api!(RedisModule_FreeCallReply)(reply);
        errno.filter(|_| kind == raw::REDISMODULE_REPLY_ERROR as c_int)
    }
}
