//! Signed tokens. A token's claims count only once it is verified, and any other token is none.

mod claims;
mod keys;
mod remote;
mod signature;

use std::sync::{Arc, Once, Weak};

use anyhow::Result;
use http::Uri;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Header, Validation, get_current_timestamp};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde_json::Value;

use crate::limits::Source;
use crate::metrics::TokenCounts;
pub use claims::Claims;
use keys::Key;
pub use keys::KeySet;
use remote::Remote;

const LONGEST_TOKEN: usize = 16 << 10;
const CACHE_BYTES: u64 = 32 << 20;
/// About what a cached token takes besides its text.
const ENTRY_BYTES: u64 = 400;
/// How far the issuer's clock may be ahead, so that a new token counts at once.
const CLOCK_SKEW_SECONDS: u64 = 30;

/// The file's `[jwt]`.
#[derive(Clone)]
pub struct Settings {
    pub keys: KeyPlace,
    pub issuers: Vec<String>,
    /// If there is none, a token must name none.
    pub audiences: Vec<String>,
    pub from: Source,
}

#[derive(Clone)]
pub enum KeyPlace {
    File(KeySet),
    Url(Uri),
}

enum Keys {
    Fixed(KeySet),
    Remote(Arc<Remote>),
}

pub struct Tokens {
    pub from: Source,
    keys: Keys,
    validation: Validation,
    claim_names: Arc<[String]>,
    cache: Cache<Box<[u8]>, Arc<Verified>, ByLength>,
    told_of_stranger: Once,
}

pub struct Verified {
    pub claims: Claims,
    /// In Unix seconds.
    expires: u64,
    key: Weak<Key>,
}

#[derive(Clone)]
struct ByLength;

impl Weighter<Box<[u8]>, Arc<Verified>> for ByLength {
    fn weight(&self, token: &Box<[u8]>, _: &Arc<Verified>) -> u64 {
        token.len() as u64 + ENTRY_BYTES
    }
}

impl Verified {
    fn is_in_force(&self) -> bool {
        self.key.strong_count() > 0 && get_current_timestamp() < self.expires
    }
}

impl Tokens {
    /// On a reload, a new URL is fetched first and must work: otherwise every gateway would lose
    /// its keys at once. `earlier` is what the running rules have.
    pub fn new(
        settings: &Settings,
        claim_names: Vec<String>,
        earlier: Option<Option<&Self>>,
    ) -> Result<Self> {
        signature::install();
        let keys = match (&settings.keys, earlier.flatten().map(|it| &it.keys)) {
            (KeyPlace::File(keys), _) => Keys::Fixed(keys.clone()),
            (KeyPlace::Url(url), Some(Keys::Remote(remote))) if remote.url == *url => {
                Keys::Remote(Arc::clone(remote))
            }
            (KeyPlace::Url(url), _) => {
                let keys = earlier.map(|_| remote::fetch(url, None)).transpose()?;
                Keys::Remote(Arc::new(Remote::start(url.clone(), keys)))
            }
        };
        let mut validation = Validation::default();
        (validation.leeway, validation.validate_nbf) = (CLOCK_SKEW_SECONDS, true);
        validation.set_issuer(&settings.issuers);
        validation.set_required_spec_claims(&["exp", "iss"]);
        if !settings.audiences.is_empty() {
            validation.set_audience(&settings.audiences);
            validation.required_spec_claims.insert("aud".into());
        }
        Ok(Self {
            from: settings.from.clone(),
            keys,
            validation,
            claim_names: claim_names.into(),
            cache: Cache::with_weighter((CACHE_BYTES / 1024) as usize, CACHE_BYTES, ByLength),
            told_of_stranger: Once::new(),
        })
    }

    /// `None` until a URL's have been fetched.
    pub fn keys(&self) -> Option<KeySet> {
        match &self.keys {
            Keys::Fixed(keys) => Some(keys.clone()),
            Keys::Remote(remote) => remote.keys(),
        }
    }

    pub async fn verified(&self, token: &[u8], counts: &TokenCounts) -> Option<Arc<Verified>> {
        if let Some(cached) = self.cache.get(token).filter(|it| it.is_in_force()) {
            counts.cached.inc();
            return Some(cached);
        }
        // Boxed, so that each check's future needn't have room for this one.
        let Some(verified) = Box::pin(self.verify(token)).await.map(Arc::new) else {
            counts.rejected.inc();
            return None;
        };
        counts.verified.inc();
        self.cache.insert(token.into(), Arc::clone(&verified));
        Some(verified)
    }

    async fn verify(&self, token: &[u8]) -> Option<Verified> {
        let header = (token.len() <= LONGEST_TOKEN).then(|| jsonwebtoken::decode_header(token))?;
        let header = header.ok()?;
        let known = (self.keys()).filter(|keys| keys.for_token(&header).next().is_some());
        let keys = match (known, &self.keys) {
            (None, Keys::Remote(remote)) => remote.refreshed_keys().await?,
            (known, _) => known?,
        };
        (keys.for_token(&header)).find_map(|key| self.verify_with(key, &header, token))
    }

    fn verify_with(&self, key: &Arc<Key>, header: &Header, token: &[u8]) -> Option<Verified> {
        let mut validation = self.validation.clone();
        validation.algorithms = vec![header.alg];
        let decoded = jsonwebtoken::decode::<Value>(token, &key.decoding, &validation);
        let payload = decoded.inspect_err(|it| self.tell(it.kind())).ok()?.claims;
        let verified = Verified {
            claims: Claims::of(&payload, &self.claim_names),
            expires: payload["exp"].as_f64()? as u64,
            key: Arc::downgrade(key),
        };
        verified.is_in_force().then_some(verified)
    }

    /// These faults are found after the signature, so they are more likely the file's than a caller's.
    fn tell(&self, fault: &ErrorKind) {
        let cause = match fault {
            ErrorKind::InvalidIssuer => "its iss is not the issuer in [jwt]".into(),
            ErrorKind::InvalidAudience => "its aud is not the audience in [jwt]".into(),
            ErrorKind::MissingRequiredClaim(name) => format!("it has no {name}"),
            _ => return,
        };
        (self.told_of_stranger)
            .call_once(|| tracing::warn!("a signed token doesn't count: {cause}"));
    }
}
