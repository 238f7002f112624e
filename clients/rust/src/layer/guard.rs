//! Takes a request through the core's guard.

use std::sync::{Arc, Once};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Method, Response, StatusCode};
use rl_client_core::guard::{PREFLIGHT_HEADERS, Path, Peer, Request, Treatment, Visit};
use rl_client_core::{self as core, Charges, Guard};

use super::key::{Key, Test};
use super::request;
use super::response::{Refusal, Respond};
use crate::connection::Routing;
use crate::limiter::{SharedRecord, log};
use crate::{Decision, Identity, Limiter, Rules};

type Choose =
    Box<dyn Fn(&Parts, Identity) -> BoxFuture<'static, Option<(Identity, Rules)>> + Send + Sync>;

/// A layer's settings, checked.
pub(super) struct Settings {
    pub limiter: Limiter,
    pub guard: Guard,
    pub rules: Vec<(Key, Rules)>,
    pub options: Options,
    /// The headers in which the guard looks for an address.
    header_names: Vec<String>,
    told_of_no_peer: Once,
}

/// The settings that are Rust's own.
#[derive(Default)]
pub(super) struct Options {
    pub choosers: Vec<Choose>,
    pub skip: Option<Test>,
    pub refund_if: Option<Box<dyn Fn(StatusCode) -> bool + Send + Sync>>,
    pub is_per_route: bool,
    pub respond: Option<Respond>,
}

impl Settings {
    pub fn new(limiter: Limiter, guard: Guard, rules: Vec<(Key, Rules)>, options: Options) -> Self {
        // So that the first request finds the ban list.
        limiter.with_core(core::Limiter::refresh_ban_list);
        Self {
            header_names: guard.header_names().into_iter().map(Into::into).collect(),
            limiter,
            guard,
            rules,
            options,
            told_of_no_peer: Once::new(),
        }
    }

    pub fn visit(&self, request: &Parts, has_body: bool) -> Visit {
        let is_wanted = |name: &str| {
            self.header_names.iter().any(|wanted| wanted == name)
                || request.method == Method::OPTIONS && PREFLIGHT_HEADERS.contains(&name)
        };
        let peer = request::peer(request).unwrap_or(Peer::Unknown);
        let described = Request {
            method: request.method.as_str(),
            path: Path::Encoded(request::path(request).as_bytes()),
            inner_path: None,
            peer,
            headers: &request::lines(&request.headers, is_wanted),
            has_body,
        };
        let mut visit = self.guard.visit(&described, request.extensions.get());
        visit.notice.take().into_iter().for_each(log);
        if peer == Peer::Unknown && visit.client.ip.is_none() && visit.meets_rules() {
            self.told_of_no_peer.call_once(|| {
                tracing::error!(
                    "requests carry no peer address, so all callers share one quota. With axum, \
                     serve `app.into_make_service_with_connect_info::<SocketAddr>()`; with tonic, \
                     turn on redis-rl's `tonic` feature; otherwise add a `Peer` extension"
                );
            });
        }
        visit
    }

    pub fn scope(&self, request: &Parts) -> Option<Arc<str>> {
        let route = self.options.is_per_route.then(|| request::route(request));
        self.guard.scope(route.as_deref())
    }

    /// `None` if no rule applies.
    pub async fn decide(
        &self,
        request: &Parts,
        visit: &Visit,
        scope: Option<Arc<str>>,
    ) -> Option<Decision> {
        let (limiter, outer) = (&self.limiter, request.extensions.get::<SharedRecord>());
        let judged = match limiter.with_core(|core, now| core.listed(visit, now)) {
            Some(refusal) => refusal,
            None => {
                let charges = self.charges(request, visit, scope).await?;
                // A copy, since a record is locked before its limiters' cores and never after.
                let earlier = outer.map(|it| it.lock().record.clone()).unwrap_or_default();
                let job = |core: &mut core::Limiter, charges| core.admit(&earlier, charges);
                limiter.judge(charges, job, Routing::Lane).await
            }
        };
        if judged.verdicts().is_empty() {
            return None;
        }
        let record = outer.cloned().unwrap_or_default();
        let place = {
            let mut contents = record.lock();
            contents.add_limiter(limiter);
            contents.record.add(judged.clone(), self.guard.headers())
        };
        let decision = Decision::new(judged, Some((record, place)));
        limiter.observe(&decision);
        if !decision.allowed() && outer.is_some() {
            // A request that any layer refuses is charged by none.
            decision.record().start(core::Limiter::take_back).await;
        }
        Some(decision)
    }

    async fn charges(
        &self,
        request: &Parts,
        visit: &Visit,
        scope: Option<Arc<str>>,
    ) -> Option<Charges> {
        if !visit.meets_rules() || self.options.skip.as_ref().is_some_and(|skip| skip(request)) {
            return None;
        }
        let (address, scope) = (&visit.client.identity, scope.as_ref());
        let mut charges = Charges::default();
        for (key, rules) in &self.rules {
            key.charge(rules, request, (address, scope), &mut charges);
        }
        for choose in &self.options.choosers {
            if let Some((identity, rules)) = choose(request, address.clone()).await {
                (rules.iter()).for_each(|rule| charges.add(&identity, rule, scope));
            }
        }
        if visit.treatment == Treatment::Allowed {
            charges = charges.only_bans();
        }
        (!charges.is_empty()).then_some(charges)
    }

    /// The response to a request that was not allowed, without its rate-limit headers.
    pub fn refusal(&self, request: &Parts, decision: &Decision) -> Response<Bytes> {
        Refusal { request, decision }.response(self.options.respond.as_ref())
    }
}
