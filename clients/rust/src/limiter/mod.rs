//! The limiter: names the keys, sends the commands and applies the outage policy.

mod builder;
mod decide;
mod decision;
mod memory;
mod operators;
mod request;
mod settle;
mod slot;
mod wait;

use std::fmt;
use std::sync::{Arc, Mutex};

use redis::{Cmd, IntoConnectionInfo};

pub use builder::{IntoStore, LimiterBuilder};
pub use decision::{Decision, Outcome, RuleDecision};
pub use slot::Slot;

use crate::background::Background;
use crate::command::HitMode;
use crate::connection::{Connections, LogBudget, Reply, Routing};
use crate::{Error, Identity, Rules};
use decide::Manner;
use memory::Memory;

/// Decides on hits. Make one and clone it: the clones share their connections, and a thread that
/// ends with the last of them.
///
/// ```
/// use redis_rl::{Limiter, Rules};
///
/// # #[tokio::main] async fn main() -> Result<(), redis_rl::Error> {
/// let limiter = Limiter::open("memory://")?; // or "redis://localhost"
/// let rules: Rules = "10/second; 1000/day".parse()?;
///
/// let decision = limiter.hit("user:42", &rules).await;
/// assert!(decision.allowed());
/// assert_eq!(decision.remaining(), Some(9));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Limiter(Arc<Shared>);

struct Shared {
    settings: LimiterBuilder,
    /// `None` for `memory://`.
    connections: Option<Connections>,
    memory: Memory,
    rejections: Mutex<LogBudget>,
    background: Background,
}

/// Where a command goes.
#[derive(Clone, Copy, Debug)]
enum Store {
    /// The one that the limiter was opened on.
    Main(Routing),
    /// This process's memory, which stands in during an outage.
    Local,
}

impl Limiter {
    /// [`LimiterBuilder::open`] with the default settings.
    pub fn open(store: impl IntoStore) -> Result<Self, Error> {
        Self::builder().open(store)
    }

    /// [`LimiterBuilder::open_cluster`] with the default settings.
    #[cfg(feature = "cluster")]
    pub fn open_cluster(
        seeds: impl IntoIterator<Item = impl IntoConnectionInfo>,
    ) -> Result<Self, Error> {
        Self::builder().open_cluster(seeds)
    }

    /// [`LimiterBuilder::open_sentinel`] with the default settings.
    pub fn open_sentinel(
        sentinels: impl IntoIterator<Item = impl IntoConnectionInfo>,
        primary: impl IntoConnectionInfo,
    ) -> Result<Self, Error> {
        Self::builder().open_sentinel(sentinels, primary)
    }

    /// Starts from the default settings.
    pub fn builder() -> LimiterBuilder {
        LimiterBuilder::new()
    }

    /// Charges every rule if all of them have room. If Redis doesn't answer, the outage policy does.
    ///
    /// A `concurrent` rule's slot is taken until [`release`](Self::release) or the end of its
    /// lease. [`hold`](Self::hold) renews and releases it for you.
    pub async fn hit(&self, identity: impl Into<Identity>, rules: &Rules) -> Decision {
        self.hit_all([(identity, rules)]).await
    }

    /// One hit on several identities, each with its rules: all are charged or none.
    pub async fn hit_all<'a>(
        &self,
        limits: impl IntoIterator<Item = (impl Into<Identity>, &'a Rules)>,
    ) -> Decision {
        self.hit_parts(self.parts(limits), Routing::Direct).await
    }

    /// What [`hit`](Self::hit) would decide. Charges nothing.
    pub async fn peek(&self, identity: impl Into<Identity>, rules: &Rules) -> Decision {
        let parts = self.parts([(identity, rules)]);
        self.decide(parts, Manner::new(HitMode::Peek)).await
    }

    /// Charges the rules even past their limits, for work that is already done. Once begun, it
    /// completes even if it is cancelled. A [`degraded`](Decision::degraded) one may not have
    /// reached Redis.
    pub async fn charge(&self, identity: impl Into<Identity>, rules: &Rules) -> Decision {
        let (limiter, parts) = (self.clone(), self.parts([(identity, rules)]));
        let forcing = async move { limiter.decide(parts, Manner::new(HitMode::Force)).await };
        self.0.background.finish(forcing).await
    }

    /// The key that holds everything about the identity.
    pub fn key(&self, identity: &Identity) -> String {
        [&self.0.settings.prefix, "{", identity.as_str(), "}"].concat()
    }

    /// False while a server that decides hits is known to be down or to refuse them. It asks
    /// nothing, but idle connections are pinged about once a second.
    pub fn is_up(&self) -> bool {
        self.0.connections.as_ref().is_none_or(Connections::is_up)
    }

    fn parts<'a>(
        &self,
        limits: impl IntoIterator<Item = (impl Into<Identity>, &'a Rules)>,
    ) -> Vec<RuleDecision> {
        let mut parts = Vec::new();
        for (identity, rules) in limits {
            let key = self.key(&identity.into()).into();
            for rule in rules.iter() {
                RuleDecision::new(&key, rule, None).join(&mut parts);
            }
        }
        parts
    }

    async fn send(&self, store: Store, key: &[u8], cmd: Cmd) -> Reply {
        match (store, &self.0.connections) {
            (Store::Main(routing), Some(connections)) => connections.send(key, cmd, routing).await,
            _ => self.0.memory.run(cmd),
        }
    }

    #[cfg(feature = "tower")]
    pub(crate) fn now(&self) -> std::time::Duration {
        self.0.memory.now()
    }

    /// Whether the two are clones of one limiter, and so count in the same store.
    #[cfg(feature = "tower")]
    pub(crate) fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Limiter").field(&self.0.settings).finish()
    }
}
