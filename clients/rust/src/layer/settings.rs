//! Which rules a request meets.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Method, StatusCode};

use super::address::{Addresses, Networks};
use super::headers::Headers;
use super::key::{Identified, Key, Test};
use super::nesting::Outer;
use super::request;
use super::response::Respond;
use crate::connection::Routing;
use crate::{Decision, Identity, Limiter, RuleDecision, Rules};

type Choose =
    Box<dyn Fn(&Parts, Identity) -> BoxFuture<'static, Option<(Identity, Rules)>> + Send + Sync>;

/// The scope of those of a layer's rules that have none of their own.
#[derive(Default)]
pub(super) enum Scope {
    #[default]
    None,
    Route,
    Group(Arc<str>),
}

/// A layer's settings, checked.
pub(super) struct Settings {
    pub limiter: Limiter,
    pub rules: Vec<(Key, Rules)>,
    pub addresses: Arc<Addresses>,
    /// Whether the application set any of them. Layers further in that have none then use these.
    pub has_address_settings: bool,
    pub allowed: Networks,
    pub methods: Option<Vec<Method>>,
    pub options: Options,
}

/// The settings that are used as they were given.
#[derive(Default)]
pub(super) struct Options {
    pub choosers: Vec<Choose>,
    pub exempt_paths: Vec<String>,
    pub skip: Option<Test>,
    pub refund_if: Option<Box<dyn Fn(StatusCode) -> bool + Send + Sync>>,
    pub scope: Scope,
    pub headers: Headers,
    pub respond: Option<Respond>,
}

impl Settings {
    /// `None` if no rule applies.
    pub async fn decide(&self, request: &Parts) -> Option<Decision> {
        let scope = match &self.options.scope {
            Scope::None => None,
            Scope::Route => Some(request::route(request).into()),
            Scope::Group(name) => Some(Arc::clone(name)),
        };
        self.decide_in(scope, request).await
    }

    pub async fn decide_in(&self, scope: Option<Arc<str>>, request: &Parts) -> Option<Decision> {
        if self.leaves_alone(request) {
            return None;
        }
        let peer = request::peer(request);
        let inherited = request.extensions.get::<Arc<Addresses>>();
        let addresses = inherited
            .filter(|_| !self.has_address_settings)
            .unwrap_or(&self.addresses);
        let client = addresses.client(peer, &request.headers);
        if client.is_some_and(|client| self.allowed.contains(client)) {
            return None;
        }
        let address = addresses.identity(client);
        let mut parts = Vec::new();
        let mut add = |identity: &Identity, rules: &Rules| {
            let key = self.limiter.key(identity).into();
            for rule in rules.iter() {
                RuleDecision::new(&key, rule, scope.as_ref()).join(&mut parts);
            }
        };
        for (key, rules) in &self.rules {
            match key.identify(request, &address) {
                Identified::ByAddress => add(&address, rules),
                Identified::As(identity) => add(&identity, rules),
                Identified::Skip => {}
                Identified::Deny => {
                    if let Some(rule) = rules.iter().find(|rule| !rule.is_shadow()) {
                        return Some(self.limiter.observed(Decision::unidentified(rule)));
                    }
                }
            }
        }
        for choose in &self.options.choosers {
            if let Some((identity, rules)) = choose(request, address.clone()).await {
                add(&identity, &rules);
            }
        }
        if let Some(outer) = request.extensions.get::<Outer>() {
            parts.retain_mut(|part| part.deduct(outer.charged(&self.limiter)));
        }
        if parts.is_empty() {
            return None;
        }
        Some(self.limiter.hit_parts(parts, Routing::Lane).await)
    }

    fn leaves_alone(&self, request: &Parts) -> bool {
        self.is_exempt(request)
            || (self.methods.as_ref()).is_some_and(|methods| !methods.contains(&request.method))
            || self.options.skip.as_ref().is_some_and(|skip| skip(request))
    }

    fn is_exempt(&self, request: &Parts) -> bool {
        self.options.exempt_paths.iter().any(|exempt| {
            let path = request::path(request);
            match exempt.strip_suffix('*') {
                // A service that resolves `/static/../login` must not serve it uncounted.
                Some(start) => {
                    let climbs = || {
                        request::decoded_path(request)
                            .windows(2)
                            .any(|w| w == b"..")
                    };
                    path.starts_with(start) && !climbs()
                }
                None => path == exempt,
            }
        })
    }
}
