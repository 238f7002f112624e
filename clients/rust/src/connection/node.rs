//! The connection to one server: batches commands, notices silence and reconnects.
//!
//! It rests on `MultiplexedConnection`, which never resends or reconnects by itself.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, ConnectionInfo, RedisError, RedisResult, Value};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::batch::{Batch, Job, Routing};
use super::health::Health;
use super::silence::{self, silence, within};

#[cfg(test)]
mod tests;

/// Small enough that a working server answers a batch well within any deadline.
const BATCH_SIZE: usize = 256;
/// More than one hides the round trip; few make the batches large, and so cheap.
const BATCHES_IN_FLIGHT: usize = 2;
/// A backlog doesn't wait its turn, or a long round trip would cap the rate of hits. The connection
/// takes 50 without waiting.
const FULL_BATCHES_IN_FLIGHT: usize = 32;
/// The silent steps that one job waits through in all. A server that is never quite silent for a
/// deadline may still fall ever further behind; one that works through a burst is not silent at all.
const LONGEST_WAIT: u64 = 4 * silence::STEPS as u64;
/// The least time that a new connection gets: DNS, TLS and AUTH take several round trips.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// The age at which a connection that gets outage errors is replaced. After a failover the same
/// name may lead to a server that isn't READONLY.
const RENEW_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Node {
    jobs: mpsc::UnboundedSender<Job>,
    silent_steps: Arc<AtomicU64>,
    task: AbortHandle,
    told_of_panic: Once,
}

impl Node {
    pub fn start(
        runtime: &Handle,
        server: ConnectionInfo,
        deadline: Duration,
    ) -> RedisResult<Self> {
        let health = Health::new(server.addr().to_string());
        // Nagle's algorithm would hold a batch back until the one before it is acknowledged.
        let tcp = server.tcp_settings().clone().set_nodelay(true);
        let dialer = Dialer {
            client: Client::open(server.set_tcp_settings(tcp))?,
            deadline,
        };
        Ok(Self::spawn(runtime, health, |worker| worker.run(dialer)))
    }

    fn spawn<F>(runtime: &Handle, health: Health, work: impl FnOnce(Worker) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (jobs, queue) = mpsc::unbounded_channel();
        let silent_steps = Arc::default();
        let worker = Worker {
            queue,
            silent_steps: Arc::clone(&silent_steps),
            unsent: None,
            health,
        };
        Self {
            jobs,
            silent_steps,
            task: runtime.spawn(work(worker)).abort_handle(),
            told_of_panic: Once::new(),
        }
    }

    pub async fn send(&self, cmd: Cmd, routing: Routing) -> RedisResult<Value> {
        let (reply, replied) = oneshot::channel();
        _ = self.jobs.send(Job {
            cmd,
            routing,
            reply,
            since: self.silent_steps.load(Relaxed),
        });
        replied.await.unwrap_or_else(|_| {
            // Only a panic ends the task, such as that of a TLS library which was not set up.
            let cause = "rate limiting is down for good: its connection has panicked";
            self.told_of_panic.call_once(|| tracing::error!("{cause}"));
            Err(io::Error::other(cause).into())
        })
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The `redis` crate's timers would count the time in which this thread could not run.
fn untimed() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
}

struct Dialer {
    client: Client,
    deadline: Duration,
}

impl Dialer {
    /// A connection to a server that has just answered within the deadline.
    async fn dial(&self) -> RedisResult<MultiplexedConnection> {
        let config = untimed();
        let connecting = self
            .client
            .get_multiplexed_async_connection_with_config(&config);
        let mut connection = within(CONNECT_TIMEOUT.max(self.deadline), connecting).await?;
        // Any reply will do, an error too: the user need not be permitted to PING.
        let ping = redis::cmd("PING");
        within(self.deadline, connection.send_packed_command(&ping)).await?;
        Ok(connection)
    }

