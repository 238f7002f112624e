//! The identity that a descriptor counts under, such as `envoy:edge/route/user:checkout:ada`.
//!
//! It has the domain and the keys, and then the values. The keys say how many values follow, so the
//! last value needs no escaping.

use anyhow::{Result, bail};
use percent_encoding::percent_encode_byte;
use rl_client_core::Identity;

/// The key of the entry in which Envoy gives the client's address.
pub const REMOTE_ADDRESS: &str = "remote_address";

/// A key with one of these in its name has a credential, which must not be readable in Redis.
const SECRET_WORDS: [&str; 8] = [
    "key",
    "token",
    "secret",
    "auth",
    "pass",
    "cookie",
    "session",
    "credential",
];

/// `entries` are keys, each with the value that it is counted by.
pub(super) fn counted_by<K, V>(domain: &str, entries: &[(K, V)]) -> Identity
where
    K: AsRef<str>,
    V: AsRef<str>,
{
    let mut text = String::with_capacity(64);
    push_escaped(&mut text, domain, b'/');
    for (key, _) in entries {
        text.push('/');
        push_escaped(&mut text, key.as_ref(), b'/');
    }
    for (number, (_, value)) in (1..).zip(entries) {
        text.push(':');
        match number == entries.len() {
            true => text.push_str(value.as_ref()),
            false => push_escaped(&mut text, value.as_ref(), b':'),
        }
    }
    let identity = match entries.iter().any(|(key, _)| is_secret(key.as_ref())) {
        true => Identity::hidden("envoy", text),
        false => Identity::new("envoy", text),
    };
    identity.expect("this kind is a plain word")
}

fn is_secret(key: &str) -> bool {
    let lower = key.to_ascii_lowercase().into_bytes();
    let starts_at =
        |at: usize| (SECRET_WORDS.iter()).any(|word| lower[at..].starts_with(word.as_bytes()));
    // These are Envoy's names for a value from its own file, and for the host.
    !matches!(key, "generic_key" | "authority" | ":authority") && (0..lower.len()).any(starts_at)
}

/// Percent-encodes `%`, `:` and the ASCII character `also`.
fn push_escaped(text: &mut String, mut part: &str, also: u8) {
    let is_special = |byte: u8| byte == b'%' || byte == b':' || byte == also;
    while let Some(at) = part.bytes().position(is_special) {
        text.extend([&part[..at], percent_encode_byte(part.as_bytes()[at])]);
        part = &part[at + 1..];
    }
    text.push_str(part);
}

/// The identity of a descriptor's caller. A `remote_address` may also be a network, and an IPv6
/// address stands for its /56. Under `share_threshold`, the value is the pattern.
pub fn identity(domain: &str, entries: &[(&str, &str)]) -> Identity {
    let counted = entries.iter().map(|&(key, value)| {
        let address = Identity::ip(value);
        let is_address = key == REMOTE_ADDRESS && address.value() != "unknown";
        (
            key,
            if is_address { address.value() } else { value }.to_owned(),
        )
    });
    counted_by(domain, &counted.collect::<Vec<_>>())
}

/// Reads a domain and its entries, as in `edge,route=checkout,user=ada`. A comma in a value is `\,`.
/// An error never quotes the text, which may have a secret.
pub fn parse_caller(text: &str) -> Result<Identity> {
    let mut parts = Vec::<String>::new();
    for piece in text.trim().split(',') {
        match parts.last_mut().filter(|part| part.ends_with('\\')) {
            Some(part) => part.replace_range(part.len() - 1.., &format!(",{piece}")),
            None => parts.push(piece.into()),
        }
    }
    let entries = parts[1..].iter().map(|part| {
        let (key, value) = part.split_once('=')?;
        Some((key.trim(), value.trim())).filter(|(key, _)| !key.is_empty())
    });
    match (parts[0].trim(), entries.collect::<Option<Vec<_>>>()) {
        (domain, Some(entries)) if !domain.is_empty() && !entries.is_empty() => {
            Ok(identity(domain, &entries))
        }
        _ => bail!("a descriptor is a domain and its entries, as in edge,user=ada"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callers_identity_is_readable_unless_secret_and_stays_as_it_is_stored() {
        for (text, stored) in [
            ("edge,generic_key=a:b", "edge/generic_key:a:b"),
            (
                "edge,route=a,X-API-Key=abc",
                "#30373094307533c5505d9498b4cbd27d",
            ),
            ("edge, PATH=/a , user=ada", "edge/PATH/user:/a:ada"),
            (
                "e,remote_address=2001:DB8::1",
                "e/remote_address:2001:db8::/56",
            ),
            (
                "e,remote_address=::ffff:192.0.2.1",
                "e/remote_address:192.0.2.1",
            ),
            ("e,remote_address=other", "e/remote_address:other"),
        ] {
            let identity = parse_caller(text).unwrap().to_string();
            assert_eq!(identity, format!("envoy:{stored}"));
        }
        let with_a_comma = parse_caller(r"e,a=x\,b=y").unwrap();
        assert_eq!(with_a_comma, identity("e", &[("a", "x,b=y")]));
        assert_ne!(identity("e/a", &[("b", "")]), identity("e", &[("a/b", "")]));
        for bad in ["", "edge", "a=b", ",a=b", "edge,a", "edge,=b"] {
            assert!(parse_caller(bad).is_err(), "{bad}");
        }
    }
}
