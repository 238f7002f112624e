//! The replies of the commands.

use std::time::Duration;

use redis::{FromRedisValue, ParsingError, Value};

/// The module's answer for one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// Whether the hit fits.
    pub allowed: bool,
    /// The largest cost that would fit now.
    pub remaining: u64,
    /// The wait until the same hit fits: zero if it did, `None` if it never will.
    pub retry_after: Option<Duration>,
    /// The wait until nothing is in use, or `None` if that never comes.
    pub reset_after: Option<Duration>,
}

/// The reply of `RL.ALL`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllVerdict {
    /// Whether every limit had room, and so was charged.
    pub allowed: bool,
    /// The longest wait of any limit: `None` if one of them can never fit the hit.
    pub retry_after: Option<Duration>,
    /// The answer of each limit, in the order of the command.
    pub verdicts: Vec<Verdict>,
}

/// A row of `RL.TOP`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeniedKey {
    /// The key, cut short if it is long.
    pub key: Vec<u8>,
    /// How often it was denied; possibly an estimate.
    pub denials: u64,
}

/// The module says "never" with -1.
fn wait(milliseconds: i64) -> Option<Duration> {
    u64::try_from(milliseconds).ok().map(Duration::from_millis)
}

fn unexpected(expected: &str, value: &Value) -> ParsingError {
    format!("expected {expected}, got {value:?}").into()
}

impl FromRedisValue for Verdict {
    fn from_redis_value_ref(value: &Value) -> Result<Self, ParsingError> {
        use Value::Int;
        match value.as_sequence() {
            Some(&[Int(allowed), Int(remaining @ 0..), Int(retry), Int(reset)]) => Ok(Self {
                allowed: allowed == 1,
                remaining: remaining.unsigned_abs(),
                retry_after: wait(retry),
                reset_after: wait(reset),
            }),
            _ => Err(unexpected("the four integers of a decision", value)),
        }
    }

    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        Self::from_redis_value_ref(&value)
    }
}

impl FromRedisValue for AllVerdict {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        match value.as_sequence() {
            Some([Value::Int(allowed), Value::Int(retry), Value::Array(each)]) => Ok(Self {
                allowed: *allowed == 1,
                retry_after: wait(*retry),
                verdicts: Verdict::from_redis_value_refs(each)?,
            }),
            _ => Err(unexpected("the reply of RL.ALL", &value)),
        }
    }
}

impl FromRedisValue for DeniedKey {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        let (key, denials) = FromRedisValue::from_redis_value(value)?;
        Ok(Self { key, denials })
    }
}
