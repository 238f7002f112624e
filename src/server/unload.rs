//! Unloading the module.
//!
//! The server frees a module's commands but leaves its clients pointing at them: at the last one
//! that each has run, and at those that wait in a transaction or behind a pause. `EXEC` and
//! `CLIENT LIST` then crash it, so those connections are closed first.

use std::ffi::{CStr, c_int};
use std::panic::catch_unwind;
use std::ptr::NonNull;

use redis_module::raw::{self, RedisModuleCtx};

use super::{FAILED, OK};
use crate::MODULE;

const REFUSAL: &CStr = c"rl cannot unload safely without CLIENT LIST and CLIENT KILL: restart";

#[unsafe(no_mangle)]
unsafe extern "C" fn RedisModule_OnUnload(context: *mut RedisModuleCtx) -> c_int {
    // SAFETY: the context is the server's, and the refusal holds no `%`.
    catch_unwind(|| unsafe {
        if close_connections_at_risk(context).is_none() {
            api!(RedisModule_Log)(context, c"warning".as_ptr(), REFUSAL.as_ptr());
            return FAILED;
        }
        (MODULE.stop)();
        OK
    })
    .unwrap_or(FAILED)
}

/// # Safety
/// `context` is valid.
unsafe fn close_connections_at_risk(context: *mut RedisModuleCtx) -> Option<()> {
    // SAFETY: the caller vouches for the context.
    unsafe {
        let list = client_command(context, ["LIST", "TYPE", "normal"])?
            + &client_command(context, ["LIST", "TYPE", "pubsub"])?;
        for client in list.lines().filter(|client| is_at_risk(client)) {
            client_command(context, ["KILL", "ID", field(client, "id")])?;
        }
    }
    Some(())
}

fn is_at_risk(client: &str) -> bool {
    let last_command = field(client, "cmd").to_ascii_lowercase();
    let flags = field(client, "flags");
    let unloads = matches!(&*last_command, "exec" | "module" | "module|unload");
    let in_transaction = flags.contains('x') && !unloads;
    // Any command behind a blocked one may have been looked up already.
    let blocked = flags.contains('b');
    last_command.starts_with("rl.") || in_transaction || blocked
}

fn field<'a>(client: &'a str, name: &str) -> &'a str {
    (client.split(' '))
        .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
        .unwrap_or_default()
}

/// Runs `CLIENT`. Returns the reply's text, which is empty for a number, or `None` if it fails.
///
/// # Safety
/// `context` is valid.
unsafe fn client_command(context: *mut RedisModuleCtx, [a, b, c]: [&str; 3]) -> Option<String> {
    // SAFETY: the format has `b` for each pointer and length. The text is copied before its reply
    // is freed.
    unsafe {
        let reply = api!(RedisModule_Call)(
            context,
            c"CLIENT".as_ptr(),
            c"bbb".as_ptr(),
            a.as_ptr(),
            a.len(),
            b.as_ptr(),
            b.len(),
            c.as_ptr(),
            c.len(),
        );
        let reply = NonNull::new(reply)?.as_ptr();
        let text = match api!(RedisModule_CallReplyType)(reply) as isize {
            raw::REDISMODULE_REPLY_INTEGER => Some(String::new()),
            raw::REDISMODULE_REPLY_STRING => {
                let mut len = 0;
                let bytes = api!(RedisModule_CallReplyStringPtr)(reply, &mut len);
                Some(String::from_utf8_lossy(std::slice::from_raw_parts(bytes.cast(), len)).into())
            }
            _ => None,
        };
        api!(RedisModule_FreeCallReply)(reply);
        text
    }
}
