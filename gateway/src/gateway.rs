//! What a running gateway holds, and the part of it that a reload replaces.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use redis_rl::Limiter;

use crate::file::RulesFile;
use crate::limits::{Limit, Source};
use crate::matching::Index;
use crate::metrics::{Metrics, MissingCounts, RuleCounts};
use crate::token::Tokens;

/// How often to see whether the copy of the ban list is due for a refresh.
const BAN_LIST_LOOK: Duration = Duration::from_millis(250);

pub struct Gateway {
    /// It outlasts a reload, and so do the counts in its memory store.
    pub limiter: Limiter,
    pub metrics: Metrics,
    loaded: RwLock<Arc<Loaded>>,
}

/// One reading of the rules file, ready to judge requests.
pub struct Loaded {
    pub file: RulesFile,
    /// Of the file's limits.
    pub index: Index,
    pub tokens: Option<Tokens>,
    /// For each limit, whether it needs the request's token.
    pub reads_claims: Vec<bool>,
    pub counts: RuleCounts,
    pub missing: MissingCounts,
}

impl Loaded {
    fn new(file: RulesFile, metrics: &Metrics, earlier: Option<&Self>) -> Result<Arc<Self>> {
        let earlier_tokens = earlier.map(|it| it.tokens.as_ref());
        let tokens = (file.jwt.as_ref())
            .map(|settings| Tokens::new(settings, claim_names(&file.limits), earlier_tokens));
        let conditions = file.limits.iter().map(|limit| limit.condition.clone());
        Ok(Arc::new(Self {
            tokens: tokens.transpose()?,
            reads_claims: (file.limits.iter())
                .map(|it| it.sources().any(Source::is_claim))
                .collect(),
            index: Index::new(conditions.collect()),
            counts: RuleCounts::new(metrics, file.rules(), earlier.map(|it| &it.counts)),
            missing: MissingCounts::new(metrics, &file.limits, earlier.map(|it| &it.missing)),
            file,
        }))
    }
}

fn claim_names(limits: &[Limit]) -> Vec<String> {
    let name = |source: &Source| match source {
        Source::Claim(name) => Some(name.clone()),
        _ => None,
    };
    let mut names: Vec<_> = limits
        .iter()
        .flat_map(Limit::sources)
        .filter_map(name)
        .collect();
    names.sort();
    names.dedup();
    names
}

impl Gateway {
    pub fn start(file: RulesFile) -> Result<Self> {
        let metrics = Metrics::new(&file.startup.store);
        Ok(Self {
            limiter: file.startup.open()?,
            loaded: RwLock::new(Loaded::new(file, &metrics, None)?),
            metrics,
        })
    }

    /// A check in flight finishes under the rules that it began with.
    pub fn loaded(&self) -> Arc<Loaded> {
        Arc::clone(&self.loaded.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn replace(&self, file: RulesFile) -> Result<()> {
        let next = Loaded::new(file, &self.metrics, Some(&self.loaded()))?;
        *self.loaded.write().unwrap_or_else(PoisonError::into_inner) = next;
        Ok(())
    }

    /// Only a check would refresh it otherwise, and the first after a lull would meet an old one.
    pub async fn keep_ban_list_fresh(self: Arc<Self>) {
        loop {
            self.limiter
                .with_core(|core, now| core.refresh_ban_list(now));
            tokio::time::sleep(BAN_LIST_LOOK).await;
        }
    }

    /// How many keys tokens are verified with. `None` if the file has no `[jwt]`.
    pub fn token_keys(&self) -> Option<usize> {
        let keys = self.loaded().tokens.as_ref()?.keys();
        Some(keys.map_or(0, |keys| keys.count()))
    }

    pub async fn metrics_page(&self) -> Bytes {
        self.metrics
            .tokens
            .keys
            .set(self.token_keys().unwrap_or(0) as i64);
        self.metrics.page(&self.limiter).await
    }
}
