//! The keys that may have signed a token, from a JWKS or from PEM.

use std::sync::Arc;

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header};
use serde::Deserialize;
use serde_json::Value;

const PEM_START: &str = "-----BEGIN ";

pub struct Key {
    pub decoding: DecodingKey,
    /// `None` for a key from PEM, which has no id and names no algorithm.
    jwk: Option<Jwk>,
}

/// At least one key. A cached token lasts only as long as some set has its key.
#[derive(Clone)]
pub struct KeySet(Arc<[Arc<Key>]>);

#[derive(Deserialize)]
struct Jwks {
    /// Each is read by itself, so that one of an unknown kind doesn't spoil the others.
    keys: Vec<Value>,
}

impl Key {
    fn id(&self) -> Option<&str> {
        self.jwk.as_ref()?.common.key_id.as_deref()
    }

    fn of_jwk(jwk: Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(jwk).ok()?;
        let is_for_signatures = matches!(
            jwk.common.public_key_use,
            None | Some(PublicKeyUse::Signature)
        );
        let decoding = DecodingKey::from_jwk(&jwk)
            .ok()
            .filter(|_| is_for_signatures)?;
        let jwk = Some(jwk);
        Some(Self { decoding, jwk })
    }

    fn of_pem(block: &str) -> Result<Self, String> {
        if block.contains("PRIVATE KEY") {
            return Err("it has a private key, and only the public one belongs here".into());
        }
        let decoding = DecodingKey::from_rsa_pem(block.as_bytes())
            .or_else(|_| DecodingKey::from_ec_pem(block.as_bytes()))
            .or_else(|_| DecodingKey::from_ed_pem(block.as_bytes()))
            .map_err(|_| "its PEM is no RSA, EC or Ed25519 public key")?;
        Ok(Self {
            decoding,
            jwk: None,
        })
    }

    fn takes(&self, algorithm: Algorithm) -> bool {
        let named = self.jwk.as_ref().and_then(|jwk| jwk.common.key_algorithm);
        self.decoding.family() == algorithm.family()
            && named.is_none_or(|it| it == algorithm.into())
    }
}

impl KeySet {
    pub fn of_file(text: &str) -> Result<Self, String> {
        if !text.contains(PEM_START) {
            return Self::of_jwks(text, |key| Some(Arc::new(key)));
        }
        let blocks = text.split(PEM_START).skip(1);
        let keys = blocks.map(|rest| Key::of_pem(&[PEM_START, rest].concat()).map(Arc::new));
        keys.collect::<Result<_, _>>().map(Self)
    }

    /// The keys that the `earlier` set has too stay the same keys, and so their tokens stay cached.
    pub fn of_url(text: &str, earlier: Option<&Self>) -> Result<Self, String> {
        Self::of_jwks(text, |key| {
            // Whoever can read a shared secret can sign with it.
            if key.decoding.family() == AlgorithmFamily::Hmac {
                return None;
            }
            let same = earlier.and_then(|set| set.0.iter().find(|it| it.jwk == key.jwk));
            Some(same.cloned().unwrap_or_else(|| Arc::new(key)))
        })
    }

    fn of_jwks(text: &str, keep: impl Fn(Key) -> Option<Arc<Key>>) -> Result<Self, String> {
        let jwks: Jwks = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("it is no JWKS, like {{\"keys\": [...]}}: {error}"))?;
        let keys = jwks.keys.into_iter().filter_map(Key::of_jwk);
        let keys: Arc<[_]> = keys.filter_map(keep).collect();
        match keys.is_empty() {
            true => Err("it has no key for signatures".into()),
            false => Ok(Self(keys)),
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Those that may have signed a token with this header.
    pub fn for_token<'a>(&'a self, header: &'a Header) -> impl Iterator<Item = &'a Arc<Key>> {
        let has_id = |key: &Key| {
            key.id()
                .zip(header.kid.as_deref())
                .is_none_or(|(a, b)| a == b)
        };
        (self.0.iter()).filter(move |key| has_id(key) && key.takes(header.alg))
    }
}
