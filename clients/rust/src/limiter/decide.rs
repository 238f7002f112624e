//! From the rules that one hit meets to its decision.

use std::sync::PoisonError;

use redis::{ErrorKind, FromRedisValue, RedisError, RedisResult};
use rl_core::policy::MAX_RULES;

use super::decision::{Decision, Outcome, RuleDecision};
use super::request::Request;
use super::settle::{Receipt, Unclaimed};
use super::{Limiter, Store};
use crate::OnError;
use crate::command::{EachVerdict, HitMode};
use crate::connection::{Routing, is_outage};

/// How a hit is sent and judged.
#[derive(Clone, Copy)]
pub(super) struct Manner {
    pub mode: HitMode<'static>,
    /// Stands in for every rule's outage policy.
    pub on_error: Option<OnError>,
    pub routing: Routing,
}

impl Manner {
    pub fn new(mode: HitMode<'static>) -> Self {
        Self {
            mode,
            on_error: None,
            routing: Routing::Direct,
        }
    }
}

/// A decision in the making.
struct Draft {
    parts: Vec<RuleDecision>,
    receipts: Vec<Receipt>,
    manner: Manner,
}

impl Limiter {
    /// `parts` must have no two rules that share a count.
    pub(crate) async fn hit_parts(&self, parts: Vec<RuleDecision>, routing: Routing) -> Decision {
        let manner = Manner {
            routing,
            ..Manner::new(HitMode::Hit)
        };
        let decision = if parts.iter().any(|part| part.rule().is_concurrent()) {
            self.decide_unclaimed(parts, manner).await.claim()
        } else {
            self.decide(parts, manner).await
        };
        self.observed(decision)
    }

    pub(crate) fn observed(&self, decision: Decision) -> Decision {
        if let Some(observe) = &self.0.settings.on_decision {
            observe(&decision);
        }
        decision
    }

    /// Reads the reply even if the caller is cancelled, so that the hit can then be taken back.
    pub(super) async fn decide_unclaimed(
        &self,
        parts: Vec<RuleDecision>,
        manner: Manner,
    ) -> Unclaimed {
        let limiter = self.clone();
        let deciding = Box::pin(async move {
            let decision = limiter.decide(parts, manner).await;
            Unclaimed::new(limiter, decision)
        });
        self.0.background.finish(deciding).await
    }

    /// Sends one command or, on a cluster, one for each slot until one refuses.
    pub(super) async fn decide(&self, parts: Vec<RuleDecision>, manner: Manner) -> Decision {
        let mut draft = Draft {
            parts,
            receipts: Vec::new(),
            manner,
        };
        let mut allowed = true;
        while allowed && let Some(members) = self.next_members(&draft.parts) {
            let store = Store::Main(manner.routing);
            if let Err((members, error)) = self.ask(store, members, &mut draft).await {
                let has_learnt_of_slots = || !self.share_a_slot(&draft.parts, &members);
                if error.code() == Some("CROSSSLOT") && has_learnt_of_slots() {
                    continue;
                }
                self.log_rejection(&error);
                Box::pin(self.stand_in(members, &mut draft)).await;
            }
            allowed = !draft.parts.iter().any(RuleDecision::refuses);
        }
        let decision = Decision::new(allowed, draft.parts, draft.receipts);
        if !allowed && !decision.receipts().is_empty() {
            Box::pin(self.take_back(&decision)).await;
        }
        decision
    }

    /// The first rule that has not been asked, and those that can go in its command, key by key.
    fn next_members(&self, parts: &[RuleDecision]) -> Option<Vec<usize>> {
        let mut left = (0..parts.len()).filter(|at| parts[*at].outcome == Outcome::Skipped);
        let first = left.next()?;
        let others = left.filter(|other| self.share_a_slot(parts, &[first, *other]));
        let mut members: Vec<_> = [first].into_iter().chain(others).take(MAX_RULES).collect();
        members.sort_by_key(|at| parts.iter().position(|it| it.key == parts[*at].key));
        Some(members)
    }

    fn share_a_slot(&self, parts: &[RuleDecision], members: &[usize]) -> bool {
        let key = |at: &usize| &*parts[*at].key;
        self.0.connections.as_ref().is_none_or(|connections| {
            (members.iter()).all(|at| connections.same_slot(key(&members[0]), key(at)))
        })
    }

    /// Notes the store's answers in the draft. On a failure, hands the members back.
    async fn ask(
        &self,
        store: Store,
        members: Vec<usize>,
        draft: &mut Draft,
    ) -> Result<(), (Vec<usize>, RedisError)> {
        let request = Request::new(&draft.parts, &members);
        let cmd = request.hit().each(draft.manner.mode).into();
        let each = match self.send(store, request.key(), cmd).await {
            Ok(reply) => read(reply, members.len()),
            Err(failure) => {
                if let Some(late) = failure.late {
                    self.free_late_slots(late, &draft.parts, &members);
                }
                Err(failure.error)
            }
        };
        let each = match each {
            Ok(each) => each,
            Err(error) => return Err((members, error)),
        };
        for (at, answer) in members.iter().zip(each.rules) {
            let part = &mut draft.parts[*at];
            (part.answer, part.allowed) = (Some(answer), answer.verdict.allowed);
            part.outcome = match store {
                Store::Local => Outcome::Degraded,
                Store::Main(_) if part.allowed => Outcome::Allowed,
                Store::Main(_) => Outcome::Denied,
            };
        }
        let receipt = each.receipt.map(|text| Receipt::new(store, members, text));
        draft.receipts.extend(receipt);
        Ok(())
    }

    /// Applies each rule's outage policy.
    async fn stand_in(&self, mut members: Vec<usize>, draft: &mut Draft) {
        members.retain(|at| {
            let part = &mut draft.parts[*at];
            let policy = draft.manner.on_error.or(part.rule().spec.on_error);
            let policy = policy.unwrap_or(self.0.settings.on_error);
            (part.outcome, part.allowed) = (Outcome::Degraded, policy != OnError::Deny);
            policy == OnError::Local
        });
        if members.is_empty() || draft.parts.iter().any(RuleDecision::refuses) {
            return;
        }
        if let Err((members, error)) = self.ask(Store::Local, members, draft).await {
            // Nothing has counted the hit, so it must not pass.
            self.log_rejection(&error);
            for at in members {
                draft.parts[at].allowed = false;
            }
        }
    }

    /// Logs an error that is no outage, since outages have their own log. The lines are rationed,
    /// because a request could provoke the same error again and again.
    fn log_rejection(&self, error: &RedisError) {
        if !is_outage(error) && self.may_log() {
            tracing::error!(%error, "the store rejected a hit, so the outage policy decided it");
        }
    }

    pub(super) fn may_log(&self) -> bool {
        let budget = self.0.rejections.lock();
        budget.unwrap_or_else(PoisonError::into_inner).spend()
    }
}

fn read(reply: redis::Value, rules: usize) -> RedisResult<EachVerdict> {
    let each = EachVerdict::from_redis_value(reply)?;
    if each.rules.len() != rules {
        return Err((ErrorKind::Parse, "expected a decision for each rule").into());
    }
    Ok(each)
}
