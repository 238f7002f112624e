//! The reply of `RL.HIT ... PACKED`: one binary string with every rule's decision.
//! `docs/commands.md` has the layout.
//!
//! ```
//! use rl_core::memory::{MemoryStore, Reply};
//! use rl_core::packed::Packed;
//!
//! let mut store = MemoryStore::new(1 << 20);
//! let Ok(Reply::Bytes(bytes)) = store.call(&["RL.HIT", "user:42", "5/minute", "PACKED"], 7000) else {
//!     panic!("a packed reply is a string");
//! };
//! let packed = Packed::read(&bytes).unwrap();
//! let decision = packed.decisions().next().unwrap();
//! assert_eq!(decision.remaining, 4);
//! assert_eq!(packed.now_ms + decision.reset_after.ms().unwrap(), 67_000);
//! ```

use crate::policy::MAX_RULES;
use crate::{Decision, MAX_COUNT, Wait};

const VERSION: u8 = 1;
/// The version, the number of rules, the time and the delay.
const HEADER: usize = 2 + 2 * 8;
/// The flags and six numbers.
const RULE: usize = 1 + 6 * 8;

const ALLOWED: u8 = 1;
const SHADOW: u8 = 1 << 1;
const BOOKED: u8 = 1 << 2;

/// A packed reply, which borrows the bytes that it was read from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Packed<'a> {
    /// The Unix time from which every wait counts: the server's, or that of `NOW`.
    pub now_ms: u64,
    /// How long a hit that `WAIT` has queued must sleep before it goes on. Otherwise 0.
    pub delay_ms: u64,
    /// `None` where `EACH` gives `-`.
    pub receipt: Option<&'a str>,
    rules: &'a [[u8; RULE]],
}

impl<'a> Packed<'a> {
    /// Gives `None` for bytes that are not a packed reply of this version.
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let ([VERSION, count, numbers @ ..], rest) = bytes.split_first_chunk::<HEADER>()? else {
            return None;
        };
        let (rules, receipt) = rest.split_at_checked(usize::from(*count) * RULE)?;
        let ([now_ms, delay_ms], rules) = (read_numbers(numbers), rules.as_chunks().0);
        let is_sound = (1..=MAX_RULES).contains(&rules.len()) && now_ms.max(delay_ms) <= MAX_COUNT;
        is_sound.then_some(Self {
            now_ms,
            delay_ms,
            receipt: Some(str::from_utf8(receipt).ok()?).filter(|text| !text.is_empty()),
            rules,
        })
    }

    /// Whether every enforced rule allows the hit.
    pub fn allowed(&self) -> bool {
        (self.rules.iter()).all(|rule| rule[0] & (ALLOWED | SHADOW) != 0)
    }

    /// One for each rule, in the order of the command.
    pub fn decisions(&self) -> impl ExactSizeIterator<Item = Decision> + Clone + use<'a> {
        self.rules.iter().map(|[flags, numbers @ ..]| {
            let [remaining, retry, reset, limit, ban_ms, key_ban_ms] = read_numbers(numbers);
            Decision {
                allowed: flags & ALLOWED != 0,
                remaining,
                retry_after: Wait::from_reply(retry as i64),
                reset_after: Wait::from_reply(reset as i64),
                limit,
                shadow: flags & SHADOW != 0,
                ban_ms,
                key_ban_ms,
                is_booked: flags & BOOKED != 0,
            }
        })
    }
}

/// The bytes that [`write`] fills. The receipt follows them.
pub const fn size(rules: usize) -> usize {
    HEADER + rules * RULE
}

/// Writes a reply up to its receipt at the start of `out`, which has at least [`size`] bytes.
#[inline(always)]
pub fn write(now_ms: u64, delay_ms: u64, decisions: &[Decision], out: &mut [u8]) {
    let (header, rules) = out.split_at_mut(HEADER);
    (header[0], header[1]) = (VERSION, decisions.len() as u8);
    write_numbers([now_ms, delay_ms], &mut header[2..]);
    for (decision, rule) in decisions.iter().zip(rules.as_chunks_mut::<RULE>().0) {
        rule[0] = (ALLOWED * u8::from(decision.allowed))
            | (SHADOW * u8::from(decision.shadow))
            | (BOOKED * u8::from(decision.is_booked));
        let numbers = [
            decision.remaining,
            decision.retry_after.reply() as u64,
            decision.reset_after.reply() as u64,
            decision.limit,
            decision.ban_ms,
            decision.key_ban_ms,
        ];
        write_numbers(numbers, &mut rule[1..]);
    }
}

fn read_numbers<const N: usize>(bytes: &[u8]) -> [u64; N] {
    let numbers = bytes.as_chunks().0;
    std::array::from_fn(|index| u64::from_le_bytes(numbers[index]))
}

#[inline(always)]
fn write_numbers<const N: usize>(numbers: [u64; N], out: &mut [u8]) {
    for (number, bytes) in numbers.into_iter().zip(out.as_chunks_mut().0) {
        *bytes = number.to_le_bytes();
    }
}
