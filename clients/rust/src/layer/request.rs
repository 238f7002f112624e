//! What the layer reads from a request, and where each framework keeps it.

use std::borrow::Cow;

use http::request::Parts;
use http::{HeaderMap, Method, header};
use rl_client_core::guard::{Path, Peer};
use rl_client_core::resolve_path;
use rl_client_core::rule::names;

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
    if let Some(info) = extensions.get::<axum::extract::ConnectInfo<std::net::SocketAddr>>() {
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

/// The lines of the headers that are wanted, as the core reads them.
pub(super) fn lines(headers: &HeaderMap, is_wanted: impl Fn(&str) -> bool) -> Vec<(&[u8], &[u8])> {
    let wanted = headers.iter().filter(|(name, _)| is_wanted(name.as_str()));
    wanted
        .map(|(name, value)| (name.as_ref(), value.as_bytes()))
        .collect()
}

/// The path of a URI as [`Key::path`](super::Key::path) takes it: percent-decoded once, and without
/// `//`, `.`, `..` and a trailing slash.
pub fn normal_path(path: &str) -> Vec<u8> {
    resolve_path(&Path::Encoded(path.as_bytes()).decoded())
}

/// The scope of the request's route.
pub(super) fn route(request: &Parts) -> String {
    if is_routed_by_path(request) {
        // tonic runs a call whatever its HTTP method.
        return names::route("POST", path(request));
    }
    let scope = |template| names::route(request.method.as_str(), template);
    template(request).map_or(names::UNMATCHED.into(), scope)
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
