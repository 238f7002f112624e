//! A guard that keeps a hit's slots for as long as it lives.

use std::sync::Arc;
use std::time::Duration;

use redis::FromRedisValue;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::settle::{Receipt, holders};
use super::{Decision, Limiter, RuleDecision, Store};
use crate::Error;
use crate::command::EachVerdict;
use crate::connection::{Reply, Routing};

/// Two renewals in a row may fail before a lease lapses.
const RENEWALS_PER_LEASE: u32 = 3;
/// A release that fails is tried this often in all, a second apart. The lease covers longer outages.
const RELEASE_ATTEMPTS: u32 = 5;

/// Renews the slots of a hit on `concurrent` rules, and frees them when its last clone is dropped.
///
/// ```
/// # use redis_rl::{Limiter, Rules};
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), redis_rl::Error> {
/// # let limiter = Limiter::open("memory://")?;
/// let rules: Rules = "500/minute; 8 concurrent".parse()?;
/// let slot = limiter.acquire("vendor", &rules, Duration::from_secs(30)).await?;
/// assert_eq!(slot.decision().remaining(), Some(7));
/// drop(slot);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use = "the slots are freed as soon as this is dropped"]
pub struct Slot(Arc<Held>);

#[derive(Debug)]
struct Held {
    limiter: Limiter,
    decision: Decision,
    /// `None` if the hit took no slot.
    renewing: Option<AbortHandle>,
    _outer: Option<Slot>,
}

impl Limiter {
    /// Guards the slots that `decision` took, if any.
    pub fn hold(&self, decision: Decision) -> Slot {
        self.hold_within(decision, None)
    }

    /// The guard also keeps `outer`, the slots that layers further out took for the same request.
    pub(crate) fn hold_within(&self, decision: Decision, outer: Option<Slot>) -> Slot {
        let renewing = decision.holds_slots().then(|| {
            let renewing = self.clone().keep_renewing(decision.clone());
            self.0.background.runtime.spawn(renewing).abort_handle()
        });
        Slot(Arc::new(Held {
            limiter: self.clone(),
            decision,
            renewing,
            _outer: outer,
        }))
    }

    /// A hit that timed out may yet run, and take slots that nobody knows of until their leases end.
    pub(super) fn free_late_slots(
        &self,
        late: oneshot::Receiver<Reply>,
        parts: &[RuleDecision],
        members: &[usize],
    ) {
        if !members.iter().any(|at| parts[*at].rule().is_concurrent()) {
            return;
        }
        // Weak, so that a server which never answers doesn't keep the limiter alive.
        let (shared, parts, members) = (Arc::downgrade(&self.0), parts.to_vec(), members.to_vec());
        self.0.background.runtime.spawn(async move {
            let each = EachVerdict::from_redis_value(late.await.ok()?.ok()?).ok()?;
            let receipt = Receipt::new(Store::Main(Routing::Direct), members, each.receipt?);
            let decision = Decision::new(true, parts, vec![receipt]);
            Self(shared.upgrade()?).keep_releasing(decision).await;
            Some(())
        });
    }

    async fn keep_renewing(self, decision: Decision) {
        let leases = decision
            .rules()
            .iter()
            .filter_map(|it| it.rule().spec.lease);
        let pause = leases.min().unwrap_or(Duration::from_secs(1)) / RENEWALS_PER_LEASE;
        while decision.holds_slots() {
            sleep(pause).await;
            if !self.send_renewals(&decision).await {
                if self.may_log() {
                    tracing::warn!(
                        "a slot was lost while in use: its lease lapsed, or it was reset"
                    );
                }
                return;
            }
        }
    }

    async fn keep_releasing(self, decision: Decision) {
        for _ in 0..RELEASE_ATTEMPTS {
            if self.send_releases(&decision).await.is_ok() {
                return;
            }
            sleep(Duration::from_secs(1)).await;
        }
    }
}

impl Decision {
    pub(crate) fn holds_slots(&self) -> bool {
        holders(self).next().is_some()
    }
}

impl Slot {
    /// The hit's decision, to settle it or read its figures.
    pub fn decision(&self) -> &Decision {
        &self.0.decision
    }

    /// Frees the slots now and waits for that. A drop frees them in the background, which a process
    /// that is about to exit doesn't wait for.
    pub async fn release(self) -> Result<(), Error> {
        self.0.limiter.release(&self.0.decision).await
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(renewing) = &self.renewing {
            renewing.abort();
            let releasing = self.limiter.clone().keep_releasing(self.decision.clone());
            self.limiter.0.background.runtime.spawn(releasing);
        }
    }
}
