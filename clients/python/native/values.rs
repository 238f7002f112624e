//! Rules, identities, settings and URLs.

use std::convert::Infallible;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};
use rl_client_core::rule::names;
use rl_client_core::url::{Host, Login, Servers, StoreUrl};
use rl_client_core::{self as client, Error, Identity, Missing, Setting, Target, setting};

use crate::checked;

/// Any object, as `str` writes it. A lone surrogate is replaced.
pub struct Text(pub String);

impl FromPyObject<'_, '_> for Text {
    type Error = Infallible;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> Result<Self, Infallible> {
        let text = object.str().map(|it| it.to_string_lossy().into_owned());
        Ok(Self(text.unwrap_or_else(|_| "unprintable".into())))
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// An `Identity`, which is text.
pub struct Who(pub Identity);

impl FromPyObject<'_, '_> for Who {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let text = object.cast::<PyString>()?;
        let text = text.to_str()?;
        checked(|| Identity::from_text(text).map(Self))
    }
}

/// A setting's name; its rule's position or name, or `None` for all rules; and its value.
pub type Given<'py> = (Text, Option<Bound<'py, PyAny>>, Text);

pub fn values(given: Option<Vec<Given>>) -> Vec<client::Value> {
    let value = |(setting, target, text): Given| client::Value {
        setting: match &*setting.0 {
            "cost" => Setting::Cost,
            "limit" => Setting::Limit,
            _ => Setting::PeriodEnd,
        },
        target: target.map_or(Target::All, |it| match it.cast::<PyString>() {
            Ok(name) => Target::Name(name.to_string_lossy().into()),
            Err(_) => Target::Position(it.extract().unwrap_or(usize::MAX)),
        }),
        text: text.0,
    };
    given.into_iter().flatten().map(value).collect()
}

#[pyclass(frozen, from_py_object, module = "redis_rl._core")]
#[derive(Clone)]
pub struct Rule(pub client::Rule);

#[pymethods]
impl Rule {
    /// Its text, name, label, algorithm, limit, window in milliseconds, whether it is a shadow, and
    /// what it does without an identity.
    fn describe(&self) -> (String, Option<&str>, &str, &str, u64, u128, bool, &str) {
        let rule = &self.0;
        let missing = match rule.get_missing() {
            Missing::Address => "address",
            Missing::Shared => "shared",
            Missing::Skip => "skip",
            Missing::Deny => "deny",
        };
        (
            rule.text(),
            rule.written_name(),
            rule.label(),
            rule.get_algorithm().map_or("concurrent", |it| it.name()),
            rule.get_limit(),
            Duration::as_millis(&rule.rate().window()),
            rule.is_shadow(),
            missing,
        )
    }
}

#[pyfunction]
pub fn rules(policy: Text, options: Vec<(Text, Text)>, now: f64) -> PyResult<Vec<Rule>> {
    let rules = checked(|| client::Rules::with_options(&policy.0, &options, unix_ms(now)))?;
    Ok(rules.iter().cloned().map(Rule).collect())
}

pub fn unix_ms(seconds: f64) -> u64 {
    (seconds * 1000.0).round() as u64
}

#[pyfunction]
pub fn identity<'py>(kind: Text, value: &Bound<'py, PyBytes>) -> PyResult<Bound<'py, PyString>> {
    let identity = checked(|| Identity::new(&kind.0, value.as_bytes()))?;
    Ok(PyString::new(value.py(), identity.as_str()))
}

#[pyfunction]
pub fn lacking(kind: &str, address: Option<Who>) -> String {
    Identity::lacking(kind, address.as_ref().map(|it| &it.0)).to_string()
}

#[pyfunction]
pub fn route_scope(method: Text, template: Option<Text>) -> String {
    template.map_or(names::UNMATCHED.into(), |it| names::route(&method.0, &it.0))
}

#[pyfunction]
pub fn count(name: &str, value: Text) -> PyResult<u64> {
    checked(|| setting::count(name, &value.0))
}

#[pyfunction]
pub fn milliseconds(name: &str, seconds: Text) -> PyResult<u64> {
    checked(|| setting::duration_ms(name, &seconds.0, 1))
}

#[pyfunction]
pub fn switch(name: &str, value: Text) -> PyResult<bool> {
    checked(|| setting::switch(name, &value.0))
}

#[pyfunction]
pub fn header_name(name: Text) -> PyResult<String> {
    checked(|| setting::header_name("the header", &name.0))
}

/// The parts of a URL. `settings` and `sentinel_settings` are spelt as redis-py's arguments.
#[pyfunction]
pub fn read_url(py: Python<'_>, url: Text) -> PyResult<Bound<'_, PyDict>> {
    let parts = PyDict::new(py);
    let url = url.0.parse::<StoreUrl>();
    let url = match checked(|| url.map_err(|bad| Error::Invalid(bad.to_string())))? {
        StoreUrl::Memory { max_keys } => {
            return parts.set_item("max_keys", max_keys).map(|()| parts);
        }
        StoreUrl::Redis(url) => url,
    };
    let settings = |login: &Login| -> PyResult<_> {
        let settings = PyDict::new(py);
        settings.set_item("username", &login.username)?;
        settings.set_item("password", &login.password)?;
        if let Some(tls) = &url.tls {
            let required = if tls.check_certificate {
                "required"
            } else {
                "none"
            };
            settings.set_item("ssl_cert_reqs", required)?;
            settings.set_item("ssl_check_hostname", tls.check_hostname)?;
            settings.set_item("ssl_ca_certs", &tls.ca_certs)?;
            settings.set_item("ssl_certfile", &tls.certfile)?;
            settings.set_item("ssl_keyfile", &tls.keyfile)?;
        }
        Ok(settings)
    };
    let addresses =
        |hosts: &[Host]| Vec::from_iter(hosts.iter().map(|it| (it.name.clone(), it.port)));
    match &url.servers {
        Servers::Hosts(hosts) => parts.set_item("hosts", addresses(hosts))?,
        Servers::Socket(path) => parts.set_item("path", path)?,
        Servers::Sentinel {
            sentinels,
            name,
            login,
        } => {
            parts.set_item("hosts", addresses(sentinels))?;
            parts.set_item("service", name)?;
            parts.set_item("sentinel_settings", settings(login)?)?;
        }
    }
    parts.set_item("settings", settings(&url.login)?)?;
    parts.set_item("db", url.db)?;
    parts.set_item("options", &url.options)?;
    Ok(parts)
}
