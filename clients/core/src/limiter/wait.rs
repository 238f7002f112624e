//! Waiting for a hit's turn.

use rl_core::policy::MAX_RULES;

use super::errands::Errands;
use super::judge::{Call, Judging, Mode};
use super::{Limiter, Now, Outcome, Step};
use crate::{Charges, Decision, Error, Origin, Record, Reply, Verdict};

const FURTHEST_BOOKING_MS: u64 = 60_000;
/// A reset, an override or a refund may make room long before the wait is over.
const LONGEST_PAUSE_MS: u64 = 10_000;
const OUTAGE_PAUSE_MS: u64 = 100;

pub(super) struct Waiting {
    charges: Charges,
    patience_ms: u64,
    began_ms: Option<u64>,
    /// The pauses count in any case, so that a test's frozen clock can't stop the time-out.
    waited_ms: u64,
    stage: Stage,
}

enum Stage {
    /// About to ask, at once or after a pause.
    Ready,
    /// It may be booked so far ahead.
    Asking(Box<Judging>, u64),
    /// It has a turn, and sleeps until then.
    Booked(Decision),
    /// It has woken, and asks whether it was banned meanwhile.
    Waking(Decision, Call),
    GivingBack(Errands),
}

impl Waiting {
    pub fn new(charges: Charges, timeout_ms: Option<u64>) -> Self {
        Self {
            charges,
            patience_ms: timeout_ms.unwrap_or(u64::MAX),
            began_ms: None,
            waited_ms: 0,
            stage: Stage::Ready,
        }
    }

    pub fn step(
        &mut self,
        limiter: &mut Limiter,
        mut reply: Option<Reply>,
        now: Now,
        is_cancelled: bool,
    ) -> Step {
        let began_ms = *self.began_ms.get_or_insert(now.steady_ms);
        self.waited_ms = self.waited_ms.max(now.steady_ms.saturating_sub(began_ms));
        loop {
            let stage = std::mem::replace(&mut self.stage, Stage::Ready);
            if let Some(step) = self.advance(stage, limiter, reply.take(), now, is_cancelled) {
                return step;
            }
        }
    }

    /// Sets the next stage, and gives `None` if that can begin at once.
    fn advance(
        &mut self,
        stage: Stage,
        limiter: &mut Limiter,
        reply: Option<Reply>,
        now: Now,
        is_cancelled: bool,
    ) -> Option<Step> {
        match stage {
            Stage::Ready if is_cancelled => return Some(Step::Done(Outcome::Done(false))),
            Stage::Ready => {
                let ahead_ms = self.furthest_booking_ms();
                let (charges, mode) = (self.charges.clone(), Mode::Wait(ahead_ms));
                let judging = Judging::new(limiter, &Record::default(), charges, mode);
                self.stage = Stage::Asking(Box::new(judging), ahead_ms);
            }
            Stage::Asking(mut judging, ahead_ms) => {
                return Some(match judging.step(limiter, reply, now, is_cancelled) {
                    Step::Done(Outcome::Decided(denial)) if !denial.allowed() => {
                        self.pause(limiter, denial, ahead_ms)
                    }
                    Step::Done(Outcome::Decided(mut turn)) if judging.delay_ms > 0 => {
                        let later =
                            |it: &mut Verdict| it.figures = it.figures.after(judging.delay_ms);
                        turn.verdicts.iter_mut().for_each(later);
                        self.stage = Stage::Booked(turn);
                        self.sleep(judging.delay_ms)
                    }
                    step => {
                        self.stage = Stage::Asking(judging, ahead_ms);
                        step
                    }
                });
            }
            Stage::Booked(turn) | Stage::Waking(turn, _) if is_cancelled => {
                self.give_back(limiter, turn)
            }
            Stage::Booked(turn) => {
                let call = Call::new((0..turn.verdicts.len()).collect(), Mode::Bans);
                let command = call.command(&limiter.prefix, &turn.verdicts);
                self.stage = Stage::Waking(turn, call);
                return Some(Step::Send(command));
            }
            Stage::Waking(turn, call) => {
                // The turn is paid for, so only a ban takes it away, and an outage doesn't.
                let mut standing = turn.clone();
                let ban = |it: &Verdict| limiter.seen.ban_ms(&it.charge, now.unix_ms);
                let stands = match reply.and_then(|it| call.read(&it, Origin::Store, &mut standing))
                {
                    Some(_) => standing.allowed(),
                    None => turn.verdicts.iter().find_map(ban).is_none(),
                };
                if stands {
                    return Some(Step::Done(Outcome::Decided(turn)));
                }
                self.give_back(limiter, turn);
            }
            Stage::GivingBack(mut errands) => {
                if let step @ Step::Send(_) = errands.step(limiter, reply, now) {
                    self.stage = Stage::GivingBack(errands);
                    return Some(step);
                }
            }
        }
        None
    }

