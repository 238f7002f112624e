//! Waiting for a turn, for workers that call a limited service.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::decide::Manner;
use super::{Decision, Limiter, RuleDecision, Slot};
use crate::command::HitMode;
use crate::{Error, Identity, OnError, Rules};

/// How far ahead a turn is booked. A caller who dies keeps others waiting no longer than this.
const HORIZON: Duration = Duration::from_secs(60);
/// A caller whose turn is beyond `HORIZON` sleeps until the turn is this far inside it, and then
/// asks again.
const MARGIN: Duration = Duration::from_secs(1);
/// The module's wait for a slot is only a hint if it is no longer than this.
const SLOT_HINT: Duration = Duration::from_secs(1);
/// The pauses between attempts for a slot or through an outage double from the first to the last.
const FIRST_POLL: Duration = Duration::from_millis(10);
const LAST_POLL: Duration = Duration::from_millis(250);

impl Limiter {
    /// Books the next free turn, sleeps until it, and returns the hit's decision. Callers are served
    /// in order, except for slots. A wait that is cancelled is refunded.
    ///
    /// It waits through an outage whatever the policy. It fails with [`Error::TimedOut`] as soon as
    /// the wait is known to exceed `timeout`, and with [`Error::NeverFits`] if none is long enough.
    pub async fn wait(
        &self,
        identity: impl Into<Identity>,
        rules: &Rules,
        timeout: Duration,
    ) -> Result<Decision, Error> {
        self.wait_for(self.parts([(identity, rules)]), timeout)
            .await
    }

    /// [`wait`](Self::wait) for several identities. It books no turn, but asks again when all of
    /// them should have room.
    pub async fn wait_all<'a>(
        &self,
        limits: impl IntoIterator<Item = (impl Into<Identity>, &'a Rules)>,
        timeout: Duration,
    ) -> Result<Decision, Error> {
        self.wait_for(self.parts(limits), timeout).await
    }

    /// [`wait`](Self::wait), and then [`hold`](Self::hold) the hit's slots.
    pub async fn acquire(
        &self,
        identity: impl Into<Identity>,
        rules: &Rules,
        timeout: Duration,
    ) -> Result<Slot, Error> {
        Ok(self.hold(self.wait(identity, rules, timeout).await?))
    }

    async fn wait_for(
        &self,
        parts: Vec<RuleDecision>,
        timeout: Duration,
    ) -> Result<Decision, Error> {
        let start = Instant::now();
        let left = || timeout.saturating_sub(start.elapsed());
        let books = parts.iter().all(|part| part.key == parts[0].key);
        let mut poll = FIRST_POLL;
        loop {
            let mode = match books {
                true => HitMode::Wait(left().min(HORIZON)),
                false => HitMode::Hit,
            };
            let manner = Manner {
                on_error: Some(OnError::Deny),
                ..Manner::new(mode)
            };
            let hit = self.decide_unclaimed(parts.clone(), manner).await;
            let decision = hit.decision.clone();
            if decision.allowed() {
                let turn = decision
                    .tightest()
                    .and_then(|(_, it)| it.verdict.retry_after);
                if let Some(turn) = turn.filter(|turn| !turn.is_zero()) {
                    sleep(turn).await;
                }
                return Ok(self.observed(hit.claim()));
            }
            let give_up = |error| {
                _ = self.observed(decision.clone());
                error
            };
            let wait = decision
                .retry_after()
                .ok_or_else(|| give_up(Error::NeverFits))?;
            let needs_slot = decision
                .tightest()
                .is_some_and(|(rule, _)| rule.is_concurrent());
            let is_guess = decision.refused_by_outage() || (needs_slot && wait <= SLOT_HINT);
            if left().is_zero() || (!is_guess && wait > left()) {
                return Err(give_up(Error::TimedOut));
            }
            let pause = if is_guess {
                let pause = poll;
                poll = LAST_POLL.min(2 * poll);
                pause
            } else if books && wait > HORIZON {
                wait - HORIZON + MARGIN
            } else {
                wait
            };
            // Jitter, so that workers who were told the same wait don't all return at once.
            let jitter = pause.min(MARGIN).mul_f64(fastrand::f64() / 10.0);
            sleep((pause + jitter).min(left())).await;
        }
    }
}
