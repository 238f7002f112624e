//! Every reading that the service behind the proxy might give a path.
//!
//! Servers disagree on what a path means, and the gateway can't know which one is there. Applying
//! a limit to an odd spelling costs only its sender; missing one would switch the limit off.

use std::borrow::Cow;
use std::iter;

use percent_encoding::percent_decode;

use super::push_folded;

/// A request's path, [`folded`] as it stands and in each other way that it can be read.
#[derive(Clone)]
pub struct Readings {
    whole: String,
    others: Vec<String>,
    unsplit: Option<String>,
    climbs: bool,
}

impl Readings {
    pub fn of(path: &[u8]) -> Self {
        let mut readings = Self {
            whole: String::new(),
            others: Vec::new(),
            unsplit: None,
            climbs: false,
        };
        if let Some(whole) = plain(path) {
            return Self { whole, ..readings };
        }
        readings.whole = folded(path);
        // Servlet containers drop a segment's parameters before they decode it, and many servers
        // drop a fragment.
        if path.iter().any(|byte| b";#".contains(byte)) {
            let segments = before(b'#', path).split(|byte| *byte == b'/');
            let segments: Vec<_> = segments.map(|segment| before(b';', segment)).collect();
            readings.others.push(folded(&segments.join(&b'/')));
        }
        // A URL parser takes what follows two slashes for a host.
        if path.iter().take_while(|byte| is_slash(byte)).count() > 1 {
            let rest = before(b'#', path).iter().copied().skip_while(is_slash);
            let rest: Vec<_> = rest.skip_while(|byte| !is_slash(byte)).collect();
            readings.others.push(folded(&rest));
        }
        readings.unsplit = Some(unsplit(before(b'#', path))).filter(|it| *it != readings.whole);
        let climbs = readings.usual().chain(readings.unsplit()).any(climbs);
        Self { climbs, ..readings }
    }

    /// Whether any of them has a `..`.
    pub fn climbs(&self) -> bool {
        self.climbs
    }

    pub(super) fn usual(&self) -> impl Iterator<Item = &str> {
        iter::once(&self.whole)
            .chain(&self.others)
            .map(String::as_str)
    }

    /// The reading of a router that splits the path before it decodes it, if that differs.
    pub(super) fn unsplit(&self) -> Option<&str> {
        self.unsplit.as_deref()
    }
}

pub(super) fn segments(reading: &str) -> impl DoubleEndedIterator<Item = &str> + Clone {
    reading[1..].split_terminator(['/'])
}

pub(super) fn climbs(reading: &str) -> bool {
    reading.as_bytes().contains(&b'.') && reading.contains("/../")
}

fn is_slash(byte: &u8) -> bool {
    matches!(byte, b'/' | b'\\')
}

fn before(end: u8, bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == end).next().unwrap_or(bytes)
}

/// [`folded`], for the usual path, which has only one reading.
fn plain(path: &[u8]) -> Option<String> {
    let mut folded = String::with_capacity(path.len() + 1);
    let mut last = None;
    for &byte in path {
        match (last.replace(byte), byte) {
            (Some(b'/'), b'/' | b'.') | (_, b';' | b'#' | b'%' | b'\\') => return None,
            (None, b'/') | (Some(_), b'!'..=b'~') => folded.push(byte.to_ascii_lowercase().into()),
            _ => return None,
        }
    }
    if last != Some(b'/') {
        folded.push('/');
    }
    Some(folded)
}

/// Decoded once, in one letter case, and with a slash before and after each segment. Empty
/// segments, `.` and parameters are gone, but `..` stays.
pub(super) fn folded(path: &[u8]) -> String {
    let decoded = Cow::from(percent_decode(path));
    let mut folded = String::with_capacity(decoded.len() + 2);
    folded.push('/');
    for segment in decoded.split(is_slash) {
        let segment = String::from_utf8_lossy(before(b';', segment));
        match segment.trim() {
            "" | "." => continue,
            name => push_folded(&mut folded, name),
        }
        folded.push('/');
    }
    folded
}

/// Like [`folded`], but only a plain slash ends a segment. One inside it stands as a backslash.
fn unsplit(path: &[u8]) -> String {
    let mut folded = String::from("/");
    for segment in path.split(|byte| *byte == b'/').filter(|it| !it.is_empty()) {
        let name = Some(before(b';', segment)).filter(|name| !name.is_empty());
        let name = percent_decode(name.unwrap_or(segment)).decode_utf8_lossy();
        push_folded(&mut folded, &name.replace('/', "\\"));
        folded.push('/');
    }
    folded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_path_is_read_as_any_other_would_be() {
        let (mut random, mut plain_ones) = (fastrand::Rng::with_seed(7), 0);
        for _ in 0..20_000 {
            let length = random.usize(..6);
            let byte = |_| random.choice(*b"////aaZ.. ;#%\\\xc3").unwrap();
            let path: Vec<_> = (0..length).map(byte).collect();
            if let Some(plain) = plain(&path) {
                assert_eq!([&plain; 2], [&folded(&path), &unsplit(&path)], "{path:?}");
                plain_ones += 1;
            }
        }
        assert!(plain_ones > 1000, "{plain_ones}");
    }
}
