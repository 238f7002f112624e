//! The layer's settings.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use http::request::Parts;

use super::RateLimitLayer;
use super::address::{Addresses, Networks, Trust};
use super::key::Key;
use super::policy::{Choose, Policy};
use super::response::{Refusal, Respond};
use crate::{Error, Identity, IntoRule, Limiter, Rule, Rules};

/// Settings for a [`RateLimitLayer`]. [`build`](Self::build) reports the first bad one.
///
/// ```
/// use redis_rl::layer::Key;
/// use redis_rl::{Limiter, RateLimitLayer, Rule};
///
/// # fn layer(limiter: Limiter) -> Result<RateLimitLayer, redis_rl::Error> {
/// RateLimitLayer::builder(limiter)
///     .rule("100/minute")
///     .rule(Rule::new("50/minute")?.shadow())
///     .rule_by(Key::header("X-API-Key"), "1000/day")
///     .trusted_proxies(["10.0.0.0/8"])
///     .allow(["192.0.2.0/24"])
///     .exempt(["/health", "/static/*"])
///     .build()
/// # }
/// ```
#[must_use]
pub struct LayerBuilder {
    limiter: Limiter,
    rules: Vec<(Key, Result<Rule, Error>)>,
    choosers: Vec<Choose>,
    trusted_proxies: Vec<String>,
    trusted_hops: usize,
    ipv6_prefix: u8,
    allowed: Vec<String>,
    exempt_paths: Vec<String>,
    per_route: bool,
    limit_headers: bool,
    respond: Option<Respond>,
}

impl LayerBuilder {
    pub(super) fn new(limiter: Limiter) -> Self {
        Self {
            limiter,
            rules: Vec::new(),
            choosers: Vec::new(),
            trusted_proxies: Vec::new(),
            trusted_hops: 0,
            ipv6_prefix: 56,
            allowed: Vec::new(),
            exempt_paths: Vec::new(),
            per_route: false,
            limit_headers: true,
            respond: None,
        }
    }

    /// Adds a rule by client address.
    pub fn rule(self, rule: impl IntoRule) -> Self {
        self.rule_by(Key::ip(), rule)
    }

    /// Adds a rule by another key.
    pub fn rule_by(mut self, key: Key, rule: impl IntoRule) -> Self {
        self.rules.push((key, rule.into_rule()));
        self
    }

