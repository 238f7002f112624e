//! The counters of `RL.SLIDE` and `RL.QUOTA`.

#![no_main]

use arbitrary::Arbitrary;
use rl_fuzz::primitives::{Step, play};

#[derive(Arbitrary, Debug)]
enum Start {
    Absent,
    Bytes(Vec<u8>),
    Number(i64),
}

libfuzzer_sys::fuzz_target!(|input: (Start, Vec<Step>)| {
    let value = match input.0 {
        Start::Absent => None,
        Start::Bytes(bytes) => Some(bytes),
        Start::Number(number) => Some(number.to_string().into()),
    };
    play("SLIDE", value.clone(), &input.1);
    play("QUOTA", value, &input.1);
});
