//! The limiter: the core's calls, as async methods.

mod builder;
mod decision;
mod driver;
mod operators;
mod record;
mod slot;
mod thread;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redis::IntoConnectionInfo;
use rl_client_core::{self as core, Charges, Figures, Job, Now, Origin};
use tokio::sync::oneshot;

pub use builder::{IntoStore, LimiterBuilder};
pub use decision::{Decision, Outcome, RuleDecision};
pub(crate) use driver::unix_ms;
pub use slot::Slot;
#[cfg(feature = "tower")]
pub(crate) use {driver::log, record::SharedRecord};

use crate::connection::{Connections, Routing};
use crate::{Error, Identity, Rules};
use driver::{Driver, Ending, Manner};
use thread::Lasting;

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
    driver: Arc<Driver>,
    /// The thread ends when this is dropped.
    stop: Option<oneshot::Sender<()>>,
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
        let charges = charges(limits);
        let job = |core: &mut core::Limiter, charges| core.hit(charges);
        self.observed(self.judge(charges, job, Routing::Direct).await)
    }

    /// What [`hit`](Self::hit) would decide. Charges nothing.
    pub async fn peek(&self, identity: impl Into<Identity>, rules: &Rules) -> Decision {
        self.peek_all([(identity, rules)]).await
    }

    /// What [`hit_all`](Self::hit_all) would decide. Charges nothing.
    pub async fn peek_all<'a>(
        &self,
        limits: impl IntoIterator<Item = (impl Into<Identity>, &'a Rules)>,
    ) -> Decision {
        let job = |core: &mut core::Limiter, charges| core.peek(charges);
        Decision::new(
            self.judge(charges(limits), job, Routing::Direct).await,
            None,
        )
    }

    /// Charges the rules even past their limits, for work that is already done. Once begun, it
    /// completes even if it is cancelled. A charge that can't reach Redis is kept until it can.
    pub async fn charge(&self, identity: impl Into<Identity>, rules: &Rules) -> Decision {
        let charges = charges([(identity, rules)]);
        let job = self.0.driver.core().charge(charges.clone());
        Decision::new(self.decided(self.complete(job).await, charges), None)
    }

    /// Books the next free turn, sleeps until it, and returns the hit's decision. Callers are served
    /// in order, except for slots. A wait that is cancelled is refunded, and one that wakes under a
    /// ban waits again.
    ///
    /// It waits through an outage whatever the policy. It fails with [`Error::TimedOut`] as soon as
    /// the wait is known to exceed `timeout`, and with [`Error::NeverFits`] if none is long enough.
    pub async fn wait(
        &self,
        identity: impl Into<Identity>,
        rules: &Rules,
        timeout: Duration,
    ) -> Result<Decision, Error> {
        self.wait_all([(identity, rules)], timeout).await
    }

    /// [`wait`](Self::wait) for several identities. It books no turn, but asks again when all of
    /// them should have room.
    pub async fn wait_all<'a>(
        &self,
        limits: impl IntoIterator<Item = (impl Into<Identity>, &'a Rules)>,
        timeout: Duration,
    ) -> Result<Decision, Error> {
        let (charges, timeout_ms) = (charges(limits), timeout.as_millis().try_into().ok());
        let job = self.0.driver.core().wait(charges, timeout_ms);
        let ending = self.give_back_if_dropped(job).await;
        match ending.outcome {
            core::Outcome::Decided(turn) => Ok(self.observed(turn)),
            core::Outcome::GaveUp(denial, error) => {
                _ = self.observed(denial);
                Err(error.into())
            }
            _ => ending.done().and(Err(Error::TimedOut)),
        }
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

    /// Tries once to send what an outage has left owing, and logs how much is dropped. Dropping the
    /// last clone does that too, but a process that is about to exit doesn't wait for it.
    pub async fn close(&self) {
        let job = self.0.driver.core().close();
        // On the thread, since the job may sleep and the caller's runtime may have no timers.
        _ = self.0.driver.runtime.spawn(self.complete(job)).await;
    }

    /// The key that holds everything about the identity.
    pub fn key(&self, identity: &Identity) -> String {
        String::from_utf8_lossy(&self.0.driver.core().key(identity)).into()
    }

    /// False while a server that decides hits is known to be down or to refuse them. It asks
    /// nothing, but idle connections are pinged about once a second.
    pub fn is_up(&self) -> bool {
        (self.0.driver.connections.as_deref()).is_none_or(Connections::is_up)
    }
}

