//! Whose quota a request draws on.

use std::fmt;
use std::sync::Arc;

use http::HeaderName;
use http::request::Parts;
use rl_client_core::guard::Path;
use rl_client_core::{Charges, Missing};

use super::request;
use crate::{Error, Identity, Rules};

type Extract = Arc<dyn Fn(&Parts) -> Option<Identity> + Send + Sync>;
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
    missing: Option<Missing>,
    condition: Option<Test>,
}

#[derive(Clone)]
enum Source {
    Address,
    Path,
    Header(Option<HeaderName>),
    Function(Extract),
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
        Self::new("user", function(find, Identity::user))
    }

    /// Any other text, as [`Identity::id`].
    pub fn id<T: ToString>(find: impl Fn(&Parts) -> Option<T> + Send + Sync + 'static) -> Self {
        Self::new("id", function(find, Identity::id))
    }

    /// Text that must not be readable in a key, as [`Identity::secret`].
    pub fn secret<T: ToString>(find: impl Fn(&Parts) -> Option<T> + Send + Sync + 'static) -> Self {
        Self::new("secret", function(find, Identity::secret))
    }

    /// What to do with a request that lacks the identity.
    pub fn missing(mut self, missing: Missing) -> Self {
        self.missing = Some(missing);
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
            missing: None,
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

    /// Adds rules to a request's charges, on the identity that this key finds.
    pub(super) fn charge(
        &self,
        rules: &Rules,
        request: &Parts,
        (address, scope): (&Identity, Option<&Arc<str>>),
        charges: &mut Charges,
    ) {
        if self.condition.as_ref().is_some_and(|test| !test(request)) {
            return;
        }
        let found = self.identify(request, address);
        for rule in rules.iter() {
            let missing = self.missing.unwrap_or(rule.get_missing());
            match &found {
                Some(identity) => charges.add(identity, rule, scope),
                None => charges.add_lacking(&self.kind, missing, address, rule, scope),
            }
        }
    }

    fn identify(&self, request: &Parts, address: &Identity) -> Option<Identity> {
        match &self.source {
            Source::Address => Some(address.clone()),
            Source::Path => {
                let path = Path::Encoded(request::path(request).as_bytes());
                Some(Identity::path(path.decoded()))
            }
            Source::Header(name) => {
                let name = name.as_ref()?;
                let value = request.headers.get(name)?.as_bytes().trim_ascii();
                (!value.is_empty()).then(|| Identity::header(name.as_str(), value))
            }
            Source::Function(find) => find(request),
        }
    }
}

fn function<T: ToString>(
    find: impl Fn(&Parts) -> Option<T> + Send + Sync + 'static,
    identity: fn(String) -> Identity,
) -> Source {
    Source::Function(Arc::new(move |request| {
        let text = find(request)?.to_string();
        (!text.is_empty()).then(|| identity(text))
    }))
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key")
            .field("kind", &self.kind)
            .field("missing", &self.missing)
            .finish_non_exhaustive()
    }
}
