//! From the charges of one request to its decision.

use std::sync::PoisonError;
use std::time::SystemTime;

use futures_util::future::{join, join_all};
use redis::{FromRedisValue, RedisError, RedisResult};

use super::charge::{self, Answer, Charge};
use super::decision::{Decision, Outcome, RuleDecision};
use super::rules::MAX_RULES;
use super::{Identity, Keys, Limiter, OnError, Rule};
use crate::command::{Mode, Verdict};
use crate::connection::is_outage;

impl Limiter {
    pub(crate) fn charge(
        &self,
        identity: &Identity,
        rule: &Rule,
        route: Option<&str>,
        now: SystemTime,
    ) -> Charge {
        let keys = Keys::on_route(&self.0.settings.prefix, identity, rule, route, now);
        Charge {
            rule: rule.clone(),
            slot: self.0.connections.slot(&keys.key),
            keys,
            now,
            position: 0,
            turn: 0,
            answer: None,
        }
    }

    pub(crate) async fn hit_charges(&self, charges: Vec<Charge>) -> Decision {
        let decision = self.decide(charges, Mode::Hit, |rule| self.policy(rule));
        self.observed(decision.await)
    }

    /// The refusal of a request that lacks the identity which `rule` needs.
    #[cfg(feature = "tower")]
    pub(crate) fn refuse_unidentified(&self, rule: &Rule) -> Decision {
        let mut charge = self.charge(&Identity::id(""), rule, None, SystemTime::now());
        let verdict = Verdict {
            allowed: false,
            remaining: 0,
            retry_after: None,
            reset_after: None,
        };
        charge.answer = Some(Answer {
            verdict,
            recorded: None,
        });
        self.observed(Decision::new(
            false,
            vec![RuleDecision::new(charge, Outcome::Denied)],
        ))
    }

    pub(super) fn policy(&self, rule: &Rule) -> OnError {
        rule.spec.on_error.unwrap_or(self.0.settings.on_error)
    }

    pub(super) fn observed(&self, decision: Decision) -> Decision {
        if let Some(observe) = &self.0.settings.on_decision {
            observe(&decision);
        }
        decision
    }

    pub(super) async fn decide(
        &self,
        mut charges: Vec<Charge>,
        mode: Mode,
        policy: impl Fn(&Rule) -> OnError,
    ) -> Decision {
        put_in_turn(&mut charges);
        let first_shadow = charges.partition_point(|charge| !charge.rule.is_shadow());
        let (enforced, shadows) = charges.split_at_mut(first_shadow);

        let enforcing = self.enforce(enforced, mode, policy);
        let (allowed, asked) = if shadows.is_empty() {
            enforcing.await
        } else {
            let watching = shadows.chunks_mut(1).map(|shadow| self.ask(shadow, mode));
            Box::pin(join(enforcing, join_all(watching))).await.0
        };

        let parts = charges.into_iter().enumerate().map(|(sent, charge)| {
            let outcome = match charge.answer {
                Some(answer) if answer.verdict.allowed => Outcome::Allowed,
                Some(_) => Outcome::Denied,
                None if (asked..first_shadow).contains(&sent) => Outcome::Skipped,
                None => Outcome::Degraded,
            };
            RuleDecision::new(charge, outcome)
        });
        let mut parts: Vec<_> = parts.collect();
        parts.sort_by_key(|part| part.charge.position);
        Decision::new(allowed, parts)
    }

    /// Sends one command for each slot, in order, until one refuses. Returns whether the hit is
    /// allowed, and how many of the charges were asked about.
    async fn enforce(
        &self,
        charges: &mut [Charge],
        mode: Mode,
        policy: impl Fn(&Rule) -> OnError,
    ) -> (bool, usize) {
        let mut asked = 0;
        while asked < charges.len() {
            let (earlier, rest) = charges.split_at_mut(asked);
            let same_slot = rest.iter().take_while(|charge| charge.slot == rest[0].slot);
            let size = same_slot.count().min(MAX_RULES);
            let group = &mut rest[..size];
            asked += size;
            let allowed = match self.ask(group, mode).await {
                Ok(allowed) => allowed,
                Err(_) => group.iter().all(|c| policy(&c.rule) == OnError::Allow),
            };
            if !allowed {
                Box::pin(self.take_back(earlier)).await;
                return (false, asked);
            }
        }
        (true, asked)
    }

    async fn ask(&self, charges: &mut [Charge], mode: Mode) -> RedisResult<bool> {
        let command = charge::command(charges, mode);
        let reply = self.0.connections.send(charges[0].slot, command).await;
        reply
            .inspect_err(|error| self.log_rejection(error))
            .and_then(|reply| charge::note_reply(charges, mode, reply))
    }

    async fn take_back(&self, charges: &mut [Charge]) {
        let refunds = charges.iter_mut().map(|charge| async {
            let Some(answer) = charge.answer else { return };
            let Some(recorded) = answer.recorded else {
                return;
            };
            let age = Some(recorded.elapsed());
            let refunded = self.adjust(charge, Mode::Refund { age }).await;
            charge.answer = Some(Answer {
                verdict: refunded.unwrap_or(answer.verdict),
                recorded: None,
            });
        });
        join_all(refunds).await;
    }

    /// Refunds or forces the charge's cost.
    pub(super) async fn adjust(&self, charge: &Charge, mode: Mode) -> RedisResult<Verdict> {
        let command = charge.check().command(mode).into();
        let reply = self.0.connections.send(charge.slot, command).await?;
        Ok(Verdict::from_redis_value(reply)?)
    }

    /// Outages have their own log. Anything else is rare, unless a request keeps provoking it.
    fn log_rejection(&self, error: &RedisError) {
        if is_outage(error) {
            return;
        }
        let budget = self.0.rejections.lock();
        if budget.unwrap_or_else(PoisonError::into_inner).spend() {
            let hint = match error.code() {
                Some("MOVED" | "CROSSSLOT") => "; a cluster needs Limiter::open_cluster",
                _ => "",
            };
            tracing::error!(%error, "Redis rejected a check, so the outage policy decided it{hint}");
        }
    }
}

/// Puts the shadow rules last, and brings each slot's charges together where the first of them is.
fn put_in_turn(charges: &mut [Charge]) {
    let group = |charge: &Charge| (charge.rule.is_shadow(), charge.slot);
    for position in 0..charges.len() {
        let own = group(&charges[position]);
        let turn = charges.iter().take_while(|c| group(c) != own).count();
        (charges[position].position, charges[position].turn) = (position, turn);
    }
    charges.sort_by_key(|charge| (charge.rule.is_shadow(), charge.turn));
}
