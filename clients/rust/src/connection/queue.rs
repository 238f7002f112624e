//! The way of commands from their callers to a worker on the limiter's thread.

use std::io;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Once};

use redis::Cmd;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc};
use tokio::task::{AbortHandle, yield_now};

use super::answers::Caller;
use super::batch::{Failure, Job, Reply, Routing};

/// The callers' end. The worker ends when this is dropped.
pub(super) struct Queue {
    jobs: mpsc::UnboundedSender<Job>,
    shared: Arc<Shared>,
    task: AbortHandle,
    told_of_panic: Once,
}

/// The worker's end.
pub(super) struct Inbox {
    jobs: mpsc::UnboundedReceiver<Job>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// The worker waits for this and not for the channel, so that a job can be queued in silence.
    bell: Notify,
    /// Whether a caller is about to ring for all that is queued by then.
    will_ring: AtomicBool,
    /// The steps of a deadline that have ever passed without a reply that was due.
    silent_steps: AtomicU64,
}

/// Rings when it is dropped, so also if its caller is cancelled.
struct Ringer<'a>(&'a Shared);

impl Drop for Ringer<'_> {
    fn drop(&mut self) {
        self.0.will_ring.swap(false, AcqRel);
        self.0.bell.notify_one();
    }
}

impl Queue {
    pub fn spawn<F>(runtime: &Handle, work: impl FnOnce(Inbox) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let ((jobs, received), shared) = (mpsc::unbounded_channel(), Arc::default());
        let inbox = Inbox {
            jobs: received,
            shared: Arc::clone(&shared),
        };
        Self {
            jobs,
            shared,
            task: runtime.spawn(work(inbox)).abort_handle(),
            told_of_panic: Once::new(),
        }
    }

    pub async fn send(&self, cmd: Cmd, routing: Routing) -> Reply {
        let (shared, (caller, replied)) = (&*self.shared, Caller::new(routing));
        _ = self.jobs.send(Job {
            cmd,
            routing,
            caller,
            since: shared.silent_steps.load(Relaxed),
        });
        if routing != Routing::Gathered {
            shared.bell.notify_one();
        } else if !shared.will_ring.swap(true, AcqRel) {
            let _ringer = Ringer(shared);
            // The other tasks that are ready queue their hits meanwhile, and one wake serves all.
            yield_now().await;
        }
        replied.await.unwrap_or_else(|_| {
            // Only a panic ends the task, such as that of a TLS library which was not set up.
            let cause = "rate limiting is down for good: its connection has panicked";
            self.told_of_panic.call_once(|| tracing::error!("{cause}"));
            Err(Failure::in_doubt(io::Error::other(cause).into(), None))
        })
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Inbox {
    pub fn len(&self) -> usize {
        self.jobs.len()
    }

    /// Waits for a job, and takes up to `most`. If it is cancelled, it has taken none.
    pub async fn take(&mut self, most: usize) -> Vec<Job> {
        while self.jobs.is_empty() {
            self.shared.bell.notified().await;
        }
        let mut jobs = Vec::with_capacity(self.len().min(most));
        jobs.extend(std::iter::from_fn(|| self.jobs.try_recv().ok()).take(most));
        jobs
    }

    pub fn silent_steps(&self) -> u64 {
        self.shared.silent_steps.load(Relaxed)
    }

    /// Gives the new count.
    pub fn count_silent_step(&self) -> u64 {
        self.shared.silent_steps.fetch_add(1, Relaxed) + 1
    }
}
