//! The tower layer, for axum, hyper and tonic.

mod address;
mod body;
mod builder;
mod key;
mod policy;
mod request;
mod response;

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

pub use body::ResponseBody;
pub use builder::LayerBuilder;
pub use key::{Key, Missing};
pub use request::Peer;
pub use response::Refusal;

use crate::{Error, IntoRule, Limiter};
use policy::Policy;

/// Limits the requests to a service.
///
/// A request that is over a limit gets 429, or RESOURCE_EXHAUSTED if it is a gRPC call. One that
/// is allowed has its [`Decision`](crate::Decision) in its extensions, to refund or settle.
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
pub struct RateLimitLayer(Arc<Policy>);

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

/// A service behind a [`RateLimitLayer`].
#[derive(Clone, Debug)]
pub struct RateLimit<S> {
    layer: RateLimitLayer,
    inner: S,
}

impl<S, In, Out> Service<Request<In>> for RateLimit<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    In: Body + Send + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let policy = Arc::clone(&self.layer.0);
        // The request goes to the instance that was polled ready; its clone may not be.
        let clone = self.inner.clone();
        let mut inner = std::mem::replace(&mut self.inner, clone);
        let (mut parts, body) = request.into_parts();
        Box::pin(async move {
            let decision = if request::is_preflight(&parts, &body) {
                None
            } else {
                policy.judge(&parts).await
            };
            let Some(decision) = decision else {
                let response = inner.call(Request::from_parts(parts, body)).await?;
                return Ok(response.map(ResponseBody::passed));
            };
            let mut response = if decision.allowed() {
                policy::hand_on(&mut parts, decision.clone());
                let response = inner.call(Request::from_parts(parts, body)).await?;
                response.map(ResponseBody::passed)
            } else {
                let (request, decision) = (&parts, &decision);
                let response = Refusal { request, decision }.response(policy.respond.as_ref());
                response.map(ResponseBody::refusal)
            };
            if policy.limit_headers {
                response::add_limit_headers(response.headers_mut(), &decision);
            }
            Ok(response)
        })
    }
}

/// Lets the layer wrap one service of a tonic server.
#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for RateLimit<S> {
    const NAME: &'static str = S::NAME;
}
