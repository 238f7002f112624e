//! Matches a host name, however it is spelt.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use super::push_folded;

/// Each name that a request's host could be taken for, [`plain`].
#[derive(Clone)]
pub struct Host(pub(super) Vec<String>);

impl Host {
    /// Any entry of a list may be the one that counts. A proxy may add the last, and Caddy and
    /// Traefik take `a.example:80,x` for `a.example`.
    pub fn of(header: &[u8]) -> Self {
        let header = String::from_utf8_lossy(header);
        Self(header.split(',').map(plain).collect())
    }
}

/// In one letter case, without a port, brackets and a last dot. An IPv6 address is at its shortest.
fn plain(host: &str) -> String {
    let host = host.trim();
    let (rest, end) = host.strip_prefix('[').map_or((host, ':'), |it| (it, ']'));
    let name = rest.split(end).next().unwrap_or(rest);
    if let Ok(address) = Ipv6Addr::from_str(name) {
        return format!("[{address}]");
    }
    let mut plain = String::new();
    push_folded(&mut plain, name.trim_end_matches('.'));
    plain
}

/// A name, or `*.` and a domain for all the names under it.
#[derive(Clone, PartialEq)]
pub struct HostPattern(pub(super) String);

impl HostPattern {
    pub fn matches(&self, Host(names): &Host) -> bool {
        names.iter().any(|name| match self.0.strip_prefix('*') {
            Some(domain) => name.ends_with(domain),
            None => *name == self.0,
        })
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pattern = text.trim_end_matches('.').to_ascii_lowercase();
        let name = pattern.strip_prefix("*.").unwrap_or(&pattern);
        let is_label = |label: &str| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
            !label.is_empty() && label.chars().all(is_allowed)
        };
        let bracketed = pattern
            .strip_prefix('[')
            .and_then(|it| it.strip_suffix(']'));
        if name.split('.').all(is_label)
            || bracketed.is_some_and(|it| Ipv6Addr::from_str(it).is_ok())
        {
            return Ok(Self(plain(&pattern)));
        }
        Err(format!(
            "bad host {text:?}: expected a name like api.example.com or *.example.com, \
             in ASCII and without a scheme or a port"
        ))
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, host: &str) -> bool {
        let pattern: HostPattern = pattern.parse().unwrap();
        pattern.matches(&Host::of(host.as_bytes()))
    }

    #[test]
    fn every_spelling_of_a_name_matches() {
        for host in [
            "a.example",
            "A.Example",
            "a.example:8443",
            "a.example.",
            "a.example.:80",
            "b.example, a.example",
            "a.example:80,x",
            "[a.example]",
            "[a.example.]:80",
        ] {
            assert!(matches("A.example.", host), "{host}");
            assert!(matches("*.example", host), "{host}");
        }
        assert!(matches("[2001:DB8::1]", "[2001:db8::1]:443"));
        assert!(matches("[2001:db8:0::1]", "[2001:db8::0:01]"));
        assert!(matches("shop.example", "ſhop.example"));
    }

    #[test]
    fn other_names_do_not() {
        for host in ["", "example", "aexample", "a.example.org", "["] {
            assert!(!matches("a.example", host), "{host}");
            assert!(!matches("*.example", host), "{host}");
        }
        assert!(!matches("a.example", "b.a.example"));
    }

    #[test]
    fn a_pattern_that_could_never_match_is_refused() {
        for text in [
            "",
            "*",
            "a.*",
            "a.example:80",
            "https://a.example",
            "bücher.example",
            "a b",
        ] {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }
}
