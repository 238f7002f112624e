//! Who is being limited, in one spelling.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use arrayvec::ArrayString;
use ipnet::{IpNet, Ipv6Net};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Error, Result};

const LONGEST_PLAIN_VALUE: usize = 64;
/// One IPv6 subscriber usually holds a network of this length.
pub const DEFAULT_IPV6_PREFIX: u8 = 56;

/// The owner of a quota. Identities of different kinds never share one, whatever their values.
///
/// A string converts to an identity of the kind `id`, as it does in the other clients. One made by
/// hand is normalised as a request's is.
///
/// ```
/// # use rl_client_core::Identity;
/// assert_eq!(Identity::from("team:7").to_string(), "id:team:7");
/// assert_eq!(Identity::user("42").to_string(), "user:42");
/// assert_eq!(Identity::ip("2001:db8::1").to_string(), "ip:2001:db8::/56");
/// assert!(Identity::secret("hunter2").to_string().starts_with("secret:#"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity(Arc<str>);

impl Identity {
    /// Any name of the application's choosing.
    pub fn id(value: impl AsRef<[u8]>) -> Self {
        Self::plain("id", value.as_ref())
    }

    /// Like [`id`](Self::id), but never readable in a key.
    pub fn secret(value: impl AsRef<[u8]>) -> Self {
        Self::hashed("secret", value.as_ref())
    }

    /// A user's id.
    pub fn user(id: impl AsRef<[u8]>) -> Self {
        Self::plain("user", id.as_ref())
    }

    /// A client address, with or without a port, or a network such as `2001:db8::/64`. An IPv6
    /// address stands for its /56. Other text gives `ip:unknown`, as a request without a peer does.
    pub fn ip(address: &str) -> Self {
        let address = address.trim();
        match address.parse::<IpNet>() {
            Ok(IpNet::V4(host)) if host.prefix_len() == 32 => Self::address(host.addr().into(), 0),
            Ok(network) => Self(format!("ip:{}", network.trunc()).into()),
            Err(_) => Self::of_client(parse_address(address), DEFAULT_IPV6_PREFIX),
        }
    }

    /// A client address, for a guard whose `ipv6_prefix` is not the default.
    pub fn address(address: IpAddr, ipv6_prefix: u8) -> Self {
        Self::of_client(Some(address), ipv6_prefix)
    }

    pub(crate) fn of_client(address: Option<IpAddr>, ipv6_prefix: u8) -> Self {
        let mut text = ArrayString::<LONGEST_PLAIN_VALUE>::new();
        text.push_str("ip:");
        match address.map(|address| address.to_canonical()) {
            // Most requests come this way, and `Display` takes three times as long.
            Some(IpAddr::V4(address)) => {
                for octet in address.octets() {
                    text.push_str(itoa::Buffer::new().format(octet));
                    text.push('.');
                }
                text.pop();
            }
            Some(IpAddr::V6(address)) => {
                let network = Ipv6Net::new_assert(address, ipv6_prefix.min(128));
                _ = write!(text, "{}", network.trunc());
            }
            None => text.push_str("unknown"),
        }
        Self(text.as_str().into())
    }

    /// A percent-decoded path. It is taken without `//`, `.`, `..` and a trailing slash.
    pub fn path(path: impl AsRef<[u8]>) -> Self {
        Self::plain("path", &resolve_path(path.as_ref()))
    }

    /// The value of the header `name`, which is never readable in a key. In `Authorization`, the
    /// scheme's letter case and the spaces after it make no difference.
    pub fn header(name: &str, value: impl AsRef<[u8]>) -> Self {
        let kind = format!("header.{}", name.trim().to_ascii_lowercase());
        Self::of_header(&kind, value.as_ref())
    }

    pub(crate) fn of_header(kind: &str, value: &[u8]) -> Self {
        let value = value.trim_ascii();
        let has_scheme = matches!(kind, "header.authorization" | "header.proxy-authorization");
        match value.iter().position(|byte| b" \t".contains(byte)) {
            Some(gap) if has_scheme => {
                let mut scheme = value[..gap].to_ascii_lowercase();
                scheme[0].make_ascii_uppercase();
                let credentials = value[gap..].trim_ascii_start();
                Self::hashed(kind, &[&scheme, &b" "[..], credentials].concat())
            }
            _ => Self::hashed(kind, value),
        }
    }

