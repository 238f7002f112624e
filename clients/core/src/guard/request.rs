//! What a guard reads from a request.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use percent_encoding::percent_decode;

use crate::parse_address;

/// What [`Request::is_preflight`] reads. A client need pass them on only for `OPTIONS`.
pub const PREFLIGHT_HEADERS: [&str; 4] = [
    "origin",
    "access-control-request-method",
    "content-length",
    "transfer-encoding",
];

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// In upper case.
    pub method: &'a str,
    pub path: Path<'a>,
    /// The path within an application that is mounted under a prefix. `exempt` is matched against
    /// it, if there is one.
    pub inner_path: Option<Path<'a>>,
    pub peer: Peer,
    /// Names, in any letter case, and values, in the order of their lines. Only those in
    /// [`Guard::header_names`](super::Guard::header_names) and [`PREFLIGHT_HEADERS`] matter.
    pub headers: &'a [(&'a [u8], &'a [u8])],
    /// Whether it is known to have a body, which in HTTP/2 needs no header.
    pub has_body: bool,
}

/// A path without its query.
#[derive(Clone, Copy, Debug)]
pub enum Path<'a> {
    /// As the caller sent it.
    Encoded(&'a [u8]),
    /// Percent-decoded once, by the framework.
    Decoded(&'a [u8]),
}

/// The other end of a request's connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Ip(IpAddr),
    /// A Unix socket, which is trusted as a proxy.
    Unix,
    /// Such as a caller who has reset its connection. It is not trusted.
    Unknown,
}

impl<'a> Request<'a> {
    /// The values of a header's lines. `name` is in lower case.
    pub fn lines(&self, name: &str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        let is_named = move |line: &&(&[u8], _)| line.0.eq_ignore_ascii_case(name.as_bytes());
        self.headers.iter().filter(is_named).map(|line| line.1)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.lines(name).next().is_some()
    }

    /// Whether it is a CORS preflight. One with a body is a call to any service that ignores the
    /// method.
    pub fn is_preflight(&self) -> bool {
        let [origin, requested_method, length, encoding] = PREFLIGHT_HEADERS;
        self.method == "OPTIONS"
            && self.has(origin)
            && self.has(requested_method)
            && !(self.has_body || self.has(encoding))
            && (self.lines(length)).all(|length| matches!(length.trim_ascii(), b"" | b"0"))
    }
}

impl<'a> Path<'a> {
    pub(super) fn as_given(self) -> &'a [u8] {
        let (Self::Encoded(path) | Self::Decoded(path)) = self;
        path
    }

    pub fn decoded(self) -> Cow<'a, [u8]> {
        match self {
            Self::Encoded(path) => percent_decode(path).into(),
            Self::Decoded(path) => path.into(),
        }
    }
}

impl Peer {
    /// An address, with or without a port. Other text is [`Peer::Unknown`].
    pub fn parse(text: &str) -> Self {
        parse_address(text).map_or(Self::Unknown, Self::Ip)
    }

    /// For a connection without a peer address, given the server's own. That tells a Unix socket
    /// from a TCP caller who reset the connection before it was accepted.
    pub fn nameless(own_address: Option<&str>) -> Self {
        match own_address.and_then(parse_address) {
            Some(own) if !own.is_loopback() => Self::Unknown,
            _ => Self::Unix,
        }
    }
}

impl From<SocketAddr> for Peer {
    fn from(socket: SocketAddr) -> Self {
        Self::Ip(socket.ip())
    }
}
