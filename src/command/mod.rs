//! Joins the core crate's commands to the server.

pub mod describe;
mod session;
pub mod stats;
mod top_keys;

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use rl_core::policy::{Cache, MAX_RULES};
use rl_core::primitive::{self, AllRequest, MAX_KEYS, Primitive};
use rl_core::{Error, Result, command};

use crate::server::{Call, Handler, KeyAccess};
use session::Session;

/// Defines one command's handler. The server passes a handler nothing that says which command it
/// serves, so each command needs its own type, which gives it its own C function.
macro_rules! handler {
    ($name:ident, |$call:ident| $body:expr) => {
        pub struct $name;

        impl Handler for $name {
            type Error = Error;

            #[inline(always)]
            fn run($call: &Call) -> Result<()> {
                $body
            }
        }
    };
}

handler!(Hit, |call| POLICIES.with_borrow_mut(|cache| {
    command::hit(call.arguments(), cache, &mut Session::<1>::new(call))
}));
handler!(Mhit, |call| POLICIES.with_borrow_mut(|cache| {
    command::mhit(
        call.arguments(),
        cache,
        &mut Session::<MAX_RULES>::new(call),
    )
}));
handler!(Usage, |call| usage(call));
handler!(Override, |call| command::r#override(
    call.arguments(),
    &mut Session::<1>::new(call)
));
handler!(Ban, |call| command::ban(
    call.arguments(),
    &mut Session::<1>::new(call)
));
handler!(Reset, |call| command::reset(
    call.arguments(),
    &mut Session::<1>::new(call)
));
handler!(Slide, |call| single(call, Primitive::Slide));
handler!(Fixed, |call| single(call, Primitive::Fixed));
handler!(Bucket, |call| single(call, Primitive::Bucket));
handler!(Quota, |call| single(call, Primitive::Quota));
handler!(All, |call| all(call));
handler!(Top, |call| stats::top(call));

thread_local! {
    /// The server runs commands on one thread, so this spares each hit a lock. It is never dropped,
    /// since a thread's destructor would need glibc 2.34.
    static POLICIES: RefCell<ManuallyDrop<Cache>> = RefCell::default();
}

fn usage(call: &Call) -> Result<()> {
    let options = command::parse_usage(call.arguments())?;
    let (key, server_now) = call.open_to_read(1);
    let key = session::stored(key.read());
    command::usage(&options, key, server_now, &mut Session::<0>::new(call))
}

#[inline(always)]
fn single(call: &Call, primitive: Primitive) -> Result<()> {
    primitive::single(primitive, call.arguments(), &mut Session::<2>::new(call))
}

fn all(call: &Call) -> Result<()> {
    let mut request = AllRequest::empty();
    let parsed = request.parse_all(call.arguments());
    let keys = request.keys.iter().map(|key| match key.read_only {
        true => (key.position, KeyAccess::Read),
        false => (key.position, KeyAccess::Update),
    });
    if !call.declare_keys(keys) {
        return Ok(());
    }
    parsed?;
    primitive::all(&request, &mut Session::<MAX_KEYS>::new(call))
}
