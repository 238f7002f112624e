//! The layer's settings.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Response, StatusCode};

use super::RateLimitLayer;
use super::address::{Addresses, Networks, Trust, USUAL_HEADERS};
use super::headers::Headers;
use super::key::Key;
use super::response::Refusal;
use super::settings::{Options, Scope, Settings};
use crate::identity::DEFAULT_IPV6_PREFIX;
use crate::rules::names;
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
    unparsed: Unparsed,
    options: Options,
}

/// The settings that `build` parses.
#[derive(Default)]
struct Unparsed {
    trusted_proxies: Vec<String>,
    trusted_hops: usize,
    address_header: Option<String>,
    ipv6_prefix: Option<u8>,
    allowed: Vec<String>,
    methods: Option<Vec<String>>,
}

impl LayerBuilder {
    pub(super) fn new(limiter: Limiter) -> Self {
        let (rules, unparsed, options) = Default::default();
        Self {
            limiter,
            rules,
            unparsed,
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
        self.options.scope = Scope::Route;
        self
    }

    /// Gives the routes behind this layer one quota, apart from equal rules elsewhere.
    pub fn group(mut self, name: &str) -> Self {
        self.options.scope = Scope::Group(names::scope(name).into());
        self
    }

    /// Limits only requests with these methods. GET includes HEAD.
    pub fn methods(mut self, methods: impl IntoIterator<Item = impl ToString>) -> Self {
        self.unparsed
            .methods
            .get_or_insert_default()
            .extend(texts(methods));
        self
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
    pub fn address_header(mut self, name: &str) -> Self {
        self.unparsed.address_header = Some(name.trim().into());
        self
    }

    /// Believes the address header from these networks, besides loopback and Unix sockets.
    pub fn trusted_proxies(mut self, networks: impl IntoIterator<Item = impl ToString>) -> Self {
        self.unparsed.trusted_proxies.extend(texts(networks));
        self
    }

    /// Takes the `hops`th entry of the address header from the right, whoever the peer is: for a
    /// service that can only be reached through that many proxies.
    pub fn trusted_hops(mut self, hops: usize) -> Self {
        self.unparsed.trusted_hops = hops;
        self
    }

    /// IPv6 clients share a quota if this many leading bits are equal. The default is 56.
    pub fn ipv6_prefix(mut self, length: u8) -> Self {
        self.unparsed.ipv6_prefix = Some(length);
        self
    }

    /// Doesn't limit the clients in these networks.
    pub fn allow(mut self, networks: impl IntoIterator<Item = impl ToString>) -> Self {
        self.unparsed.allowed.extend(texts(networks));
        self
    }

    /// Doesn't limit these paths. One that ends in `*` stands for all that start like it.
    pub fn exempt(mut self, paths: impl IntoIterator<Item = impl ToString>) -> Self {
        self.options.exempt_paths.extend(texts(paths));
        self
    }

    /// The style of the rate-limit headers. The default is `X-RateLimit-*`.
    pub fn headers(mut self, style: Headers) -> Self {
        self.options.headers = style;
        self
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
        let (given, options) = (self.unparsed, self.options);
        if self.rules.is_empty() && options.choosers.is_empty() {
            return invalid("the layer has no rules");
        }
        let is_bad = |path: &&String| {
            !path.starts_with('/') || path.strip_suffix('*').unwrap_or(path).contains('*')
        };
        if let Some(path) = options.exempt_paths.iter().find(is_bad) {
            return invalid(format!(
                "bad exempt path {path:?}: it must start with /, and may end in *"
            ));
        }
        if matches!(&options.scope, Scope::Group(name) if name.is_empty()) {
            return invalid("the group's name is empty");
        }
        let checked = |(key, rules): (Key, Result<_, _>)| key.validate().and(Ok((key, rules?)));
        let rules = self.rules.into_iter().map(checked);
        Ok(RateLimitLayer(Arc::new(Settings {
            limiter: self.limiter,
            rules: rules.collect::<Result<_, _>>()?,
            addresses: given.addresses()?.into(),
            has_address_settings: !given.trusted_proxies.is_empty()
                || given.trusted_hops > 0
                || given.address_header.is_some()
                || given.ipv6_prefix.is_some(),
            allowed: Networks::parse("allow", &given.allowed)?,
            methods: given.methods.as_deref().map(parse_methods).transpose()?,
            options,
        })))
    }
}

impl Unparsed {
    fn addresses(&self) -> Result<Addresses, Error> {
        let ipv6_prefix = self.ipv6_prefix.unwrap_or(DEFAULT_IPV6_PREFIX);
        if !(1..=128).contains(&ipv6_prefix) {
            return invalid(format!("bad ipv6_prefix {ipv6_prefix}: expected 1 to 128"));
        }
        let proxies = Networks::parse("trusted_proxies", &self.trusted_proxies)?;
        let trust = match self.trusted_hops {
            0 => Trust::Proxies(proxies),
            hops if proxies.is_empty() => Trust::Hops(hops),
            _ => return invalid("set either trusted_proxies or trusted_hops, not both"),
        };
        let header = match &self.address_header {
            None => USUAL_HEADERS[0].clone(),
            Some(name) => name
                .parse()
                .or_else(|_| invalid(format!("bad address_header {name:?}")))?,
        };
        Ok(Addresses::new(trust, header, ipv6_prefix))
    }
}

fn invalid<T>(cause: impl Into<String>) -> Result<T, Error> {
    Err(Error::Invalid(cause.into()))
}

fn parse_methods(names: &[String]) -> Result<Vec<Method>, Error> {
    let parse = |name: &String| {
        let method = name.to_ascii_uppercase().parse();
        method.or_else(|_| invalid(format!("bad method {name:?}")))
    };
    let mut methods = names.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    if methods.is_empty() {
        return invalid("the list of methods is empty");
    }
    if methods.contains(&Method::GET) {
        methods.push(Method::HEAD);
    }
    Ok(methods)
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
