//! Why a call is refused. A denial is a decision, never an error.

use std::fmt;

pub type Result<T> = std::result::Result<T, Error>;

/// Boxed, so that results on the path of every hit stay small.
#[derive(Debug, PartialEq)]
pub struct Error(Box<Details>);

#[derive(Debug, PartialEq)]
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

    fn new(code: &'static str, cause: &dyn fmt::Display) -> Self {
        let cause = cause.to_string();
        Self(Box::new(Details { code, cause }))
    }

    /// Says which rule of several is at fault, given its index from 0.
    #[cold]
    pub fn in_rule(mut self, index: usize) -> Self {
        self.0.cause += &format!(" (rule {})", index + 1);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0.code, self.0.cause)
    }
}
