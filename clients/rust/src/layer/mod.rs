//! The tower layer, for axum, hyper and tonic.

mod body;
mod builder;
mod guard;
mod key;
mod request;
mod response;
mod service;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Response};
use tower_layer::Layer;

pub use body::ResponseBody;
pub use builder::LayerBuilder;
pub use key::Key;
pub use request::{Route, is_preflight, normal_path};
pub use response::Refusal;
pub use rl_client_core::guard::Peer;
pub use rl_client_core::{Headers, Missing};
pub use service::RateLimit;

use crate::{Decision, Error, IntoRule, Limiter};
use guard::Settings;

/// Limits the requests to a service.
///
/// A request that is over a limit gets 429, or RESOURCE_EXHAUSTED if it is a gRPC call. One that
/// is allowed has its [`Decision`] in its extensions, to refund or settle. If it took a slot, that
/// is held until the end of the response, and while the handler keeps the [`Slot`](crate::Slot) that
/// is in the extensions too.
///
/// ```no_run
/// use axum::{Router, routing::get};
/// use redis_rl::{Limiter, RateLimitLayer};
/// use std::net::SocketAddr;
///
/// # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
/// let app = Router::new()
///     .route("/", get(async || "hello"))
///     .layer(RateLimitLayer::new(Limiter::open("redis://localhost")?, ["100/minute"])?);
///
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:8000").await?;
/// // Without the connect info, the layer can't tell callers apart.
/// axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct RateLimitLayer(Arc<Settings>);

impl RateLimitLayer {
    /// Limits each client address by `rules`, with the default settings.
    pub fn new(
        limiter: Limiter,
        rules: impl IntoIterator<Item = impl IntoRule>,
    ) -> Result<Self, Error> {
        let rules = rules.into_iter();
        rules
            .fold(Self::builder(limiter), LayerBuilder::rule)
            .build()
    }

    /// Starts from the default settings, with no rules.
    pub fn builder(limiter: Limiter) -> LayerBuilder {
        LayerBuilder::new(limiter)
    }

    /// Charges a request as the layer would, for code that answers by itself, such as a gateway.
    /// `None` if no rule applies. Preflights and slots are left to the caller.
    pub async fn decide(&self, request: &Parts) -> Option<Decision> {
        let visit = self.0.visit(request, true);
        let scope = self.0.scope(request);
        self.0.decide(request, &visit, scope).await
    }

    /// The layer's response to a request that was not allowed, with all its headers.
    pub fn refusal(&self, request: &Parts, decision: &Decision) -> Response<Bytes> {
        let mut response = self.0.refusal(request, decision);
        self.add_headers(response.headers_mut(), decision);
        response
    }

    /// Writes the figures of the tightest rule, unless `headers` has tighter ones already.
    pub fn add_headers(&self, headers: &mut HeaderMap, decision: &Decision) {
        if let Some(tightest) = decision.as_ref().tightest() {
            response::write_headers(headers, |own| self.0.guard.headers().change(tightest, own));
        }
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        let layer = self.clone();
        RateLimit { layer, inner }
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer")
            .field("rules", &self.0.rules)
            .finish_non_exhaustive()
    }
}
