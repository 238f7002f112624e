//! The lines of a file, without its compression and without what Kubernetes adds to them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::mem;
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use indicatif::ProgressBar;

const LONGEST_LINE: usize = 1 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// How the files start that can't be read, and why.
const FOREIGN: [(&[u8], &str); 6] = [
    (b"BZh", "it is packed by bzip2: pipe it through bzcat"),
    (b"\xfd7zXZ", "it is packed by xz: pipe it through xzcat"),
    (
        b"\x28\xb5\x2f\xfd",
        "it is packed by zstd: pipe it through zstdcat",
    ),
    (b"PK\x03\x04", "it is a zip archive: unpack it first"),
    (b"\xff\xfe", IN_UTF_16),
    (b"\xfe\xff", IN_UTF_16),
];
const IN_UTF_16: &str = "it is in UTF-16: pipe it through iconv -f UTF-16 -t UTF-8";

pub struct Input {
    reader: BufReader<Box<dyn Read>>,
    line: Vec<u8>,
    /// A container's long line is stored in pieces. These are of standard output and error.
    pieces: [Vec<u8>; 2],
    pub line_number: u64,
    /// The line lacks its end, or is too long to be kept whole.
    pub is_unfinished: bool,
}

impl Input {
    /// `-` is standard input. `progress` advances by the bytes that are read.
    pub fn open(path: &Path, progress: &ProgressBar) -> io::Result<Self> {
        let buffered = |input: Box<dyn Read>| BufReader::with_capacity(1 << 16, input);
        let mut reader = buffered(match path == Path::new("-") {
            true => Box::new(progress.wrap_read(io::stdin())),
            false => Box::new(progress.wrap_read(File::open(path)?)),
        });
        let start = reader.fill_buf()?;
        if let Some((_, cause)) = FOREIGN.iter().find(|(mark, _)| start.starts_with(mark)) {
            return Err(io::Error::other(*cause));
        }
        if start.starts_with(b"\x1f\x8b") {
            reader = buffered(Box::new(MultiGzDecoder::new(reader)));
        }
        Ok(Self {
            reader,
            line: Vec::new(),
            pieces: Default::default(),
            line_number: 0,
            is_unfinished: false,
        })
    }

    /// Moves on to the next line, if there is one.
    pub fn advance(&mut self) -> io::Result<bool> {
        while self.read_line()? {
            let Some((stream, is_last, start)) = kubernetes_prefix(&self.line) else {
                return Ok(true);
            };
            let (pieces, piece) = (&mut self.pieces[stream], &self.line[start..]);
            pieces.extend(piece.strip_suffix(b"\n").unwrap_or(piece));
            pieces.truncate(LONGEST_LINE);
            if is_last {
                self.is_unfinished |= pieces.len() == LONGEST_LINE;
                mem::swap(&mut self.line, pieces);
                pieces.clear();
                return Ok(true);
            }
        }
        // The file ends before the line does.
        let rest = self.pieces.iter_mut().find(|pieces| !pieces.is_empty());
        Ok(rest.map(|pieces| self.line = mem::take(pieces)).is_some())
    }

    pub fn line(&self) -> &[u8] {
        self.line.trim_ascii()
    }

    fn read_line(&mut self) -> io::Result<bool> {
        self.line.clear();
        self.line_number += 1;
        let mut limited = self.reader.by_ref().take(LONGEST_LINE as u64);
        let length = limited.read_until(b'\n', &mut self.line)?;
        self.is_unfinished = !self.line.ends_with(b"\n");
        if length == LONGEST_LINE && self.is_unfinished {
            self.reader.skip_until(b'\n')?;
        }
        if self.line.starts_with(BYTE_ORDER_MARK) {
            self.line.drain(..BYTE_ORDER_MARK.len());
        }
        Ok(length > 0)
    }
}

/// Reads a start like `2026-03-03T09:00:00.1Z stdout F `: the number of its stream, whether the
/// piece is its line's last, and where the piece starts.
fn kubernetes_prefix(line: &[u8]) -> Option<(usize, bool, usize)> {
    line.get(4).filter(|&&byte| byte == b'-')?;
    let time_end = memchr::memchr(b' ', line)?;
    let (stream, mark) = line[time_end..].first_chunk::<10>()?.split_at(8);
    let stream = [b" stdout ", b" stderr "]
        .iter()
        .position(|name| *name == stream)?;
    matches!(mark[0], b'F' | b'P').then_some((stream, mark[0] == b'F', time_end + 10))
}
