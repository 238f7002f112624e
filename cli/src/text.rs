//! Makes the bytes of keys and logs safe to show, in a way that can be read back.

use std::fmt::Write;

/// Control characters, those that reorder or hide text, and invalid UTF-8 become `\xNN`.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    let escape = |text: &mut String, bytes: &[u8]| {
        for byte in bytes {
            _ = write!(text, "\\x{byte:02x}");
        }
    };
    for chunk in bytes.as_ref().utf8_chunks() {
        let valid = chunk.valid();
        for (at, character) in valid.char_indices() {
            let from_here = &valid.as_bytes()[at..];
            // A backslash is escaped only where it would be read as the start of an escape.
            if is_invisible(character) || escaped_byte(from_here).is_some() {
                escape(&mut text, &from_here[..character.len_utf8()]);
            } else {
                text.push(character);
            }
        }
        escape(&mut text, chunk.invalid());
    }
    text
}

/// For a message of several lines, parts of which may be [`printable`] already. Their escapes stay
/// as they are.
pub fn printable_message(message: &str) -> String {
    let shown = |character: char| match character != '\n' && is_invisible(character) {
        true => printable(character.to_string()),
        false => character.into(),
    };
    message.chars().map(shown).collect()
}

/// Turns each `\xNN` into its byte. This undoes [`printable`], and the escapes of nginx's logs.
pub fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    while let [first, ..] = text {
        let (byte, length) = escaped_byte(text).map_or((*first, 1), |byte| (byte, 4));
        bytes.push(byte);
        text = &text[length..];
    }
    bytes
}

fn escaped_byte(text: &[u8]) -> Option<u8> {
    let [b'\\', b'x', high, low, ..] = text else {
        return None;
    };
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    Some((digit(high)? * 16 + digit(low)?) as u8)
}

fn is_invisible(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_mislead_is_escaped() {
        assert_eq!(printable("rl:{id:zoë} a\\b"), "rl:{id:zoë} a\\b");
        assert_eq!(printable(b"\x1b[2J\n\xff"), r"\x1b[2J\x0a\xff");
        assert_eq!(printable("\u{9b}\u{202e}"), r"\xc2\x9b\xe2\x80\xae");
        assert_eq!(printable(r"\x41"), r"\x5cx41");
    }

    #[test]
    fn any_bytes_can_be_read_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = b"\\\\\\xxx41f\x1b\xc2\x9b\xff ";
        for _ in 0..5000 {
            let bytes: Vec<u8> = (0..8).map(|_| *random.choice(alphabet).unwrap()).collect();
            let shown = printable(&bytes);
            assert!(!shown.contains(char::is_control), "{shown:?}");
            assert_eq!(unescape(shown.as_bytes()), bytes);
        }
    }
}
