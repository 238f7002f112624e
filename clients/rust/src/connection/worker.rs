//! The task behind one connection: batches commands, notices silence and reconnects.
//!
//! It rests on `MultiplexedConnection`, which never resends or reconnects by itself.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use redis::RedisError;
use redis::aio::MultiplexedConnection;
use tokio::time::{sleep, timeout};

use super::batch::{Batch, Failure, Replies};
use super::dial::{Dialer, ping};
use super::health::Health;
use super::queue::Inbox;
use super::silence::{self, silence};

#[cfg(test)]
mod tests;

/// Small enough that a working server answers a batch well within any deadline.
const BATCH_SIZE: usize = 256;
/// How many batches may await their replies. With two, one is on its way while the other is
/// answered. Keeping it low makes hits gather into large batches, which cost less for each.
const BATCHES_IN_FLIGHT: usize = 2;
/// The higher bound for full batches, so that a long round trip doesn't cap the rate of hits. It
/// stays under the 50 that the connection takes without waiting.
const FULL_BATCHES_IN_FLIGHT: usize = 32;
/// The most steps of silence that one command waits through in all. It catches a server that is
/// never silent for a whole deadline but falls ever further behind. A server that is working
/// through a burst keeps replying, and so uses up none.
const LONGEST_WAIT: u64 = 4 * silence::STEPS as u64;
/// The age at which a connection that gets outage errors is replaced. After a failover the same
/// name may lead to a server that isn't READONLY.
const RENEW_AFTER: Duration = Duration::from_secs(1);
/// How long the replies that were due on an old connection are awaited, once the server answers.
const LATE_REPLIES: Duration = Duration::from_secs(5);
/// A connection that was idle for this long is pinged, so that it is never idle for twice as long.
/// Redis may close one after a second, and a process out of descriptors can't open another.
pub(super) const IDLE: Duration = Duration::from_millis(400);

/// Why a worker stopped using its connection.
pub(super) enum Ending {
    /// The server may well answer on a new one, so commands wait for that.
    Replace,
    /// Commands are refused until the server answers again.
    Silent(RedisError, InFlight),
}

/// The batches that await their replies, the oldest first.
type InFlight = VecDeque<(Replies, Batch)>;

pub(super) struct Worker {
    inbox: Inbox,
    /// A batch that found its connection closed, and so was never written.
    unsent: Option<Batch>,
    health: Arc<Health>,
}

impl Worker {
    pub fn new(inbox: Inbox, health: Arc<Health>) -> Self {
        let unsent = None;
        Self {
            inbox,
            unsent,
            health,
        }
    }

    pub async fn run(mut self, mut dialer: Dialer) {
        let mut connection = self.connect(&mut dialer).await;
        loop {
            self.health.connected();
            connection = match self.serve(&connection, &dialer).await {
                Ending::Replace => {
                    // Close the old connection first, so that a process out of descriptors has one
                    // for the new.
                    drop(connection);
                    self.connect(&mut dialer).await
                }
                Ending::Silent(error, overdue) => {
                    let answered = first_to_answer(connection, overdue, &mut dialer);
                    self.outage_until(error, answered).await
                }
            };
        }
    }

    /// Keeps commands waiting for one deadline at most, but lets a slower attempt finish.
    async fn connect(&mut self, dialer: &mut Dialer) -> MultiplexedConnection {
        let outcome = {
            let silence = silence(dialer.deadline);
            let mut attempt = pin!(dialer.dial());
            tokio::select! {
                biased;
                outcome = &mut attempt => outcome,
                error = silence => self.outage_until(error, attempt).await,
            }
        };
        match outcome {
            Ok(connection) => connection,
            Err(error) => self.outage_until(error, dialer.dial_until_answered()).await,
        }
    }

    async fn outage_until<T>(&mut self, error: RedisError, work: impl Future<Output = T>) -> T {
        self.health.disconnected(&error);
        self.refuse_until(error, work).await
    }

