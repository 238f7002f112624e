//! The stored format of `RL.BUCKET`.

#![no_main]

use arbitrary::Arbitrary;
use rl_fuzz::primitives::{Step, play};

#[derive(Arbitrary, Debug)]
enum Start {
    Absent,
    Bytes(Vec<u8>),
    /// Any fields behind the right tag.
    Forged([u8; 22]),
}

libfuzzer_sys::fuzz_target!(|input: (Start, Vec<Step>)| {
    let value = match input.0 {
        Start::Absent => None,
        Start::Bytes(bytes) => Some(bytes),
        Start::Forged(fields) => Some([&b"RLB\x01"[..], &fields].concat()),
    };
    play("BUCKET", value, &input.1);
});
