//! What a login service does: it signs tokens, and publishes its keys.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;
use std::{fs, thread};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

use super::Gateway;
use crate::support::serve;

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

pub fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// A `[jwt]` that takes an [`Issuer`]'s tokens.
pub fn jwt(keys: &str) -> String {
    format!("\n[jwt]\nkeys = '{keys}'\nissuer = 'https://login.example.com/'\naudience = 'api'\n")
}

/// A token that is good for an hour, unless `claims` says otherwise. A null leaves a claim out.
pub fn token(header: Value, claims: Value, sign: impl FnOnce(&[u8]) -> Vec<u8>) -> String {
    let expiry = unix_seconds() + 3600;
    let mut payload = json!({"iss": "https://login.example.com/", "aud": "api", "exp": expiry});
    let all = payload.as_object_mut().unwrap();
    all.extend(claims.as_object().unwrap().clone());
    all.retain(|_, value| !value.is_null());
    let message = [header, payload].map(|it| base64(it.to_string())).join(".");
    format!("{message}.{}", base64(sign(message.as_bytes())))
}

pub struct Issuer {
    id: &'static str,
    key: EcdsaKeyPair,
}

impl Issuer {
    pub fn new(id: &'static str) -> Self {
        let random = SystemRandom::new();
        let document = EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap();
        let key = EcdsaKeyPair::from_pkcs8(&ES256, document.as_ref(), &random).unwrap();
        Self { id, key }
    }

    pub fn jwks(issuers: &[&Self]) -> String {
        let jwk = |issuer: &&Self| {
            let (x, y) = issuer.key.public_key().as_ref()[1..].split_at(32);
            json!({"kty": "EC", "crv": "P-256", "kid": issuer.id, "x": base64(x), "y": base64(y)})
        };
        let unknown = json!({"kty": "of the future", "kid": "unknown"});
        json!({"keys": Vec::from_iter(issuers.iter().map(jwk).chain([unknown]))}).to_string()
    }

    /// A gateway that has this issuer's key in `jwks.json`.
    pub fn gateway(&self, rules: &str) -> Gateway {
        Gateway::start_with(rules, serve(), |folder| {
            fs::write(folder.join("jwks.json"), Self::jwks(&[self])).unwrap();
        })
    }

    pub fn token(&self, claims: Value) -> String {
        token(json!({"alg": "ES256", "kid": self.id}), claims, |message| {
            let signature = self.key.sign(&SystemRandom::new(), message);
            signature.unwrap().as_ref().into()
        })
    }

    /// The line of a request with such a token.
    pub fn header(&self, claims: Value) -> String {
        format!("Authorization: Bearer {}", self.token(claims))
    }
}

/// Serves one page, at every path.
pub struct KeyServer {
    pub url: String,
    /// The page, and how often it has been asked for.
    state: Arc<Mutex<(String, usize)>>,
}

impl KeyServer {
    pub fn start(page: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/keys", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new((page.to_owned(), 0)));
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
                lines.find(String::is_empty);
                let (page, fetches) = &mut *shared.lock().unwrap();
                *fetches += 1;
                _ = write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{page}");
            }
        });
        Self { url, state }
    }

    pub fn publish(&self, page: &str) {
        self.state.lock().unwrap().0 = page.into();
    }

    pub fn fetches(&self) -> usize {
        self.state.lock().unwrap().1
    }
}
