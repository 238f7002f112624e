//! The check of a server's ACL, by calls that change nothing.

use std::collections::HashMap;

use redis::{Cmd, RedisResult, Value};
use rl_client_core::ban_list;

use super::{Check, Level};
use crate::store::{Link, lacks_command};

/// A command, and the arguments after its key.
type Probe = (&'static str, &'static [&'static str]);

const HIT: Probe = ("RL.HIT", &["1/s", "PEEK"]);
const PRIMITIVE: Probe = ("RL.FIXED", &["1", "LIMIT", "1", "PEEK"]);
const BAN_LIST: Probe = ("GETRANGE", &["0", "0"]);
const OPERATOR: [Probe; 9] = [
    ("RL.USAGE", &[]),
    ("RL.OVERRIDE", &["1/s", "1", "0"]),
    ("RL.BAN", &["0"]),
    ("RL.RESET", &[]),
    BAN_LIST,
    ("WATCH", &[]),
    ("SET", &["", "XX"]),
    ("XADD", &["NOMKSTREAM", "*", "", ""]),
    ("XREVRANGE", &["+", "-"]),
];

fn call(mut start: Cmd, (name, arguments): Probe, key: &str) -> Cmd {
    start.arg(name).arg(key).arg(arguments).take()
}

/// Also returns whether the server has the commands for policies.
pub async fn examine(link: &mut Link, prefix: &str) -> RedisResult<(bool, Check)> {
    // Nobody uses this key.
    let key = &format!("{prefix}{{doctor:probe}}");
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
    match users(link, key, &ban_list::key(prefix)).await {
        Ok(users) => {
            for (graver, finding) in users.findings() {
                level = level.max(graver);
                detail += &format!("; {finding}");
            }
        }
        Err(_) => detail += "; other users can't be seen",
    }
    Ok((true, level.of("acl", detail)))
}

/// The server's users, by what they may do under the prefix.
#[derive(Default)]
struct Users {
    /// They can log in, and may run `RL.HIT`.
    applications: Vec<String>,
    /// They may run `RL.HIT`, but can't log in.
    off: Vec<String>,
    /// They are applications, and may not read the ban list.
    unaware: Vec<String>,
    /// They may run only the primitives.
    outdated: Vec<String>,
}

impl Users {
    fn findings(&self) -> Vec<(Level, String)> {
        let mut findings = vec![match &self.applications[..] {
            [] => (
                Level::Problem,
                "no user may run RL.HIT under this prefix".into(),
            ),
            names => (Level::Ok, format!("RL.HIT is open to {}", names.join(", "))),
        }];
        for (names, level, fault) in [
            (
                &self.off,
                Level::Problem,
                "can't log in: turn the user on, or delete it",
            ),
            (
                &self.unaware,
                Level::Problem,
                "can't read the ban list: add +getrange",
            ),
            (
                &self.outdated,
                Level::Warning,
                "may run RL.FIXED but not RL.HIT",
            ),
        ] {
            if !names.is_empty() {
                findings.push((level, format!("{} {fault}", names.join(", "))));
            }
        }
        findings
    }
}

/// It takes Redis 7.0 and an administrator.
async fn users(link: &mut Link, key: &str, list: &str) -> RedisResult<Users> {
    let mut users = Users::default();
    let names: Vec<String> = link.send(redis::cmd("ACL").arg("USERS")).await?;
    for name in names {
        let is_on = can_log_in(link, &name).await?;
        let mut may_run = async |probe, key| {
            let dry_run = redis::cmd("ACL").arg("DRYRUN").arg(&name).take();
            RedisResult::Ok(link.send::<Value>(&call(dry_run, probe, key)).await? == Value::Okay)
        };
        match (may_run(HIT, key).await?, is_on) {
            (true, true) => {
                if !may_run(BAN_LIST, list).await? {
                    users.unaware.push(name.clone());
                }
                users.applications.push(name);
            }
            // Turning this user off is the usual way to require a login.
            (true, false) if name == "default" => {}
            (true, false) => users.off.push(name),
            (false, true) if may_run(PRIMITIVE, key).await? => users.outdated.push(name),
            (false, _) => {}
        }
    }
    Ok(users)
}

/// `ACL DRYRUN` passes a user who is off, or who has no password to log in with.
async fn can_log_in(link: &mut Link, name: &str) -> RedisResult<bool> {
    let question = redis::cmd("ACL").arg("GETUSER").arg(name).take();
    let mut user: HashMap<String, Value> = link.send(&question).await?;
    let mut list =
        |field| redis::from_redis_value::<Vec<String>>(user.remove(field).unwrap_or(Value::Nil));
    let (flags, passwords) = (list("flags")?, list("passwords")?);
    let has = |flag| flags.iter().any(|given| given == flag);
    Ok(has("on") && (has("nopass") || !passwords.is_empty()))
}
