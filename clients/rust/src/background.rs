//! The limiter's own thread, for its connections and for work that outlives a cancelled caller.

use std::sync::mpsc;
use std::{io, panic, thread};

use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

/// The thread ends when this is dropped.
pub(crate) struct Background {
    pub runtime: Handle,
    _stop: oneshot::Sender<()>,
}

impl Background {
    pub fn start() -> io::Result<Self> {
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
        Ok(Self {
            runtime: started.recv().map_err(io::Error::other)??,
            _stop: stop,
        })
    }

    /// Does `work` to its end, even if the returned future is dropped. The result is then dropped too.
    pub async fn finish<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> T {
        // The thread outlives `self`, so only a panic can end the task.
        let outcome = self.runtime.spawn(work).await;
        outcome.unwrap_or_else(|error| panic::resume_unwind(error.into_panic()))
    }
}
