//! Gives the core what it lacks: a lock, the time, connections, sleep and a log.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use redis::{Cmd, RedisError, Value};
use rl_client_core::{self as core, Job, Level, Notice, Now, Outcome, Reply, Step};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::time::sleep;

use crate::Error;
use crate::connection::{Connections, Failure, Fate, LogBudget, Routing, is_outage};

pub(super) type Clock = Arc<dyn Fn() -> SystemTime + Send + Sync>;

pub(super) struct Driver {
    core: Mutex<core::Limiter>,
    /// `None` for `memory://`.
    pub connections: Option<Arc<Connections>>,
    /// That of the limiter's own thread.
    pub runtime: Handle,
    clock: Clock,
    started: Instant,
    log_budget: Mutex<LogBudget>,
}

/// How a job is run.
#[derive(Default)]
pub(super) struct Manner {
    pub routing: Routing,
    /// The job is cancelled when this one's sender is dropped.
    pub caller: Option<oneshot::Receiver<()>>,
}

/// A command that timed out, and the reply that its server may yet send.
type Overdue = (core::Command, oneshot::Receiver<Result<Value, Failure>>);

pub(crate) struct Ending {
    pub outcome: Outcome,
    /// Why the last command that failed did so.
    pub error: Option<RedisError>,
}

impl Ending {
    pub fn done(self) -> Result<(), Error> {
        match (self.outcome, self.error) {
            (Outcome::Failed(core::Error::Store(_)), Some(error)) => Err(error.into()),
            (Outcome::Failed(error), _) => Err(error.into()),
            _ => Ok(()),
        }
    }
}

impl Driver {
    pub fn new(
        core: core::Limiter,
        connections: Option<Arc<Connections>>,
        runtime: Handle,
        clock: Clock,
    ) -> Arc<Self> {
        Arc::new(Self {
            core: core.into(),
            connections,
            runtime,
            clock,
            started: Instant::now(),
            log_budget: Mutex::default(),
        })
    }

    /// Calls the core, and then logs its notices and starts its background jobs.
    pub fn call<T>(self: &Arc<Self>, call: impl FnOnce(&mut core::Limiter, Now) -> T) -> T {
        let now = Now {
            unix_ms: unix_ms((self.clock)()),
            steady_ms: self.started.elapsed().as_millis() as u64,
        };
        let mut core = lock(&self.core);
        if (self.connections.as_deref()).is_some_and(Connections::is_cluster) {
            core.set_cluster(true);
        }
        let result = call(&mut core, now);
        let notices = core.notices();
        let due: Vec<_> = std::iter::from_fn(|| core.background(now)).collect();
        drop(core);
        notices.into_iter().for_each(log);
        due.into_iter().for_each(|job| self.run_apart(job));
        result
    }

    /// For a call that needs no time and leaves no work behind.
    pub fn core(&self) -> MutexGuard<'_, core::Limiter> {
        lock(&self.core)
    }

    fn run_apart(self: &Arc<Self>, job: Job) {
        let driver = Arc::clone(self);
        (self.runtime).spawn(async move { driver.run(job, Manner::default()).await });
    }

    /// Steps a job to its end.
    pub async fn run(self: &Arc<Self>, mut job: Job, mut manner: Manner) -> Ending {
        let (mut reply, mut error, mut overdue) = (None, None, None);
        loop {
            let has_gone =
                |it: &mut oneshot::Receiver<()>| it.try_recv() != Err(TryRecvError::Empty);
            if manner.caller.take_if(has_gone).is_some() {
                job.cancel();
            }
            let step = self.call(|core, now| core.step(&mut job, reply.take(), now));
            // Only now, since the core must learn of the loss before the late reply.
            if let Some(overdue) = overdue.take() {
                self.runtime.spawn(Arc::clone(self).hand_over(overdue));
            }
            match step {
                Step::Send(command) => {
                    reply = Some(match self.send(&command, manner.routing).await {
                        Ok(value) => into_reply(value),
                        Err(failure) => {
                            error = Some(failure.error.clone());
                            self.failed(command, failure, &mut overdue)
                        }
                    });
                }
                // Boxed so that a hit's future stays small.
                Step::Sleep(ms) => Box::pin(pause(ms, manner.caller.as_mut())).await,
                Step::Done(outcome) => return Ending { outcome, error },
            }
        }
    }

    async fn send(&self, command: &core::Command, routing: Routing) -> Result<Value, Failure> {
        let connections = self.connections.as_ref().expect("memory:// sends nothing");
        let mut cmd = Cmd::with_capacity(8, command.resp().len());
        command.words().for_each(|word| _ = cmd.arg(word));
        connections.send(command.key(), cmd, routing).await
    }

    fn failed(
        &self,
        command: core::Command,
        failure: Failure,
        overdue: &mut Option<Overdue>,
    ) -> Reply<'static> {
        let Failure { error, fate } = failure;
        match fate {
            Fate::NotSent => Reply::NotRun(error.to_string().into()),
            Fate::Refused(_) => {
                let code = error.code().unwrap_or("ERR");
                // Outages have their own log.
                let is_odd = !is_outage(&error) && code != "CROSSSLOT" && !command.is_background;
                if is_odd && self.may_log() {
                    tracing::error!(%error, "Redis rejected a command");
                }
                Reply::Error(format!("{code} {}", error.detail().unwrap_or_default()).into())
            }
            Fate::InDoubt(late) => {
                *overdue = late
                    .filter(|_| command.wants_late_reply)
                    .map(|late| (command, late));
                Reply::Lost(error.to_string().into())
            }
        }
    }

    async fn hand_over(self: Arc<Self>, (command, late): Overdue) {
        if let Ok(Ok(value)) = late.await {
            self.call(|core, _| core.late(&command, &into_reply(value)));
        }
    }

    /// Rations the lines about a fault that every request could meet.
    pub fn may_log(&self) -> bool {
        lock(&self.log_budget).spend()
    }
}

async fn pause(ms: u64, caller: Option<&mut oneshot::Receiver<()>>) {
    let sleeping = sleep(Duration::from_millis(ms));
    match caller {
        Some(caller) => tokio::select! {
            // First, since the caller's runtime may have gone with it, and the timer too.
            biased;
            _ = caller => {}
            () = sleeping => {}
        },
        None => sleeping.await,
    }
}

fn into_reply(value: Value) -> Reply<'static> {
    match value {
        Value::BulkString(bytes) => Reply::Bytes(bytes.into()),
        Value::SimpleString(text) => Reply::Bytes(text.into_bytes().into()),
        Value::Okay => Reply::Bytes(Cow::Borrowed(b"OK")),
        Value::Int(number) => Reply::Integer(number),
        Value::Array(items) => Reply::Array(items.into_iter().map(into_reply).collect()),
        other => Reply::Lost(format!("unexpected reply {other:?}").into()),
    }
}

pub(crate) fn log(Notice { level, text }: Notice) {
    match level {
        Level::Warning => tracing::warn!("{text}"),
        Level::Error => tracing::error!("{text}"),
    }
}

pub(crate) fn unix_ms(time: SystemTime) -> u64 {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
    (since_epoch.unwrap_or_default().as_millis().try_into()).unwrap_or(u64::MAX)
}

/// A panic fails its own call, and the limiter works afterwards.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
