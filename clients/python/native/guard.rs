//! A guard, and what it reads from a request.

use std::borrow::Cow;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString, PyTuple};
use rl_client_core::guard::{self as client, PREFLIGHT_HEADERS, Path, Peer, Request, Source};
use rl_client_core::parse_address;

use crate::checked;
use crate::record::Record;
use crate::values::{Rule, Text, Who, unix_ms};

/// One line of a header.
pub struct Line(Vec<u8>, Vec<u8>);

impl Line {
    pub fn parts(&self) -> (&[u8], &[u8]) {
        (&self.0, &self.1)
    }
}

/// Text is taken as WSGI means it, a byte for each character, unless it has other characters.
fn bytes_of<'a>(word: &'a Bound<'_, PyAny>) -> PyResult<Cow<'a, [u8]>> {
    if let Ok(bytes) = word.cast::<PyBytes>() {
        return Ok(bytes.as_bytes().into());
    }
    let Ok(text) = word.cast::<PyString>() else {
        return Ok(word
            .extract::<Vec<u8>>()
            .or_else(|_| word.str().map(|it| it.to_string().into()))?
            .into());
    };
    Ok(match text.to_string_lossy() {
        Cow::Borrowed(text) if text.is_ascii() => text.as_bytes().into(),
        text => {
            let latin: Option<Vec<u8>> = text.chars().map(|it| it.try_into().ok()).collect();
            latin.unwrap_or_else(|| text.into_owned().into()).into()
        }
    })
}

/// Those of some pairs, of bytes or text, that have one of `names`.
pub fn lines_named(pairs: &Bound<'_, PyAny>, names: &[impl AsRef<str>]) -> PyResult<Vec<Line>> {
    let mut lines = Vec::new();
    for pair in pairs.try_iter()? {
        let pair = pair?;
        let name = match pair.cast::<PyTuple>() {
            Ok(tuple) => tuple.get_item(0)?,
            Err(_) => pair.get_item(0)?,
        };
        let name = bytes_of(&name)?;
        if (names.iter()).any(|it| name.eq_ignore_ascii_case(it.as_ref().as_bytes())) {
            lines.push(Line(name.into(), bytes_of(&pair.get_item(1)?)?.into()));
        }
    }
    Ok(lines)
}

#[pyclass(frozen, module = "redis_rl._core")]
pub struct Guard {
    pub(crate) inner: client::Guard,
    /// The headers that it reads: first those of any request, and then those of a preflight.
    names: Vec<String>,
    /// What WSGI calls each.
    variables: Vec<Py<PyString>>,
    #[pyo3(get)]
    reads_path: bool,
}

/// What a guard has read from a request, and makes of it before any callback has run.
#[pyclass(frozen, module = "redis_rl._core")]
pub struct Visit {
    pub(crate) guard: Py<Guard>,
    pub(crate) inner: client::Visit,
    read: Read,
}

struct Read {
    method: String,
    /// The whole path, and the path within the application.
    paths: (String, String),
    peer: Peer,
    lines: Vec<Line>,
}

impl Read {
    fn as_request<R>(&self, work: impl FnOnce(&Request) -> R) -> R {
        work(&Request {
            method: &self.method,
            path: Path::Decoded(self.paths.0.as_bytes()),
            inner_path: Some(Path::Decoded(self.paths.1.as_bytes())),
            peer: self.peer,
            headers: &Vec::from_iter(self.lines.iter().map(Line::parts)),
            has_body: false,
        })
    }
}

#[pymethods]
impl Guard {
    /// Each rule has the kind of its identity, and its index among those that Python finds.
    #[new]
    fn new(
        py: Python<'_>,
        rules: Vec<(Rule, String, Option<usize>)>,
        options: Vec<(Text, Text)>,
        now: f64,
    ) -> PyResult<Self> {
        let with_source = |(rule, kind, index): (Rule, String, _)| match index {
            Some(index) => (rule.0, Source::Given { kind, index }),
            None if kind == "ip" => (rule.0, Source::Ip),
            None if kind == "path" => (rule.0, Source::Path),
            None => (rule.0, Source::Header { kind }),
        };
        let rules = rules.into_iter().map(with_source).collect();
        let inner = checked(|| client::Guard::new(rules, &options, unix_ms(now)))?;
        let usual = inner.header_names();
        let names = Vec::from_iter(usual.into_iter().chain(PREFLIGHT_HEADERS).map(String::from));
        let variable = |name: &String| {
            let is_bare = name == "content-length" || name == "content-type";
            let name = name.to_ascii_uppercase().replace('-', "_");
            PyString::intern(py, &[if is_bare { "" } else { "HTTP_" }, &name].concat()).unbind()
        };
        Ok(Self {
            variables: names.iter().map(variable).collect(),
            reads_path: inner.reads_path(),
            names,
            inner,
        })
    }

