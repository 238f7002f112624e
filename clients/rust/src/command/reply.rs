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

/// The answer of `RL.HIT` for one rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuleVerdict {
    /// The same figures as the primitives give.
    pub verdict: Verdict,
    /// The limit in force, which an override may have changed.
    pub limit: u64,
}

/// The reply of `RL.HIT` with `EACH`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EachVerdict {
    /// What settles, renews or releases the hit; `None` unless one was charged.
    pub receipt: Option<String>,
    /// The answer for each rule, in the order of the command.
    pub rules: Vec<RuleVerdict>,
}

/// The reply of `RL.USAGE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Usage {
    /// What is left of the ban on the whole key, or zero.
    pub ban: Duration,
    /// The rules that have use, a ban or an override.
    pub rules: Vec<RuleUsage>,
}

/// One rule in a [`Usage`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleUsage {
    /// The rule, as text that the other commands accept.
    pub rule: String,
    /// The override, or else the limit of the last charge.
    pub limit: u64,
    /// The use, rounded up. It may exceed the limit.
    pub used: u64,
    /// The wait until nothing is in use, or `None` if that never comes.
    pub reset_after: Option<Duration>,
    /// What is left of the rule's own ban, or zero.
    pub ban: Duration,
    /// What is left of the override, or zero. It is `Duration::MAX` for one that lasts for ever.
    pub override_left: Duration,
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

impl Verdict {
    fn from_fields(fields: &[Value]) -> Option<Self> {
        use Value::Int;
        let &[Int(allowed), Int(remaining @ 0..), Int(retry), Int(reset)] = fields else {
            return None;
        };
        Some(Self {
            allowed: allowed == 1,
            remaining: remaining.unsigned_abs(),
            retry_after: wait(retry),
            reset_after: wait(reset),
        })
    }
}

impl FromRedisValue for Verdict {
    fn from_redis_value_ref(value: &Value) -> Result<Self, ParsingError> {
        let verdict = value.as_sequence().and_then(Self::from_fields);
        verdict.ok_or_else(|| unexpected("the four integers of a decision", value))
    }

    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        Self::from_redis_value_ref(&value)
    }
}

impl FromRedisValue for RuleVerdict {
    fn from_redis_value_ref(value: &Value) -> Result<Self, ParsingError> {
        if let Some([fields @ .., Value::Int(limit @ 0..)]) = value.as_sequence()
            && let Some(verdict) = Verdict::from_fields(fields)
        {
            let limit = limit.unsigned_abs();
            return Ok(Self { verdict, limit });
        }
        Err(unexpected("the five integers of a decision", value))
    }

    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        Self::from_redis_value_ref(&value)
    }
}

impl FromRedisValue for EachVerdict {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        let mut items = match value {
            Value::Array(items) if !items.is_empty() => items,
            _ => return Err(unexpected("a receipt and decisions", &value)),
        };
        let rules = RuleVerdict::from_redis_value_refs(&items[1..])?;
        let receipt = String::from_redis_value(items.swap_remove(0))?;
        let receipt = Some(receipt).filter(|text| text != "-");
        Ok(Self { receipt, rules })
    }
}

impl FromRedisValue for Usage {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        let (ban, rules) = FromRedisValue::from_redis_value(value)?;
        let ban = Duration::from_millis(ban);
        Ok(Self { ban, rules })
    }
}

impl FromRedisValue for RuleUsage {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        let (rule, limit, used, reset, ban, override_left) =
            FromRedisValue::from_redis_value(value)?;
        Ok(Self {
            rule,
            limit,
            used,
            reset_after: wait(reset),
            ban: Duration::from_millis(ban),
            override_left: wait(override_left).unwrap_or(Duration::MAX),
        })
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
