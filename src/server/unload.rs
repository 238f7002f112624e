//! Unloading the module.
//!
//! The server frees a module's commands but keeps what refers to them, and crashes on it later.
//! Clients refer to the last command that each has run, and to those that wait in a transaction or
//! behind a pause, so such connections are closed first. ACL rules refer to commands by name, and
//! are the operator's to change, so they stop the unload. So do I/O threads, which on newer servers
//! hold commands that they have looked up where no module can see them.

use std::ffi::{CStr, c_int};
use std::panic::catch_unwind;
use std::ptr::NonNull;

use redis_module::raw::RedisModuleCtx;

use super::{FAILED, OK, log, product};
use crate::MODULE;

const COMMAND_PREFIX: &str = "rl.";

/// The error is a line for the log.
type Result<T> = std::result::Result<T, &'static str>;

#[unsafe(no_mangle)]
unsafe extern "C" fn RedisModule_OnUnload(context: *mut RedisModuleCtx) -> c_int {
    // SAFETY: the context is that of this call.
    let unloaded = catch_unwind(|| unsafe { unload(context) });
    let Err(cause) = unloaded.unwrap_or(Err("an internal error")) else {
        return OK;
    };
    // SAFETY: the context is that of this call.
    unsafe { log::warning(context, format!("rl cannot unload: {cause}")) };
    FAILED
}

/// # Safety
/// `context` is valid.
unsafe fn unload(context: *mut RedisModuleCtx) -> Result<()> {
    // SAFETY: the caller vouches for the context.
    let run = |command, arguments: &[&str]| unsafe { run(context, command, arguments) };
    if !run(c"CONFIG", &["GET", "io-threads"])?.ends_with("\n1\r\n") {
        return Err("it is not safe with io-threads above 1; restart instead");
    }
    let users = run(c"ACL", &["LIST"])?.to_ascii_lowercase();
    if users.split_whitespace().any(names_our_command) {
        return Err("an ACL rule names one of its commands; remove the rule first");
    }
    for client in run(c"CLIENT", &["LIST"])?.lines() {
        if is_at_risk(client) {
            run(c"CLIENT", &["KILL", "ID", field(client, "id")])?;
        }
    }
    (MODULE.stop)();
    Ok(())
}

fn names_our_command(rule: &str) -> bool {
    (rule.strip_prefix(['+', '-'])).is_some_and(|name| name.starts_with(COMMAND_PREFIX))
}

fn is_at_risk(client: &str) -> bool {
    let last_command = field(client, "cmd").to_ascii_lowercase();
    let flags = field(client, "flags");
    // Blocked, or woken but not yet resumed.
    let waits = flags.contains(['b', 'u']);
    let unloads = !waits && matches!(&*last_command, "exec" | "module" | "module|unload");
    let in_transaction = flags.contains('x') && !unloads;
    let is_our_primary = flags.contains('M');
    !is_our_primary
        && (last_command.starts_with(COMMAND_PREFIX) || in_transaction || waits && looks_ahead())
}

/// Whether the server looks up pipelined commands before their turn.
fn looks_ahead() -> bool {
    product::version() >= 0x08_00_00 || product::is_valkey()
}

fn field<'a>(client: &'a str, name: &str) -> &'a str {
    (client.split(' '))
        .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
        .unwrap_or_default()
}

/// Runs one of the server's commands, and returns its reply as it would go to a client.
///
/// # Safety
/// `context` is valid.
unsafe fn run(context: *mut RedisModuleCtx, command: &CStr, arguments: &[&str]) -> Result<String> {
    const MISSING: &str = "it needs the commands ACL, CLIENT and CONFIG; restart instead";
    // SAFETY: `v` takes an array of strings and its length. The strings live until the call has
    // returned, and the reply until its text is copied.
    let text = unsafe {
        let strings: Vec<_> = (arguments.iter())
            .map(|word| api!(RedisModule_CreateString)(context, word.as_ptr().cast(), word.len()))
            .collect();
        let (call, format) = (api!(RedisModule_Call), c"v".as_ptr());
        let reply = call(
            context,
            command.as_ptr(),
            format,
            strings.as_ptr(),
            strings.len(),
        );
        for string in strings {
            api!(RedisModule_FreeString)(context, string);
        }
        let reply = NonNull::new(reply).ok_or(MISSING)?.as_ptr();
        let mut len = 0;
        let bytes = api!(RedisModule_CallReplyProto)(reply, &mut len);
        let text = String::from_utf8_lossy(std::slice::from_raw_parts(bytes.cast(), len));
        let text = text.into_owned();
        api!(RedisModule_FreeCallReply)(reply);
        text
    };
    match text.starts_with('-') {
        true => Err(MISSING),
        false => Ok(text),
    }
}
