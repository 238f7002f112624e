//! Who is being limited.

use std::fmt::{self, Write};
use std::net::{IpAddr, SocketAddr};

use ipnet::{IpNet, Ipv6Net};
use sha2::{Digest, Sha256};

const LONGEST_PLAIN_VALUE: usize = 64;
pub(crate) const DEFAULT_IPV6_PREFIX: u8 = 56;

/// The owner of a quota. Identities of different kinds never share one, whatever their values.
///
/// A string converts to an identity of the kind `id`, as it does in the other clients. One made by
/// hand is normalised as a request's is.
///
/// ```
/// use redis_rl::Identity;
///
/// assert_eq!(Identity::from("team:7").to_string(), "id:team:7");
/// assert_eq!(Identity::user("42").to_string(), "user:42");
/// assert_eq!(Identity::ip("2001:db8::1").to_string(), "ip:2001:db8::/56");
/// assert!(Identity::secret("hunter2").to_string().starts_with("secret:#"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity(String);

impl Identity {
    /// Any name of the application's choosing.
    pub fn id(value: impl AsRef<[u8]>) -> Self {
        Self::new("id", value.as_ref())
    }

    /// Like [`id`](Self::id), but never readable in a key.
    pub fn secret(value: impl AsRef<[u8]>) -> Self {
        Self::hashed("secret", value.as_ref())
    }

    /// A user's id.
    pub fn user(id: impl AsRef<[u8]>) -> Self {
        Self::new("user", id.as_ref())
    }

    /// A client address, with or without a port, or a network such as `2001:db8::/64`. An IPv6
    /// address stands for its /56. Other text gives `ip:unknown`, as a request without a peer does.
    pub fn ip(address: &str) -> Self {
        let address = address.trim();
        match address.parse::<IpNet>() {
            Ok(IpNet::V4(host)) if host.prefix_len() == 32 => Self(format!("ip:{}", host.addr())),
            Ok(network) => Self(format!("ip:{}", network.trunc())),
            Err(_) => Self::of_client(parse_address(address), DEFAULT_IPV6_PREFIX),
        }
    }

    /// A client address, for a layer whose `ipv6_prefix` is not the default.
    pub fn address(address: IpAddr, ipv6_prefix: u8) -> Self {
        Self::of_client(Some(address), ipv6_prefix)
    }

    /// One IPv6 subscriber has a whole network to choose from.
    pub(crate) fn of_client(address: Option<IpAddr>, ipv6_prefix: u8) -> Self {
        let mut text = String::with_capacity(LONGEST_PLAIN_VALUE);
        _ = match address.map(|address| address.to_canonical()) {
            Some(IpAddr::V4(address)) => write!(text, "ip:{address}"),
            Some(IpAddr::V6(address)) => {
                let network = Ipv6Net::new_assert(address, ipv6_prefix.min(128));
                write!(text, "ip:{}", network.trunc())
            }
            None => write!(text, "ip:unknown"),
        };
        Self(text)
    }

    /// A percent-decoded path. It is taken without `//`, `.`, `..` and a trailing slash.
    pub fn path(path: impl AsRef<[u8]>) -> Self {
        Self::new("path", &resolve_path(path.as_ref()))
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

    pub(crate) fn new(kind: &str, value: &[u8]) -> Self {
        let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.:/@-".contains(byte);
        match str::from_utf8(value) {
            Ok(text) if value.len() <= LONGEST_PLAIN_VALUE && value.iter().all(plain) => {
                Self([kind, ":", text].concat())
            }
            _ => Self::hashed(kind, value),
        }
    }

    fn hashed(kind: &str, value: &[u8]) -> Self {
        let mut text = [kind, ":"].concat();
        push_digest(&mut text, value, 16);
        Self(text)
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

/// Appends `#` and the first `length` bytes of the value's SHA-256, in hex.
pub(crate) fn push_digest(text: &mut String, value: &[u8], length: usize) {
    text.push('#');
    for byte in &Sha256::digest(value)[..length] {
        _ = write!(text, "{byte:02x}");
    }
}

/// An address that may have brackets, a zone or a port.
pub(crate) fn parse_address(text: &str) -> Option<IpAddr> {
    let address = match text.parse::<SocketAddr>() {
        Ok(socket) => socket.ip(),
        Err(_) => {
            let bracketed = text.strip_prefix('[').and_then(|t| t.strip_suffix(']'));
            bracketed.unwrap_or(text).split('%').next()?.parse().ok()?
        }
    };
    Some(address.to_canonical())
}

/// The path without empty segments, `.` and `..`.
pub(crate) fn resolve_path(path: &[u8]) -> Vec<u8> {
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
    /// The identity as it stands between the braces of its key.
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
