//! Which rules a request meets.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::BoxFuture;
use http::request::Parts;

use super::address::{Addresses, Networks};
use super::key::{Identified, Key};
use super::request;
use super::response::Respond;
use crate::limiter::{Charge, Claim};
use crate::{Decision, Identity, Limiter, Rule, Rules};

pub(super) type Choose =
    Box<dyn Fn(&Parts, Identity) -> BoxFuture<'static, Option<(Identity, Rules)>> + Send + Sync>;

/// A layer's settings, checked.
pub(super) struct Policy {
    pub limiter: Limiter,
    pub rules: Vec<(Key, Rule)>,
    pub choosers: Vec<Choose>,
    pub addresses: Addresses,
    pub allowed: Networks,
    pub exempt_paths: Vec<String>,
    pub per_route: bool,
    pub limit_headers: bool,
    pub respond: Option<Respond>,
    pub _claims: Vec<Arc<Claim>>,
}

/// The decisions of outer layers that an inner one has displaced from the request's extensions.
#[derive(Clone, Default)]
struct Displaced(Vec<Decision>);

/// Leaves the decision for the handler, and for the layers further in.
pub(super) fn hand_on(request: &mut Parts, decision: Decision) {
    if let Some(outer) = request.extensions.insert(decision) {
        request
            .extensions
            .get_or_insert_default::<Displaced>()
            .0
            .push(outer);
    }
}

impl Policy {
    /// `None` if no rule applies.
    pub async fn judge(&self, request: &Parts) -> Option<Decision> {
        if self.is_exempt(request) {
            return None;
        }
        let peer = request::peer(request);
        let client = self.addresses.client(peer, &request.headers);
        if client.is_some_and(|client| self.allowed.contains(client)) {
            return None;
        }
        let address = self.addresses.group(client);
        let mut chosen = Vec::new();
        for choose in &self.choosers {
            chosen.extend(choose(request, Identity::ip(&address)).await);
        }

        let route = self.per_route.then(|| request::route(request));
        let now = SystemTime::now();
        let charge = |identity: &Identity, rule: &Rule| {
            self.limiter.charge(identity, rule, route.as_deref(), now)
        };
        let mut charges = Vec::with_capacity(self.rules.len());
        for (key, rule) in &self.rules {
            match key.identify(request, &address) {
                Identified::As(identity) => {
                    add_apart(&mut charges, charge(&identity, rule), request)
                }
                Identified::Deny if !rule.is_shadow() => {
                    return Some(self.limiter.refuse_unidentified(rule));
                }
                Identified::Deny | Identified::Skip => {}
            }
        }
        for (identity, rules) in &chosen {
            for rule in rules.0.iter() {
                add_apart(&mut charges, charge(identity, rule), request);
            }
        }
        if charges.is_empty() {
            return None;
        }
        Some(self.limiter.hit_charges(charges).await)
    }

    fn is_exempt(&self, request: &Parts) -> bool {
        self.exempt_paths.iter().any(|exempt| {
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

/// Keeps apart rules that start-up can't compare: those of nested layers, and chosen ones. On one
/// key they would charge a request twice, or make a command that the module rejects.
fn add_apart(charges: &mut Vec<Charge>, mut charge: Charge, request: &Parts) {
    let displaced = request.extensions.get::<Displaced>().into_iter();
    let outer = displaced
        .flat_map(|displaced| &displaced.0)
        .chain(request.extensions.get());
    let used = outer
        .flat_map(Decision::rules)
        .map(|part| &part.charge)
        .chain(&*charges);
    while used
        .clone()
        .any(|other| other.keys.stem() == charge.keys.stem())
    {
        charge.keys.set_apart(&charge.rule, charge.now);
    }
    charges.push(charge);
}
