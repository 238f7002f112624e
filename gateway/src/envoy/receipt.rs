//! The text with which Envoy comes back to settle a call's cost and free its slots.
//!
//! It is base64 of the number of rules to settle, their positions, the record and a checksum. It
//! needs nothing from the files, so any gateway can take it. The checksum finds damage and is no
//! signature: whoever can call the service can give refunds anyway.

use base64_simd::URL_SAFE_NO_PAD as BASE64;
use rl_client_core::{Costs, Record};
use xxhash_rust::xxh3::xxh3_64;

/// The keys of the descriptors that bring a receipt back.
pub const SETTLE: &str = "rl_settle";
pub const RELEASE: &str = "rl_release";

pub struct Receipt {
    pub record: Record,
    /// The positions of the rules that a settlement corrects.
    pub estimated: Vec<u16>,
}

impl Receipt {
    pub fn to_text(&self) -> String {
        let record = self.record.to_bytes();
        let mut bytes = Vec::with_capacity(2 * self.estimated.len() + record.len() + 10);
        bytes.extend((self.estimated.len() as u16).to_le_bytes());
        bytes.extend(self.estimated.iter().flat_map(|it| it.to_le_bytes()));
        bytes.extend(record);
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        BASE64.encode_to_string(bytes)
    }

    pub fn read(text: &[u8]) -> Option<Self> {
        let bytes = BASE64.decode_to_vec(text).ok()?;
        let (content, checksum) = bytes.split_last_chunk()?;
        if *checksum != xxh3_64(content).to_le_bytes() {
            return None;
        }
        let (count, rest) = content.split_first_chunk()?;
        let count = usize::from(u16::from_le_bytes(*count));
        let (positions, record) = rest.split_at_checked(2 * count)?;
        let positions = positions.as_chunks().0.iter().copied();
        Some(Self {
            record: Record::from_bytes(record).ok()?,
            estimated: positions.map(u16::from_le_bytes).collect(),
        })
    }

    pub fn costs(&self, true_cost: u64) -> Costs {
        let positions = self.estimated.iter().map(|it| usize::from(*it));
        Costs::At(positions.map(|at| (at, true_cost)).collect())
    }
}
