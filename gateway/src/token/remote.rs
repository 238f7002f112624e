//! Keeps the keys at a URL up to date.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http::Uri;
use tokio::sync::{Notify, watch};
use tokio::task::{AbortHandle, spawn_blocking};
use tokio::time::{sleep, timeout};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::keys::KeySet;

const REFRESH: Duration = Duration::from_secs(300);
/// Between two fetches, however many tokens name a key that is unknown.
const PAUSE: Duration = Duration::from_secs(5);
const PAUSE_WITHOUT_KEYS: Duration = Duration::from_secs(1);
const FETCH_PATIENCE: Duration = Duration::from_secs(10);
/// How long a check waits for the fetch that its token has caused.
const CHECK_PATIENCE: Duration = Duration::from_secs(1);
const MOST_BYTES: u64 = 1 << 20;

pub struct Remote {
    pub url: Uri,
    state: watch::Receiver<State>,
    wanted: Arc<Notify>,
    task: AbortHandle,
}

struct State {
    /// The last good set.
    keys: Option<KeySet>,
    is_pausing: bool,
}

impl Remote {
    /// Fetches in the background, at once unless it has `keys` already.
    pub fn start(url: Uri, keys: Option<KeySet>) -> Self {
        let (sender, state) = watch::channel(State {
            is_pausing: keys.is_some(),
            keys,
        });
        let wanted = Arc::new(Notify::new());
        let task = tokio::spawn(keep_fresh(url.clone(), sender, Arc::clone(&wanted)));
        Self {
            url,
            state,
            wanted,
            task: task.abort_handle(),
        }
    }

    pub fn keys(&self) -> Option<KeySet> {
        self.state.borrow().keys.clone()
    }

    /// Asks for a fetch, and waits a little for it unless there has just been one.
    pub async fn refreshed_keys(&self) -> Option<KeySet> {
        self.wanted.notify_one();
        let mut state = self.state.clone();
        _ = timeout(CHECK_PATIENCE, state.wait_for(|state| state.is_pausing)).await;
        self.keys()
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn keep_fresh(url: Uri, state: watch::Sender<State>, wanted: Arc<Notify>) {
    let mut is_failing = false;
    loop {
        if state.borrow().is_pausing {
            let has_keys = state.borrow().keys.is_some();
            sleep(if has_keys { PAUSE } else { PAUSE_WITHOUT_KEYS }).await;
            // While the issuer is down, no check waits for it.
            if !is_failing {
                state.send_modify(|state| state.is_pausing = false);
                _ = timeout(REFRESH, wanted.notified()).await;
            }
        }
        let (url, earlier) = (url.clone(), state.borrow().keys.clone());
        let fetching = spawn_blocking(move || fetch(&url, earlier.as_ref()));
        let fetched = fetching.await.unwrap_or_else(|panic| Err(panic.into()));
        match &fetched {
            Err(error) if !is_failing => tracing::error!("{error:#}"),
            Ok(_) if is_failing => tracing::info!("fetched the tokens' keys"),
            _ => {}
        }
        is_failing = fetched.is_err();
        state.send_modify(|state| {
            state.keys = fetched.ok().or(state.keys.take());
            state.is_pausing = true;
        });
    }
}

/// Blocks. It trusts the system's authorities, or those in `SSL_CERT_FILE`.
pub fn fetch(url: &Uri, earlier: Option<&KeySet>) -> Result<KeySet> {
    let attempt = || {
        let is_https = url.scheme_str() == Some("https");
        let roots = is_https.then(|| rustls_native_certs::load_native_certs().certs);
        let roots = roots.iter().flatten();
        let roots: Vec<_> = roots
            .map(|it| Certificate::from_der(it).to_owned())
            .collect();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&roots))
            .unversioned_rustls_crypto_provider(crate::cryptography::provider());
        let agent = ureq::config::Config::builder()
            .tls_config(tls.build())
            .https_only(is_https)
            .timeout_global(Some(FETCH_PATIENCE))
            .build()
            .new_agent();
        let mut body = agent.get(url).call()?.into_body();
        let text = body.with_config().limit(MOST_BYTES).read_to_string()?;
        KeySet::of_url(&text, earlier).map_err(|cause| anyhow!(cause))
    };
    // The rest of the URL may hold a secret.
    let host = url.host().unwrap_or_default();
    attempt().with_context(|| format!("cannot get the tokens' keys from {host}{}", url.path()))
}
