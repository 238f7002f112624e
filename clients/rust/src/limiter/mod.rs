//! The limiter: names the keys, sends the commands and applies the outage policy.

mod builder;
mod charge;
#[cfg(feature = "tower")]
mod claims;
mod decide;
mod decision;
mod identity;
mod keys;
mod period;
mod rate;
mod rule;
mod rules;

use std::cmp::Ordering;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use redis::IntoConnectionInfo;

pub use builder::LimiterBuilder;
pub(crate) use charge::Charge;
#[cfg(feature = "tower")]
pub(crate) use claims::Claim;
pub use decision::{Decision, Outcome, RuleDecision};
pub use identity::Identity;
pub use keys::Keys;
pub(crate) use keys::route_name;
pub use rate::Rate;
pub use rule::{Algorithm, IntoRule, OnError, Rule};
pub use rules::{Cost, Rules};

use crate::Error;
use crate::command::Mode;
use crate::connection::{Connections, LogBudget};

/// How often [`Limiter::wait`] tries during an outage.
const OUTAGE_POLL: Duration = Duration::from_millis(250);
/// A refund, a settlement or a reset can make room before the advertised wait is over.
const LONGEST_POLL: Duration = Duration::from_secs(1);

/// Decides on hits. Make one and clone it: the clones share one connection to each server, on a
/// thread that ends with the last of them.
///
/// ```no_run
/// use redis_rl::{Limiter, Rules};
///
/// # async fn example() -> Result<(), redis_rl::Error> {
/// let limiter = Limiter::open("redis://localhost")?;
/// let rules = Rules::new(["10/second", "1000/day"])?;
///
/// let decision = limiter.hit("user:42", &rules).await;
/// if !decision.allowed() {
///     println!("try again in {:?}", decision.retry_after());
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Limiter(Arc<Shared>);

struct Shared {
    settings: LimiterBuilder,
    connections: Connections,
    rejections: Mutex<LogBudget>,
    #[cfg(feature = "tower")]
    claims: claims::Claims,
}

impl Limiter {
    /// [`LimiterBuilder::open`] with the default settings.
    pub fn open(server: impl IntoConnectionInfo) -> Result<Self, Error> {
        Self::builder().open(server)
    }

    /// [`LimiterBuilder::open_cluster`] with the default settings.
    #[cfg(feature = "cluster")]
    pub fn open_cluster(
        seeds: impl IntoIterator<Item = impl IntoConnectionInfo>,
    ) -> Result<Self, Error> {
        Self::builder().open_cluster(seeds)
    }

    /// Starts from the default settings.
    pub fn builder() -> LimiterBuilder {
        LimiterBuilder::new()
    }

    /// Charges every rule if all of them have room. If Redis doesn't answer, the outage policy does.
    pub async fn hit(&self, identity: impl Into<Identity>, rules: &Rules) -> Decision {
        self.hit_charges(self.charges(&identity.into(), rules))
            .await
    }

    /// What [`hit`](Self::hit) would decide. Charges nothing.
    pub async fn peek(&self, identity: impl Into<Identity>, rules: &Rules) -> Decision {
        let charges = self.charges(&identity.into(), rules);
        self.decide(charges, Mode::Peek, |rule| self.policy(rule))
            .await
    }

    /// Gives back what the hit was charged, such as after a successful login.
    ///
    /// A rule is refunded or settled at most once, even if that fails. Rules that weren't charged
    /// are left alone.
    pub async fn refund(&self, decision: &Decision) -> Result<(), Error> {
        self.settle(decision, 0).await
    }

