//! Whose quota a request draws on.

use std::fmt;
use std::sync::Arc;

use http::HeaderName;
use http::request::Parts;

use super::request;
use crate::{Error, Identity};

type Extract = Arc<dyn Fn(&Parts) -> Option<String> + Send + Sync>;
pub(super) type Test = Arc<dyn Fn(&Parts) -> bool + Send + Sync>;

/// Takes a rule's identity from the request.
///
/// ```
/// use redis_rl::layer::{Key, Missing};
///
/// #[derive(Clone)]
/// struct Account(u64); // put in the extensions by an outer authentication layer
///
/// let by_account = Key::user(|request| Some(request.extensions.get::<Account>()?.0));
/// let by_api_key = Key::header("X-API-Key").missing(Missing::Deny);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Key {
    source: Source,
    /// The identity's kind.
    kind: String,
    missing: Missing,
    condition: Option<Test>,
}

#[derive(Clone)]
enum Source {
    Address,
    Path,
    Header(Option<HeaderName>),
    Plain(Extract),
    Secret(Extract),
}

/// What a rule does with a request that lacks its identity, or has an empty one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Missing {
    /// Limits it by its client address, so that one anonymous caller can't use up everyone's quota.
    #[default]
    Address,
    /// Limits all such requests by one quota.
    Shared,
    /// Leaves the rule out.
    Skip,
    /// Refuses the request.
    Deny,
}

impl Key {
    /// The client address.
    pub fn ip() -> Self {
        Self::new("ip", Source::Address)
    }

    /// The path, however it is spelt: one quota for each, shared by all callers.
    pub fn path() -> Self {
        Self::new("path", Source::Path)
    }

    /// The first value of a header, hashed. Callers can invent values, so authenticate first or
    /// add a rule by address.
    pub fn header(name: &str) -> Self {
        let name = name.trim().to_ascii_lowercase();
        Self::new(&format!("header.{name}"), Source::Header(name.parse().ok()))
    }

    /// The user's id, as [`Identity::user`].
    pub fn user<T: ToString>(find: impl Fn(&Parts) -> Option<T> + Send + Sync + 'static) -> Self {
        Self::new("user", Source::Plain(as_text(find)))
    }

    /// Any other text, as [`Identity::id`].
    pub fn id<T: ToString>(find: impl Fn(&Parts) -> Option<T> + Send + Sync + 'static) -> Self {
        Self::new("id", Source::Plain(as_text(find)))
    }

    /// Text that must not be readable in a key, as [`Identity::secret`].
    pub fn secret<T: ToString>(find: impl Fn(&Parts) -> Option<T> + Send + Sync + 'static) -> Self {
        Self::new("secret", Source::Secret(as_text(find)))
    }

    /// What to do with a request that lacks the identity.
    pub fn missing(mut self, missing: Missing) -> Self {
        self.missing = missing;
        self
    }

    /// Leaves this key's rules out for requests that fail the test.
    pub fn when(mut self, test: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.condition = Some(Arc::new(test));
        self
    }

    fn new(kind: &str, source: Source) -> Self {
        Self {
            source,
            kind: kind.into(),
            missing: Missing::default(),
            condition: None,
        }
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        match (&self.source, self.kind.strip_prefix("header.")) {
            (Source::Header(None), Some(name)) => {
                Err(Error::Invalid(format!("bad header name {name:?}")))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn identify(&self, request: &Parts, address: &Identity) -> Identified {
        if self.condition.as_ref().is_some_and(|test| !test(request)) {
            return Identified::Skip;
        }
        let kind = self.kind.as_str();
        let text = |find: &Extract| find(request).filter(|text| !text.is_empty());
        let found = match &self.source {
            Source::Address => return Identified::ByAddress,
            Source::Path => Some(Identity::path(request::decoded_path(request))),
            Source::Header(name) => name
                .as_ref()
                .and_then(|name| request.headers.get(name))
                .filter(|value| !value.as_bytes().trim_ascii().is_empty())
                .map(|value| Identity::of_header(kind, value.as_bytes())),
            Source::Plain(find) => text(find).map(|text| Identity::new(kind, text.as_bytes())),
            Source::Secret(find) => text(find).map(Identity::secret),
        };
        let anonymous = |value: &str| Identity::new(&format!("no-{kind}"), value.as_bytes());
        match (found, self.missing) {
            (Some(identity), _) => Identified::As(identity),
            (None, Missing::Address) => Identified::As(anonymous(&address.as_str()["ip:".len()..])),
            (None, Missing::Shared) => Identified::As(anonymous("")),
            (None, Missing::Skip) => Identified::Skip,
            (None, Missing::Deny) => Identified::Deny,
        }
    }
}

pub(super) enum Identified {
    ByAddress,
    As(Identity),
    Skip,
    Deny,
}

fn as_text<T: ToString>(find: impl Fn(&Parts) -> Option<T> + Send + Sync + 'static) -> Extract {
    Arc::new(move |request| find(request).map(|value| value.to_string()))
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key")
            .field("kind", &self.kind)
            .field("missing", &self.missing)
            .finish_non_exhaustive()
    }
}