    fn covers(&self, method: Text, path: Text) -> bool {
        self.inner
            .covers(&method.0, Path::Decoded(path.0.as_bytes()))
    }

    /// `lines` are pairs or a WSGI environ. `own` is the server's end of the connection, and
    /// `resolved` an address that the framework has found.
    #[expect(clippy::too_many_arguments, reason = "a request crosses in one call")]
    #[pyo3(signature = (record, is_around, paths, method, lines, peer, own = None, resolved = None))]
    fn visit(
        this: Bound<'_, Self>,
        record: &Record,
        is_around: bool,
        paths: Option<(Text, Text)>,
        method: Text,
        lines: &Bound<'_, PyAny>,
        peer: Option<Text>,
        own: Option<Text>,
        resolved: Option<Text>,
    ) -> PyResult<Visit> {
        let guard = this.get();
        let unread = if method.0 == "OPTIONS" {
            0
        } else {
            PREFLIGHT_HEADERS.len()
        };
        let names = &guard.names[..guard.names.len() - unread];
        let mut read = Read {
            method: method.0,
            paths: paths.map(|it| (it.0.0, it.1.0)).unwrap_or_default(),
            peer: match peer.filter(|it| !it.0.is_empty()) {
                Some(peer) => Peer::parse(&peer.0),
                None => Peer::nameless(own.as_ref().map(Text::as_ref)),
            },
            lines: Vec::new(),
        };
        if let Ok(environ) = lines.cast::<PyDict>() {
            for (name, variable) in names.iter().zip(&guard.variables) {
                if let Some(value) = environ.get_item(variable)? {
                    (read.lines).push(Line(name.clone().into(), bytes_of(&value)?.into()));
                }
            }
        } else {
            read.lines = lines_named(lines, names)?;
        }
        // The framework's address stands as the peer, and no header may replace it.
        let mut set_aside = Vec::new();
        if let Some(address) = resolved.and_then(|it| parse_address(&it.0)) {
            let addresses = guard.inner.addresses();
            let names_client = |line: &mut Line| {
                (addresses.header_names()).any(|it| line.0.eq_ignore_ascii_case(it.as_bytes()))
            };
            read.peer = Peer::Ip(address);
            set_aside.extend(read.lines.extract_if(.., names_client));
        }
        let inner = checked(|| {
            Ok(record.client.with(|outer| {
                let visit = read.as_request(|it| guard.inner.visit(it, outer.as_ref()));
                if is_around {
                    *outer = Some(visit.client.clone());
                }
                visit
            }))
        })?;
        read.lines.extend(set_aside);
        let guard = this.unbind();
        Ok(Visit { guard, inner, read })
    }
}

impl Visit {
    pub fn as_request<R>(&self, work: impl FnOnce(&client::Guard, &Request) -> R) -> R {
        self.read.as_request(|it| work(&self.guard.get().inner, it))
    }
}

pub fn identities(given: Option<Vec<Option<Who>>>) -> Vec<Option<rl_client_core::Identity>> {
    (given.into_iter().flatten().map(|it| Some(it?.0))).collect()
}

#[pymethods]
impl Visit {
    #[getter]
    fn identity(&self) -> &str {
        self.inner.client.identity.as_str()
    }

    #[getter]
    fn address(&self) -> &str {
        self.inner.client.identity.value()
    }

    #[getter]
    fn meets_rules(&self) -> bool {
        self.inner.meets_rules()
    }

    /// A mistake in the set-up, the first time that it shows.
    #[getter]
    fn notice(&self) -> Option<String> {
        Some(self.inner.notice.as_ref()?.text.replace('`', ""))
    }

    /// The positions of the rules whose callbacks must run.
    fn needing_values(&self, given: Vec<Option<Who>>) -> Vec<usize> {
        let given = identities(Some(given));
        self.as_request(|guard, request| {
            let needs = |at: &usize| guard.needs_values(*at, request, &self.inner, &given);
            (0..guard.rules().len()).filter(needs).collect()
        })
    }
}
