//! The calls on a limiter, each of which makes a job.

use std::time::Instant;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{IntoPyObjectExt, intern};
use rl_client_core::{
    self as client, Charges, Costs, Error, Headers, Level, Now, Reply, Settings, Via, setting,
};

use crate::guard::{Visit, identities};
use crate::job::{Command, Job, Stage, reply_of};
use crate::record::Record;
use crate::values::{Given, Rule, Text, Who, unix_ms, values};
use crate::{Locked, checked};

#[pyclass(frozen, module = "redis_rl._core")]
pub struct Limiter {
    pub(crate) inner: Locked<client::Limiter>,
    /// An object whose `time()` is the wall clock. Tests replace that function in the `time` module.
    clock: Py<PyAny>,
    began: Instant,
}

type This<'a, 'py> = &'a Bound<'py, Limiter>;

impl Limiter {
    pub fn now(&self, py: Python<'_>) -> PyResult<Now> {
        let seconds = self.clock.bind(py).call_method0(intern!(py, "time"))?;
        Ok(Now {
            unix_ms: unix_ms(seconds.extract()?),
            steady_ms: self.began.elapsed().as_millis() as u64,
        })
    }
}

fn job(
    this: This,
    make: impl FnOnce(&mut client::Limiter) -> Result<client::Job, Error>,
) -> PyResult<Job> {
    checked(|| this.get().inner.with(make)).map(|job| Job::new(this, job))
}

/// A job that decides a request, unless the ban list does. `None` if no rule applies.
fn admission(
    this: This,
    record: Py<Record>,
    (visit, headers): (Option<&Visit>, Headers),
    charges: impl FnOnce(Now) -> Result<Charges, Error>,
) -> PyResult<Option<Job>> {
    let now = this.get().now(this.py())?;
    let stage = checked(|| {
        this.get().inner.with(|limiter| {
            if let Some(refusal) = visit.and_then(|it| limiter.listed(&it.inner, now)) {
                return Ok(Some(Stage::Listed(refusal)));
            }
            let charges = Some(charges(now)?).filter(|it| !it.is_empty());
            let admit = |charges| record.get().charged.with(|it| limiter.admit(it, charges));
            Ok(charges.map(|it| Stage::Running(admit(it).into())))
        })
    })?;
    Ok(stage.map(|stage| Job::deciding(this, stage, record, headers)))
}

#[pymethods]
impl Limiter {
    #[new]
    fn new(
        location: Option<Text>,
        prefix: Text,
        on_error: Text,
        max_keys: Option<usize>,
        seed: u64,
        clock: Py<PyAny>,
    ) -> PyResult<Self> {
        let inner = checked(|| {
            client::Limiter::new(Settings {
                location: location.map(|it| it.0),
                prefix: prefix.0,
                on_error: on_error.0.parse()?,
                memory_bytes: max_keys
                    .map_or(Settings::default().memory_bytes, Settings::bytes_for),
                seed,
            })
        })?;
        let (inner, began) = (Locked::new(inner), Instant::now());
        Ok(Self {
            inner,
            clock,
            began,
        })
    }

    /// `verb` is `hit`, `peek`, `charge` or `wait`.
    #[pyo3(signature = (verb, record, rules, route, given, timeout = None))]
    fn judge(
        this: This,
        verb: &str,
        record: Py<Record>,
        rules: Vec<(Who, Rule)>,
        route: Option<Text>,
        given: Option<Vec<Given>>,
        timeout: Option<f64>,
    ) -> PyResult<Job> {
        let rules = Vec::from_iter(rules.into_iter().map(|(who, rule)| (who.0, rule.0)));
        let (values, now) = (values(given), this.get().now(this.py())?);
        let job = checked(|| {
            let route = route.as_ref().map(Text::as_ref);
            let charges = Charges::direct(&rules, route, &values, now.unix_ms)?;
            Ok(this.get().inner.with(|limiter| match verb {
                "hit" => limiter.hit(charges),
                "peek" => limiter.peek(charges),
                "charge" => limiter.charge(charges),
                _ => limiter.wait(charges, timeout.map(unix_ms)),
            }))
        })?;
        let stage = Stage::Running(job.into());
        Ok(Job::deciding(this, stage, record, Headers::XRateLimit))
    }

    /// Only looks at the ban list.
    fn screen(this: This, record: Py<Record>, visit: &Visit) -> PyResult<Option<Job>> {
        let headers = visit.guard.get().inner.headers();
        admission(this, record, (Some(visit), headers), |_| {
            Ok(Charges::default())
        })
    }

    #[pyo3(signature = (record, visit, route, found = None, given = None))]
    fn admit(
        this: This,
        record: Py<Record>,
        visit: &Visit,
        route: Option<&str>,
        found: Option<Vec<Option<Who>>>,
        given: Option<Vec<Given>>,
    ) -> PyResult<Option<Job>> {
        let (found, values) = (identities(found), values(given));
        let headers = visit.guard.get().inner.headers();
        admission(this, record, (Some(visit), headers), |now| {
            visit.as_request(|guard, request| match visit.inner.meets_rules() {
                true => guard.charges(request, &visit.inner, route, &found, &values, now.unix_ms),
                false => Ok(Charges::default()),
            })
        })
    }

    /// A hit whose plain logs have keys of their own. Each rule has its identity, unless the
    /// request lacks it, and its limit.
    fn admit_to_logs(
        this: This,
        record: Py<Record>,
        rules: Vec<(Option<Who>, Rule, u64)>,
    ) -> PyResult<Option<Job>> {
        admission(this, record, (None, Headers::XRateLimit), |_| {
            let mut charges = Charges::default();
            for (who, Rule(rule), limit) in rules {
                let rule = if rule.get_limit() == limit {
                    rule
                } else {
                    rule.limit(limit)
                };
                match who {
                    Some(who) => charges.add_via(&who.0, &rule, Via::log_if_plain(&rule)),
                    None => charges.refuse_as_missing(&rule),
                }
            }
            Ok(charges)
        })
    }

