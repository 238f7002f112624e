//! Why a call is refused. A denial is a decision, never an error.

use std::fmt;

pub type Result<T> = std::result::Result<T, Error>;

/// Boxed, so that results on the path of every hit stay small.
#[derive(Clone, Debug, PartialEq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq)]
struct Details {
    code: &'static str,
    cause: String,
}

impl Error {
    #[cold]
    pub fn invalid(cause: impl fmt::Display) -> Self {
        Self::new("ERR", &cause)
    }

    #[cold]
    pub fn wrong_type(cause: impl fmt::Display) -> Self {
        Self::new("WRONGTYPE", &cause)
    }

    /// In the server's own words, which clients match on.
    #[cold]
    pub(crate) fn out_of_memory() -> Self {
        Self::new(
            "OOM",
            &"command not allowed when used memory > 'maxmemory'.",
        )
    }

    fn new(code: &'static str, cause: &dyn fmt::Display) -> Self {
        let cause = cause.to_string();
        Self(Box::new(Details { code, cause }))
    }

    /// `ERR`, `WRONGTYPE` or `OOM`.
    pub fn code(&self) -> &'static str {
        self.0.code
    }

    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// Says which rule of several is at fault, given its index from 0.
    #[cold]
    pub(crate) fn in_rule(mut self, index: usize) -> Self {
        self.0.cause += &format!(" (rule {})", index + 1);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0.code, self.0.cause)
    }
}

impl std::error::Error for Error {}

/// A caller's bytes, cut short and escaped so that they cannot end the error's line.
pub(crate) fn quoted(text: impl AsRef<[u8]>, longest: usize) -> String {
    let text = text.as_ref();
    format!("'{}'", text[..text.len().min(longest)].escape_ascii())
}
