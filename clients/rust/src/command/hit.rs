//! `RL.HIT` and `RL.MHIT`, which take their rules as a policy's text.

use std::time::{Duration, SystemTime};

use redis::{Cmd, FromRedisValue, ToRedisArgs};

use super::seconds::Seconds;
use super::{Command, EachVerdict, RuleVerdict};

/// What [`Hit`] does. The last three take the receipt of an earlier hit on the same keys and policies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HitMode<'a> {
    /// Charges every rule if all have room.
    Hit,
    /// Says whether they have, and charges nothing.
    Peek,
    /// Charges them even past their limits.
    Force,
    /// Books a turn at most this far ahead. `retry_after` is then the sleep until that turn.
    Wait(Duration),
    /// Corrects the hit to the costs given now.
    Settle(&'a str),
    /// Starts the leases of the hit's slots again.
    Renew(&'a str),
    /// Frees the hit's slots.
    Release(&'a str),
}

/// `RL.HIT`, or `RL.MHIT` once it has several keys. On a cluster these must share a slot.
///
/// ```no_run
/// use redis_rl::command::{Hit, HitMode};
///
/// # fn main() -> redis::RedisResult<()> {
/// # let mut con = redis::Client::open("redis://localhost")?.get_connection()?;
/// let hit = Hit::new("user:42", "60/minute; tokens=90000/minute");
/// let estimate = hit.clone().cost_of("tokens", 4000).each(HitMode::Hit).query(&mut con)?;
/// if let Some(receipt) = &estimate.receipt {
///     hit.cost_of("tokens", 5210).command(HitMode::Settle(receipt)).query(&mut con)?;
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Hit<'a> {
    first: (&'a [u8], &'a str),
    others: Vec<(&'a [u8], &'a str)>,
    cost: Option<u64>,
    named_costs: Vec<(&'a str, u64)>,
    now: Option<SystemTime>,
}

impl<'a> Hit<'a> {
    /// The rules of `policy`, counted in `key`.
    pub fn new(key: &'a (impl AsRef<[u8]> + ?Sized), policy: &'a str) -> Self {
        Self {
            first: (key.as_ref(), policy),
            others: Vec::new(),
            cost: None,
            named_costs: Vec::new(),
            now: None,
        }
    }

    /// Adds another key. All are charged or none.
    pub fn and(mut self, key: &'a (impl AsRef<[u8]> + ?Sized), policy: &'a str) -> Self {
        self.others.push((key.as_ref(), policy));
        self
    }

    /// The cost for every rate.
    pub fn cost(mut self, cost: u64) -> Self {
        self.cost = Some(cost);
        self
    }

    /// The cost for the rates of this name.
    pub fn cost_of(mut self, name: &'a str, cost: u64) -> Self {
        self.named_costs.push((name, cost));
        self
    }

    /// Uses `now` in place of the server's clock.
    pub fn at(mut self, now: SystemTime) -> Self {
        self.now = Some(now);
        self
    }

    /// The command that replies for the tightest rule.
    pub fn command(&self, mode: HitMode<'_>) -> Command<RuleVerdict> {
        self.build(None, mode)
    }

    /// The command that replies for each rule, and with a receipt.
    pub fn each(&self, mode: HitMode<'_>) -> Command<EachVerdict> {
        self.build(Some("EACH"), mode)
    }

    fn build<R: FromRedisValue>(&self, each: Option<&str>, mode: HitMode<'_>) -> Command<R> {
        let (key, policy) = self.first;
        let mut cmd = Cmd::with_capacity(8, key.len() + policy.len() + 32);
        if self.others.is_empty() {
            cmd.arg("RL.HIT").arg(key).arg(policy);
            self.write_words(&mut cmd, each, mode);
        } else {
            let mut words = Cmd::new();
            self.write_words(&mut words, each, mode);
            let words: Vec<_> = super::arguments(&words).collect();
            cmd.arg("RL.MHIT").arg(key).arg(policy);
            cmd.arg(&self.others).arg(words.join(&b' '));
        }
        Command::new(cmd)
    }

    fn write_words(&self, cmd: &mut Cmd, each: Option<&str>, mode: HitMode<'_>) {
        cmd.arg(self.cost.map(|cost| ("COST", cost)));
        for (name, cost) in &self.named_costs {
            cmd.arg("COST").arg(format!("{name}={cost}"));
        }
        cmd.arg(self.now.map(|now| ("NOW", Seconds::since_epoch(now))));
        cmd.arg(each).arg(mode);
    }
}

impl ToRedisArgs for HitMode<'_> {
    fn write_redis_args<W: ?Sized + redis::RedisWrite>(&self, out: &mut W) {
        match *self {
            Self::Hit => {}
            Self::Peek => "PEEK".write_redis_args(out),
            Self::Force => "FORCE".write_redis_args(out),
            Self::Wait(longest) => ("WAIT", Seconds::down(longest)).write_redis_args(out),
            Self::Settle(receipt) => ("SETTLE", receipt).write_redis_args(out),
            Self::Renew(receipt) => ("RENEW", receipt).write_redis_args(out),
            Self::Release(receipt) => ("RELEASE", receipt).write_redis_args(out),
        }
    }
}