    /// A hit on the two counters of the visit's address.
    fn admit_to_counters(
        this: This,
        record: Py<Record>,
        visit: &Visit,
        rule: Rule,
        prefix: Text,
        is_cluster: bool,
    ) -> PyResult<Option<Job>> {
        admission(this, record, (Some(visit), Headers::XRateLimit), |_| {
            let (address, mut charges) = (&visit.inner.client.identity, Charges::default());
            charges.add_via(address, &rule.0, Via::slide(&prefix.0, address, is_cluster));
            Ok(charges)
        })
    }

    /// `cost` is one number for the decision at `index`, or a `dict` by the names of rules.
    fn settle(this: This, record: &Record, index: usize, cost: Bound<PyAny>) -> PyResult<Job> {
        let count = |cost: Text| checked(|| setting::count("cost", &cost.0));
        let named = |(name, cost): (Bound<PyAny>, Bound<PyAny>)| -> PyResult<_> {
            Ok((name.extract::<Text>()?.0, count(cost.extract()?)?))
        };
        let costs = match cost.cast::<PyDict>() {
            Ok(costs) => Costs::Named(costs.iter().map(named).collect::<PyResult<_>>()?),
            Err(_) => Costs::EveryOf(index, count(cost.extract()?)?),
        };
        job(this, |it| {
            record.act(it, |it, record| it.settle(record, &costs))
        })
    }

    /// `verb` is `refund`, `release`, `renew`, `take_back`, or `give_back` for those who agree.
    #[pyo3(signature = (verb, record, agreeing = Vec::new()))]
    fn follow_up(this: This, verb: &str, record: &Record, agreeing: Vec<usize>) -> PyResult<Job> {
        job(this, |limiter| {
            Ok(record.act(limiter, |limiter, record| match verb {
                "refund" => limiter.refund(record),
                "release" => limiter.release(record),
                "renew" => limiter.renew(record),
                "take_back" => limiter.take_back(record),
                _ => limiter.give_back(record, &agreeing),
            }))
        })
    }

    fn usage(this: This, who: Who) -> PyResult<Job> {
        job(this, |it| Ok(it.usage(&who.0)))
    }

    fn override_limit(
        this: This,
        who: Who,
        rule: Rule,
        route: Option<Text>,
        limit: u64,
        seconds: Text,
    ) -> PyResult<Job> {
        let route = route.as_ref().map(Text::as_ref);
        job(this, |it| {
            it.override_limit(&who.0, &rule.0, route, limit, seconds.0.parse()?)
        })
    }

    fn ban(this: This, who: Who, seconds: Text, only_longer: bool) -> PyResult<Job> {
        let ms = checked(|| setting::duration_ms("seconds", &seconds.0, 0))?;
        job(this, |it| it.ban(&who.0, ms, only_longer))
    }

    fn reset(this: This, who: Who, rules: Vec<Rule>, route: Option<Text>) -> PyResult<Job> {
        let rules = Vec::from_iter(rules.into_iter().map(|rule| rule.0));
        job(this, |it| {
            it.reset(&who.0, &rules, route.as_ref().map(Text::as_ref))
        })
    }

    fn close(this: This) -> PyResult<Job> {
        job(this, |it| Ok(it.close()))
    }

    /// A background job that is due, or else a line to log with whether it is an error.
    fn chore(this: This) -> PyResult<Option<Py<PyAny>>> {
        let steady_ms = this.get().began.elapsed().as_millis() as u64;
        let now = Now {
            steady_ms,
            unix_ms: 0,
        };
        let (job, notices) = this.get().inner.with(|it| match it.background(now) {
            Some(job) => (Some(job), Vec::new()),
            None => (None, it.notices()),
        });
        let line = |it: client::Notice| (it.level == Level::Error, it.text.replace('`', ""));
        match job {
            Some(job) => Job::new(this, job).into_py_any(this.py()).map(Some),
            None if notices.is_empty() => Ok(None),
            None => Vec::from_iter(notices.into_iter().map(line))
                .into_py_any(this.py())
                .map(Some),
        }
    }

    fn late(&self, command: &Command, reply: &Bound<'_, PyAny>) -> PyResult<()> {
        let reply = reply_of(reply)?;
        checked(|| {
            self.inner.with(|it| it.late(&command.0, &reply));
            Ok(())
        })
    }

    fn set_cluster(&self) {
        self.inner.with(|it| it.set_cluster(true));
    }

    fn forked(&self, seed: u64) {
        self.inner.with(|it| it.forked(seed));
    }

    /// Runs a command whose reply is a count, on `memory://`.
    fn count_in_memory(&self, py: Python<'_>, command: &Command) -> PyResult<i64> {
        let now = self.now(py)?;
        checked(|| {
            match self
                .inner
                .with(|it| it.call_memory(&command.0, now.unix_ms))
            {
                Reply::Integer(count) => Ok(count),
                other => Err(Error::Invalid(other.failure().unwrap_or_default().into())),
            }
        })
    }

    #[getter]
    fn key_count(&self) -> usize {
        self.inner.with(|it| it.memory().len())
    }

    fn drop_expired(&self, py: Python<'_>) -> PyResult<()> {
        let now = self.now(py)?;
        self.inner.with(|it| it.drop_expired(now.unix_ms));
        Ok(())
    }

    fn clear_memory(&self) {
        self.inner.with(client::Limiter::clear_memory);
    }
}
