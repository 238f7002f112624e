//! Commands that follow a hit, and that are kept if they can't be sent.

use super::job::or_lost;
use super::{Limiter, Now, Outcome, Step, primitives};
use crate::{Charge, Command, Error, Figures, Reply, Verdict};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// Changes what a hit has cost, for the application.
    Settle,
    /// Gives back what a refused hit took for a moment.
    Undo,
    Release,
    Renew,
}

pub(super) struct Errand {
    pub purpose: Purpose,
    pub command: Command,
    /// The command's rules, if they are known.
    pub charges: Vec<Charge>,
    /// Whether it is for the memory that stood in for Redis.
    pub is_local: bool,
    /// The verdicts of a hit by another [`Via`](super::Via), which its command gives back. That
    /// names the hit's age, so it is made as it is sent, and is never kept.
    pub aging: Vec<Verdict>,
}

pub(super) struct Errands {
    waiting: std::vec::IntoIter<Errand>,
    sent: Option<Errand>,
    result: Result<bool, Error>,
}

impl Errands {
    /// `result` is the outcome if all goes well.
    pub fn new(errands: Vec<Errand>, result: bool) -> Self {
        Self {
            waiting: errands.into_iter(),
            sent: None,
            result: Ok(result),
        }
    }

    pub fn step(&mut self, limiter: &mut Limiter, reply: Option<Reply>, now: Now) -> Step {
        if let Some(errand) = self.sent.take() {
            self.take_reply(limiter, errand, &or_lost(reply), now);
        }
        while let Some(mut errand) = self.waiting.next() {
            if let Some(first) = errand.aging.first() {
                // An age that is rounded up would pass over the hit.
                let age_ms = now.unix_ms.saturating_sub(first.figures.at_ms + 1);
                let members = Vec::from_iter(&errand.aging);
                errand.command = primitives::command(&limiter.prefix, &members, Some(age_ms));
            }
            if !errand.is_local {
                return Step::Send(self.sent.insert(errand).command.clone());
            }
            let reply = limiter.call_memory(&errand.command, now.unix_ms);
            self.take_reply(limiter, errand, &reply, now);
        }
        let result = self.result.clone();
        Step::Done(result.map_or_else(Outcome::Failed, Outcome::Done))
    }

    fn take_reply(&mut self, limiter: &mut Limiter, errand: Errand, reply: &Reply, now: Now) {
        limiter.note_errand(&errand, reply, now);
        let Some(cause) = reply.failure() else {
            let is_held = || {
                let rows = reply.packed().into_iter().flat_map(|it| it.decisions());
                let mut rows = rows.zip(&errand.charges);
                rows.all(|(row, it)| row.allowed || row.shadow || !it.rule().is_concurrent())
            };
            if errand.purpose == Purpose::Renew && !is_held() && self.result.is_ok() {
                self.result = Ok(false);
            }
            return;
        };
        if !(errand.can_be_sent_again(reply) && limiter.keep(errand)) {
            self.result = Err(Error::Store(cause.into()));
        }
    }
}

impl Errand {
    /// Whether to keep it after this failure. A repeated release does no harm.
    pub fn can_be_sent_again(&self, reply: &Reply) -> bool {
        match self.purpose {
            _ if self.is_local || !self.aging.is_empty() => false,
            Purpose::Renew => false,
            Purpose::Release => reply.can_be_retried() || matches!(reply, Reply::Lost(_)),
            Purpose::Settle | Purpose::Undo => reply.can_be_retried(),
        }
    }
}

impl Limiter {
    /// Takes note of the counts as an errand has left them.
    pub(super) fn note_errand(&mut self, errand: &Errand, reply: &Reply, now: Now) {
        if errand.is_local || self.is_in_memory {
            return;
        }
        for charge in &errand.charges {
            match errand.purpose {
                Purpose::Settle => self.floods.forget(charge.identity()),
                // Under a flood that an inner guard refuses, every request undoes an outer guard's
                // hit. That must not end the inner guard's answer.
                Purpose::Undo => self.floods.forget_count(charge),
                Purpose::Release | Purpose::Renew => {}
            }
        }
        let Some(packed) = reply.packed() else { return };
        for (charge, row) in errand.charges.iter().zip(packed.decisions()) {
            (self.seen).note_count(charge, &Figures::of(row, packed.now_ms), now.unix_ms);
        }
    }
}