    /// Fails every command at once, without sending it, until `work` is done.
    pub async fn refuse_until<T>(&mut self, error: RedisError, work: impl Future<Output = T>) -> T {
        if let Some(batch) = self.unsent.take() {
            batch.refuse(&error);
        }
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return done,
                jobs = self.inbox.take(BATCH_SIZE) => {
                    for job in jobs {
                        _ = job.caller.reply.send(Err(Failure::not_sent(error.clone())));
                    }
                }
            }
        }
    }

    pub async fn serve(&mut self, connection: &MultiplexedConnection, dialer: &Dialer) -> Ending {
        let (opened, deadline) = (Instant::now(), dialer.deadline);
        let mut in_flight = VecDeque::with_capacity(BATCHES_IN_FLIGHT);
        if let Some(batch) = self.unsent.take() {
            in_flight.push_back((batch.send(connection), batch));
        }
        let mut step = pin!(silence::step(deadline));
        let mut steps_since_reply = 0;
        let mut tick = pin!(sleep(IDLE));
        let mut was_idle = true;
        let mut retiring = false;
        let error = loop {
            if retiring && in_flight.is_empty() {
                return Ending::Replace;
            }
            let waiting = !in_flight.is_empty();
            let room = match self.inbox.len() {
                ..BATCH_SIZE => BATCHES_IN_FLIGHT,
                _ => FULL_BATCHES_IN_FLIGHT,
            };
            let has_room = !retiring && in_flight.len() < room;
            let batch = tokio::select! {
                biased;
                replies = async { (&mut in_flight[0].0).await }, if waiting => {
                    let replies = match replies {
                        Ok(replies) => replies,
                        Err(error) => break error,
                    };
                    let (_, batch) = in_flight.pop_front().expect("it has just replied");
                    retiring |= batch.deliver(replies, &self.health)
                        && opened.elapsed() >= RENEW_AFTER;
                    step.set(silence::step(deadline));
                    steps_since_reply = 0;
                    None
                }
                () = &mut step, if waiting => {
                    step.set(silence::step(deadline));
                    steps_since_reply += 1;
                    let now = self.inbox.count_silent_step();
                    if steps_since_reply == silence::STEPS {
                        break silence::no_reply(deadline);
                    }
                    if now - in_flight[0].1.since >= LONGEST_WAIT {
                        break silence::timed_out("the server is too slow to keep up".into());
                    }
                    None
                }
                () = &mut tick => {
                    tick.set(sleep(IDLE));
                    retiring |= dialer.has_moved();
                    let must_ping = std::mem::replace(&mut was_idle, true) && !waiting && !retiring;
                    must_ping.then(|| Batch::ping(self.inbox.silent_steps()))
                }
                jobs = self.inbox.take(BATCH_SIZE), if has_room => Batch::new(jobs),
            };
            let Some(batch) = batch else { continue };
            was_idle = false;
            let mut replies = batch.send(connection);
            // The connection's task shares this thread, so it can't have written anything during
            // this poll: an end so soon means that it was closed before.
            if (&mut replies).now_or_never().is_some() {
                self.unsent = Some(batch);
                retiring = true;
            } else {
                in_flight.push_back((replies, batch));
            }
        };
        let had_callers = in_flight.iter().any(|(_, batch)| batch.has_callers());
        if had_callers || error.is_timeout() {
            self.health.disconnected(&error);
        }
        for (_, batch) in &mut in_flight {
            batch.give_up(&error);
        }
        if error.is_timeout() {
            Ending::Silent(error, in_flight)
        } else {
            Ending::Replace
        }
    }
}

/// Races the old connection against a new one. After a stall the old one answers first, and needs
/// no descriptor and no room under `maxclients`. The new one wins if the old one is dead.
async fn first_to_answer(
    mut old: MultiplexedConnection,
    overdue: InFlight,
    dialer: &mut Dialer,
) -> MultiplexedConnection {
    // Dialling marks a changed address as seen. If the old connection wins, the dialer is put back
    // as it was, so that the change is still noticed.
    let before = dialer.clone();
    let revived = async move { ping(&mut old).await.ok().map(|()| old) };
    let connection = tokio::select! {
        biased;
        Some(old) = revived => {
            *dialer = before;
            old
        }
        new = dialer.dial_until_answered() => new,
    };
    tokio::spawn(timeout(LATE_REPLIES, deliver_late(overdue)));
    connection
}

async fn deliver_late(overdue: InFlight) {
    for (replies, batch) in overdue {
        if let Ok(replies) = replies.await {
            // They say nothing of the server's health now.
            batch.deliver(replies, &Health::default());
        }
    }
}
