//! A rules file as tower layers: one for requests, and one for CORS preflights.

use http::HeaderName;
use http::request::Parts;
use redis_rl::layer::{Key, Missing, is_preflight};
use redis_rl::{Error, Limiter, RateLimitLayer, Rule, Rules};

use super::file::{By, Limit, RulesFile};
use super::identity_header::{gather, is_ambiguous};
use super::matching::Needs;

pub struct Layers {
    /// `None` for a file without limits.
    requests: Option<RateLimitLayer>,
    preflights: Option<RateLimitLayer>,
    identity_headers: Vec<HeaderName>,
    pub needs: Needs,
}

impl Layers {
    pub fn new(file: &RulesFile, limiter: &Limiter) -> Result<Self, Error> {
        let mut identity_headers = Vec::new();
        for limit in &file.limits {
            if let By::Header { name, .. } = &limit.by
                && !identity_headers.contains(name)
            {
                identity_headers.push(name.clone());
            }
        }
        Ok(Self {
            requests: layer(file, limiter, for_requests)?,
            preflights: layer(file, limiter, for_preflights)?,
            identity_headers,
            needs: Needs::of(file.limits.iter().map(|limit| &limit.condition)),
        })
    }

    /// Also puts the request's identities where the layer looks for them.
    pub fn for_request(&self, request: &mut Parts) -> Option<&RateLimitLayer> {
        for name in &self.identity_headers {
            gather(&mut request.headers, name);
        }
        match is_preflight(request) {
            true => self.preflights.as_ref(),
            false => self.requests.as_ref(),
        }
    }
}

fn layer(
    file: &RulesFile,
    limiter: &Limiter,
    key_and_rules: fn(&Limit) -> Result<(Key, Rules), Error>,
) -> Result<Option<RateLimitLayer>, Error> {
    if file.limits.is_empty() {
        return Ok(None);
    }
    let mut builder = file.layer.apply(RateLimitLayer::builder(limiter.clone()));
    for limit in &file.limits {
        let (key, rules) = key_and_rules(limit)?;
        if let By::Header { name, .. } = &limit.by {
            builder = builder.rule_by(refusing_two_values(name, limit), rules.clone());
        }
        let condition = limit.condition.clone();
        builder = builder.rule_by(key.when(move |request| condition.holds(request)), rules);
    }
    builder.build().map(Some)
}

/// A key that such a request always lacks. An invented first value could hide a spent second one.
fn refusing_two_values(name: &HeaderName, limit: &Limit) -> Key {
    let (name, condition) = (name.clone(), limit.condition.clone());
    let nobody = Key::id(|_| None::<String>).missing(Missing::Deny);
    nobody.when(move |request| is_ambiguous(&request.headers, &name) && condition.holds(request))
}

fn for_requests(limit: &Limit) -> Result<(Key, Rules), Error> {
    let key = match &limit.by {
        By::Address => Key::ip(),
        By::Header { name, missing } => Key::header(name.as_str()).missing(*missing),
    };
    Ok((key, limit.rules.clone()))
}

/// A preflight must not use up the caller's quota. But a check doesn't show whether the request has
/// a body, and with one it is a real call to any service that ignores the method. So preflights
/// from an address have a count of their own. A browser's preflight never has an identity's header.
fn for_preflights(limit: &Limit) -> Result<(Key, Rules), Error> {
    let (key, rules) = for_requests(limit)?;
    let apart = |rule: &Rule| {
        let scope = format!("preflight:{}", rule.get_scope().unwrap_or_default());
        rule.clone().scope(&scope)
    };
    match limit.by {
        By::Address => Ok((key, Rules::new(rules.iter().map(apart))?)),
        By::Header { .. } => Ok((key.missing(Missing::Skip), rules)),
    }
}
