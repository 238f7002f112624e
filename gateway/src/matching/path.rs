//! A limit's path, which matches under every reading of a request's.

use std::fmt;
use std::str::FromStr;

use super::Found;
use super::readings::{Readings, climbs, folded, segments};

/// A path, or the start of one and a `*`. A segment may be a parameter, like `{id}`.
#[derive(Clone, PartialEq)]
pub struct PathPattern {
    written: String,
    pub(super) segments: Vec<Segment>,
    /// For a pattern that ends in `*`, what stands between that and the last slash.
    pub(super) start: Option<String>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Segment {
    Fixed(String),
    Parameter(String),
}

impl Segment {
    fn fits(&self, segment: &str) -> bool {
        match self {
            Self::Fixed(fixed) => fixed == segment,
            Self::Parameter(_) => true,
        }
    }
}

impl PathPattern {
    pub fn matches(&self, path: &Readings) -> bool {
        path.usual().any(|reading| self.fits(reading)) || self.fitting_unsplit(path).is_some()
    }

    /// Where a parameter is among the segments. Its name is in lower case.
    pub fn position_of(&self, name: &str) -> Option<usize> {
        let is_it = |it: &Segment| matches!(it, Segment::Parameter(own) if own == name);
        self.segments.iter().position(is_it)
    }

    /// The value of a parameter: decoded, and in lower case.
    pub fn parameter(&self, name: &str, path: &Readings) -> Found<String> {
        let Some(position) = self.position_of(name) else {
            return Found::Nothing;
        };
        let fitting = path.usual().filter(|reading| self.fits(reading));
        let found = Found::among(fitting.flat_map(|reading| self.values(position, reading)));
        match (found, self.fitting_unsplit(path)) {
            (Found::Nothing, Some(reading)) => Found::among(self.values(position, reading)),
            (found, _) => found,
        }
        .map(|value| value.replace('\\', "/"))
    }

    /// Whether this matches every path that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let mut others = other.segments.iter();
        let covers_next = |own: &Segment| match others.next() {
            Some(Segment::Fixed(other)) => own.fits(other),
            Some(Segment::Parameter(_)) => matches!(own, Segment::Parameter(_)),
            None => false,
        };
        self.segments.iter().all(covers_next)
            && match (&self.start, others.next(), &other.start) {
                (None, next, other_start) => next.is_none() && other_start.is_none(),
                (Some(start), Some(Segment::Fixed(next)), _) | (Some(start), None, Some(next)) => {
                    next.starts_with(start)
                }
                (Some(start), ..) => start.is_empty(),
            }
    }

    /// Only a parameter can hold an encoded slash.
    fn fitting_unsplit<'a>(&self, path: &'a Readings) -> Option<&'a str> {
        let is_parameter = |it: &Segment| matches!(it, Segment::Parameter(_));
        (path.unsplit()).filter(|it| self.segments.iter().any(is_parameter) && self.fits(it))
    }

    fn fits(&self, reading: &str) -> bool {
        let mut given = segments(reading);
        if climbs(reading) {
            // A server may resolve every `..`, none, or only those that were not encoded. So it is
            // enough that the path has the pattern's segments in their order.
            let start = self.start.as_deref().unwrap_or_default();
            return (self.segments.iter()).all(|wanted| given.any(|it| wanted.fits(it)))
                && (start.is_empty() || given.any(|it| it.starts_with(start)));
        }
        (self.segments.iter()).all(|wanted| given.next().is_some_and(|it| wanted.fits(it)))
            && match (&self.start, given.next()) {
                (Some(start), next) => next.unwrap_or_default().starts_with(start),
                (None, next) => next.is_none(),
            }
    }

    /// The segments that may stand at that position, in a reading that fits.
    fn values<'a>(&self, position: usize, reading: &'a str) -> impl Iterator<Item = &'a str> {
        let mut given = segments(reading);
        for wanted in &self.segments[..position] {
            given.find(|it| wanted.fits(it));
        }
        let mut count = 1;
        if climbs(reading) {
            for wanted in self.segments[position + 1..].iter().rev() {
                given.rfind(|it| wanted.fits(it));
            }
            count = usize::MAX;
        }
        given.take(count).filter(|value| *value != "..")
    }
}

