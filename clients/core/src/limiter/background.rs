//! The work that no caller waits for: paying back, reporting floods and reading the ban list.

use super::job::{Work, or_lost};
use super::owed::Payment;
use super::{Job, Limiter, Now, Outcome, Step};
use crate::Reply;

/// A worker that has not been stepped for this long is taken to have died with its event loop.
const LEASE_MS: u64 = 10_000;
/// The pause before Redis is tried again.
const RETRY_MS: u64 = 250;
/// So many items are tried in a row, since they may be for different nodes of a cluster.
const TRIES: usize = 8;
/// After so many payments, the worker pauses for a moment.
const RUN: usize = 16;
/// Closing gives up after so long without a success.
const CLOSING_MS: u64 = 1000;

#[derive(Clone, Copy)]
enum Duty {
    BanList,
    PayBack,
    Reports,
}

/// Until when each duty has a worker.
#[derive(Default)]
pub(super) struct Workers([u64; 3]);

pub(super) struct Worker {
    duty: Duty,
    sent: Option<Sent>,
    /// How many tries in a row have failed, and how many have succeeded.
    failures: usize,
    successes: usize,
    closing: Option<Closing>,
}

enum Sent {
    /// A frozen server would swallow a payment, so a harmless command goes first.
    Probe(u64),
    Payment(Box<Payment>),
    Report,
    Stamp,
    List,
}

struct Closing {
    tries_left: usize,
    last_success_ms: Option<u64>,
}

impl Limiter {
    /// A job to run apart from any caller, if one is due. Call it until it gives none, after each
    /// other job and after [`listed`](Self::listed). Its sleeps should not keep a process alive.
    pub fn background(&mut self, now: Now) -> Option<Job> {
        let is_due = |duty: &Duty| {
            let has_work = match duty {
                Duty::BanList => self.bans.is_due(),
                Duty::PayBack => self.owed.len() > 0,
                Duty::Reports => self.floods.next_end_ms().is_some(),
            };
            has_work && self.workers.0[*duty as usize] <= now.steady_ms
        };
        let duty = [Duty::BanList, Duty::PayBack, Duty::Reports]
            .into_iter()
            .find(is_due)?;
        self.workers.0[duty as usize] = now.steady_ms + LEASE_MS;
        Some(Worker::job(duty, None))
    }

    /// Tries once to send what is owed and unreported. A notice says how much is dropped.
    pub fn close(&mut self) -> Job {
        let closing = Closing {
            tries_left: self.owed.len() + self.owed.under_way,
            last_success_ms: None,
        };
        Worker::job(Duty::PayBack, Some(closing))
    }
}

impl Worker {
    fn job(duty: Duty, closing: Option<Closing>) -> Job {
        Job::new(Work::Background(Self {
            duty,
            sent: None,
            failures: 0,
            successes: 0,
            closing,
        }))
    }

    pub fn step(
        &mut self,
        limiter: &mut Limiter,
        reply: Option<Reply>,
        now: Now,
        is_cancelled: bool,
    ) -> Step {
        let is_cancelled = is_cancelled && self.closing.is_none();
        let answered = self.sent.take().map(|sent| (sent, or_lost(reply)));
        let step = match self.duty {
            Duty::BanList => self.read_ban_list(limiter, answered, now, is_cancelled),
            Duty::PayBack => self.pay_back(limiter, answered, now, is_cancelled),
            Duty::Reports => self.report(limiter, answered, now, is_cancelled),
        };
        if self.closing.is_none() {
            limiter.workers.0[self.duty as usize] = match step {
                None => 0,
                Some(Step::Sleep(ms)) => now.steady_ms + ms + LEASE_MS,
                Some(_) => now.steady_ms + LEASE_MS,
            };
        }
        step.unwrap_or(Step::Done(Outcome::Done(!is_cancelled)))
    }

    fn send(&mut self, sent: Sent, command: crate::Command) -> Option<Step> {
        self.sent = Some(sent);
        Some(Step::Send(command))
    }

