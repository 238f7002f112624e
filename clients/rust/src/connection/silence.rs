//! The deadline, as time spent listening to a server that says nothing.

use std::io;
use std::time::Duration;

use redis::{RedisError, RedisResult};
use tokio::time::sleep;

pub(super) const STEPS: u32 = 10;

/// A part of the deadline, from the first poll on. It is one step however long this thread could
/// not run: a throttled or paused process has not heard the server's reply, though it may be there.
pub(super) async fn step(deadline: Duration) {
    sleep(deadline / STEPS).await;
}

pub(super) async fn silence(deadline: Duration) -> RedisError {
    for _ in 0..STEPS {
        step(deadline).await;
    }
    no_reply(deadline)
}

pub(super) fn no_reply(deadline: Duration) -> RedisError {
    timed_out(format!("no reply within {deadline:?}"))
}

pub(super) fn timed_out(cause: String) -> RedisError {
    io::Error::new(io::ErrorKind::TimedOut, cause).into()
}

pub(super) async fn within<T>(
    deadline: Duration,
    work: impl Future<Output = RedisResult<T>>,
) -> RedisResult<T> {
    tokio::select! {
        biased;
        result = work => result,
        error = silence(deadline) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::poll;
    use std::pin::pin;
    use tokio::time::Instant;

    const DEADLINE: Duration = Duration::from_millis(250);

    #[tokio::test(start_paused = true)]
    async fn lasts_one_deadline() {
        let start = Instant::now();
        assert!(silence(DEADLINE).await.is_timeout());
        assert_eq!(start.elapsed(), DEADLINE);
    }

    #[tokio::test(start_paused = true)]
    async fn a_paused_process_listens_on() {
        let mut silence = pin!(silence(DEADLINE));
        assert!(poll!(&mut silence).is_pending());
        tokio::time::advance(Duration::from_secs(10)).await;
        let resumed = Instant::now();
        silence.await;
        assert!(resumed.elapsed() > DEADLINE / 2);
    }
}
