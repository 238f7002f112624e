//! The clients' core behind a raw WebAssembly interface, for `src/core/wire.ts`.
//!
//! JavaScript writes a call's arguments into the input buffer, calls an export with their length,
//! and reads the output at the address that it returns. That begins with an error's kind or 0, and
//! its own length.
//!
//! Only limiters, guards and running jobs have handles. What a request has been charged crosses as
//! bytes, so that nothing here waits for the garbage collector.

mod calls;
mod guards;
mod jobs;
mod record;
mod rules;
mod url;
mod wire;

use std::cell::{Cell, UnsafeCell};

use rl_client_core::{Error, Guard};
use slab::Slab;

use wire::{Reader, Writer};

#[derive(Default)]
struct State {
    limiters: Slab<jobs::Runner>,
    guards: Slab<Guard>,
    rules: rules::Known,
    records: record::Records,
}

#[derive(Default)]
struct Instance {
    state: State,
    input: Vec<u8>,
    output: Writer,
}

type Done = Result<(), Error>;
type Export = fn(&mut State, &mut Reader, &mut Writer) -> Done;

thread_local! {
    /// A `RefCell` would stay borrowed after a trap.
    static INSTANCE: UnsafeCell<Instance> = UnsafeCell::default();
    static LAST_PANIC: Cell<String> = Cell::default();
}

#[expect(unsafe_code)]
fn with_instance<T>(work: impl FnOnce(&mut Instance) -> T) -> T {
    // SAFETY: Only exports come here, and none runs within another, since nothing is imported.
    INSTANCE.with(|instance| work(unsafe { &mut *instance.get() }))
}

/// Makes the input buffer so long, and gives its address.
#[expect(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn reserve(length: usize) -> *mut u8 {
    std::panic::set_hook(Box::new(|panic| LAST_PANIC.set(panic.to_string())));
    with_instance(|it| {
        it.input.resize(length, 0);
        it.input.as_mut_ptr()
    })
}

fn run(export: Export, length: usize) -> *const u8 {
    with_instance(|it| {
        let out = &mut it.output;
        out.0.clear();
        out.index(0).index(0);
        if let Err(error) = export(&mut it.state, &mut Reader(&it.input[..length]), out) {
            out.0.clear();
            out.index(kind_of(&error)).index(0).bytes(error.to_string());
        }
        out.put_index(8, out.0.len());
        out.0.as_ptr()
    })
}

/// Its place in the list of classes in `src/core/wire.ts`.
fn kind_of(error: &Error) -> usize {
    match error {
        Error::Invalid(_) => 1,
        Error::Store(_) => 2,
        Error::TimedOut(_) => 3,
        Error::NeverFits(_) => 4,
    }
}

/// The message of the panic that caused the last trap, if one did.
fn last_panic(_: &mut State, _: &mut Reader, out: &mut Writer) -> Done {
    out.bytes(LAST_PANIC.take());
    Ok(())
}

macro_rules! exports {
    ($($name:literal => $function:path,)*) => {$(
        #[expect(unsafe_code)]
        const _: () = {
            #[unsafe(export_name = $name)]
            extern "C" fn export(length: usize) -> *const u8 {
                run($function, length)
            }
        };
    )*};
}

exports! {
    "lastPanic" => last_panic,
    "readUrl" => url::read,
    "identity" => rules::identity,
    "splitPolicy" => rules::split_policy,
    "newRule" => rules::new_rule,
    "newLimiter" => jobs::new_limiter,
    "dropLimiter" => jobs::drop_limiter,
    "step" => jobs::step,
    "chores" => jobs::chores,
    "late" => jobs::late,
    "probe" => jobs::probe,
    "judge" => calls::judge,
    "amend" => calls::amend,
    "operate" => calls::operate,
    "closeLimiter" => calls::close,
    "newGuard" => guards::new_guard,
    "dropGuard" => guards::drop_guard,
    "admit" => guards::admit,
    "headerNames" => guards::header_names,
    "mergeHeaders" => guards::merge_headers,
}
