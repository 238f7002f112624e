//! The values that cross the boundary, as `src/core/wire.ts` writes and reads them.
//!
//! A number is a little-endian `f64`, or NaN for none. Bytes and text follow their length, which is
//! an `i32`, or -1 for none. A list follows its length, which is a number.

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let (first, rest) = self.0.split_first_chunk().expect("an argument is missing");
        self.0 = rest;
        *first
    }

    pub fn float(&mut self) -> f64 {
        f64::from_le_bytes(self.take())
    }

    pub fn maybe_number(&mut self) -> Option<u64> {
        let number = self.float();
        (!number.is_nan()).then_some(number as u64)
    }

    pub fn number(&mut self) -> u64 {
        self.float() as u64
    }

    pub fn index(&mut self) -> usize {
        self.float() as usize
    }

    pub fn flag(&mut self) -> bool {
        self.number() != 0
    }

    pub fn maybe_bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(i32::from_le_bytes(self.take())).ok()?;
        self.0.split_off(..length)
    }

    pub fn bytes(&mut self) -> &'a [u8] {
        self.maybe_bytes().unwrap_or_default()
    }

    pub fn maybe_text(&mut self) -> Option<&'a str> {
        (self.maybe_bytes()).map(|bytes| str::from_utf8(bytes).expect("text is UTF-8"))
    }

    pub fn text(&mut self) -> &'a str {
        self.maybe_text().unwrap_or_default()
    }

    /// A list of names, each with its value.
    pub fn pairs(&mut self) -> Vec<(&'a str, &'a str)> {
        self.list(|args| (args.text(), args.text()))
    }

    pub fn list<T, All: FromIterator<T>>(&mut self, mut read: impl FnMut(&mut Self) -> T) -> All {
        (0..self.index()).map(|_| read(self)).collect()
    }
}

#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    pub fn maybe_number(&mut self, number: Option<u64>) -> &mut Self {
        let float = number.map_or(f64::NAN, |number| number as f64);
        self.0.extend_from_slice(&float.to_le_bytes());
        self
    }

    pub fn number(&mut self, number: impl Into<u64>) -> &mut Self {
        self.maybe_number(Some(number.into()))
    }

    pub fn index(&mut self, index: usize) -> &mut Self {
        self.number(index as u64)
    }

    /// The bytes that `append` adds.
    pub fn bytes_by(&mut self, append: impl FnOnce(&mut Vec<u8>)) -> &mut Self {
        self.0.extend_from_slice(&[0; 4]);
        let start = self.0.len();
        append(&mut self.0);
        let length = (self.0.len() - start) as i32;
        self.0[start - 4..start].copy_from_slice(&length.to_le_bytes());
        self
    }

    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.bytes_by(|out| out.extend_from_slice(bytes.as_ref()))
    }

    pub fn maybe_bytes(&mut self, bytes: Option<impl AsRef<[u8]>>) -> &mut Self {
        match bytes {
            Some(bytes) => self.bytes(bytes),
            None => {
                self.0.extend_from_slice(&(-1i32).to_le_bytes());
                self
            }
        }
    }

    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) -> &mut Self {
        let start = self.0.len();
        self.index(0);
        let length = items.into_iter().map(|item| write(self, item)).count();
        self.put_index(start, length)
    }

    /// Replaces the number that was written at `start`.
    pub fn put_index(&mut self, start: usize, index: usize) -> &mut Self {
        self.0[start..start + 8].copy_from_slice(&(index as f64).to_le_bytes());
        self
    }
}
