//! A guard that keeps a hit's slots for as long as it lives.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rl_client_core::{self as core, Outcome};
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::driver::{Ending, lock};
use super::record::{SharedRecord, all_done};
use super::{Decision, Limiter};
use crate::Error;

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
#[derive(Clone)]
#[must_use = "the slots are freed as soon as this is dropped"]
pub struct Slot {
    decision: Decision,
    held: Arc<Held>,
}

/// All the slots of one record.
pub(super) struct Held {
    record: SharedRecord,
    renewing: Mutex<Option<AbortHandle>>,
}

impl Limiter {
    /// Guards the slots that `decision` took, if any.
    pub fn hold(&self, decision: Decision) -> Slot {
        let record = self.record_of(&decision);
        let mut contents = record.lock();
        let held = contents.held.upgrade().unwrap_or_else(|| {
            let (record, renewing) = (record.clone(), Mutex::default());
            Arc::new(Held { record, renewing })
        });
        contents.held = Arc::downgrade(&held);
        let holds_slots = contents.record.holds_slots();
        drop(contents);
        if holds_slots {
            // It starts anew, since a layer further in may have a shorter lease.
            let task = self
                .0
                .driver
                .runtime
                .spawn(self.clone().keep_renewing(record.clone()));
            let earlier = lock(&held.renewing).replace(task.abort_handle());
            earlier.inspect(AbortHandle::abort);
        }
        Slot { decision, held }
    }

    async fn keep_renewing(self, record: SharedRecord) {
        let pause = || record.lock().record.renewal_ms();
        let mut has_told = false;
        while let Some(ms) = pause() {
            sleep(Duration::from_millis(ms)).await;
            let endings = record.start(core::Limiter::renew).await;
            let is_held = |it: &Ending| !matches!(it.outcome, Outcome::Done(false));
            // It goes on, for the sake of the record's other slots.
            if !endings.iter().any(is_held) && pause().is_some() && !has_told {
                has_told = true;
                if self.0.driver.may_log() {
                    tracing::warn!(
                        "a slot was lost while in use: its lease lapsed, or it was reset"
                    );
                }
            }
        }
    }
}

impl Slot {
    /// The hit's decision, to settle it or read its figures.
    pub fn decision(&self) -> &Decision {
        &self.decision
    }

    /// Frees the slots now and waits for that. A drop frees them in the background, which a process
    /// that is about to exit doesn't wait for.
    pub async fn release(self) -> Result<(), Error> {
        all_done(self.held.record.start(core::Limiter::release).await)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(renewing) = lock(&self.renewing).take() {
            renewing.abort();
            drop(self.record.start(core::Limiter::release));
        }
    }
}

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Slot").field(&self.decision).finish()
    }
}
