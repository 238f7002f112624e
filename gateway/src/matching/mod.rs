//! Which requests a limit applies to.

mod host;
mod index;
mod path;
mod readings;

use http::Method;

pub use host::{Host, HostPattern};
pub use index::Index;
pub use path::PathPattern;
pub use readings::Readings;

/// Those of HTTP and WebDAV, and PURGE, which caches have.
const KNOWN_METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS CONNECT TRACE QUERY PURGE \
    ACL BASELINE-CONTROL BIND CHECKIN CHECKOUT COPY LABEL LINK LOCK MERGE MKACTIVITY MKCALENDAR \
    MKCOL MKREDIRECTREF MKWORKSPACE MOVE ORDERPATCH PROPFIND PROPPATCH REBIND REPORT SEARCH UNBIND \
    UNCHECKOUT UNLINK UNLOCK UPDATE UPDATEREDIRECTREF VERSION-CONTROL";

/// What conditions look at in a request. It has the parts that [`Needs`] asks for.
pub struct Target {
    pub method: Method,
    pub host: Option<Host>,
    pub path: Option<Readings>,
}

/// What a request has of something that should have one value.
#[derive(Debug, PartialEq)]
pub enum Found<T> {
    Nothing,
    One(T),
    /// The gateway can't tell which of them the service will take.
    Several,
}

impl<T> Found<T> {
    pub fn among(values: impl IntoIterator<Item = T>) -> Self
    where
        T: PartialEq,
    {
        let mut values = values.into_iter();
        match values.next() {
            None => Self::Nothing,
            Some(first) if values.all(|value| value == first) => Self::One(first),
            Some(_) => Self::Several,
        }
    }

    pub fn and_then<U>(self, change: impl FnOnce(T) -> Option<U>) -> Found<U> {
        match self {
            Self::Nothing => Found::Nothing,
            Self::One(value) => change(value).map_or(Found::Nothing, Found::One),
            Self::Several => Found::Several,
        }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Found<U> {
        self.and_then(|value| Some(change(value)))
    }
}

/// A part that is `None` holds for every request.
#[derive(Clone, PartialEq)]
pub struct Condition {
    pub methods: Option<Methods>,
    pub host: Option<HostPattern>,
    pub path: Option<PathPattern>,
}

impl Condition {
    pub fn holds(&self, target: &Target) -> bool {
        let host_matches = |it: &HostPattern| target.host.iter().any(|host| it.matches(host));
        let path_matches = |it: &PathPattern| target.path.iter().any(|path| it.matches(path));
        (self.methods.as_ref()).is_none_or(|methods| methods.contain(&target.method))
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
            let mut known = KNOWN_METHODS.split(' ');
            let method = known.find(|known| known.eq_ignore_ascii_case(name));
            method.and_then(|it| it.parse().ok()).ok_or_else(|| {
                format!("bad method {name:?}: expected one like POST. Leave methods out for any")
            })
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
    pub host: bool,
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