    /// Only a hit that is one command with one key can be booked.
    fn furthest_booking_ms(&self) -> u64 {
        let charges = &self.charges.list;
        let has_one_key = charges
            .iter()
            .all(|it| it.identity() == charges[0].identity());
        match has_one_key && charges.len() <= MAX_RULES {
            true => self.left_ms().min(FURTHEST_BOOKING_MS),
            false => 0,
        }
    }

    fn left_ms(&self) -> u64 {
        self.patience_ms.saturating_sub(self.waited_ms)
    }

    fn give_back(&mut self, limiter: &mut Limiter, turn: Decision) {
        self.stage = Stage::GivingBack(limiter.undo(&mut [turn]));
    }

    fn sleep(&mut self, ms: u64) -> Step {
        self.waited_ms = self.waited_ms.saturating_add(ms);
        Step::Sleep(ms)
    }

    /// Sleeps before asking again, unless that is of no use.
    fn pause(&mut self, limiter: &mut Limiter, denial: Decision, ahead_ms: u64) -> Step {
        let refusing = || denial.verdicts.iter().filter(|it| it.refuses());
        let pauses = refusing().map(|verdict| self.pause_for(verdict, ahead_ms));
        let never = refusing().find(|it| it.figures.retry_after_ms.is_none());
        match (never, pauses.collect::<Result<Vec<_>, _>>()) {
            (Some(verdict), _) => {
                let cause = format!("no wait would make room under {}", verdict.rule());
                Step::Done(Outcome::GaveUp(denial, Error::NeverFits(cause)))
            }
            (None, Err(cause)) => {
                let cause = format!("{cause} within {} s", self.patience_ms as f64 / 1000.0);
                Step::Done(Outcome::GaveUp(denial, Error::TimedOut(cause)))
            }
            (None, Ok(pauses)) => {
                let pause_ms = pauses.into_iter().max().unwrap_or(0).min(LONGEST_PAUSE_MS);
                // Workers that were told the same wait should not all return at once.
                let jitter_ms = limiter.draw() % (pause_ms.min(1000) / 10 + 3);
                self.sleep((pause_ms + jitter_ms).min(self.left_ms()).max(1))
            }
        }
    }

    /// Fails with the cause if the rule won't have room in time.
    fn pause_for(&self, verdict: &Verdict, ahead_ms: u64) -> Result<u64, String> {
        let (figures, has_time) = (&verdict.figures, self.left_ms() > 0);
        let wait_ms = figures.retry_after_ms.unwrap_or(u64::MAX);
        let wants_slot = verdict.rule().is_concurrent() && wait_ms <= 1000;
        match verdict.origin {
            Origin::Policy if has_time => Ok(OUTAGE_PAUSE_MS),
            Origin::Policy => Err("Redis is unavailable".into()),
            // A slot may be freed at any moment. Those who have waited long ask less often.
            _ if wants_slot && has_time => Ok(wait_ms.min(10 + self.waited_ms / 10)),
            _ if wait_ms > self.left_ms() || !has_time => {
                Err(format!("{} has no room", verdict.rule()))
            }
            _ if wait_ms > ahead_ms && figures.ban_ms == 0 => Ok(wait_ms - ahead_ms),
            _ => Ok(wait_ms),
        }
    }
}
