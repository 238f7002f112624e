//! What a hit must tell a later call, so that the key need remember nothing about it.
//!
//! A receipt is a version, a part for each rule and a checksum, in base64. The checksum also
//! covers the keys and the rules' ids, so it tells a garbled receipt and one for other rules.

use arrayvec::ArrayVec;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::encoding::{Reader, Writer};
use crate::policy::MAX_RULES;
use crate::{Error, MAX_COUNT, Result};

/// What a call that charged nothing has for a receipt.
pub const NONE: &[u8] = b"-";

const VERSION: u8 = 1;
const CHECKSUM: usize = 4;
const LONGEST_PART: usize = 9 + 4 + 9 + 18;
const LONGEST: usize = longest(MAX_RULES);

/// The most bytes that the receipt of so many rules has before it is put in base64.
pub const fn longest(rules: usize) -> usize {
    1 + rules * LONGEST_PART + CHECKSUM
}

/// What one rule was charged.
#[derive(Clone, Copy, Default)]
pub struct Part {
    pub cost: u64,
    pub generation: u32,
    /// Where to find the hit again. For a log or a slide: the hit's time. For a bucket: the tokens
    /// charged so far, this hit's included. For a slot: its index.
    pub place: u64,
    /// For a bucket: the drops given back so far, plus those in use just before the hit. For a
    /// slot: its serial number.
    pub mark: u128,
}

/// `None` stands for a rule that was passed over.
pub type Parts = ArrayVec<Option<Part>, MAX_RULES>;

/// Folds one key and the digest of its policy into `subject`, which starts at 0.
#[inline]
pub fn subject(subject: u64, key: &[u8], digest: u64) -> u64 {
    xxh3_64_with_seed(key, subject.rotate_left(1) ^ digest)
}

/// Writes the receipt at the start of `out`, and returns its length. `BYTES` is [`longest`].
#[inline(always)]
pub fn write<'a, const BYTES: usize>(
    parts: impl Iterator<Item = &'a Option<Part>>,
    subject: u64,
    out: &mut [u8],
) -> usize {
    let mut writer = Writer::<BYTES>::new();
    writer.bytes(&[VERSION]);
    for part in parts {
        writer.number(part.map_or(0, |part| part.cost + 1));
        if let Some(part) = part.filter(|part| part.cost > 0) {
            writer.field::<4>(part.generation.into());
            writer.number(part.place);
            writer.wide(part.mark);
        }
    }
    writer.field::<CHECKSUM>(xxh3_64_with_seed(writer.written(), subject));
    (BASE64.encode_slice(writer.written(), out)).expect("the reply has room")
}

pub fn read(text: &[u8], rules: usize, subject: u64) -> Result<Parts> {
    if text == NONE {
        return Ok((0..rules).map(|_| None).collect());
    }
    decode(text, rules, subject).ok_or_else(|| {
        Error::invalid(
            "the receipt is malformed or for other rules: pass it as it came, with the keys and \
             policies of its hit",
        )
    })
}

fn decode(text: &[u8], rules: usize, subject: u64) -> Option<Parts> {
    let mut bytes = [0; LONGEST + 3];
    let len = (text.len() <= 2 * LONGEST).then(|| BASE64.decode_slice(text, &mut bytes).ok())??;
    let (content, checksum) = bytes[..len].split_last_chunk::<CHECKSUM>()?;
    if *checksum != (xxh3_64_with_seed(content, subject) as u32).to_le_bytes() {
        return None;
    }
    let mut reader = Reader(content.strip_prefix(&[VERSION])?);
    let mut parts = Parts::new();
    for _ in 0..rules {
        parts.push(match reader.number_up_to(MAX_COUNT + 1)? {
            0 => None,
            1 => Some(Part::default()),
            cost => Some(Part {
                cost: cost - 1,
                generation: reader.field::<4>()? as u32,
                place: reader.number()?,
                mark: reader.wide()?,
            }),
        });
    }
    reader.0.is_empty().then_some(parts)
}
