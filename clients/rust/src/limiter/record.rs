//! What a request or a call has been charged, and what can be done with that afterwards.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use futures_util::future::{JoinAll, join_all};
use rl_client_core::{self as core, Costs, Job, Record};

use super::driver::{Ending, lock};
use super::slot::Held;
use super::thread::Lasting;
use super::{Decision, Limiter};
use crate::{Cost, Error};

/// The core's record, for all who have one of its decisions.
#[derive(Clone, Default)]
pub(crate) struct SharedRecord(Arc<Mutex<Contents>>);

#[derive(Default)]
pub(crate) struct Contents {
    pub record: Record,
    /// Each acts on the decisions of its own store.
    limiters: Vec<Limiter>,
    /// The layers whose `refund_if` has passed, by their places in the record.
    #[cfg(feature = "tower")]
    pub agreeing: Vec<usize>,
    pub(super) held: Weak<Held>,
}

impl SharedRecord {
    pub fn new(record: Record) -> Self {
        let shared = Self::default();
        shared.lock().record = record;
        shared
    }

    pub fn lock(&self) -> MutexGuard<'_, Contents> {
        lock(&self.0)
    }

    /// Starts a job on each of the record's limiters. All complete, even if nobody awaits them.
    pub fn start(
        &self,
        mut job: impl FnMut(&mut core::Limiter, &mut Record) -> Job,
    ) -> JoinAll<Lasting<Ending>> {
        let contents = &mut *self.lock();
        join_all(contents.limiters.iter().map(|limiter| {
            let job = job(&mut limiter.0.driver.core(), &mut contents.record);
            limiter.complete(job)
        }))
    }
}

impl Contents {
    pub fn add_limiter(&mut self, limiter: &Limiter) {
        if !(self.limiters.iter()).any(|known| Arc::ptr_eq(&known.0, &limiter.0)) {
            self.limiters.push(limiter.clone());
        }
    }
}

impl Limiter {
    /// Gives back what the hit was charged, such as after a successful login, and frees its slots.
    /// It is a settlement at no cost.
    pub async fn refund(&self, decision: &Decision) -> Result<(), Error> {
        all_done(self.record_of(decision).start(core::Limiter::refund).await)
    }

    /// Corrects the hit's cost to the true one: refunds the excess, or charges the rest even past
    /// the limit. Rates that `true_cost` doesn't name stay as charged. One number other than 0 is an
    /// error if the rates were charged different costs. A layer's decision stands for its whole
    /// request: a name covers every layer's rates, and one number that layer's.
    ///
    /// A hit is settled once, and once begun that completes even if it is cancelled. A settlement
    /// that can't reach Redis is kept until it can. One whose reply is lost fails, and is not sent
    /// again.
    ///
    /// ```
    /// # use redis_rl::{Limiter, Rules};
    /// # #[tokio::main] async fn main() -> Result<(), redis_rl::Error> {
    /// # let limiter = Limiter::open("memory://")?;
    /// let rules: Rules = "60/minute; tokens=90000/minute".parse()?;
    /// let decision = limiter.hit("team:7", &rules.with_cost([("tokens", 4000)])?).await;
    /// if decision.allowed() {
    ///     limiter.settle(&decision, [("tokens", 5210)]).await?;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn settle(&self, decision: &Decision, true_cost: impl Cost) -> Result<(), Error> {
        let costs = match (true_cost.into_costs(), decision.place()) {
            (Costs::Every(cost), Some(place)) => Costs::EveryOf(place, cost),
            (costs, _) => costs,
        };
        let mut settlements = Vec::new();
        {
            let contents = &mut *self.record_of(decision).lock();
            for limiter in &contents.limiters {
                let job = (limiter.0.driver.core()).settle(&mut contents.record, &costs)?;
                settlements.push(limiter.complete(job));
            }
        }
        all_done(join_all(settlements).await)
    }

    /// Frees the hit's slots. Once begun, it completes even if it is cancelled. A release that can't
    /// reach Redis is kept until it can.
    pub async fn release(&self, decision: &Decision) -> Result<(), Error> {
        all_done(self.record_of(decision).start(core::Limiter::release).await)
    }

    pub(super) fn record_of<'a>(&self, decision: &'a Decision) -> &'a SharedRecord {
        let record = decision.record();
        record.lock().add_limiter(self);
        record
    }
}

pub(super) fn all_done(endings: Vec<Ending>) -> Result<(), Error> {
    endings.into_iter().try_for_each(Ending::done)
}
