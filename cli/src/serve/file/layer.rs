//! The settings that go to the tower layer as they are.

use redis_rl::layer::{Headers, LayerBuilder};
use redis_rl::{Limiter, RateLimitLayer};

use super::fields::{Field, Fields, Result};
use super::startup::MEMORY;

pub const FIELDS: &[&str] = &[
    "trusted_proxies",
    "trusted_hops",
    "address_header",
    "ipv6_prefix",
    "allow",
    "exempt",
    "headers",
];

pub struct LayerSettings(Vec<Setting>);

enum Setting {
    TrustedProxy(String),
    TrustedHops(u8),
    AddressHeader(String),
    Ipv6Prefix(u8),
    Allow(String),
    Exempt(String),
    Headers(Headers),
}

impl LayerSettings {
    pub(super) fn read(fields: &Fields) -> Result<Self> {
        let list = |name| fields.get(name).into_iter().flat_map(|it| it.entries());
        let mut found = Vec::<(Field, Setting)>::new();
        for field in list("trusted_proxies") {
            found.push((field, Setting::TrustedProxy(field.text()?)));
        }
        if let Some(field) = fields.get("trusted_hops") {
            found.push((field, Setting::TrustedHops(field.whole_number()?)));
        }
        if let Some(field) = fields.get("address_header") {
            found.push((field, Setting::AddressHeader(field.text()?)));
        }
        if let Some(field) = fields.get("ipv6_prefix") {
            found.push((field, Setting::Ipv6Prefix(field.whole_number()?)));
        }
        for field in list("allow") {
            found.push((field, Setting::Allow(field.text()?)));
        }
        for field in list("exempt") {
            found.push((field, Setting::Exempt(field.text()?)));
        }
        if let Some(field) = fields.get("headers") {
            found.push((field, Setting::Headers(field.read(str::parse)?)));
        }

        // The layer judges the settings. The one at fault is the first with which it won't build.
        let limiter = Limiter::open(MEMORY).map_err(|error| fields.fault("url", error))?;
        let (places, settings): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let build_through = |last: usize| {
            let builder = RateLimitLayer::builder(limiter.clone()).rule("1/second");
            apply(&settings[..=last], builder).build()
        };
        let positions: Vec<_> = (0..settings.len()).collect();
        let first_bad = positions.partition_point(|last| build_through(*last).is_ok());
        if let Some(field) = places.get(first_bad) {
            build_through(first_bad).map_err(|error| field.fault(error))?;
        }
        Ok(Self(settings))
    }

    pub fn apply(&self, builder: LayerBuilder) -> LayerBuilder {
        apply(&self.0, builder)
    }
}

fn apply(settings: &[Setting], builder: LayerBuilder) -> LayerBuilder {
    settings
        .iter()
        .fold(builder, |builder, setting| match setting {
            Setting::TrustedProxy(network) => builder.trusted_proxies([network]),
            Setting::TrustedHops(hops) => builder.trusted_hops(usize::from(*hops)),
            Setting::AddressHeader(name) => builder.address_header(name),
            Setting::Ipv6Prefix(length) => builder.ipv6_prefix(*length),
            Setting::Allow(network) => builder.allow([network]),
            Setting::Exempt(path) => builder.exempt([path]),
            Setting::Headers(style) => builder.headers(*style),
        })
}