    /// Corrects the hit's cost to the true one: refunds the excess, or charges the rest even past
    /// the limit. It works once per rule, as [`refund`](Self::refund) does.
    ///
    /// ```no_run
    /// # use redis_rl::{Limiter, Rule, Rules};
    /// # async fn example(limiter: Limiter) -> Result<(), redis_rl::Error> {
    /// let rules = Rules::new([Rule::new("60/minute")?, Rule::new("90000/minute")?.name("tokens")])?;
    /// let decision = limiter.hit("team:7", &rules.with_cost([("tokens", 4000)])?).await;
    /// if decision.allowed() {
    ///     limiter.settle(&decision, [("tokens", 5210)]).await?;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn settle(&self, decision: &Decision, true_cost: impl Cost) -> Result<(), Error> {
        let parts = decision.rules();
        let costs = true_cost.per_rule(parts.iter().map(RuleDecision::rule))?;
        let corrections = parts.iter().zip(costs).filter_map(|(part, cost)| {
            let (cost, paid) = (cost?, part.rule().cost);
            let recorded = part.charge.answer?.recorded.filter(|_| part.close())?;
            // A refund goes to the window that was charged, and a further cost to the present one.
            let (mut charge, mode) = match cost.cmp(&paid) {
                Ordering::Equal => return None,
                Ordering::Greater => (part.charge.renewed()?, Mode::Force),
                Ordering::Less => {
                    let age = Some(recorded.elapsed().min(Duration::from_millis(rate::MAX_MS)));
                    (part.charge.clone(), Mode::Refund { age })
                }
            };
            charge.rule = charge.rule.cost(cost.abs_diff(paid));
            Some(async move { self.adjust(&charge, mode).await })
        });
        first_error(join_all(corrections).await)
    }

    /// Forgets the identity's use of the rules, and lifts their bans.
    pub async fn reset(&self, identity: impl Into<Identity>, rules: &Rules) -> Result<(), Error> {
        let charges = self.charges(&identity.into(), rules);
        // One key to a command: a cluster refuses one with several while their slot moves.
        let deletions = charges.into_iter().flat_map(|charge| {
            let (slot, keys) = (charge.slot, charge.keys);
            let names = [Some(keys.ban_key()), Some(keys.key), keys.previous_key];
            let delete = move |key| {
                self.0
                    .connections
                    .send(slot, redis::cmd("DEL").arg(key).take())
            };
            names.into_iter().flatten().map(delete)
        });
        first_error(join_all(deletions).await)
    }

    /// Waits until a hit is allowed, and charges it: for workers that call a limited service.
    ///
    /// It waits through an outage whatever the policy. It fails with [`Error::TimedOut`] at the
    /// `timeout`, and at once with [`Error::NeverFits`] if no wait would be long enough.
    pub async fn wait(
        &self,
        identity: impl Into<Identity>,
        rules: &Rules,
        timeout: Duration,
    ) -> Result<Decision, Error> {
        let (identity, start) = (identity.into(), Instant::now());
        loop {
            let charges = self.charges(&identity, rules);
            let decision = self.decide(charges, Mode::Hit, |_| OnError::Deny).await;
            let decision = self.observed(decision);
            if decision.allowed() {
                return Ok(decision);
            }
            let left = timeout.saturating_sub(start.elapsed());
            let pause = if decision.refused_by_outage() {
                OUTAGE_POLL
            } else {
                LONGEST_POLL.min(decision.retry_after().ok_or(Error::NeverFits)?)
            };
            if left.is_zero() {
                return Err(Error::TimedOut);
            }
            // Jitter, so that workers who were told the same wait don't all return at once.
            let jitter = pause.mul_f64(fastrand::f64() / 10.0);
            tokio::time::sleep((pause + jitter).min(left)).await;
        }
    }

    fn charges(&self, identity: &Identity, rules: &Rules) -> Vec<Charge> {
        let now = SystemTime::now();
        let charge = |rule| self.charge(identity, rule, None, now);
        rules.0.iter().map(charge).collect()
    }
}

fn first_error<T>(results: Vec<redis::RedisResult<T>>) -> Result<(), Error> {
    let error = results.into_iter().find_map(Result::err);
    error.map_or(Ok(()), |error| Err(error.into()))
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Limiter").field(&self.0.settings).finish()
    }
}
