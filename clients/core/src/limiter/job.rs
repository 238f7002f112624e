//! A call in progress, which a client steps until it is done.

use super::background::Worker;
use super::errands::Errands;
use super::judge::Judging;
use super::operators::{Operation, Usage};
use super::wait::Waiting;
use super::{Limiter, Now};
use crate::{Command, Decision, Error, Reply};

/// Step it to its end, even if its caller has gone: it may have something to give back.
#[must_use = "a job does nothing until it is stepped"]
pub struct Job {
    work: Work,
    is_cancelled: bool,
}

pub(super) enum Work {
    Judge(Judging),
    Wait(Box<Waiting>),
    Errands(Errands),
    Operate(Box<Operation>),
    Background(Worker),
}

/// What a client must do next for a job.
#[derive(Debug)]
pub enum Step {
    /// Send this, and step again with what becomes of it. `memory://` never asks for that.
    Send(Command),
    /// Sleep for so many milliseconds, and step again.
    Sleep(u64),
    Done(Outcome),
}

#[derive(Debug)]
pub enum Outcome {
    /// Of a hit, peek, charge or wait.
    Decided(Decision),
    /// Of a wait: [`Error::TimedOut`] or [`Error::NeverFits`], and the last denial.
    GaveUp(Decision, Error),
    /// Of a settlement, refund or release: whether there was one to make. Of a renewal: whether
    /// the slots are still held. False for a job that was cancelled, and otherwise true.
    Done(bool),
    Usage(Usage),
    Failed(Error),
}

impl Job {
    pub(super) fn new(work: Work) -> Self {
        let is_cancelled = false;
        Self { work, is_cancelled }
    }

    /// Says that nobody waits for the job any more. Go on stepping it, but cut a sleep short. A hit
    /// or a wait then gives back what it has taken, a background job ends, and others complete.
    pub fn cancel(&mut self) {
        self.is_cancelled = true;
    }
}

impl Limiter {
    /// `reply` is what became of the command that the last step gave, if it gave one.
    pub fn step(&mut self, job: &mut Job, mut reply: Option<Reply>, now: Now) -> Step {
        loop {
            let (reply_now, is_cancelled) = (reply.take(), job.is_cancelled);
            let step = match &mut job.work {
                Work::Judge(it) => it.step(self, reply_now, now, is_cancelled),
                Work::Wait(it) => it.step(self, reply_now, now, is_cancelled),
                Work::Errands(it) => it.step(self, reply_now, now),
                Work::Operate(it) => it.step(self, reply_now, now),
                Work::Background(it) => it.step(self, reply_now, now, is_cancelled),
            };
            match step {
                Step::Send(command) if self.is_in_memory => {
                    reply = Some(self.call_memory(&command, now.unix_ms));
                }
                step => return step,
            }
        }
    }
}

/// For a step that a client has taken without the reply that was due.
pub(super) fn or_lost(reply: Option<Reply>) -> Reply {
    reply.unwrap_or(Reply::Lost("no reply was given".into()))
}
