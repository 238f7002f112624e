//! The stored format of `RL.HIT`, under every command that reads or writes it.

#![no_main]

use rl_fuzz::policies::{Caller, Step};

libfuzzer_sys::fuzz_target!(|steps: Vec<Step>| {
    let mut caller = Caller::default();
    steps.iter().for_each(|step| caller.take(step));
});
