//! The header that a limit goes by, where the service might read another value than the layer.
//!
//! The layer takes the first line with that name. A service may take the last, and one behind CGI
//! or FastCGI takes `X_Key` for `X-Key`.

use http::{HeaderMap, HeaderName};

/// Adds the lines that spell `name` with other dashes and underscores to those of `name`.
pub fn gather(headers: &mut HeaderMap, name: &HeaderName) {
    let dashed = |byte| if byte == b'_' { b'-' } else { byte };
    let is_alias = |other: &HeaderName| {
        let (a, b) = (name.as_str(), other.as_str());
        a.len() == b.len() && a != b && a.bytes().map(dashed).eq(b.bytes().map(dashed))
    };
    let aliases = headers.iter().filter(|(other, _)| is_alias(other));
    for value in aliases.map(|(_, value)| value.clone()).collect::<Vec<_>>() {
        headers.append(name, value);
    }
}

/// Whether the lines of `name` disagree, so that the gateway can't tell whom to charge.
pub fn is_ambiguous(headers: &HeaderMap, name: &HeaderName) -> bool {
    let mut values = headers.get_all(name).into_iter();
    let first = values.next();
    values.any(|value| Some(value) != first)
}