    async fn dial_until_answered(&self) -> MultiplexedConnection {
        loop {
            sleep(RECONNECT_PAUSE).await;
            if let Ok(connection) = self.dial().await {
                return connection;
            }
        }
    }
}

/// Why a connection was given up.
enum Ending {
    /// The server may well answer on a new one, so commands wait for that.
    Replace,
    /// Commands are refused until the server answers again.
    Down(RedisError),
}

struct Worker {
    queue: mpsc::UnboundedReceiver<Job>,
    /// The steps of a deadline that have ever passed without a reply that was due.
    silent_steps: Arc<AtomicU64>,
    /// A batch that found its connection closed, and so was never written.
    unsent: Option<Batch>,
    health: Health,
}

impl Worker {
    async fn run(mut self, dialer: Dialer) {
        let mut ending = Ending::Replace;
        loop {
            let connection = match ending {
                Ending::Replace => self.connect(&dialer).await,
                Ending::Down(error) => self.refuse_until(error, dialer.dial_until_answered()).await,
            };
            ending = self.serve(connection, dialer.deadline).await;
        }
    }

    /// Keeps commands waiting for one deadline at most, but lets a slower attempt finish.
    async fn connect(&mut self, dialer: &Dialer) -> MultiplexedConnection {
        let mut attempt = pin!(dialer.dial());
        let outcome = tokio::select! {
            biased;
            outcome = &mut attempt => outcome,
            error = silence(dialer.deadline) => self.refuse_until(error, attempt).await,
        };
        match outcome {
            Ok(connection) => connection,
            Err(error) => self.refuse_until(error, dialer.dial_until_answered()).await,
        }
    }

    async fn refuse_until<T>(&mut self, error: RedisError, work: impl Future<Output = T>) -> T {
        self.health.failed(&error);
        if let Some(batch) = self.unsent.take() {
            batch.fail(&error);
        }
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return done,
                Some(job) = self.queue.recv() => drop(job.reply.send(Err(error.clone()))),
            }
        }
    }

    async fn serve(&mut self, connection: MultiplexedConnection, deadline: Duration) -> Ending {
        let opened = Instant::now();
        let mut in_flight = VecDeque::with_capacity(BATCHES_IN_FLIGHT);
        if let Some(batch) = self.unsent.take() {
            in_flight.push_back((batch.send(&connection), batch));
        }
        let mut jobs = Vec::new();
        let mut step = pin!(silence::step(deadline));
        let mut steps_since_reply = 0;
        let mut retiring = false;
        let error = loop {
            if retiring && in_flight.is_empty() {
                return Ending::Replace;
            }
            let waiting = !in_flight.is_empty();
            let room = match self.queue.len() {
                ..BATCH_SIZE => BATCHES_IN_FLIGHT,
                _ => FULL_BATCHES_IN_FLIGHT,
            };
            let has_room = !retiring && in_flight.len() < room;
            tokio::select! {
                biased;
                replies = async { (&mut in_flight[0].0).await }, if waiting => {
                    let replies = match replies {
                        Ok(replies) => replies,
                        Err(error) => break error,
                    };
                    let (_, batch) = in_flight.pop_front().expect("it has just replied");
                    retiring |= batch.deliver(replies, &mut self.health)
                        && opened.elapsed() >= RENEW_AFTER;
                    step.set(silence::step(deadline));
                    steps_since_reply = 0;
                }
                () = &mut step, if waiting => {
                    step.set(silence::step(deadline));
                    steps_since_reply += 1;
                    let now = self.silent_steps.fetch_add(1, Relaxed) + 1;
                    if steps_since_reply == silence::STEPS {
                        break silence::no_reply(deadline);
                    }
                    if now - in_flight[0].1.since >= LONGEST_WAIT {
                        break silence::timed_out("the server is too slow to keep up".into());
                    }
                }
                1.. = self.queue.recv_many(&mut jobs, BATCH_SIZE), if has_room => {
                    let Some(batch) = Batch::new(jobs.drain(..)) else { continue };
                    let mut replies = batch.send(&connection);
                    // The connection's task shares this thread, so it can't have written
                    // anything during this poll: an end so soon means that it was closed before.
                    if (&mut replies).now_or_never().is_some() {
                        self.unsent = Some(batch);
                        retiring = true;
                    } else {
                        in_flight.push_back((replies, batch));
                    }
                }
                else => std::future::pending().await,
            }
        };
        self.health.failed(&error);
        for (_, batch) in in_flight {
            batch.fail(&error);
        }
        if error.is_timeout() {
            Ending::Down(error)
        } else {
            Ending::Replace
        }
    }
}
