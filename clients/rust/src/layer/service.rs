//! The way of one request through the layer.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body::Body;
use tower_service::Service;

use super::nesting::Outer;
use super::response::is_unimplemented;
use super::settings::Scope;
use super::{RateLimitLayer, ResponseBody, request};
use crate::Decision;

/// A service behind a [`RateLimitLayer`].
#[derive(Clone, Debug)]
pub struct RateLimit<S> {
    pub(super) layer: RateLimitLayer,
    pub(super) inner: S,
}

impl<S, In, Out> Service<Request<In>> for RateLimit<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    In: Body + Send + 'static,
    Out: Send,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let layer = self.layer.clone();
        // The request goes to the instance that was polled ready; its clone may not be.
        let clone = self.inner.clone();
        let mut inner = std::mem::replace(&mut self.inner, clone);
        let (mut parts, body) = request.into_parts();
        if layer.0.has_address_settings {
            parts.extensions.insert(Arc::clone(&layer.0.addresses));
        }
        Box::pin(async move {
            let decision = if request::is_preflight(&parts) && body.is_end_stream() {
                None
            } else {
                layer.decide(&parts).await
            };
            let Some(decision) = decision else {
                let response = inner.call(Request::from_parts(parts, body)).await?;
                return Ok(response.map(|body| ResponseBody::passed(body, None)));
            };
            if !decision.allowed() {
                return Ok(layer.refuse(&parts, &decision).await);
            }

            let limiter = &layer.0.limiter;
            let slot = decision
                .holds_slots()
                .then(|| limiter.hold_within(decision.clone(), parts.extensions.get().cloned()));
            let may_be_unmatched =
                matches!(layer.0.options.scope, Scope::Route) && request::is_routed_by_path(&parts);
            let kept = may_be_unmatched.then(|| Box::new(parts.clone()));
            let own = Outer {
                limiter: limiter.clone(),
                decision: decision.clone(),
                next: parts.extensions.remove().map(Box::new),
            };
            parts.extensions.insert(own);
            parts.extensions.insert(decision.clone());
            if let Some(slot) = &slot {
                parts.extensions.insert(slot.clone());
            }

            let result = inner.call(Request::from_parts(parts, body)).await;
            let status =
                (result.as_ref()).map_or(StatusCode::INTERNAL_SERVER_ERROR, Response::status);
            if layer
                .0
                .options
                .refund_if
                .as_ref()
                .is_some_and(|test| test(status))
            {
                // Not `refund`, which would free the slots before the response has ended.
                _ = Box::pin(limiter.settle(&decision, 0)).await;
            }
            let mut response = result?;
            let mut decision = decision;
            if let Some(parts) = kept.filter(|_| is_unimplemented(response.headers()))
                && let Some(moved) = Box::pin(layer.move_to_unmatched(&parts, &decision)).await
            {
                if !moved.allowed() {
                    return Ok(layer.refuse(&parts, &moved).await);
                }
                decision = moved;
            }
            if !decision.was_taken_back() {
                layer.add_headers(response.headers_mut(), &decision);
            }
            Ok(response.map(|body| ResponseBody::passed(body, slot)))
        })
    }
}

impl RateLimitLayer {
    /// A request that any layer refuses is charged by none.
    async fn refuse<B>(&self, request: &Parts, decision: &Decision) -> Response<ResponseBody<B>> {
        if let Some(outer) = request.extensions.get::<Outer>() {
            Box::pin(outer.take_back()).await;
        }
        self.refusal(request, decision).map(ResponseBody::refusal)
    }

    /// Charges a gRPC call that turned out not to exist to the scope that all such calls share.
    async fn move_to_unmatched(&self, request: &Parts, hit: &Decision) -> Option<Decision> {
        let limiter = &self.0.limiter;
        limiter.take_back(hit).await;
        let scope = Some(request::UNMATCHED.into());
        let moved = self.0.decide_in(scope, request).await?;
        drop(limiter.hold(moved.clone()));
        Some(moved)
    }
}

/// Lets the layer wrap one service of a tonic server.
#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for RateLimit<S> {
    const NAME: &'static str = S::NAME;
}
