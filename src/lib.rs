//! Rate limiting as native Redis and Valkey commands. This file is the command table.

mod command;
#[allow(unsafe_code)]
mod server;

use command::{All, Single, Top, describe, stats};
use rl_core::ALGORITHMS;
use server::{Command, Entry, Module};

/// The server hands a command no data of its own, so each algorithm needs a function of its own.
/// There are more of them here than algorithms, so that a new one needs only its line in
/// `ALGORITHMS`.
const SINGLE: [Entry; 8] = [
    Entry::of::<Single<0>>(),
    Entry::of::<Single<1>>(),
    Entry::of::<Single<2>>(),
    Entry::of::<Single<3>>(),
    Entry::of::<Single<4>>(),
    Entry::of::<Single<5>>(),
    Entry::of::<Single<6>>(),
    Entry::of::<Single<7>>(),
];
const _: () = assert!(ALGORITHMS.len() <= SINGLE.len());

fn commands() -> Vec<Command> {
    (ALGORITHMS.iter().zip(SINGLE))
        .map(|(algorithm, entry)| (describe::single(algorithm), entry))
        .chain([
            (describe::all(), Entry::of::<All>()),
            (describe::top(), Entry::of::<Top>()),
        ])
        .collect()
}

const MODULE: Module = Module {
    name: c"rl",
    commands,
    start: stats::start,
    info: stats::info,
};
