//! Times as the commands take them.

use std::io::Write;
use std::time::{Duration, SystemTime};

use redis::{RedisWrite, ToRedisArgs};

pub(super) fn unix_time(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
}

/// A duration as exact decimal seconds.
pub(super) struct Seconds(pub Duration);

impl Seconds {
    /// Whole milliseconds. The server rounds to the nearest, which could move a time into the
    /// next window, or make an age miss its hit.
    pub fn down(duration: Duration) -> Self {
        Self(Duration::new(
            duration.as_secs(),
            duration.subsec_millis() * 1_000_000,
        ))
    }

    pub fn since_epoch(time: SystemTime) -> Self {
        Self::down(unix_time(time))
    }
}

impl ToRedisArgs for Seconds {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        let (seconds, millis) = (self.0.as_secs(), self.0.subsec_millis());
        let written = match self.0.subsec_nanos() {
            0 => return seconds.write_redis_args(out),
            nanos if nanos == millis * 1_000_000 => {
                write!(out.writer_for_next_arg(), "{seconds}.{millis:03}")
            }
            nanos => write!(out.writer_for_next_arg(), "{seconds}.{nanos:09}"),
        };
        written.expect("a command is written to memory");
    }
}
