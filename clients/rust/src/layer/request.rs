//! What the layer reads from a request, and where each framework keeps it.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use http::request::Parts;
use http::{Method, header};
use percent_encoding::percent_decode_str;

use crate::identity::resolve_path;
use crate::rules::names;

/// The scope that all requests without a route share, so that invented paths buy no quota.
pub(super) const UNMATCHED: &str = "unmatched";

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

/// The template of the route that a request matched, such as `/users/{id}`.
///
/// A [`per_route`](super::LayerBuilder::per_route) layer finds it by itself under axum and tonic.
/// With a router of your own, insert it in the request's extensions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route(pub Cow<'static, str>);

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

/// The path of a URI as [`Key::path`](super::Key::path) takes it: percent-decoded once, and without
/// `//`, `.`, `..` and a trailing slash.
pub fn normal_path(path: &str) -> Vec<u8> {
    resolve_path(&Cow::from(percent_decode_str(path)))
}

/// The scope of the request's route.
pub(super) fn route(request: &Parts) -> String {
    if is_routed_by_path(request) {
        // tonic runs a call whatever its HTTP method.
        return names::route("POST", path(request));
    }
    let scope = |template| names::route(request.method.as_str(), template);
    template(request).map_or(UNMATCHED.into(), scope)
}

/// tonic has no template, or one for a whole service. Whether a call exists shows in its response.
pub(super) fn is_routed_by_path(request: &Parts) -> bool {
    tonic_peer(request).is_some() && template(request).is_none_or(|it| it.ends_with("/{*rest}"))
}

fn template(request: &Parts) -> Option<&str> {
    if let Some(Route(template)) = request.extensions.get() {
        return Some(template);
    }
    #[cfg(feature = "axum")]
    if let Some(template) = request.extensions.get::<axum::extract::MatchedPath>() {
        return Some(template.as_str());
    }
    None
}

/// Whether the request has the method and headers of a CORS preflight. The layer doesn't count one
/// unless it has a body: it is then a call to any service that ignores the method, as tonic does.
pub fn is_preflight(request: &Parts) -> bool {
    request.method == Method::OPTIONS
        && request.headers.contains_key(header::ORIGIN)
        && request
            .headers
            .contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
}