    /// Adds the identity and rules, with their costs, that `choose` picks for each request: for
    /// plans and tiers. It gets the request and the identity of its client address.
    ///
    /// ```
    /// # use redis_rl::{Identity, Limiter, RateLimitLayer, Rules};
    /// # #[derive(Clone)] struct Account { id: String }
    /// # async fn has_paid(_: &Account) -> bool { true }
    /// # fn layer(limiter: Limiter) -> Result<RateLimitLayer, redis_rl::Error> {
    /// let (free, paid) = (Rules::new(["100/hour"])?, Rules::new(["5000/hour"])?);
    /// RateLimitLayer::builder(limiter)
    ///     .choose(move |request, address| {
    ///         let account = request.extensions.get::<Account>().cloned();
    ///         let (free, paid) = (free.clone(), paid.clone());
    ///         async move {
    ///             let Some(account) = account else { return Some((address, free)) };
    ///             let rules = if has_paid(&account).await { paid } else { free };
    ///             Some((Identity::user(account.id), rules))
    ///         }
    ///     })
    ///     .build()
    /// # }
    /// ```
    pub fn choose<F>(
        mut self,
        choose: impl Fn(&Parts, Identity) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Option<(Identity, Rules)>> + Send + 'static,
    {
        self.choosers.push(Box::new(move |request, address| {
            Box::pin(choose(request, address))
        }));
        self
    }

    /// Gives each method and route its own quota. The route is axum's whole template or, where
    /// there is none (tonic, hyper, a fallback), the path.
    pub fn per_route(mut self) -> Self {
        self.per_route = true;
        self
    }

    /// Believes `X-Forwarded-For` from these networks, besides loopback and Unix sockets.
    pub fn trusted_proxies(mut self, networks: impl IntoIterator<Item = impl ToString>) -> Self {
        self.trusted_proxies.extend(texts(networks));
        self
    }

    /// Takes the `hops`th entry of `X-Forwarded-For` from the right, whoever the peer is: for a
    /// service that can only be reached through that many proxies.
    pub fn trusted_hops(mut self, hops: usize) -> Self {
        self.trusted_hops = hops;
        self
    }

    /// IPv6 clients share a quota if this many leading bits are equal. The default is 56.
    pub fn ipv6_prefix(mut self, length: u8) -> Self {
        self.ipv6_prefix = length;
        self
    }

    /// Doesn't limit the clients in these networks.
    pub fn allow(mut self, networks: impl IntoIterator<Item = impl ToString>) -> Self {
        self.allowed.extend(texts(networks));
        self
    }

    /// Doesn't limit these paths. One that ends in `*` stands for all that start like it.
    pub fn exempt(mut self, paths: impl IntoIterator<Item = impl ToString>) -> Self {
        self.exempt_paths.extend(texts(paths));
        self
    }

    /// Leaves out the `X-RateLimit-*` headers. A refusal still has `Retry-After`.
    pub fn without_headers(mut self) -> Self {
        self.limit_headers = false;
        self
    }

    /// Replaces the JSON refusal. The layer adds its headers to the response, and gRPC callers
    /// still get a gRPC status.
    ///
    /// ```
    /// # use redis_rl::{Limiter, RateLimitLayer};
    /// # fn layer(limiter: Limiter) -> Result<RateLimitLayer, redis_rl::Error> {
    /// RateLimitLayer::builder(limiter)
    ///     .rule("100/minute")
    ///     .on_refusal(|refusal| {
    ///         let mut response = http::Response::new("Slow down.");
    ///         *response.status_mut() = refusal.status();
    ///         response
    ///     })
    ///     .build()
    /// # }
    /// ```
    pub fn on_refusal<B: Into<Bytes>>(
        mut self,
        respond: impl Fn(&Refusal<'_>) -> Response<B> + Send + Sync + 'static,
    ) -> Self {
        self.respond = Some(Box::new(move |refusal| respond(refusal).map(B::into)));
        self
    }

    /// Checks the settings, and that no other layer of this limiter has another limit on a rule's key.
    pub fn build(self) -> Result<RateLimitLayer, Error> {
        let invalid = |cause: String| Err(Error::Invalid(cause));
        if self.rules.is_empty() && self.choosers.is_empty() {
            return invalid("the layer has no rules".into());
        }
        if !(1..=128).contains(&self.ipv6_prefix) {
            let length = self.ipv6_prefix;
            return invalid(format!("bad ipv6_prefix {length}: expected 1 to 128"));
        }
        let is_bad = |path: &&String| {
            !path.starts_with('/') || path.strip_suffix('*').unwrap_or(path).contains('*')
        };
        if let Some(path) = self.exempt_paths.iter().find(is_bad) {
            return invalid(format!(
                "bad exempt path {path:?}: it must start with /, and may end in *"
            ));
        }
        let proxies = Networks::parse("trusted_proxies", &self.trusted_proxies)?;
        let trust = match self.trusted_hops {
            0 => Trust::Proxies(proxies),
            hops if proxies.is_empty() => Trust::Hops(hops),
            _ => return invalid("set either trusted_proxies or trusted_hops, not both".into()),
        };
        let rules = checked(self.rules)?;
        // Which routes a per-route layer serves shows only when requests come.
        let unrouted = rules.iter().filter(|_| !self.per_route);
        let claims = unrouted.map(|(key, rule)| self.limiter.claim(key.kind(), rule));
        Ok(RateLimitLayer(Arc::new(Policy {
            _claims: claims.collect::<Result<_, _>>()?,
            limiter: self.limiter,
            rules,
            choosers: self.choosers,
            addresses: Addresses::new(trust, self.ipv6_prefix),
            allowed: Networks::parse("allow", &self.allowed)?,
            exempt_paths: self.exempt_paths,
            per_route: self.per_route,
            limit_headers: self.limit_headers,
            respond: self.respond,
        })))
    }
}

fn checked(rules: Vec<(Key, Result<Rule, Error>)>) -> Result<Vec<(Key, Rule)>, Error> {
    let rules = rules.into_iter().map(|(key, rule)| Ok((key, rule?)));
    let rules = rules.collect::<Result<Vec<_>, Error>>()?;
    for (key, _) in &rules {
        key.validate()?;
        // Only rules whose identities are of one kind can meet in a key.
        let kin = rules.iter().filter(|(other, _)| other.kind() == key.kind());
        Rules::new(kin.map(|(_, rule)| rule.clone()))?;
    }
    Ok(rules)
}

fn texts(items: impl IntoIterator<Item = impl ToString>) -> impl Iterator<Item = String> {
    items.into_iter().map(|item| item.to_string().trim().into())
}

impl fmt::Debug for LayerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LayerBuilder")
            .field("rules", &self.rules)
            .finish_non_exhaustive()
    }
}
