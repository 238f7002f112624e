//! What can be done with a hit afterwards: settling it, refunding it and freeing its slots.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::join_all;
use redis::{FromRedisValue, RedisResult};

use super::request::Request;
use super::{Decision, Limiter, RuleDecision, Store};
use crate::command::{HitMode, RuleVerdict};
use crate::rules::Costs;
use crate::{Cost, Error};

/// One command that charged a hit, and what its store needs to find that hit again.
#[derive(Debug)]
pub(super) struct Receipt {
    store: Store,
    /// The positions of its rules in the decision, in the order of the command.
    members: Vec<usize>,
    text: String,
    /// The store can't tell a repeat, so this is set from the moment a settlement may reach it.
    settled: AtomicBool,
    released: AtomicBool,
}

impl Receipt {
    pub fn new(store: Store, members: Vec<usize>, text: String) -> Self {
        Self {
            store,
            members,
            text,
            settled: false.into(),
            released: false.into(),
        }
    }

    fn holds_slots(&self, parts: &[RuleDecision]) -> bool {
        let is_concurrent = |at: &usize| parts[*at].rule().is_concurrent();
        !self.released.load(Relaxed) && self.members.iter().any(is_concurrent)
    }
}

impl Limiter {
    /// Gives back what the hit was charged, such as after a successful login, and frees its slots.
    /// It is a settlement at no cost.
    pub async fn refund(&self, decision: &Decision) -> Result<(), Error> {
        let (limiter, decision) = (self.clone(), decision.clone());
        let refunding = async move {
            let settled = limiter.send_settlements(&decision, &Costs::Every(0)).await;
            settled.and(limiter.send_releases(&decision).await)
        };
        Ok(self.0.background.finish(refunding).await?)
    }

    /// Corrects the hit's cost to the true one: refunds the excess, or charges the rest even past
    /// the limit. Rates that `true_cost` doesn't name stay as charged. One number other than 0 is an
    /// error if the rates were charged different costs.
    ///
    /// Once begun, it completes even if it is cancelled. A hit is settled once: another call does
    /// nothing, unless the first certainly never reached Redis. So it is safe to try again.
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
        let costs = true_cost.into_costs();
        let rules = || decision.rules().iter().map(RuleDecision::rule);
        costs.check(rules())?;
        let charged = || rules().filter(|it| !it.is_concurrent()).map(|it| it.cost);
        if matches!(costs, Costs::Every(1..)) && charged().min() != charged().max() {
            return Err(Error::Invalid(
                "bad cost: the rules were charged different costs, so name the ones to settle, \
                 as in [(\"tokens\", 1500)]"
                    .into(),
            ));
        }
        let (limiter, decision) = (self.clone(), decision.clone());
        let settling = async move { limiter.send_settlements(&decision, &costs).await };
        Ok(self.0.background.finish(settling).await?)
    }

    /// Frees the hit's slots. Once begun, it completes even if it is cancelled.
    pub async fn release(&self, decision: &Decision) -> Result<(), Error> {
        let (limiter, decision) = (self.clone(), decision.clone());
        let releasing = async move { limiter.send_releases(&decision).await };
        Ok(self.0.background.finish(releasing).await?)
    }

    /// Refunds a hit that something after it has refused. A failure leaves it counted, and an outage
    /// has its own log.
    pub(crate) async fn take_back(&self, decision: &Decision) {
        decision.mark_taken_back();
        if !decision.receipts().is_empty() {
            _ = self.refund(decision).await;
        }
    }

    async fn send_settlements(&self, decision: &Decision, costs: &Costs) -> RedisResult<()> {
        let settlements = decision.receipts().iter().map(|receipt| async move {
            let rules = receipt
                .members
                .iter()
                .map(|at| decision.rules()[*at].rule());
            let mut covered: Vec<_> = rules
                .filter_map(|rule| Some((rule.get_name(), costs.of(rule)?)))
                .collect();
            if receipt.settled.swap(true, Relaxed) || covered.is_empty() {
                return Ok(());
            }
            // Two rules may have one name, and the command takes each name once.
            covered.sort_unstable();
            covered.dedup();
            let request = Request::new(decision.rules(), &receipt.members);
            let hit = request.hit();
            let hit = match costs {
                Costs::Every(_) => hit.cost(covered[0].1),
                Costs::Named(_) => covered.iter().fold(hit, |hit, (name, cost)| {
                    hit.cost_of(name.unwrap_or_default(), *cost)
                }),
            };
            let cmd = hit.command(HitMode::Settle(&receipt.text)).into();
            let reply = self.send(receipt.store, request.key(), cmd).await;
            reply.map(drop).map_err(|failure| {
                receipt.settled.store(failure.not_run.is_none(), Relaxed);
                failure.error
            })
        });
        join_all(settlements).await.into_iter().collect()
    }

    pub(super) async fn send_releases(&self, decision: &Decision) -> RedisResult<()> {
        let releases = holders(decision).map(|receipt| async move {
            self.about(decision, receipt, HitMode::Release(&receipt.text))
                .await?;
            receipt.released.store(true, Relaxed);
            Ok(())
        });
        join_all(releases).await.into_iter().collect()
    }

    /// False if a lease is known to have lapsed.
    pub(super) async fn send_renewals(&self, decision: &Decision) -> bool {
        let renewals = holders(decision).map(|receipt| async move {
            let reply = self
                .about(decision, receipt, HitMode::Renew(&receipt.text))
                .await;
            reply.is_ok_and(|reply| !reply.verdict.allowed) && !receipt.released.load(Relaxed)
        });
        !join_all(renewals).await.contains(&true)
    }

    async fn about(
        &self,
        decision: &Decision,
        receipt: &Receipt,
        mode: HitMode<'_>,
    ) -> RedisResult<RuleVerdict> {
        let request = Request::new(decision.rules(), &receipt.members);
        let cmd = request.hit().command(mode).into();
        let reply = self.send(receipt.store, request.key(), cmd).await?;
        Ok(RuleVerdict::from_redis_value(reply)?)
    }
}

/// The receipts whose slots have not been freed.
pub(super) fn holders(decision: &Decision) -> impl Iterator<Item = &Receipt> {
    let receipts = decision.receipts().iter();
    receipts.filter(|receipt| receipt.holds_slots(decision.rules()))
}

/// A hit that is taken back if this is dropped, because its caller was cancelled before it could act.
pub(super) struct Unclaimed {
    limiter: Option<Limiter>,
    pub decision: Decision,
}

impl Unclaimed {
    pub fn new(limiter: Limiter, decision: Decision) -> Self {
        let limiter = decision.allowed().then_some(limiter);
        Self { limiter, decision }
    }

    pub fn claim(mut self) -> Decision {
        self.limiter = None;
        self.decision.clone()
    }
}

impl Drop for Unclaimed {
    fn drop(&mut self) {
        if let Some(limiter) = self.limiter.take() {
            let (runtime, decision) = (limiter.0.background.runtime.clone(), self.decision.clone());
            runtime.spawn(async move { limiter.take_back(&decision).await });
        }
    }
}