    fn read_ban_list(
        &mut self,
        limiter: &mut Limiter,
        answered: Option<(Sent, Reply)>,
        now: Now,
        is_cancelled: bool,
    ) -> Option<Step> {
        match answered {
            _ if is_cancelled => None,
            None => self.send(Sent::Stamp, limiter.ask_for_stamp(now)),
            Some((Sent::Stamp, reply)) => self.send(Sent::List, limiter.take_stamp(&reply, now)?),
            Some((_, reply)) => {
                limiter.take_ban_list(&reply, now);
                None
            }
        }
    }

    fn pay_back(
        &mut self,
        limiter: &mut Limiter,
        answered: Option<(Sent, Reply)>,
        now: Now,
        is_cancelled: bool,
    ) -> Option<Step> {
        match answered {
            Some((Sent::Payment(payment), reply)) => {
                self.count(limiter.end_payment(*payment, &reply, now), now);
            }
            Some((_, Reply::NotRun(_) | Reply::Lost(_))) => self.count(false, now),
            Some((Sent::Probe(key), _)) if !is_cancelled => {
                if let Some(payment) = limiter.begin_payment(key, now) {
                    let command = payment.command.clone();
                    return self.send(Sent::Payment(Box::new(payment)), command);
                }
            }
            _ => {}
        }
        limiter.drop_lapsed_debts(now);
        let has_no_tries = (self.closing.as_ref()).is_some_and(|it| it.tries_left == 0);
        if self.has_given_up(now) || limiter.owed.len() == 0 || has_no_tries {
            return self.stop_paying(limiter, now);
        }
        match &mut self.closing {
            Some(closing) => closing.tries_left -= 1,
            None if is_cancelled => return None,
            None if self.failures >= TRIES.min(limiter.owed.len()) => {
                self.failures = 0;
                return Some(Step::Sleep(RETRY_MS));
            }
            None if self.successes >= RUN => {
                self.successes = 0;
                return Some(Step::Sleep(1));
            }
            None => {}
        }
        let (key, probe) = limiter.owed.next_probe(&limiter.prefix)?;
        self.send(Sent::Probe(key), probe)
    }

    fn stop_paying(&mut self, limiter: &mut Limiter, now: Now) -> Option<Step> {
        // The other worker's payment may yet be turned away, and would then be lost in silence.
        let is_at_work = limiter.workers.0[Duty::PayBack as usize] > now.steady_ms;
        match &mut self.closing {
            Some(closing) if limiter.owed.under_way > 0 && is_at_work => {
                (closing.tries_left, closing.last_success_ms) = (closing.tries_left.max(1), None);
                return Some(Step::Sleep(1));
            }
            Some(_) => limiter.owed.dropped += std::mem::take(&mut limiter.owed.under_way) as u64,
            None => {}
        }
        limiter.owed.drop_all();
        limiter.tell_of_dropped();
        self.closing.as_ref()?;
        self.duty = Duty::Reports;
        self.report(limiter, None, now, false)
    }

    fn report(
        &mut self,
        limiter: &mut Limiter,
        answered: Option<(Sent, Reply)>,
        now: Now,
        is_cancelled: bool,
    ) -> Option<Step> {
        if let Some((_, reply)) = answered {
            self.count(reply.failure().is_none(), now);
        }
        while !is_cancelled && !self.has_given_up(now) {
            let wait_ms = limiter.floods.next_end_ms()?.saturating_sub(now.steady_ms);
            if wait_ms > 0 && self.closing.is_none() {
                return Some(Step::Sleep(wait_ms));
            }
            if let Some(report) = limiter.floods.end_oldest(&limiter.prefix) {
                return self.send(Sent::Report, report);
            }
        }
        None
    }

    fn count(&mut self, is_success: bool, now: Now) {
        self.failures = if is_success { 0 } else { self.failures + 1 };
        self.successes += usize::from(is_success);
        if let Some(closing) = self.closing.as_mut().filter(|_| is_success) {
            closing.last_success_ms = Some(now.steady_ms);
        }
    }

    fn has_given_up(&mut self, now: Now) -> bool {
        self.closing.as_mut().is_some_and(|closing| {
            now.steady_ms > *closing.last_success_ms.get_or_insert(now.steady_ms) + CLOSING_MS
        })
    }
}
