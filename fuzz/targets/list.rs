//! Both stored formats of `RL.FIXED`.

#![no_main]

use arbitrary::Arbitrary;
use rl_fuzz::number::Number;
use rl_fuzz::primitives::{Step, play};

#[derive(Arbitrary, Debug)]
enum Start {
    Absent,
    Bytes(Vec<u8>),
    /// A list that is long enough for a late refund to turn it into format 2.
    Long,
    Forged(Forged),
}

/// Any slots behind a header that fits their size, which random bytes seldom have.
#[derive(Arbitrary, Debug)]
struct Forged {
    slot_size: u8,
    time_bits: u8,
    base: [u8; 6],
    /// Format 2 has these, over and over.
    deductions: Option<[u8; 16]>,
    slots: Vec<u8>,
}

impl Forged {
    fn bytes(&self) -> Vec<u8> {
        let size = 1 + self.slot_size % 16;
        let count = self.slots.len() / usize::from(size);
        let version = 1 + u8::from(self.deductions.is_some());
        let mut value = vec![b'R', b'L', b'F', version, size, self.time_bits % 64];
        value.extend(self.base);
        value.extend((count as u32).to_le_bytes());
        value.extend(&self.slots[..count * usize::from(size)]);
        let deductions = self.deductions.iter().flatten().cycle();
        value.extend(deductions.take(8 * (count.div_ceil(64) + count.div_ceil(4096))));
        value
    }
}

libfuzzer_sys::fuzz_target!(|input: (Start, Vec<Step>)| {
    let (start, mut steps) = input;
    let value = match start {
        Start::Absent => None,
        Start::Bytes(bytes) => Some(bytes),
        Start::Long => {
            let late_refund = Step::Refund(Number::Any(300));
            steps.splice(..0, [Step::Hits(200), Step::Hits(200), late_refund]);
            None
        }
        Start::Forged(forged) => Some(forged.bytes()),
    };
    play("FIXED", value, &steps);
});
