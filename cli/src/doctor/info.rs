//! The checks that follow from a server's `INFO`.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use redis::InfoDict;

use super::{Check, Level};
use crate::output::{counted, duration, percent};

const GREATEST_SKEW: Duration = Duration::from_secs(1);

fn text(info: &InfoDict, field: &str) -> String {
    info.get(field).unwrap_or_default()
}

fn number(info: &InfoDict, field: &str) -> u64 {
    info.get(field).unwrap_or_default()
}

pub fn server(info: &InfoDict) -> Check {
    let product = match info.get::<String>("valkey_version") {
        Some(version) => format!("Valkey {version}"),
        None => format!("Redis {}", text(info, "redis_version")),
    };
    match text(info, "master_link_status").as_str() {
        "down" => Level::Problem.of("server", format!("{product}, cut off from its primary")),
        _ => Level::Ok.of("server", product),
    }
}

/// 0.3.0, as `INFO` numbers it. It is the first to take `PACKED`.
const OLDEST_FOR_CLIENTS: u32 = 300;

/// Checks the module's version. It reads `INFO` as text, because every module's line has the same
/// field name and a map would keep only one.
pub fn module(info: &str, has_policies: bool) -> Check {
    let version = info.lines().find_map(|line| {
        let fields = line.strip_prefix("module:name=rl,ver=")?;
        let number: u32 = fields.split(',').next()?.parse().ok()?;
        let (major, minor, patch) = (number / 10_000, number / 100 % 100, number % 100);
        Some((number, format!("rl {major}.{minor}.{patch}")))
    });
    let problem = match version {
        Some((..OLDEST_FOR_CLIENTS, version)) => {
            format!("{version} is too old for the clients, which take it for an outage: upgrade it")
        }
        Some((_, version)) if has_policies => return Level::Ok.of("module", version),
        Some((_, version)) => format!("{version} lacks RL.HIT, which the clients need"),
        None => "not loaded: add `loadmodule /path/to/librl.so` to the configuration".into(),
    };
    Level::Problem.of("module", problem)
}

pub fn eviction(info: &InfoDict) -> Check {
    let (used, most) = (number(info, "used_memory"), number(info, "maxmemory"));
    let (policy, evicted) = (text(info, "maxmemory_policy"), number(info, "evicted_keys"));
    let state = format!("{policy}, {} of maxmemory in use", percent(used, most));
    let (level, detail) = if most == 0 {
        (Level::Ok, "none, since there is no maxmemory".into())
    } else if policy != "noeviction" {
        let evicted = counted(evicted, "key");
        let risk = "an evicted key is a caller's limits and bans reset";
        (
            Level::Warning,
            format!("{state}, {evicted} evicted: {risk}"),
        )
    } else if used >= most {
        (Level::Problem, format!("{state}: hits get OOM"))
    } else if used >= most / 10 * 9 {
        (Level::Warning, format!("{state}: hits will soon get OOM"))
    } else {
        (Level::Ok, state)
    };
    level.of("eviction", detail)
}

/// `save` has the rules for snapshots, if the server would tell them.
pub fn persistence(info: &InfoDict, save: Option<&str>) -> Check {
    let has_failed = |field| text(info, field) == "err";
    let (level, detail) = match save {
        _ if has_failed("aof_last_write_status") => (
            Level::Problem,
            "the append-only file can't be written, so hits are refused",
        ),
        _ if has_failed("rdb_last_bgsave_status") => (
            Level::Problem,
            "the last snapshot failed, after which a server by default refuses hits",
        ),
        _ if number(info, "aof_enabled") == 1 => (Level::Ok, "append-only file"),
        Some("") => (
            Level::Warning,
            "none: a restart forgets every count and ban",
        ),
        Some(_) => (
            Level::Warning,
            "snapshots alone: a crash forgets the counts since the last one",
        ),
        None => (
            Level::Warning,
            "no append-only file: a crash forgets the counts since the last snapshot, if any",
        ),
    };
    level.of("persistence", detail)
}

/// The server read its clock at some moment of `reading`, by this machine's clock.
pub fn clock(info: &InfoDict, reading: Range<SystemTime>) -> Check {
    let time = UNIX_EPOCH + Duration::from_micros(number(info, "server_time_usec"));
    let ahead = time.duration_since(reading.end).unwrap_or_default();
    let behind = reading.start.duration_since(time).unwrap_or_default();
    let (skew, direction) = (ahead, "ahead of").max((behind, "behind"));
    if skew <= GREATEST_SKEW {
        return Level::Ok.of("clock", "within a second of this machine's");
    }
    let skew = duration(skew.as_millis() as u64);
    let risk = "a failover between clocks that differ ends windows early or late";
    Level::Warning.of(
        "clock",
        format!("{skew} {direction} this machine's: {risk}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_reply_is_not_taken_for_a_wrong_clock() {
        let at = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
        let check = |seconds: u64| {
            let info = InfoDict::new(&format!("server_time_usec:{seconds}000000"));
            clock(&info, at(100)..at(110))
        };
        assert_eq!([99, 105, 111].map(|time| check(time).level), [Level::Ok; 3]);
        assert!(check(40).detail.starts_with("1m behind"));
        assert!(check(115).detail.starts_with("5s ahead of"));
    }

    #[test]
    fn a_failed_write_to_disk_is_a_problem() {
        for field in ["aof_last_write_status", "rdb_last_bgsave_status"] {
            let info = InfoDict::new(&format!("aof_enabled:1\n{field}:err"));
            assert_eq!(persistence(&info, None).level, Level::Problem);
        }
    }

    #[test]
    fn a_module_that_the_clients_cannot_use_must_be_upgraded() {
        for (version, has_policies, level, detail) in [
            (100, false, Level::Problem, "rl 0.1.0 is too old"),
            (200, true, Level::Problem, "rl 0.2.0 is too old"),
            (300, false, Level::Problem, "rl 0.3.0 lacks RL.HIT"),
            (300, true, Level::Ok, "rl 0.3.0"),
        ] {
            let info = format!("module:name=rl,ver={version},api=1\nmodule:name=x,ver=3");
            let check = module(&info, has_policies);
            assert_eq!(check.level, level);
            assert!(check.detail.starts_with(detail), "{}", check.detail);
        }
    }
}
