//! The outage policy: deciding a call that Redis did not answer.

use rl_core::MAX_COUNT;

use super::judge::{Call, Members, Mode};
use super::{Limiter, Now};
use crate::command::costs_word;
use crate::decision::Owing;
use crate::{Charge, Command, Decision, OnError, Origin, Verdict};

impl Limiter {
    /// `is_owed` says that the call certainly did not run, and can be made up for.
    pub(super) fn decide_in_outage(
        &mut self,
        decision: &mut Decision,
        call: &Call,
        is_owed: bool,
        now: Now,
    ) {
        let (mut local, mut is_refused) = (Members::new(), false);
        for &index in &call.members {
            let verdict = &mut decision.verdicts[index];
            let policy = verdict.rule().get_on_error().unwrap_or(self.on_error);
            let policy = match (call.mode, policy) {
                // Nothing is charged then, so that the outage can be waited out.
                (Mode::Wait(_), _) => OnError::Deny,
                (Mode::Bans | Mode::Recount, OnError::Deny) => OnError::Allow,
                (Mode::Force | Mode::Refund, OnError::Deny) if is_owed => OnError::Allow,
                (_, policy) => policy,
            };
            // A rule that the memory store fails to judge is left as allowed.
            verdict.decide_by_policy(policy != OnError::Deny, now.unix_ms);
            is_refused |= verdict.refuses();
            local.extend((policy == OnError::Local).then_some(index));
        }
        if !local.is_empty() {
            self.decide_in_memory(decision, local, call.mode, is_refused, now);
        }
        let is_served = call.mode == Mode::Hit && decision.allowed();
        for &index in &call.members {
            let verdict = &mut decision.verdicts[index];
            let is_due = match call.mode {
                Mode::Force | Mode::Refund => !verdict.rule().is_concurrent(),
                _ => is_served && verdict.origin == Origin::Local && is_paid_back(&verdict.charge),
            };
            if is_due {
                self.owe(verdict, call.mode, is_owed, now);
            }
        }
    }

    fn decide_in_memory(
        &mut self,
        decision: &mut Decision,
        members: Members,
        mode: Mode,
        mut is_refused: bool,
        now: Now,
    ) {
        let ban_ms = |limiter: &Self, charge: &Charge| match mode {
            Mode::Force | Mode::Refund => None,
            _ => limiter.seen.ban_ms(charge, now.unix_ms),
        };
        for &index in &members {
            let charge = &decision.verdicts[index].charge;
            self.start_from_seen(charge, now);
            is_refused |= ban_ms(self, charge).is_some();
        }
        let only_looks = is_refused && mode == Mode::Hit;
        let call = Call::new(members, if only_looks { Mode::Peek } else { mode });
        let reply = self.call_memory(&call.command(&self.prefix, &decision.verdicts), now.unix_ms);
        call.read(&reply, Origin::Local, decision);
        for &index in &call.members {
            let verdict = &mut decision.verdicts[index];
            if let Some(left) = ban_ms(self, &verdict.charge) {
                verdict.figures = verdict.figures.banned(left);
            }
        }
    }

    /// Uses up in memory what was in use when this process last saw the count.
    fn start_from_seen(&mut self, charge: &Charge, now: Now) {
        let Some(seen) = self.seen.take_count(charge, now.unix_ms) else {
            return;
        };
        let mut used = seen.used;
        let at_ms = match charge.rule().is_quota() {
            true => now.unix_ms,
            false => seen.since_ms.min(now.unix_ms),
        };
        if is_paid_back(charge) {
            // What an earlier outage left in memory is in Redis by now, or still owed.
            let (key, rule) = (self.key(charge.identity()), charge.text());
            self.call_memory(&Command::new(&[b"RL.RESET", &key, rule.as_bytes()]), at_ms);
            used = used.saturating_add(self.owed.debt(charge, charge.period_end(at_ms)));
        }
        // A quota's period ends when Redis said, which may not be when this hit's calendar does.
        let mut charge = charge.clone().with_period_end(seen.until_ms);
        if seen.is_overridden {
            // Memory has no override, so it uses up all but what the override left.
            let left = charge.rule().capacity(seen.limit).saturating_sub(used);
            used = charge.capacity().saturating_sub(left);
        } else {
            charge = charge.with_limit(seen.limit);
        }
        let peek = Command::hit(&self.prefix, &[&charge], &[b"PACKED", b"PEEK"]);
        let reply = self.call_memory(&peek, at_ms);
        let row = reply.packed().and_then(|packed| packed.decisions().next());
        let in_memory = row.map_or(used, |row| charge.capacity().saturating_sub(row.remaining));
        if used > in_memory {
            let costs = costs_word([Some(MAX_COUNT.min(used - in_memory))].into_iter());
            self.call_memory(&peek.with_options(&[b"COSTS", &costs, b"FORCE"]), at_ms);
        }
    }

    fn owe(&mut self, verdict: &mut Verdict, mode: Mode, is_owed: bool, now: Now) {
        let (until_ms, amount) = (verdict.charge.period_end(now.unix_ms), verdict.paid as i64);
        let amount = match mode {
            _ if !is_owed => 0,
            Mode::Refund => -amount,
            // A shadow without room was not charged.
            Mode::Hit if !verdict.figures.allowed => 0,
            _ => amount,
        };
        let is_noted = self.add_debt(&verdict.charge, until_ms, amount);
        if mode != Mode::Refund {
            let may_have_run = !is_noted || amount != verdict.paid as i64;
            verdict.is_open = true;
            verdict.owing = Some(Owing {
                until_ms,
                may_have_run,
            });
        }
    }
}

/// Only a quota is paid back, since many processes would put any other rule deep in debt. One with
/// a ban is not, since the payment could get its caller banned.
fn is_paid_back(charge: &Charge) -> bool {
    charge.rule().is_quota() && !charge.rule().bans()
}
