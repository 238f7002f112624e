//! The commands with which an operator looks at a caller's key, or changes it.

use std::time::Duration;

use super::seconds::Seconds;
use super::{Command, DeniedKey, Usage};

/// `RL.USAGE`: the key's ban, and each of its rules that has use, a ban or an override.
pub fn usage(key: impl AsRef<[u8]>) -> Command<Usage> {
    Command::new(redis::cmd("RL.USAGE").arg(key.as_ref()).take())
}

/// `RL.OVERRIDE`: for `length`, `rule` has this limit in this key. A length of zero removes it.
pub fn override_limit(
    key: impl AsRef<[u8]>,
    rule: &str,
    limit: u64,
    length: Duration,
) -> Command<()> {
    let arguments = (key.as_ref(), rule, limit, Seconds(length));
    Command::new(redis::cmd("RL.OVERRIDE").arg(arguments).take())
}

/// `RL.BAN`: for `length`, every enforced rule in this key denies. A length of zero lifts the ban.
pub fn ban(key: impl AsRef<[u8]>, length: Duration) -> Command<()> {
    let arguments = (key.as_ref(), Seconds(length));
    Command::new(redis::cmd("RL.BAN").arg(arguments).take())
}

/// `RL.RESET`: forgets the use and bans of the policy's rules or, without one, of the whole key.
pub fn reset(key: impl AsRef<[u8]>, policy: Option<&str>) -> Command<()> {
    Command::new(redis::cmd("RL.RESET").arg(key.as_ref()).arg(policy).take())
}

/// `RL.TOP`: up to `count` of the keys that were denied most in the last minute or two.
pub fn top(count: u64) -> Command<Vec<DeniedKey>> {
    Command::new(redis::cmd("RL.TOP").arg(count).take())
}
