//! `redis_rl._core`: `rl-client-core`, as Python calls it. `_core.pyi` has the types.
//!
//! No Python code runs while a lock is held, not even a finalizer that an allocation sets off. So
//! the GIL is never given up under a lock, and no thread or forked child ever waits for one.

mod guard;
mod job;
mod limiter;
mod record;
mod values;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use rl_client_core::Error;

pyo3::import_exception!(redis_rl._errors, LimiterError);
pyo3::import_exception!(redis_rl._errors, NeverFitsError);
pyo3::import_exception!(redis_rl._errors, WaitTimeoutError);

#[pymodule(gil_used = true)]
mod _core {
    #[pymodule_export]
    use crate::{
        guard::{Guard, Visit},
        job::{Command, Job},
        limiter::Limiter,
        record::Record,
        values::{
            Rule, count, header_name, identity, lacking, milliseconds, read_url, route_scope,
            rules, switch,
        },
    };

    #[pymodule_export]
    const MAX_RULES: usize = rl_client_core::rule::MAX_RULES;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

#[derive(Default)]
struct Locked<T>(Mutex<T>);

impl<T> Locked<T> {
    fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// `work` must not touch Python.
    fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Turns an error or a panic into an ordinary exception. PyO3's own would pass `except Exception`.
fn checked<R>(work: impl FnOnce() -> Result<R, Error>) -> PyResult<R> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(exception),
        Err(_) => Err(PyRuntimeError::new_err(
            "the rate limiter has met a bug of its own, which standard error describes",
        )),
    }
}

fn exception(error: Error) -> PyErr {
    let text = error.to_string().replace('`', "");
    match error {
        Error::Invalid(_) => PyValueError::new_err(text),
        Error::Store(_) => LimiterError::new_err(text),
        Error::TimedOut(_) => WaitTimeoutError::new_err(text),
        Error::NeverFits(_) => NeverFitsError::new_err(text),
    }
}