    /// An identity of any kind, such as `org`. The kinds that have a function of their own are
    /// normalised as it does.
    pub fn new(kind: &str, value: impl AsRef<[u8]>) -> Result<Self> {
        let (kind, value) = (checked_kind(kind)?, value.as_ref());
        let address = || Self::ip(&String::from_utf8_lossy(value));
        Ok(match &*kind {
            "ip" => address(),
            "path" => Self::path(value),
            "secret" => Self::secret(value),
            _ if kind.starts_with("header.") => Self::of_header(&kind, value),
            _ if kind.starts_with("no-") && !value.is_empty() => {
                Self::plain(&kind, address().value().as_bytes())
            }
            _ => Self::plain(&kind, value),
        })
    }

    /// Like [`new`](Self::new), but never readable in a key.
    pub fn hidden(kind: &str, value: impl AsRef<[u8]>) -> Result<Self> {
        Ok(Self::hashed(&checked_kind(kind)?, value.as_ref()))
    }

    /// For a request that lacks an identity of this kind: one for its address, or else one for all.
    pub fn lacking(kind: &str, address: Option<&Self>) -> Self {
        let value = address.map_or("", Self::value);
        Self(["no-", kind, ":", value].concat().into())
    }

    /// The inverse of [`as_str`](Self::as_str).
    pub fn from_text(text: &str) -> Result<Self> {
        match text.contains(':') && !text.contains(['{', '}']) {
            true => Ok(Self(text.into())),
            false => Err(Error::bad("identity", text, "a kind, a colon and a value")),
        }
    }

    fn plain(kind: &str, value: &[u8]) -> Self {
        let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.:/@-".contains(byte);
        match str::from_utf8(value) {
            Ok(text) if value.len() <= LONGEST_PLAIN_VALUE && value.iter().all(plain) => {
                Self([kind, ":", text].concat().into())
            }
            _ => Self::hashed(kind, value),
        }
    }

    fn hashed(kind: &str, value: &[u8]) -> Self {
        let mut text = String::with_capacity(kind.len() + 34);
        text.extend([kind, ":"]);
        push_digest(&mut text, value, 16);
        Self(text.into())
    }

    /// The identity as it stands between the braces of its key.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What stands before the first colon.
    pub fn kind(&self) -> &str {
        self.0.split_once(':').map_or("", |(kind, _)| kind)
    }

    /// What stands after it: the value, or its hash.
    pub fn value(&self) -> &str {
        self.0.split_once(':').map_or("", |(_, value)| value)
    }

    /// Whether this is an address or a network, or stands in for an identity that a request lacked.
    pub fn is_address(&self) -> bool {
        matches!(self.kind(), "ip" | "network") || self.0.starts_with("no-")
    }
}

fn checked_kind(kind: &str) -> Result<Cow<'_, str>> {
    let is_usual = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_' | b'+');
    let is_reserved = |c: char| c.is_whitespace() || c.is_control() || ":{}".contains(c);
    if !kind.is_empty() && kind.bytes().all(is_usual) {
        Ok(kind.into())
    } else if kind.is_empty() || kind.contains(is_reserved) {
        Err(Error::bad("kind", kind, "a word without ':' or braces"))
    } else {
        Ok(kind.to_lowercase().into())
    }
}

/// Appends `#` and the first `length` bytes of the value's SHA-256, in hex.
pub(crate) fn push_digest(text: &mut String, value: &[u8], length: usize) {
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    let digest: [u8; 32] = Sha256::digest(value).into();
    let hex = digest.map(|byte| [digit(byte >> 4), digit(byte & 15)]);
    text.push('#');
    text.push_str(str::from_utf8(hex[..length].as_flattened()).unwrap_or_default());
}

/// An address that may have brackets, a zone or a port.
pub fn parse_address(text: &str) -> Option<IpAddr> {
    let with_more = || match text.parse::<SocketAddr>() {
        Ok(socket) => Some(socket.ip()),
        Err(_) => {
            let bracketed = text.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
            bracketed.unwrap_or(text).split('%').next()?.parse().ok()
        }
    };
    let address = text.parse::<IpAddr>().ok().or_else(with_more)?;
    Some(address.to_canonical())
}

/// The path without empty segments, `.` and `..`.
pub fn resolve_path(path: &[u8]) -> Vec<u8> {
    let mut segments = Vec::new();
    for segment in path.split(|byte| *byte == b'/') {
        match segment {
            b"" | b"." => {}
            b".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    [&b"/"[..], &segments.join(&b'/')].concat()
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<&str> for Identity {
    fn from(value: &str) -> Self {
        Self::id(value)
    }
}

impl From<String> for Identity {
    fn from(value: String) -> Self {
        Self::id(value)
    }
}

impl From<&String> for Identity {
    fn from(value: &String) -> Self {
        Self::id(value)
    }
}

impl From<&Identity> for Identity {
    fn from(identity: &Identity) -> Self {
        identity.clone()
    }
}
