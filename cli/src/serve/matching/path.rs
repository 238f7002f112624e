//! Matches a path under every reading that the service behind the proxy might give it.
//!
//! Servers disagree on what a path means, and the gateway can't know which one is there. Applying
//! a limit to an odd spelling costs only its sender; missing one would switch the limit off.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode;

use super::push_folded;

/// A request's path, [`folded`] as it stands and in each other way that it can be read.
#[derive(Clone)]
pub struct Readings {
    whole: String,
    others: Vec<String>,
}

impl Readings {
    pub fn of(path: &[u8]) -> Self {
        let is_slash = |byte: &u8| b"/\\".contains(byte);
        let mut others = Vec::new();
        // Servlet containers drop a segment's parameters before they decode it, and many servers
        // drop a fragment.
        if path.iter().any(|byte| b";#".contains(byte)) {
            let segments = before(b'#', path).split(|byte| *byte == b'/');
            let segments: Vec<_> = segments.map(|segment| before(b';', segment)).collect();
            others.push(folded(&segments.join(&b'/')));
        }
        // A URL parser takes what follows two slashes for a host.
        if path.iter().take_while(|byte| is_slash(byte)).count() > 1 {
            let rest = before(b'#', path).iter().copied().skip_while(is_slash);
            let rest: Vec<_> = rest.skip_while(|byte| !is_slash(byte)).collect();
            others.push(folded(&rest));
        }
        let whole = folded(path);
        Self { whole, others }
    }
}

fn before(end: u8, bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == end).next().unwrap_or(bytes)
}

/// Decoded once, in one letter case, and with a slash before and after each segment. Empty
/// segments, `.` and parameters are gone, but `..` stays.
fn folded(path: &[u8]) -> String {
    let decoded = Cow::from(percent_decode(path));
    let mut folded = String::with_capacity(decoded.len() + 2);
    folded.push('/');
    for segment in decoded.split(|byte| b"/\\".contains(byte)) {
        let segment = String::from_utf8_lossy(before(b';', segment));
        match segment.trim() {
            "" | "." => continue,
            name => push_folded(&mut folded, name),
        }
        folded.push('/');
    }
    folded
}

/// A path, or the start of one and a `*`.
#[derive(Clone, PartialEq)]
pub struct PathPattern {
    written: String,
    /// Without the `*`.
    folded: String,
    is_prefix: bool,
}

impl PathPattern {
    pub fn matches(&self, path: &Readings) -> bool {
        self.matches_reading(&path.whole) || path.others.iter().any(|it| self.matches_reading(it))
    }

    pub fn covers(&self, other: &Self) -> bool {
        (self.is_prefix || !other.is_prefix) && self.matches_reading(&other.folded)
    }

    fn matches_reading(&self, path: &str) -> bool {
        if path.contains("/../") {
            // A server may resolve every `..`, none, or only those that were not encoded. So it is
            // enough that the path has the pattern's segments in their order.
            let mut segments = path.split_inclusive('/');
            let mut wanted = self.folded.split_inclusive('/');
            wanted.all(|wanted| segments.any(|segment| segment.starts_with(wanted)))
        } else if self.is_prefix {
            path.starts_with(&self.folded)
        } else {
            path == self.folded
        }
    }
}

impl FromStr for PathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let start = text.strip_suffix('*').unwrap_or(text);
        let is_prefix = start != text;
        let whole = folded(text.as_bytes());
        let fault = if !text.starts_with('/') {
            "it must start with /"
        } else if start.contains('*') {
            "a * can stand only at its end"
        } else if start.contains(['{', '}', '<', '>']) || start.contains("/:") {
            "it can't have variables: end it with * where the first one starts"
        } else if start.contains(['?', '#', ';']) || whole.contains("/../") {
            "it can't have a query, a fragment, parameters or .."
        } else {
            let folded = whole.strip_suffix("*/").filter(|_| is_prefix);
            return Ok(Self {
                written: text.into(),
                folded: folded.unwrap_or(&whole).into(),
                is_prefix,
            });
        };
        Err(format!("bad path {text:?}: {fault}"))
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_matches(pattern: &str, matching: &str, others: &str) {
        let pattern: PathPattern = pattern.parse().unwrap();
        for (paths, expected) in [(matching, true), (others, false)] {
            for path in paths.split_whitespace() {
                let matches = pattern.matches(&Readings::of(path.as_bytes()));
                assert_eq!(matches, expected, "{pattern} and {path}");
            }
        }
    }

    #[test]
    fn an_exact_path_matches_all_its_spellings() {
        assert_matches(
            "/login",
            r"/login /LOGIN /login/ //login /./login /%6cogin /%2Flogin /login/. /x/../login
              /login/x/.. /x/%2e%2e/login /../login /login;a=b /login;a%2Fb /login%3Ba /x/..;/login
              /;a/login \login /x\..\login /login#a /login#/a //host/login /login%20 /log%C4%B1n",
            "/ /logins /log /login/x /x/login /x;a/login /%256cogin /x/../other /login.. /%ff",
        );
        assert_matches("/", "/ // /. /x/..", "/x");
        assert_matches("/Café/", "/caf%C3%A9 /CAF%C3%89 /CAFÉ", "/cafe");
    }

    #[test]
    fn a_prefix_holds_for_a_server_that_resolves_less() {
        assert_matches(
            "/api/*",
            "/api /api/ /API/x/y /x/../api/y /api/../x /api/a%2F..%2F..%2Fx /api/%ff",
            "/ /apis /x/api/y /x/../apis",
        );
        assert_matches("/api*", "/api /apis /api/x /x/../apis", "/ap /x/api");
        assert_matches("/.*", "/.env /%2Egit/config", "/ /env /./env");
        assert_matches("/*", "/ /x /.. *", "");
    }

    #[test]
    fn the_path_that_the_clients_take_a_request_for_always_matches() {
        let pieces = ["/", "/", "/", "a", "B", ".", "..", "%2f", "%2e", "%61"];
        let mut random = fastrand::Rng::with_seed(14);
        for _ in 0..20_000 {
            let length = random.usize(..12);
            let path: String = (0..length)
                .map(|_| random.choice(pieces).unwrap())
                .collect();
            let normal = String::from_utf8(redis_rl::layer::normal_path(&path)).unwrap();
            assert_matches(&normal, &format!("/{path}"), "");
        }
    }

    #[test]
    fn a_pattern_that_would_not_do_what_it_seems_to_is_refused() {
        for text in [
            "", "login", "*", "/a/*/b", "/a/**", "/a?b=1", "/a/../b", "/a/{id}", "/a/:id",
        ] {
            assert!(text.parse::<PathPattern>().is_err(), "{text}");
        }
    }
}
