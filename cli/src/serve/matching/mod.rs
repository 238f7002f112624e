//! Which requests a limit applies to.

mod host;
mod path;

use http::Method;
use http::request::Parts;

pub use host::{Host, HostPattern};
pub use path::{PathPattern, Readings};

/// A part that is `None` holds for every request.
#[derive(Clone, PartialEq)]
pub struct Condition {
    pub methods: Option<Methods>,
    pub host: Option<HostPattern>,
    pub path: Option<PathPattern>,
}

impl Condition {
    /// The request must have the extensions that [`Needs`] asks for.
    pub fn holds(&self, request: &Parts) -> bool {
        let found = &request.extensions;
        let host_matches = |it: &HostPattern| found.get().is_some_and(|host| it.matches(host));
        let path_matches = |it: &PathPattern| found.get().is_some_and(|path| it.matches(path));
        (self.methods.as_ref()).is_none_or(|methods| methods.contain(&request.method))
            && self.host.as_ref().is_none_or(host_matches)
            && self.path.as_ref().is_none_or(path_matches)
    }

    /// Whether this certainly holds for every request for which `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let covers_path =
            |it: &PathPattern| other.path.as_ref().is_some_and(|path| it.covers(path));
        (self.methods.is_none() || self.methods == other.methods)
            && (self.host.is_none() || self.host == other.host)
            && self.path.as_ref().is_none_or(covers_path)
    }

    /// Such as `POST|PUT@example.com/login`. One method and a path give the clients' scope for that
    /// route, so the two share a count.
    pub fn scope(&self) -> Option<String> {
        let methods = self.methods.as_ref().map(Methods::text);
        let host = self.host.as_ref().map(|host| format!("@{host}"));
        let path = self.path.as_ref().map(PathPattern::to_string);
        let parts = [methods, host, path].into_iter().flatten();
        parts.reduce(|scope, part| scope + &part)
    }
}

/// Sorted, and without a HEAD that GET implies.
#[derive(Clone, PartialEq)]
pub struct Methods(Vec<Method>);

impl Methods {
    pub fn parse(entries: &[String]) -> Result<Self, String> {
        let names = entries
            .iter()
            .flat_map(|entry| entry.split([',', '|', ' ']));
        let parse = |name: &str| {
            let is_word = name.bytes().all(|b| b.is_ascii_alphabetic() || b == b'-');
            let method = name.to_ascii_uppercase().parse().ok().filter(|_| is_word);
            method.ok_or_else(|| format!("bad method {name:?}: expected one like POST"))
        };
        let methods = names.filter(|name| !name.is_empty()).map(parse);
        let mut methods = methods.collect::<Result<Vec<Method>, _>>()?;
        if methods.is_empty() {
            return Err("methods is empty: leave it out to limit every method".into());
        }
        methods.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        methods.dedup();
        if methods.contains(&Method::GET) {
            methods.retain(|method| method != Method::HEAD);
        }
        Ok(Self(methods))
    }

    pub fn contain(&self, method: &Method) -> bool {
        self.0.contains(method) || (method == Method::HEAD && self.0.contains(&Method::GET))
    }

    fn text(&self) -> String {
        let names: Vec<_> = self.0.iter().map(Method::as_str).collect();
        names.join("|")
    }
}

/// The parts of a request that some condition looks at.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    pub method: bool,
    /// A [`Host`] in the extensions.
    pub host: bool,
    /// [`Readings`] in the extensions.
    pub path: bool,
}

impl Needs {
    pub fn of<'a>(conditions: impl Iterator<Item = &'a Condition>) -> Self {
        conditions.fold(Self::default(), |needs, condition| Self {
            method: needs.method || condition.methods.is_some(),
            host: needs.host || condition.host.is_some(),
            path: needs.path || condition.path.is_some(),
        })
    }
}

/// Appends the text in a letter case in which all of its spellings are the same.
fn push_folded(folded: &mut String, text: &str) {
    let start = folded.len();
    match text.is_ascii() {
        true => folded.push_str(text),
        false => folded.extend(text.to_uppercase().chars().flat_map(char::to_lowercase)),
    }
    folded[start..].make_ascii_lowercase();
}
