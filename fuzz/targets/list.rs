//! The stored format of `RL.FIXED`.

#![no_main]

use arbitrary::Arbitrary;
use rl_fuzz::history::{Step, play};

#[derive(Arbitrary, Debug)]
enum Start {
    Absent,
    Bytes(Vec<u8>),
    /// Any slots behind a header that fits their size, which random bytes seldom have.
    Forged {
        slot_size: u8,
        time_bits: u8,
        base: [u8; 6],
        slots: Vec<u8>,
    },
}

libfuzzer_sys::fuzz_target!(|input: (Start, Vec<Step>)| {
    let value = match input.0 {
        Start::Absent => None,
        Start::Bytes(bytes) => Some(bytes),
        Start::Forged {
            slot_size,
            time_bits,
            base,
            slots,
        } => {
            let size = 1 + slot_size % 16;
            let count = slots.len() / usize::from(size);
            let slots = &slots[..count * usize::from(size)];
            let count = (count as u32).to_le_bytes();
            Some(
                [
                    b"RLF\x01",
                    &[size, time_bits % 64][..],
                    &base,
                    &count,
                    slots,
                ]
                .concat(),
            )
        }
    };
    play("FIXED", value, &input.1);
});
