//! What the layer reads from a request, and where each framework keeps it.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use http::request::Parts;
use http::{Method, header};
use http_body::Body;
use percent_encoding::percent_decode_str;

use crate::limiter::route_name;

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
    tonic_peer(request)
}

#[cfg_attr(not(feature = "tonic"), expect(unused_variables))]
fn tonic_peer(request: &Parts) -> Option<Peer> {
    #[cfg(feature = "tonic")]
    if let Some(info) = request
        .extensions
        .get::<tonic::transport::server::TcpConnectInfo>()
    {
        return info.remote_addr().map(Peer::from);
    }
    #[cfg(all(feature = "tonic", unix))]
    if let Some(_unix) = request
        .extensions
        .get::<tonic::transport::server::UdsConnectInfo>()
    {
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
    let by_tonic = tonic_peer(request).is_some();
    // tonic has one template for a whole service, and runs a call whatever its HTTP method.
    let template =
        template(request).filter(|template| !(by_tonic && template.ends_with("/{*rest}")));
    if let Some(template) = template {
        return route_name(request.method.as_str(), template);
    }
    let method = if by_tonic {
        "POST"
    } else {
        request.method.as_str()
    };
    let route = route_name(method, &String::from_utf8_lossy(&decoded_path(request)));
    // The caller chose this text, and must not choose the size of a key.
    if route.len() > LONGEST_ROUTE {
        return crate::Identity::secret(route).to_string();
    }
    route
}

#[cfg_attr(not(feature = "axum"), expect(unused_variables))]
fn template(request: &Parts) -> Option<&str> {
    #[cfg(feature = "axum")]
    if let Some(template) = request.extensions.get::<axum::extract::MatchedPath>() {
        return Some(template.as_str());
    }
    None
}

/// A browser sends one without a body. With one, it is a call to any service that ignores the
/// method, as tonic does.
pub(super) fn is_preflight(request: &Parts, body: &impl Body) -> bool {
    request.method == Method::OPTIONS
        && body.is_end_stream()
        && request.headers.contains_key(header::ORIGIN)
        && request
            .headers
            .contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
}
