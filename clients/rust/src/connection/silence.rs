//! The deadline, as time spent listening to a server that says nothing.

use std::io;
use std::pin::{Pin, pin};
use std::time::Duration;

use redis::{RedisError, RedisResult};
use tokio::time::{Instant, Sleep, sleep};

pub(super) const STEPS: u32 = 10;
/// Keeps a deadline of `Duration::MAX` from overflowing the clock.
const LONGEST_STEP: Duration = Duration::from_secs(365 * 86_400);

/// Sleeps for one step of the deadline. A long pause of this process counts as one step only,
/// because a reply may have arrived that it had no chance to read.
pub(super) async fn step(deadline: Duration) {
    sleep(deadline / STEPS).await;
}

pub(super) async fn silence(deadline: Duration) -> RedisError {
    silence_by(pin!(sleep(deadline)), deadline).await
}

/// [`silence`] on a timer that the caller keeps. Moving a timer is cheap, while a new one has to wake
/// the runtime's driver.
pub(super) async fn silence_by(mut timer: Pin<&mut Sleep>, deadline: Duration) -> RedisError {
    for _ in 0..STEPS {
        let step = (deadline / STEPS).min(LONGEST_STEP);
        timer.as_mut().reset(Instant::now() + step);
        timer.as_mut().await;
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