/// For the gateway and the `rl` command, which are built on the core's own types.
#[doc(hidden)]
impl Limiter {
    /// A hit at a guard. `on_decision` doesn't see it. A task that blocks can hold up other tasks' hits.
    pub async fn admit(&self, charges: Charges) -> core::Decision {
        let job = |core: &mut core::Limiter, charges| core.hit(charges);
        self.judge(charges, job, Routing::Gathered).await
    }

    /// The refusal of an address that is on the ban list. It doesn't wait for Redis.
    pub fn listed(&self, address: std::net::IpAddr) -> Option<core::Decision> {
        self.with_core(|core, now| core.listed_address(address, now))
    }

    /// Runs a job to its end, even if the future is dropped.
    pub fn run<F: FnOnce(&mut core::Limiter, Now) -> Job>(
        &self,
        job: F,
    ) -> impl Future<Output = core::Outcome> + Send + use<F> {
        let running = self.complete(self.with_core(job));
        async { running.await.outcome }
    }

    /// Calls the core under its lock, and then starts the background work that is due.
    pub fn with_core<T>(&self, call: impl FnOnce(&mut core::Limiter, Now) -> T) -> T {
        self.0.driver.call(call)
    }
}

impl Limiter {
    /// A hit whose caller goes stays charged, since a proxy that gives up may serve the request.
    /// One with slots is given back, since nobody would free them.
    pub(crate) async fn judge(
        &self,
        charges: Charges,
        job: impl FnOnce(&mut core::Limiter, Charges) -> Job,
        routing: Routing,
    ) -> core::Decision {
        let driver = &self.0.driver;
        let takes_slots = charges.iter().any(|it| it.rule().is_concurrent());
        let kept = driver.connections.is_none().then(|| charges.clone());
        let job = job(&mut driver.core(), charges);
        let ending = match takes_slots {
            true => self.give_back_if_dropped(job).await,
            false => {
                driver
                    .run(
                        job,
                        Manner {
                            routing,
                            caller: None,
                        },
                    )
                    .await
            }
        };
        self.decided(ending, kept.unwrap_or_default())
    }

    /// Only `memory://` can fail a hit, as when its clock is far from a period's end. Nothing has
    /// counted that hit, so it must not pass.
    fn decided(&self, ending: Ending, charges: Charges) -> core::Decision {
        if let core::Outcome::Decided(decision) = ending.outcome {
            return decision;
        }
        if self.0.driver.may_log() {
            tracing::error!(cause = ?ending.outcome, "the memory store rejected a hit");
        }
        let figures = Figures {
            allowed: false,
            limit: 0,
            remaining: 0,
            retry_after_ms: None,
            reset_after_ms: None,
            ban_ms: 0,
            key_ban_ms: 0,
            is_booked: false,
            at_ms: 0,
        };
        let refusal =
            |charge: &core::Charge| core::Verdict::new(charge.clone(), Origin::Policy, figures);
        core::Decision::new(charges.iter().map(refusal).collect())
    }

    fn observed(&self, judged: core::Decision) -> Decision {
        let decision = Decision::new(judged, None);
        self.observe(&decision);
        decision
    }

    pub(crate) fn observe(&self, decision: &Decision) {
        if let Some(observe) = &self.0.settings.on_decision
            && decision.as_ref().is_news()
        {
            observe(decision);
        }
    }

    /// Runs the job to its end, even if the result is dropped.
    fn complete(&self, job: Job) -> Lasting<Ending> {
        self.lasting(job, None, None)
    }

    fn give_back_if_dropped(&self, job: Job) -> Lasting<Ending> {
        let (here, caller) = oneshot::channel();
        self.lasting(job, Some(here), Some(caller))
    }

    fn lasting(
        &self,
        job: Job,
        here: Option<oneshot::Sender<()>>,
        caller: Option<oneshot::Receiver<()>>,
    ) -> Lasting<Ending> {
        // The clone keeps the thread alive.
        let (limiter, routing) = (self.clone(), Routing::Direct);
        let work = async move { limiter.0.driver.run(job, Manner { routing, caller }).await };
        Lasting::new(&self.0.driver.runtime, here, work)
    }
}

fn charges<'a>(limits: impl IntoIterator<Item = (impl Into<Identity>, &'a Rules)>) -> Charges {
    let mut charges = Charges::default();
    for (identity, rules) in limits {
        let identity = identity.into();
        (rules.iter()).for_each(|rule| charges.add(&identity, rule, None));
    }
    charges
}

impl Drop for Shared {
    fn drop(&mut self) {
        let (driver, stop) = (Arc::clone(&self.driver), self.stop.take());
        let closing = driver.core().close();
        self.driver.runtime.spawn(async move {
            driver.run(closing, Manner::default()).await;
            drop(stop);
        });
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Limiter").field(&self.0.settings).finish()
    }
}
