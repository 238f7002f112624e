//! Commands that go out as one pipeline, and the callers who wait for their replies.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{Arg, Cmd, Pipeline, RedisError, RedisResult, Value};
use tokio::sync::oneshot;
use tokio::task::unconstrained;

use super::health::{Health, is_outage};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Routing {
    Direct,
    /// Follows an ASK redirect.
    Asking,
}

pub(super) struct Job {
    pub cmd: Cmd,
    pub routing: Routing,
    pub reply: oneshot::Sender<RedisResult<Value>>,
    /// The server's count of silent steps when the caller began to wait.
    pub since: u64,
}

pub(super) struct Batch {
    pipeline: Arc<Pipeline>,
    /// One for each command; `None` for an ASKING.
    callers: Vec<Option<oneshot::Sender<RedisResult<Value>>>>,
    /// That of the oldest job.
    pub since: u64,
}

impl Batch {
    /// Leaves out the jobs whose callers have gone, and is `None` if all have.
    pub fn new(jobs: impl ExactSizeIterator<Item = Job>) -> Option<Self> {
        let mut pipeline = Pipeline::with_capacity(jobs.len());
        let mut callers = Vec::with_capacity(jobs.len());
        let mut since = None;
        for job in jobs.filter(|job| !job.reply.is_closed()) {
            since.get_or_insert(job.since);
            if job.routing == Routing::Asking {
                pipeline.cmd("ASKING");
                callers.push(None);
            }
            pipeline.add_command(job.cmd);
            callers.push(Some(job.reply));
        }
        Some(Self {
            since: since?,
            pipeline: Arc::new(pipeline),
            callers,
        })
    }

    pub fn send(&self, connection: &MultiplexedConnection) -> Replies {
        let (mut connection, pipeline) = (connection.clone(), Arc::clone(&self.pipeline));
        // Unconstrained, so that the first poll always hands the batch over.
        Box::pin(unconstrained(async move {
            connection
                .send_packed_commands(&pipeline, 0, pipeline.len())
                .await
        }))
    }

    /// Hands out the replies, and says whether any of them showed an outage.
    pub fn deliver(self, replies: Vec<Value>, health: &mut Health) -> bool {
        let mut outage = false;
        let answered = self.pipeline.cmd_iter().zip(replies);
        for (caller, (cmd, reply)) in self.callers.into_iter().zip(answered) {
            let reply = match reply {
                Value::ServerError(error) => Err(RedisError::from(error)),
                value => Ok(value),
            };
            // A DEL succeeds on a server that is full or lacks the module, so it proves nothing.
            if matches!(cmd.args_iter().next(), Some(Arg::Simple(name)) if name.starts_with(b"RL."))
            {
                match &reply {
                    Ok(_) => health.decided(),
                    Err(error) if is_outage(error) => {
                        health.failed(error);
                        outage = true;
                    }
                    Err(_) => {}
                }
            }
            if let Some(caller) = caller {
                _ = caller.send(reply);
            }
        }
        outage
    }

    pub fn fail(self, error: &RedisError) {
        for caller in self.callers.into_iter().flatten() {
            _ = caller.send(Err(error.clone()));
        }
    }
}

pub(super) type Replies = BoxFuture<'static, RedisResult<Vec<Value>>>;