impl FromStr for PathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = |fault| format!("bad path {text:?}: {fault}");
        let mut whole = folded(text.as_bytes());
        fault_of(text, &whole).map_or(Ok(()), |fault| Err(bad(fault)))?;
        let start = text.ends_with('*').then(|| {
            whole.truncate(whole.len() - "*/".len());
            whole.split_off(whole.rfind('/').map_or(0, |slash| slash + 1))
        });
        let mut pattern = Self {
            written: text.into(),
            segments: Vec::new(),
            start,
        };
        for segment in segments(&whole) {
            pattern.segments.push(match parameter_name(segment) {
                Some(name) if pattern.position_of(name).is_some() => {
                    return Err(bad("two parameters have the same name"));
                }
                Some(name) => Segment::Parameter(name.into()),
                None => Segment::Fixed(segment.into()),
            });
        }
        Ok(pattern)
    }
}

/// Finds what would make a path match nothing, or not what it seems to.
fn fault_of(text: &str, folded: &str) -> Option<&'static str> {
    let start = text.strip_suffix('*').unwrap_or(text);
    let is_bad_parameter = |segment: &str| {
        segment.starts_with(':')
            || segment.contains(['{', '}', '<', '>']) && parameter_name(segment).is_none()
    };
    Some(
        if text.contains(['[', ']', '|', '^', '\\'])
            || [".*", ".+", "(?"].iter().any(|it| text.contains(it))
            || text.ends_with('$')
        {
            "it is no regular expression: write {name} for one segment, and end it in * for any \
             rest. Percent-encode a character that is meant as it is, as in /%2E*"
        } else if !text.starts_with('/') {
            "it must start with /"
        } else if text.contains(",/") || text.contains(" /") {
            "a limit has one path. Limits share a count if their rule has the same name"
        } else if text.split('/').any(is_bad_parameter) {
            "a parameter is a whole segment, written like {id}"
        } else if start.contains('*') {
            "a * can stand only at its end: write {name} for one segment"
        } else if start.contains(['?', '#', ';'])
            || start.to_lowercase().contains("%3b")
            || climbs(folded)
        {
            "it can't have a query, a fragment, a ; or .."
        } else {
            return None;
        },
    )
}

fn parameter_name(segment: &str) -> Option<&str> {
    let name = segment.strip_prefix('{')?.strip_suffix('}')?;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    (!name.is_empty() && name.chars().all(is_allowed)).then_some(name)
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
        assert_matches("/%2E*", "/.env /%2Egit/config", "/ /env /./env");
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
            let decoded: Vec<_> = percent_encoding::percent_decode_str(&path).collect();
            let normal = String::from_utf8(rl_client_core::resolve_path(&decoded)).unwrap();
            assert_matches(&normal, &format!("/{path}"), "");
        }
    }

    #[test]
    fn a_parameter_is_one_segment_with_one_value_under_every_spelling() {
        let pattern: PathPattern = "/users/{Id}/export".parse().unwrap();
        let value = |path: &str| pattern.parameter("id", &Readings::of(path.as_bytes()));
        for path in
            r"/users/ada/export /USERS/Ada/export/ //users//%61da/./export /users/ada;v=1/export
            \users\ada\export /users%2Fada%2Fexport /x/../users/ada/export /users/ada/export#x
            /users/ada/../ada/export //host/users/ada/export /users/ada%20/export"
                .split_whitespace()
        {
            assert_eq!(value(path), Found::One("ada".into()), "{path}");
        }
        assert_eq!(value("/users/a%2Fb/export"), Found::One("a/b".into()));
        assert_eq!(value("/users/bob/../ada/export"), Found::Several);
        assert_matches(
            "/users/{id}/export",
            "/users/a%2Fb/export /users/a\\b/export /users/;a/export",
            "/users/export /users/a/b/export /users/a /users/a/export/b",
        );
        assert_matches("/u/{id}/*", "/u/1 /u/1/a/b", "/u /u/");
    }

    #[test]
    fn a_pattern_that_would_not_do_what_it_seems_to_is_refused() {
        let texts = r"login * /a/*/b /a/** /a?b=1 /a/../b /a/:id /a/<id> /a/{id}.json /a/{id}* /a/{}
            /{a}/{A} /a/{*rest} /users/[0-9]+/export /v/.* /v/.+ ^/a /a$ /(a|b) /a/\d+ /a,/b /a%3B*";
        for text in texts.split_whitespace().chain(["", "/a /b"]) {
            assert!(text.parse::<PathPattern>().is_err(), "{text}");
        }
        assert_matches("/$batch/Users(1)/c++/a:b", "/$batch/users(1)/c++/a:b", "");
    }
}
