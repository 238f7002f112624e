//! Checks RESP2 replies where they lie: building values would cost more than the server's work.

use std::ops::RangeInclusive;

use rl_core::packed::Packed;

/// A reply is no error, and its integer number `field`, if given, is one of `values`. Arrays are
/// read flat, and nil, which is Lua's `false`, counts as 0. A reply of `PACKED` counts as one
/// integer: 1 if every rule allows the hit, or else 0.
pub struct Expected {
    pub field: Option<usize>,
    pub values: RangeInclusive<i64>,
}

impl Expected {
    /// The size of the first reply in `bytes`, once it is whole.
    pub fn check(&self, bytes: &[u8]) -> Result<Option<usize>, String> {
        let (mut size, mut unread, mut integers) = (0, 1, 0);
        let (mut failed, mut matched) = (false, self.field.is_none());
        while unread > 0 {
            let rest = bytes.get(size..).unwrap_or_default();
            let Some(end) = rest.iter().position(|&byte| byte == b'\n') else {
                return Ok(None);
            };
            let number = || integer(&rest[1..end - 1]);
            size += end + 1;
            unread -= 1;
            match rest[0] {
                b'+' => {}
                b'*' => unread += number().max(0),
                b'$' if number() >= 0 => {
                    let text = bytes.get(size..size + number() as usize);
                    size += number() as usize + 2;
                    if let (Some(0), Some(packed)) = (self.field, text.and_then(Packed::read)) {
                        matched = self.values.contains(&packed.allowed().into());
                    }
                }
                kind @ (b':' | b'$') => {
                    if self.field == Some(integers) {
                        matched = (self.values).contains(&if kind == b':' { number() } else { 0 });
                    }
                    integers += 1;
                }
                _ => failed = true,
            }
        }
        match bytes.get(..size) {
            Some(reply) if failed || !matched => {
                Err(format!("unexpected reply: {}", reply.escape_ascii()))
            }
            reply => Ok(reply.map(<[u8]>::len)),
        }
    }
}

fn integer(text: &[u8]) -> i64 {
    match text {
        [b'-', digits @ ..] => -integer(digits),
        digits => (digits.iter()).fold(0, |sum, digit| 10 * sum + i64::from(digit - b'0')),
    }
}
