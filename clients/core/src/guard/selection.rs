//! The requests that a guard leaves alone, by their path or their method.

use super::Path;
use crate::{Error, Result, setting};

/// Paths that are never limited.
#[derive(Clone, Debug, Default)]
pub struct Exempt(Vec<String>);

impl Exempt {
    /// Adds a path, or a prefix that ends in `*`.
    pub fn add(&mut self, path: &str) -> Result<()> {
        let path = path.trim();
        if !path.starts_with('/') || path.strip_suffix('*').unwrap_or(path).contains('*') {
            let expected = "paths that start with / and may end in *";
            return Err(Error::bad("exempt", path, expected));
        }
        self.0.push(path.into());
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, path: Path) -> bool {
        // A service that resolves `/static/../login` must not serve it uncounted.
        let climbs = || {
            let decoded = path.decoded();
            let mut segments = decoded.split(|byte| b"/\\".contains(byte));
            segments.any(|segment| segment.starts_with(b".."))
        };
        self.0.iter().any(|exempt| match exempt.strip_suffix('*') {
            Some(prefix) => path.as_given().starts_with(prefix.as_bytes()) && !climbs(),
            None => path.as_given() == exempt.as_bytes(),
        })
    }
}

/// The only methods that are limited, or all if none was given.
#[derive(Clone, Debug, Default)]
pub(super) struct Methods(Vec<String>);

impl Methods {
    pub fn add(&mut self, text: &str) -> Result<()> {
        let is_method = |name: &str| {
            let is_word = name
                .bytes()
                .all(|it| it.is_ascii_alphabetic() || it == b'-');
            // These would limit nothing, in silence.
            is_word && !["ANY", "ALL"].contains(&name)
        };
        let upper = text.to_ascii_uppercase();
        let names: Vec<_> = setting::items(&upper).collect();
        if names.is_empty() || !names.iter().all(|name| is_method(name)) {
            return Err(Error::bad(
                "methods",
                text,
                "some HTTP methods, such as POST",
            ));
        }
        let head = names.contains(&"GET").then_some("HEAD");
        self.0
            .extend(names.into_iter().chain(head).map(String::from));
        Ok(())
    }

    pub fn contains(&self, method: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|it| it.eq_ignore_ascii_case(method))
    }
}
