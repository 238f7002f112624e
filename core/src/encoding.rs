//! What the stored formats are made of: tags, fields of a fixed size, and numbers of any size.

use crate::host::Bytes;
use crate::{Error, Result};

/// The first bytes of a binary value: three letters for its kind, then the format's version.
pub struct Tag {
    pub letters: [u8; 3],
    /// Every version from 1 up to this one can be read.
    pub newest: u8,
    pub command: &'static str,
    /// What to do about a damaged value.
    pub remedy: &'static str,
}

impl Tag {
    #[inline]
    pub fn bytes(&self, version: u8) -> [u8; 4] {
        let [a, b, c] = self.letters;
        [a, b, c, version]
    }

    #[inline(always)]
    pub fn version(&self, value: &[u8]) -> Result<u8> {
        let command = self.command;
        match value.strip_prefix(&self.letters) {
            Some(&[version, ..]) if (1..=self.newest).contains(&version) => Ok(version),
            Some([version, ..]) => Err(Error::wrong_type(format_args!(
                "key holds format {version} of {command}, which this version of rl cannot read"
            ))),
            _ => Err(Error::wrong_type(format_args!(
                "key holds a string that {command} did not write"
            ))),
        }
    }

    #[cold]
    pub fn damaged(&self) -> Error {
        let (command, remedy) = (self.command, self.remedy);
        Error::wrong_type(format_args!(
            "key holds a damaged {command} value; {remedy}"
        ))
    }
}

/// Reads an unsigned little-endian field of up to 16 bytes.
#[inline]
pub fn read_field(field: &[u8]) -> u128 {
    let mut bytes = [0; 16];
    bytes[..field.len()].copy_from_slice(field);
    u128::from_le_bytes(bytes)
}

/// The inverse of [`read_field`], for a number that fits.
#[inline]
pub fn write_field(field: &mut [u8], number: impl Into<u128>) {
    field.copy_from_slice(&number.into().to_le_bytes()[..field.len()]);
}

/// Takes fields from the front of some bytes. Each method gives `None` where they end too soon.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline(always)]
    pub fn field<const N: usize>(&mut self) -> Option<u64> {
        Some(read_field(self.bytes(N)?) as u64)
    }

    /// A LEB128 number of up to 63 bits: seven to a byte, with the top bit set in all but the last.
    #[inline(always)]
    pub fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for at in 0..9 {
            let byte = *self.0.split_off_first()?;
            number |= u64::from(byte & 0x7f) << (7 * at);
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    #[inline(always)]
    pub fn number_up_to(&mut self, most: u64) -> Option<u64> {
        self.number().filter(|&number| number <= most)
    }

    /// Up to 125 bits: a number with the low 62 and a flag, then the others if the flag is set.
    #[inline(always)]
    pub fn wide(&mut self) -> Option<u128> {
        let low = self.number()?;
        let high = if low & 1 == 0 { 0 } else { self.number()? };
        Some(u128::from(high) << 62 | u128::from(low >> 1))
    }

    /// A number that gives a length, then that many bytes.
    #[inline(always)]
    pub fn text(&mut self) -> Option<&'a [u8]> {
        let len = self.number()?;
        self.bytes(len.try_into().ok()?)
    }
}

/// The inverse of [`Reader`]. `N` is the most that its user ever writes, with 9 bytes for each number.
pub struct Writer<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Writer<N> {
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            bytes: [0; N],
            len: 0,
        }
    }

    #[inline(always)]
    pub fn written(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    #[inline(always)]
    pub fn to_bytes(&self) -> Bytes {
        // A copy of a fixed size needs no call.
        match self.bytes.first_chunk() {
            Some(&inline) if self.len <= 32 => Bytes::from_buf_and_len(inline, self.len),
            _ => Bytes::from_slice(self.written()),
        }
    }

    #[inline(always)]
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    #[inline(always)]
    pub fn field<const SIZE: usize>(&mut self, number: u64) {
        self.bytes(&number.to_le_bytes()[..SIZE]);
    }

    /// Keeps the low 63 bits.
    #[inline(always)]
    pub fn number(&mut self, number: u64) {
        let mut rest = number & u64::MAX >> 1;
        // With a fixed count the loop is unrolled, and its bounds are checked once.
        for byte in &mut self.bytes[self.len..][..9] {
            self.len += 1;
            if rest < 0x80 {
                *byte = rest as u8;
                return;
            }
            (*byte, rest) = (rest as u8 | 0x80, rest >> 7);
        }
    }

    #[inline(always)]
    pub fn wide(&mut self, number: u128) {
        let high = (number >> 62) as u64;
        self.number((number as u64) << 1 | u64::from(high > 0));
        if high > 0 {
            self.number(high);
        }
    }
}
