//! What the layer reads from a request, and where each framework keeps it.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use http::request::Parts;
use http::{Method, header};
use percent_encoding::percent_decode_str;

const LONGEST_ROUTE: usize = 256;

/// The other end of a request's connection.
///
/// The layer finds it by itself under axum (with `ConnectInfo<SocketAddr>`) and tonic. Under plain
/// hyper, or axum on a Unix socket, insert it in the request's extensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// A TCP peer.
    Ip(IpAddr),
    /// A Unix socket, which is trusted as a proxy.
    Unix,
}

impl From<SocketAddr> for Peer {
    fn from(socket: SocketAddr) -> Self {
        Self::Ip(socket.ip())
    }
}

pub(super) fn peer(request: &Parts) -> Option<Peer> {
    let extensions = &request.extensions;
    if let Some(peer) = extensions.get::<Peer>() {
        return Some(*peer);
    }
    #[cfg(feature = "axum")]
    if let Some(info) = extensions.get::<axum::extract::ConnectInfo<SocketAddr>>() {
        return Some(info.0.into());
    }
    #[cfg(feature = "tonic")]
    if let Some(info) = extensions.get::<tonic::transport::server::TcpConnectInfo>() {
        return info.remote_addr().map(Peer::from);
    }
    #[cfg(all(feature = "tonic", unix))]
    if let Some(_unix) = extensions.get::<tonic::transport::server::UdsConnectInfo>() {
        return Some(Peer::Unix);
    }
    None
}

/// The path as the client sent it. A nested axum router sees only the end of it in the URI.
pub(super) fn path(request: &Parts) -> &str {
    #[cfg(feature = "axum")]
    if let Some(original) = request.extensions.get::<axum::extract::OriginalUri>() {
        return original.path();
    }
    request.uri.path()
}

pub(super) fn decoded_path(request: &Parts) -> Cow<'_, [u8]> {
    percent_decode_str(path(request)).into()
}

/// The method and the whole route template or, where no router gave one, the path.
pub(super) fn route(request: &Parts) -> String {
    // The GET handler also runs for HEAD, which would otherwise double its quota.
    let method = match request.method {
        Method::HEAD => "GET",
        ref method => method.as_str(),
    };
    let mut route = method.to_ascii_uppercase();
    #[cfg(feature = "axum")]
    if let Some(template) = request.extensions.get::<axum::extract::MatchedPath>() {
        return route + template.as_str();
    }
    route.push_str(&String::from_utf8_lossy(&decoded_path(request)));
    // The caller chose all of this text, and so must not choose the size of a key.
    if route.len() > LONGEST_ROUTE {
        return crate::Identity::secret(route).to_string();
    }
    route
}

pub(super) fn is_preflight(request: &Parts) -> bool {
    request.method == Method::OPTIONS
        && request.headers.contains_key(header::ORIGIN)
        && request
            .headers
            .contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
}
