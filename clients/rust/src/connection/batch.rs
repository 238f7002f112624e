//! Commands that go out as one pipeline, and the callers who wait for their replies.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, Pipeline, RedisError, RedisResult, Value};
use tokio::sync::oneshot;
use tokio::task::unconstrained;

use super::answers::{Caller, hand_out};
use super::health::{Health, is_outage};
use crate::command::arguments;

pub(crate) type Reply = Result<Value, Failure>;

pub(crate) struct Failure {
    pub error: RedisError,
    pub fate: Fate,
}

/// What became of a command that failed.
pub(crate) enum Fate {
    NotSent,
    /// The server answered with the error, so the command may be sent again.
    Refused(Box<Cmd>),
    /// It may have run. After a time-out, the server may yet send its reply.
    InDoubt(Option<oneshot::Receiver<Reply>>),
}

impl Failure {
    pub fn not_sent(error: RedisError) -> Self {
        let fate = Fate::NotSent;
        Self { error, fate }
    }

    pub fn refused(error: RedisError, cmd: Cmd) -> Self {
        let fate = Fate::Refused(cmd.into());
        Self { error, fate }
    }

    pub fn in_doubt(error: RedisError, late: Option<oneshot::Receiver<Reply>>) -> Self {
        let fate = Fate::InDoubt(late);
        Self { error, fate }
    }
}

impl From<Failure> for RedisError {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Routing {
    #[default]
    Direct,
    /// Like `Direct`, but a hit that is alone takes the lane.
    #[cfg(feature = "tower")]
    Lane,
    /// Like `Lane`, but the other hits cross to the thread and back together. No task may block.
    Gathered,
    /// Follows an ASK redirect.
    Asking,
}

pub(super) struct Job {
    pub cmd: Cmd,
    pub routing: Routing,
    pub caller: Caller,
    /// The server's count of silent steps when the caller began to wait.
    pub since: u64,
}

pub(super) struct Batch {
    pipeline: Arc<Pipeline>,
    /// One for each command; `None` for an ASKING or a PING.
    callers: Vec<Option<Caller>>,
    /// The server's count of silent steps when the oldest job began to wait.
    pub since: u64,
}

impl Batch {
    /// Leaves out the jobs whose callers have gone, and is `None` if all have.
    pub fn new(jobs: Vec<Job>) -> Option<Self> {
        let mut pipeline = Pipeline::with_capacity(jobs.len());
        let mut callers = Vec::with_capacity(jobs.len());
        let mut since = None;
        for job in jobs.into_iter().filter(|job| !job.caller.reply.is_closed()) {
            since.get_or_insert(job.since);
            if job.routing == Routing::Asking {
                pipeline.cmd("ASKING");
                callers.push(None);
            }
            pipeline.add_command(job.cmd);
            callers.push(Some(job.caller));
        }
        Some(Self {
            since: since?,
            pipeline: Arc::new(pipeline),
            callers,
        })
    }

    pub fn ping(since: u64) -> Self {
        Self {
            pipeline: Arc::new(redis::pipe().cmd("PING").clone()),
            callers: vec![None],
            since,
        }
    }

    pub fn has_callers(&self) -> bool {
        self.callers.iter().any(Option::is_some)
    }

    pub fn send(&self, connection: &MultiplexedConnection) -> Replies {
        let (mut connection, pipeline) = (connection.clone(), Arc::clone(&self.pipeline));
        // Tokio's budget for a task could make the first poll yield. `unconstrained` turns that
        // off, so the first poll always hands the batch to the connection.
        Box::pin(unconstrained(async move {
            connection
                .send_packed_commands(&pipeline, 0, pipeline.len())
                .await
        }))
    }

    /// Hands out the replies, and says whether any of them showed an outage.
    pub fn deliver(self, replies: Vec<Value>, health: &Health) -> bool {
        let mut outage = false;
        let answered = self.pipeline.cmd_iter().zip(replies);
        let answer = |(caller, (cmd, reply)): (Option<Caller>, (&Cmd, Value))| {
            let reply = match reply {
                Value::ServerError(error) => Err(RedisError::from(error)),
                value => Ok(value),
            };
            // Only hits show the server's health. Other commands may succeed on a full server, or
            // fail only because the user lacks their permission.
            if matches!(arguments(cmd).next(), Some(b"RL.HIT" | b"RL.MHIT")) {
                match &reply {
                    Ok(_) if health.is_out_of_memory() && !charges(cmd) => {}
                    Ok(_) => health.decided(),
                    Err(error) if is_outage(error) => {
                        health.refused(error);
                        outage = true;
                    }
                    Err(_) => {}
                }
            }
            Some((
                caller?,
                reply.map_err(|error| Failure::refused(error, cmd.clone())),
            ))
        };
        hand_out(self.callers.into_iter().zip(answered).filter_map(answer));
        outage
    }

    /// Fails the callers of a batch that was never written.
    pub fn refuse(self, error: &RedisError) {
        for caller in self.callers.into_iter().flatten() {
            _ = caller.reply.send(Err(Failure::not_sent(error.clone())));
        }
    }

    /// Fails the callers of a batch that may have run. A delivery after this is a late reply.
    pub fn give_up(&mut self, error: &RedisError) {
        for caller in self.callers.iter_mut().flatten() {
            let (later, late) = Caller::new(Routing::Direct);
            let failure = Failure::in_doubt(error.clone(), Some(late));
            _ = std::mem::replace(caller, later).reply.send(Err(failure));
        }
    }
}

/// Whether a hit's options let it charge. A full server runs the others, and still refuses this kind.
fn charges(hit: &Cmd) -> bool {
    let others = [&b"PEEK"[..], b"SETTLE", b"REFUND", b"RENEW", b"RELEASE"];
    let mut words = arguments(hit)
        .skip(3)
        .flat_map(|it| it.split(|byte| *byte == b' '));
    !words.any(|word| others.contains(&word))
}

pub(super) type Replies = BoxFuture<'static, RedisResult<Vec<Value>>>;
