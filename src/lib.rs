//! Rate limiting as native Redis and Valkey commands. This file is the list of them.

mod command;
#[allow(unsafe_code)]
mod server;

use command::{describe, stats};
use rl_core::primitive::Primitive;
use rl_core::syntax;
use server::{Command, Entry, Module};

#[rustfmt::skip]
fn commands() -> Vec<Command> {
    vec![
        (describe::plain(&syntax::HIT),       Entry::of::<command::Hit>()),
        (describe::mhit(),                    Entry::of::<command::Mhit>()),
        (describe::usage(),                   Entry::of::<command::Usage>()),
        (describe::plain(&syntax::OVERRIDE),  Entry::of::<command::Override>()),
        (describe::plain(&syntax::BAN),       Entry::of::<command::Ban>()),
        (describe::reset(),                   Entry::of::<command::Reset>()),
        (describe::single(Primitive::Slide),  Entry::of::<command::Slide>()),
        (describe::single(Primitive::Fixed),  Entry::of::<command::Fixed>()),
        (describe::single(Primitive::Bucket), Entry::of::<command::Bucket>()),
        (describe::single(Primitive::Quota),  Entry::of::<command::Quota>()),
        (describe::all(),                     Entry::of::<command::All>()),
        (describe::top(),                     Entry::of::<command::Top>()),
    ]
}

const MODULE: Module = Module {
    name: c"rl",
    commands,
    start: stats::start,
    info: stats::info,
};
