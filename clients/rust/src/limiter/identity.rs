//! Who is being limited.

use std::fmt::{self, Write};

use sha2::{Digest, Sha256};

const LONGEST_PLAIN_VALUE: usize = 64;

/// The owner of a quota. Identities of different kinds never share one, whatever their values.
///
/// A string converts to an identity of the kind `id`, as it does in the Python client.
///
/// ```
/// use redis_rl::Identity;
///
/// assert_eq!(Identity::from("team:7").to_string(), "id:team:7");
/// assert_eq!(Identity::user("42").to_string(), "user:42");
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

    /// A client address as the layer writes it: `203.0.113.7`, or `2001:db8::/56`.
    pub fn ip(address: &str) -> Self {
        Self::new("ip", address.as_bytes())
    }

    /// A percent-decoded path.
    pub fn path(path: impl AsRef<[u8]>) -> Self {
        Self::new("path", path.as_ref())
    }

    /// The value of the header `name`, which is never readable in a key.
    pub fn header(name: &str, value: impl AsRef<[u8]>) -> Self {
        let kind = format!("header.{}", name.trim().to_ascii_lowercase());
        Self::hashed(&kind, value.as_ref())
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

    pub(crate) fn hashed(kind: &str, value: &[u8]) -> Self {
        let mut text = format!("{kind}:#");
        for byte in &Sha256::digest(value)[..16] {
            _ = write!(text, "{byte:02x}");
        }
        Self(text)
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Identity {
    /// The identity as it stands between the braces of its keys.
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
