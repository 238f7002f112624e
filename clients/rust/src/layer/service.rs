//! The way of one request through the layer.

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body::Body;
use rl_client_core::guard::Visit;
use rl_client_core::rule::names;
use tower_service::Service;

use super::response::{is_unimplemented, write_headers};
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
        Box::pin(async move {
            let settings = &*layer.0;
            let visit = settings.visit(&parts, !body.is_end_stream());
            if settings.guard.has_address_options() {
                parts.extensions.insert(visit.client.clone());
            }
            let judged = settings
                .decide(&parts, &visit, settings.scope(&parts))
                .await;
            let Some(decision) = judged else {
                let response = inner.call(Request::from_parts(parts, body)).await?;
                return Ok(response.map(|body| ResponseBody::passed(body, None)));
            };
            if !decision.allowed() {
                return Ok(layer.refuse(&parts, &decision));
            }

            let (record, place) = (decision.record(), decision.place());
            let slot =
                (decision.as_ref().holds_slots()).then(|| settings.limiter.hold(decision.clone()));
            parts.extensions.insert(record.clone());
            let may_be_unmatched =
                settings.options.is_per_route && request::is_routed_by_path(&parts);
            let kept = may_be_unmatched.then(|| Box::new(parts.clone()));
            parts.extensions.insert(decision.clone());
            if let Some(slot) = &slot {
                parts.extensions.insert(slot.clone());
            }

            let result = inner.call(Request::from_parts(parts, body)).await;
            let status =
                (result.as_ref()).map_or(StatusCode::INTERNAL_SERVER_ERROR, Response::status);
            if (settings.options.refund_if.as_ref()).is_some_and(|test| test(status)) {
                let agreeing = {
                    let mut contents = record.lock();
                    contents.agreeing.extend(place);
                    contents.agreeing.clone()
                };
                record
                    .start(|core, record| core.give_back(record, &agreeing))
                    .await;
            }
            let mut response = result?;
            if let Some(parts) = kept.filter(|_| is_unimplemented(response.headers())) {
                record
                    .start(|core, record| core.give_back(record, place.as_slice()))
                    .await;
                if let Some(refusal) = Box::pin(layer.charge_as_unmatched(&parts, &visit)).await {
                    return Ok(layer.refuse(&parts, &refusal));
                }
            }
            write_headers(response.headers_mut(), |own| {
                record.lock().record.headers(own)
            });
            Ok(response.map(|body| ResponseBody::passed(body, slot)))
        })
    }
}

impl RateLimitLayer {
    fn refuse<B>(&self, request: &Parts, decision: &Decision) -> Response<ResponseBody<B>> {
        let mut response = self.0.refusal(request, decision);
        write_headers(response.headers_mut(), |own| {
            decision.record().lock().record.headers(own)
        });
        response.map(ResponseBody::refusal)
    }

    /// Charges a gRPC call that turned out not to exist to the scope that all such calls share, and
    /// gives the decision if that refuses it.
    async fn charge_as_unmatched(&self, request: &Parts, visit: &Visit) -> Option<Decision> {
        let scope = self.0.guard.scope(Some(names::UNMATCHED));
        let decision = self.0.decide(request, visit, scope).await?;
        drop(self.0.limiter.hold(decision.clone()));
        (!decision.allowed()).then_some(decision)
    }
}

/// Lets the layer wrap one service of a tonic server.
#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for RateLimit<S> {
    const NAME: &'static str = S::NAME;
}
