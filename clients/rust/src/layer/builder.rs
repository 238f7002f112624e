//! The layer's settings.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{Response, StatusCode};
use rl_client_core::{Guard, Headers};

use super::RateLimitLayer;
use super::guard::{Options, Settings};
use super::key::Key;
use super::response::Refusal;
use crate::{Error, Identity, IntoRule, Limiter, Rules};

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
    rules: Vec<(Key, Result<Rules, Error>)>,
    /// The options of the core's guard, with one pair for each entry of a list.
    pairs: Vec<(&'static str, String)>,
    options: Options,
}

impl LayerBuilder {
    pub(super) fn new(limiter: Limiter) -> Self {
        let (rules, pairs, options) = Default::default();
        Self {
            limiter,
            rules,
            pairs,
            options,
        }
    }

    /// Adds a rule, or a whole policy, by client address.
    pub fn rule(self, rule: impl IntoRule) -> Self {
        self.rule_by(Key::ip(), rule)
    }

    /// Adds a rule, or a whole policy, by another key.
    pub fn rule_by(mut self, key: Key, rule: impl IntoRule) -> Self {
        self.rules.push((key, Rules::new([rule])));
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
        self.options
            .choosers
            .push(Box::new(move |request, address| {
                Box::pin(choose(request, address))
            }));
        self
    }

    /// Gives each method and route its own quota. The route is axum's whole template, tonic's call
    /// or a [`Route`](super::Route). Requests that match none share one quota.
    pub fn per_route(mut self) -> Self {
        self.options.is_per_route = true;
        self
    }

    /// Gives the routes behind this layer one quota, apart from equal rules elsewhere.
    pub fn group(self, name: &str) -> Self {
        self.set("group", [name])
    }

    /// Limits only requests with these methods. GET includes HEAD.
    pub fn methods(self, methods: impl IntoIterator<Item = impl ToString>) -> Self {
        // An empty list is an error, as empty text is.
        let methods: Vec<_> = methods.into_iter().map(|it| it.to_string()).collect();
        self.set("methods", [methods.join(",")])
    }

    /// Doesn't limit the requests that pass the test.
    pub fn skip(mut self, test: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.options.skip = Some(Arc::new(test));
        self
    }

    /// Refunds a request whose response has a status that passes the test: to count only failed
    /// logins, say. An error of the service counts as 500.
    pub fn refund_if(mut self, test: impl Fn(StatusCode) -> bool + Send + Sync + 'static) -> Self {
        self.options.refund_if = Some(Box::new(test));
        self
    }

    /// Reads the client's address from this header alone, in place of `X-Forwarded-For`:
    /// `Forwarded`, `X-Real-IP`, `CF-Connecting-IP` or any other that your proxy always sets.
    pub fn address_header(self, name: &str) -> Self {
        self.set("address_header", [name])
    }

    /// Believes the address header from these networks, besides loopback and Unix sockets.
    pub fn trusted_proxies(self, networks: impl IntoIterator<Item = impl ToString>) -> Self {
        self.set("trusted_proxies", networks)
    }

    /// Takes the `hops`th entry of the address header from the right, whoever the peer is: for a
    /// service that can only be reached through that many proxies.
    pub fn trusted_hops(self, hops: usize) -> Self {
        self.set("trusted_hops", [hops])
    }

    /// IPv6 clients share a quota if this many leading bits are equal. The default is 56.
    pub fn ipv6_prefix(self, length: u8) -> Self {
        self.set("ipv6_prefix", [length])
    }

    /// Doesn't limit the clients in these networks. A ban of their user or key still stops them.
    pub fn allow(self, networks: impl IntoIterator<Item = impl ToString>) -> Self {
        self.set("allow", networks)
    }

    /// Doesn't limit these paths. One that ends in `*` stands for all that start like it.
    pub fn exempt(self, paths: impl IntoIterator<Item = impl ToString>) -> Self {
        self.set("exempt", paths)
    }

    /// The style of the rate-limit headers. The default is `X-RateLimit-*`.
    pub fn headers(self, style: Headers) -> Self {
        let style = match style {
            Headers::XRateLimit => "x-ratelimit",
            Headers::Ietf => "ietf",
            Headers::None => "none",
        };
        self.set("headers", [style])
    }

    /// Leaves out the rate-limit headers. A refusal still has `Retry-After`.
    pub fn without_headers(self) -> Self {
        self.headers(Headers::None)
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
        self.options.respond = Some(Box::new(move |refusal| respond(refusal).map(B::into)));
        self
    }

    /// Checks the settings.
    pub fn build(self) -> Result<RateLimitLayer, Error> {
        if self.rules.is_empty() && self.options.choosers.is_empty() {
            return Err(Error::Invalid("the layer has no rules".into()));
        }
        if self.pairs.contains(&("group", String::new())) {
            return Err(Error::Invalid("the group's name is empty".into()));
        }
        let checked = |(key, rules): (Key, Result<_, _>)| key.validate().and(Ok((key, rules?)));
        let rules = self
            .rules
            .into_iter()
            .map(checked)
            .collect::<Result<_, _>>()?;
        // The keys give it each request's rules, since they may have conditions.
        let guard = Guard::new(Vec::new(), &self.pairs, 0)?;
        let settings = Settings::new(self.limiter, guard, rules, self.options);
        Ok(RateLimitLayer(Arc::new(settings)))
    }

    fn set(mut self, name: &'static str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        (self.pairs).extend(values.into_iter().map(|value| (name, value.to_string())));
        self
    }
}

impl fmt::Debug for LayerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LayerBuilder")
            .field("rules", &self.rules)
            .finish_non_exhaustive()
    }
}
