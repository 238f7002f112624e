//! A call in progress, its commands and their replies.

use pyo3::exceptions::PyBaseException;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt, PyList, PyTuple};
use pyo3::{IntoPyObjectExt, intern};
use rl_client_core::{self as client, Decision, Headers, Outcome, Reply, Step};

use crate::limiter::Limiter;
use crate::record::Record;
use crate::{Locked, checked, exception};

#[pyclass(frozen, module = "redis_rl._core")]
pub struct Command(pub client::Command);

#[pymethods]
impl Command {
    #[new]
    #[pyo3(signature = (*words))]
    fn new(words: Vec<Bound<'_, PyBytes>>) -> Self {
        let words = Vec::from_iter(words.iter().map(|word| word.as_bytes()));
        Self(client::Command::new(&words))
    }

    #[getter]
    fn wire(&self) -> &[u8] {
        self.0.resp()
    }

    #[getter]
    fn key(&self) -> &[u8] {
        self.0.key()
    }

    #[getter]
    fn wants_late_reply(&self) -> bool {
        self.0.wants_late_reply
    }

    #[getter]
    fn is_background(&self) -> bool {
        self.0.is_background
    }
}

/// What hiredis has read, or a `Failure`.
pub fn reply_of(reply: &Bound<'_, PyAny>) -> PyResult<Reply<'static>> {
    Ok(if let Ok(bytes) = reply.cast::<PyBytes>() {
        Reply::Bytes(bytes.as_bytes().to_vec().into())
    } else if reply.is_instance_of::<PyInt>() {
        Reply::Integer(reply.extract()?)
    } else if let Ok(items) = reply.cast::<PyList>() {
        let items = items.iter().map(|item| reply_of(&item));
        Reply::Array(items.collect::<PyResult<_>>()?)
    } else if reply.is_instance_of::<PyTuple>() {
        let holds = |name| reply.getattr(name)?.is_truthy();
        let cause = reply.get_item(1)?.to_string().into();
        match holds(intern!(reply.py(), "may_have_run"))? {
            true => Reply::Lost(cause),
            false if holds(intern!(reply.py(), "is_rejection"))? => Reply::Error(cause),
            false => Reply::NotRun(cause),
        }
    } else if reply.is_instance_of::<PyBaseException>() {
        Reply::Error(reply.to_string().into())
    } else {
        Reply::Array(Vec::new())
    })
}

pub enum Stage {
    Running(Box<client::Job>),
    /// The ban list has decided.
    Listed(Decision),
    Ended,
}

#[pyclass(frozen, module = "redis_rl._core")]
pub struct Job {
    limiter: Py<Limiter>,
    stage: Locked<Stage>,
    /// Where its decision goes, and the style of that decision's headers.
    record: Option<(Py<Record>, Headers)>,
    index: Locked<Option<usize>>,
}

impl Job {
    pub fn new(limiter: &Bound<Limiter>, job: client::Job) -> Self {
        Self {
            limiter: limiter.clone().unbind(),
            stage: Locked::new(Stage::Running(job.into())),
            record: None,
            index: Locked::default(),
        }
    }

    pub fn deciding(
        limiter: &Bound<Limiter>,
        stage: Stage,
        record: Py<Record>,
        headers: Headers,
    ) -> Self {
        Self {
            limiter: limiter.clone().unbind(),
            stage: Locked::new(stage),
            record: Some((record, headers)),
            index: Locked::default(),
        }
    }

    /// Gives whether the hit is allowed.
    fn record(&self, decision: Decision) -> bool {
        let (is_allowed, is_empty) = (decision.allowed(), decision.verdicts().is_empty());
        if let Some((record, headers)) = self.record.as_ref().filter(|_| !is_empty) {
            let index = record.get().charged.with(|it| it.add(decision, *headers));
            self.index.with(|it| *it = Some(index));
        }
        is_allowed
    }
}

#[pymethods]
impl Job {
    /// Gives a command to send, the seconds to sleep, or the outcome.
    #[pyo3(signature = (reply = None))]
    fn step(&self, py: Python<'_>, reply: Option<Bound<'_, PyAny>>) -> PyResult<Py<PyAny>> {
        let limiter = self.limiter.get();
        let (reply, now) = (reply.as_ref().map(reply_of).transpose()?, limiter.now(py)?);
        let advance = |stage: &mut Stage| match std::mem::replace(stage, Stage::Ended) {
            Stage::Running(mut job) => {
                let step = limiter.inner.with(|it| it.step(&mut job, reply, now));
                if !matches!(step, Step::Done(_)) {
                    *stage = Stage::Running(job);
                }
                step
            }
            Stage::Listed(decision) => Step::Done(Outcome::Decided(decision)),
            Stage::Ended => Step::Done(Outcome::Done(false)),
        };
        match checked(|| Ok(self.stage.with(advance)))? {
            Step::Send(command) => Command(command).into_py_any(py),
            Step::Sleep(ms) => (ms as f64 / 1000.0).into_py_any(py),
            Step::Done(Outcome::Done(is_done)) => is_done.into_py_any(py),
            Step::Done(Outcome::Decided(decision)) => self.record(decision).into_py_any(py),
            Step::Done(Outcome::GaveUp(decision, error)) => {
                self.record(decision);
                Err(exception(error))
            }
            Step::Done(Outcome::Failed(error)) => Err(exception(error)),
            Step::Done(Outcome::Usage(usage)) => {
                let row = |it: client::RuleUsage| {
                    let times = (it.reset_after_ms, it.ban_ms, it.override_ms);
                    (it.rule, it.name, it.limit, it.used, times)
                };
                (
                    usage.ban_ms,
                    Vec::from_iter(usage.rules.into_iter().map(row)),
                )
                    .into_py_any(py)
            }
        }
    }

    /// Where its decision is in the record, once it has one.
    #[getter]
    fn index(&self) -> Option<usize> {
        self.index.with(|it| *it)
    }

    /// Nobody waits for it any more. Further steps give back what a hit has taken.
    fn cancel(&self) {
        self.stage.with(|stage| {
            if let Stage::Running(job) = stage {
                job.cancel();
            }
        });
    }
}
