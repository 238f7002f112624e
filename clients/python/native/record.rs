//! What one request or call has been charged, and what its caller is told.

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyType};
use rl_client_core::guard::Client;
use rl_client_core::{self as client, Decision, Headers};

use crate::guard::{Line, lines_named};
use crate::values::{Rule, Text};
use crate::{Locked, checked};

/// A verdict's rule and its position; then `allowed`, `limit`, `remaining`, `retry_after_ms`,
/// `reset_after_ms`, its origin, and the Unix time in milliseconds from which those count.
type Row = (Rule, usize, bool, u64, u64, i64, i64, &'static str, u64);
/// The status, the body and `Retry-After`.
type Refusal = (u16, Vec<u8>, Option<u64>);
type Lines<'py> = Vec<(Bound<'py, PyAny>, Bound<'py, PyAny>)>;

#[pyclass(frozen, module = "redis_rl._core")]
#[derive(Default)]
pub struct Record {
    pub(crate) charged: Locked<client::Record>,
    /// What the guard around the application has found, for those further in.
    pub(crate) client: Locked<Option<Client>>,
    is_copy: bool,
}

impl Record {
    /// A copy may have come from a process that reaches the same Redis by another URL.
    pub(crate) fn act<R>(
        &self,
        limiter: &mut client::Limiter,
        act: impl FnOnce(&mut client::Limiter, &mut client::Record) -> R,
    ) -> R {
        self.charged.with(|record| {
            if self.is_copy {
                limiter.adopt(record);
            }
            act(limiter, record)
        })
    }

    fn read<R>(&self, index: usize, read: impl FnOnce(&Decision) -> R) -> PyResult<R> {
        (self.charged.with(|it| it.decisions().get(index).map(read)))
            .ok_or_else(|| PyIndexError::new_err("the record has no such decision"))
    }
}

#[pymethods]
impl Record {
    #[new]
    #[pyo3(signature = (saved = None))]
    fn new(saved: Option<&[u8]>) -> PyResult<Self> {
        let charged = checked(|| saved.map(client::Record::from_bytes).transpose())?;
        Ok(Self {
            charged: Locked::new(charged.unwrap_or_default()),
            is_copy: saved.is_some(),
            ..Self::default()
        })
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> (Bound<'py, PyType>, (Vec<u8>,)) {
        let saved = this.get().charged.with(|it| it.to_bytes());
        (this.get_type(), (saved,))
    }

    /// Also gives the index of the tightest, and whether the decision is degraded.
    fn verdicts(&self, index: usize) -> PyResult<(Vec<Row>, usize, bool)> {
        let wait = |ms: Option<u64>| ms.map_or(-1, |ms| ms as i64);
        let row = |verdict: &client::Verdict| {
            let figures = verdict.figures;
            (
                Rule(verdict.rule().clone()),
                verdict.charge.position(),
                figures.allowed,
                figures.limit,
                figures.remaining,
                wait(figures.retry_after_ms),
                wait(figures.reset_after_ms),
                verdict.origin.as_str(),
                figures.at_ms,
            )
        };
        self.read(index, |it| {
            let rows = it.verdicts().iter().map(row).collect();
            (rows, it.tightest_index().unwrap_or(0), it.degraded())
        })
    }

    /// Takes a copy of another record's decision, so that the headers may show it.
    fn show(&self, other: &Self, index: usize, headers: Text) -> PyResult<()> {
        let (decision, headers) = (
            other.read(index, Clone::clone)?,
            checked(|| headers.0.parse())?,
        );
        self.charged.with(|it| it.add(decision, headers));
        Ok(())
    }

    fn is_news(&self, index: usize) -> PyResult<bool> {
        self.read(index, Decision::is_news)
    }

    fn refusal(&self, index: usize) -> PyResult<Option<Refusal>> {
        let parts = |it: client::Refusal| (it.status, it.body().into_bytes(), it.retry_after);
        self.read(index, |decision| decision.refusal().map(parts))
    }

    #[getter]
    fn renewal_ms(&self) -> Option<u64> {
        self.charged.with(|it| it.renewal_ms())
    }

    /// The names, in lower case, to remove from the application's `lines`; and the lines to add.
    fn headers<'py>(
        &self,
        lines: &Bound<'py, PyAny>,
        as_bytes: bool,
    ) -> PyResult<(Vec<Bound<'py, PyAny>>, Lines<'py>)> {
        let own = lines_named(lines, &Headers::NAMES)?;
        let own = Vec::from_iter(own.iter().map(Line::parts));
        let change = checked(|| Ok(self.charged.with(|it| it.headers(&own))))?;
        let word = |text: &str| match as_bytes {
            true => PyBytes::new(lines.py(), text.as_bytes()).into_any(),
            false => PyString::new(lines.py(), text).into_any(),
        };
        let is_own = |name: &&&str| {
            own.iter()
                .any(|it| it.0.eq_ignore_ascii_case(name.as_bytes()))
        };
        let stale = change.names.iter().filter(is_own).map(|name| word(name));
        let ours = change.lines.iter().map(|(name, it)| (word(name), word(it)));
        Ok((stale.collect(), ours.collect()))
    }
}
