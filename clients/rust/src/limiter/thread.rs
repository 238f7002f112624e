//! The limiter's own thread, for its connections and for work that outlives a cancelled caller.

use std::pin::Pin;
use std::sync::mpsc;
use std::task::{Context, Poll};
use std::{io, thread};

use futures_util::future::BoxFuture;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

/// Starts a thread that runs until the sender is dropped.
pub(super) fn start() -> io::Result<(Handle, oneshot::Sender<()>)> {
    let (stop, stopped) = oneshot::channel();
    let (report, started) = mpsc::channel();
    let run = move || match runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            _ = report.send(Ok(runtime.handle().clone()));
            _ = runtime.block_on(stopped);
        }
        Err(error) => _ = report.send(Err(error)),
    };
    thread::Builder::new().name("redis-rl".into()).spawn(run)?;
    Ok((started.recv().map_err(io::Error::other)??, stop))
}

/// Work that runs on its caller's task, and moves to the thread if that drops it.
pub(crate) struct Lasting<T: Send + 'static> {
    work: Option<BoxFuture<'static, T>>,
    runtime: Handle,
    /// Tells the work that it has moved.
    caller: Option<oneshot::Sender<()>>,
}

impl<T: Send + 'static> Lasting<T> {
    pub(super) fn new(
        runtime: &Handle,
        caller: Option<oneshot::Sender<()>>,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Self {
        Self {
            work: Some(Box::pin(work)),
            runtime: runtime.clone(),
            caller,
        }
    }
}

impl<T: Send + 'static> Future for Lasting<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        // Taken out meanwhile, so that work which has panicked is not moved.
        let mut work = self.work.take().expect("it is not polled after its end");
        let poll = work.as_mut().poll(cx);
        self.work = poll.is_pending().then_some(work);
        poll
    }
}

impl<T: Send + 'static> Drop for Lasting<T> {
    fn drop(&mut self) {
        self.caller = None;
        if let Some(work) = self.work.take() {
            self.runtime.spawn(work);
        }
    }
}
