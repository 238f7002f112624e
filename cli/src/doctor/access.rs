//! The check of a server's ACL, by calls that change nothing.

use redis::{Cmd, RedisResult, Value};

use super::{Check, Level};
use crate::store::{Link, lacks_command};

/// A command, and the arguments after its key.
type Probe = (&'static str, &'static [&'static str]);

const HIT: Probe = ("RL.HIT", &["1/s", "PEEK"]);
const PRIMITIVE: Probe = ("RL.FIXED", &["1", "LIMIT", "1", "PEEK"]);
const OPERATOR: [Probe; 4] = [
    ("RL.USAGE", &[]),
    ("RL.OVERRIDE", &["1/s", "1", "0"]),
    ("RL.BAN", &["0"]),
    ("RL.RESET", &[]),
];

fn call(mut start: Cmd, (name, arguments): Probe, key: &str) -> Cmd {
    start.arg(name).arg(key).arg(arguments).take()
}

/// Also returns whether the server has the commands for policies. `key` is one that nobody uses.
pub async fn examine(link: &mut Link, key: &str) -> RedisResult<(bool, Check)> {
    let calls = OPERATOR.map(|probe| (probe.0, call(Cmd::new(), probe, key)));
    let mut refused = Vec::new();
    for (name, call) in calls.into_iter().chain([("RL.TOP", redis::cmd("RL.TOP"))]) {
        match link.send::<Value>(&call).await {
            Err(error) if lacks_command(&error) => {
                let check = Level::Warning.of("acl", "can't be checked until the module is right");
                return Ok((false, check));
            }
            Err(error) if error.code() == Some("NOPERM") => refused.push(name),
            Err(error) if error.code().is_none() => return Err(error),
            // The ACL is checked first, so MOVED or READONLY also means that it let the call pass.
            _ => {}
        }
    }
    let (mut level, mut detail) = match &refused[..] {
        [] => (Level::Ok, "you may run the operators' commands".into()),
        _ => (
            Level::Warning,
            format!("you may not run {}", refused.join(", ")),
        ),
    };
    if let Ok((applications, outdated)) = users(link, key).await {
        if applications.is_empty() {
            level = Level::Problem;
            detail += "; no user may run RL.HIT under this prefix";
        } else {
            detail += &format!("; RL.HIT is open to {}", applications.join(", "));
        }
        if !outdated.is_empty() {
            level = level.max(Level::Warning);
            detail += &format!("; {} may run RL.FIXED but not RL.HIT", outdated.join(", "));
        }
    }
    Ok((true, level.of("acl", detail)))
}

/// The users who may run `RL.HIT`, and those who may run only the primitives. It takes Redis 7.0
/// and an administrator.
async fn users(link: &mut Link, key: &str) -> RedisResult<(Vec<String>, Vec<String>)> {
    let (mut applications, mut outdated) = (Vec::new(), Vec::new());
    let names: Vec<String> = link.send(redis::cmd("ACL").arg("USERS")).await?;
    for name in names {
        let mut may_run = async |probe| {
            let dry_run = redis::cmd("ACL").arg("DRYRUN").arg(&name).take();
            RedisResult::Ok(link.send::<Value>(&call(dry_run, probe, key)).await? == Value::Okay)
        };
        if may_run(HIT).await? {
            applications.push(name);
        } else if may_run(PRIMITIVE).await? {
            outdated.push(name);
        }
    }
    Ok((applications, outdated))
}
