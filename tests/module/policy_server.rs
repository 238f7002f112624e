//! The commands on policies among the server's features: access control, replicas, a full server,
//! `WATCH`, expiry and statistics.

use std::sync::Barrier;
use std::thread;

use redis::Value;

use crate::declarations::{each_kind_of_server, log_in};
use crate::support::{Client, Decision, Original, Server, Usage, eventually, receipt};

const WRITES: [&str; 5] = [
    "RL.HIT ? 5/hour",
    "RL.MHIT ? 5/hour ''",
    "RL.OVERRIDE ? 5/hour 9 60",
    "RL.BAN ? 60",
    "RL.RESET ?",
];

/// Each rule's text and use.
fn used(client: &mut Client) -> Vec<(String, i64)> {
    let (_, rules): Usage = client.call("RL.USAGE k");
    rules.into_iter().map(|rule| (rule.0, rule.2)).collect()
}

#[test]
fn acl_patterns_see_every_key_and_take_nothing_else_for_one() {
    each_kind_of_server(|server| {
        let mut client = log_in(server, "+@all ~{t}rl:*");
        let later_keys = [
            "RL.MHIT {t}rl:a 5/hour ? 5/hour EACH",
            "RL.MHIT {t}rl:a 5/hour ? 5/hour {t}rl:b 5/hour ''",
            "RL.USAGE ?",
        ];
        for template in WRITES.into_iter().chain(later_keys) {
            client.run("FLUSHALL");
            let line = template.replace('?', "{t}theirs");
            assert!(client.error(&line).starts_with("NOPERM"), "{line}");
            let script = format!("EVAL return(redis.call(unpack(ARGV))) 0 {line}");
            assert!(client.error(&script).contains("access"), "{line}");
            assert_eq!(client.int("DBSIZE"), 0);
            client.run(&template.replace('?', "{t}rl:mine"));
        }
        // Without its last argument, the call's last key is one that the server does not check.
        let error = client.error("RL.MHIT {t}rl:a 5/hour {t}theirs 5/hour");
        assert!(error.starts_with("ERR") || error.starts_with("NOPERM"));
        assert_eq!(server.client().int("EXISTS {t}theirs"), 0);
    });
}

#[test]
fn a_user_who_may_only_read_can_see_usage() {
    let server = Server::with("");
    server.client().run("RL.HIT k 5/hour");
    let mut users = vec!["+rl.usage ~k"];
    users.extend(server.is_at_least(7, 0).then_some("+@all %R~k"));
    users.extend(server.is_at_least(7, 2).then_some("+@read ~k"));
    for rules in users {
        let mut client = log_in(&server, rules);
        assert_eq!(used(&mut client), [("5/hour".into(), 1)]);
        for call in WRITES.map(|call| call.replace('?', "k")) {
            assert!(client.error(&call).starts_with("NOPERM"), "{rules}: {call}");
        }
    }
}

#[test]
fn the_server_knows_their_keys_flags_and_arguments() {
    let server = Server::with("");
    let mut client = server.client();
    for call in WRITES
        .into_iter()
        .chain(["RL.USAGE ? NOW 1", "RL.RESET ? 5/s"])
    {
        let keys: Vec<String> = client.call(&format!("COMMAND GETKEYS {call}"));
        assert_eq!(keys, ["?"], "{call}");
    }
    let keys: Vec<String> = client.call("COMMAND GETKEYS RL.MHIT a 1/s b 2/s c 3/s PEEK");
    assert_eq!(keys, ["a", "b", "c"]);

    for (name, access, last_and_step, hints) in [
        (
            "hit",
            "write",
            [1, 1],
            "policy COST NOW EACH PEEK FORCE WAIT SETTLE RENEW RELEASE",
        ),
        ("mhit", "write", [-2, 2], "policy words"),
        ("usage", "readonly", [1, 1], "NOW"),
        (
            "override",
            "write",
            [1, 1],
            "rule limit seconds-or-forever NOW",
        ),
        ("ban", "write", [1, 1], "seconds NOW"),
        ("reset", "write", [1, 1], "policy"),
    ] {
        let [info]: [Vec<Value>; 1] = client.call(&format!("COMMAND INFO rl.{name}"));
        let mut flags: Vec<String> = redis::from_redis_value_ref(&info[2]).unwrap();
        flags.retain(|flag| flag != "module" && flag != "fast");
        assert_eq!(flags.join(" "), access, "{name}");
        assert_eq!(info[4..6], last_and_step.map(Value::Int), "{name}");
        if server.is_at_least(7, 0) {
            let docs = server.cli(&format!("COMMAND DOCS rl.{name}"));
            for hint in hints.split(' ').chain(["0.2.0"]) {
                assert!(docs.lines().any(|line| line == hint), "{name}: {hint}");
            }
        }
    }
}

#[test]
fn a_replica_shows_usage_and_takes_over_receipts_and_bans() {
    const HIT: &str = "RL.HIT k '9/hour; 9/366d bucket; 1 concurrent lease 1h'";
    let mut primary = Server::with("");
    let replica = Server::with(&format!("replicaof 127.0.0.1 {}", primary.port));
    primary.wait_for_link(&replica);
    let (mut client, mut standby) = (primary.client(), replica.client());
    let receipt = receipt(&client.call(&format!("{HIT} COST 5 EACH"))).unwrap();
    client.run("RL.BAN k 3600");
    primary.wait_for(&replica);
    assert_eq!(used(&mut standby), used(&mut client));
    for call in WRITES.map(|call| call.replace('?', "k")) {
        assert!(standby.error(&call).starts_with("READONLY"), "{call}");
    }

    primary.kill();
    standby.run("REPLICAOF NO ONE");
    standby.run(&format!("{HIT} COST 2 SETTLE {receipt}"));
    standby.run(&format!("{HIT} RELEASE {receipt}"));
    assert_eq!(
        used(&mut standby),
        [("9/366d bucket".into(), 2), ("9/hour".into(), 2)]
    );
    assert_eq!(standby.call::<Decision>(HIT)[0], 0);
}

#[test]
fn a_full_server_refuses_hits_but_takes_what_ends_or_corrects_them() {
    const HIT: &str = "RL.HIT k '5/hour; 6/hour; 2 concurrent lease 1h'";
    for policy in ["noeviction", "volatile-lru"] {
        let server = Server::with(&format!("maxmemory-policy {policy}"));
        if policy != "noeviction" && !server.is_at_least(7, 0) {
            continue;
        }
        let replica = server.replica();
        let mut client = server.client();
        let receipt = receipt(&client.call(&format!("{HIT} COST 3 EACH"))).unwrap();
        // The override leaves the key without an expiry, so that it is not evicted.
        client.pipeline::<Value>([
            "RL.OVERRIDE k 1/day 9 FOREVER",
            "RL.OVERRIDE k 2/day 9 60",
            "RL.BAN k 60",
            "CONFIG SET maxmemory 1",
        ]);
        for call in WRITES[..4].iter().chain(&["RL.HIT k 7/hour FORCE"]) {
            let call = call.replace('?', "k");
            assert!(client.error(&call).starts_with("OOM"), "{policy}: {call}");
            let script = format!("EVAL return(redis.call(unpack(ARGV))) 0 {call}");
            assert!(client.error(&script).contains("OOM"), "{policy}: {call}");
        }
        assert_eq!(client.call::<Decision>(&format!("{HIT} PEEK"))[0], 0);
        client.pipeline::<Value>([
            &format!("{HIT} COST 1 SETTLE {receipt}"),
            &format!("{HIT} RELEASE {receipt}"),
            "RL.BAN k 0",
            "RL.OVERRIDE k 2/day 0 0",
            "RL.RESET k 5/hour",
        ]);
        assert_eq!(client.call::<Decision>("RL.HIT k 6/hour PEEK")[..2], [1, 5]);
        assert_eq!(
            used(&mut client),
            [("1/day".into(), 0), ("6/hour".into(), 1)]
        );
        assert_eq!(client.int("DBSIZE"), 1);
        server.wait_for(&replica);
        Original::of(&server).assert_same_in(&replica);
    }
}

#[test]
fn a_server_that_evicts_takes_new_callers_even_inside_a_script() {
    let server = Server::with("maxmemory-policy allkeys-lru");
    let mut client = server.client();
    let limit = client.info_number("memory", "used_memory") + 500_000;
    client.run(&format!("CONFIG SET maxmemory {limit}"));
    let script = "for at = 1, 20 do redis.call('RL.HIT', KEYS[1] .. at, '1/hour') end";
    for batch in 0..200 {
        let key = format!("{{t}}{batch}:{}", "k".repeat(200));
        client.send::<Value>(redis::cmd("EVAL").arg((script, 1, key)));
    }
    assert!(client.info_number("stats", "evicted_keys") > 0);
}

#[test]
fn a_key_has_no_expiry_for_as_long_as_an_override_is_for_ever() {
    let server = Server::start();
    let replica = server.replica();
    let mut client = server.client();
    for (call, expires) in [
        ("RL.HIT k 5/hour", true),
        ("RL.OVERRIDE k 9/hour 1 FOREVER", false),
        ("RL.HIT k 5/hour", false),
        ("EXPIRE k 9000", true),
        ("RL.HIT k 9/hour", false),
        ("RL.OVERRIDE k 9/hour 1 0", true),
    ] {
        client.run(call);
        assert_eq!(client.int("TTL k") > 0, expires, "{call}");
        server.wait_for(&replica);
        Original::of(&server).assert_same_in(&replica);
    }
}

#[test]
fn watch_fires_and_a_replica_hears_only_when_a_value_changes() {
    let server = Server::start();
    let (mut client, mut watcher) = (server.client(), server.client());
    let receipt = receipt(&client.call("RL.HIT k '2/hour; 2 concurrent lease 1h' EACH")).unwrap();
    let follow_up = |mode| format!("RL.HIT k '2/hour; 2 concurrent' {mode} {receipt}");
    for (call, changes) in [
        ("RL.HIT k 2/hour COST 0", false),
        ("RL.HIT k 2/hour PEEK", false),
        ("RL.USAGE k", false),
        ("RL.MHIT k 2/hour {k}other 0/hour ''", false),
        ("RL.HIT k 2/hour", true),
        ("RL.HIT k 2/hour WAIT 1", false),
        ("RL.HIT k '2/hour ban 1h' PEEK", false),
        ("RL.HIT k '2/hour ban 1h'", true),
        ("RL.HIT k '2/hour ban 1h'", false),
        (&follow_up("COST 1 SETTLE"), false),
        (&follow_up("RENEW"), false),
        (&follow_up("RELEASE"), true),
        (&follow_up("RELEASE"), false),
        ("RL.OVERRIDE k 2/hour 9 0", false),
        ("RL.OVERRIDE k 2/hour 9 3600", true),
        ("RL.BAN k 0", false),
        ("RL.BAN k 3600", true),
        ("RL.RESET k 3/hour", false),
        ("RL.RESET k", true),
        ("RL.RESET {k}other", false),
    ] {
        let before = client.info_number("persistence", "rdb_changes_since_last_save");
        watcher.run("WATCH k {k}other");
        client.run(call);
        watcher.run("MULTI");
        assert_eq!(
            watcher.call::<Value>("EXEC") == Value::Nil,
            changes,
            "{call}"
        );
        let after = client.info_number("persistence", "rdb_changes_since_last_save");
        assert_eq!(after > before, changes, "{call}");
    }
}

#[test]
fn a_key_that_has_lost_its_expiry_gets_one_at_any_write() {
    let server = Server::start();
    let mut client = server.client();
    for call in &WRITES[..4] {
        client.pipeline::<Value>(["DEL k", "RL.HIT k 5/hour;9/day", "PERSIST k"]);
        client.run(&call.replace('?', "k"));
        assert!(
            (86_000..=2 * 86_400).contains(&client.int("TTL k")),
            "{call}"
        );
    }
    client.pipeline::<Value>(["PERSIST k", "RL.RESET k 5/hour"]);
    assert!(client.int("TTL k") >= 86_000);
}

#[test]
fn on_the_server_s_clock_a_denied_caller_gets_in_after_the_wait() {
    let server = Server::start();
    let mut client = server.client();
    let policy = "1/90ms; 1/80ms slide; 1/70ms bucket; 1/60ms quota; 1 concurrent lease 50ms";
    let hit = format!("RL.HIT k '{policy}'");
    let mut wait = 0;
    eventually("a hit is denied", || {
        wait = client.pipeline::<Decision>([&hit, &hit])[1][2];
        wait > 0
    });
    let due = client.now() + wait;
    eventually("the wait is over", || client.now() >= due);
    assert_eq!(client.call::<Decision>(&hit)[0], 1);
    eventually("the key has expired", || client.int("EXISTS k") == 0);
}

#[test]
fn fifty_connections_race_for_five_slots_and_for_places_in_a_queue() {
    let server = Server::start();
    let start = Barrier::new(50);
    let race = |mut client: Client| {
        start.wait();
        let slot: Decision = client.call("RL.HIT slots '5 concurrent lease 1h'");
        let place: Decision = client.call("RL.HIT queue 1/second WAIT 60 NOW 1000");
        (slot[0], place[2])
    };
    let clients: Vec<_> = (0..50).map(|_| server.client()).collect();
    let (slots, mut sleeps): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let spawn = |client| scope.spawn(|| race(client));
        let racers: Vec<_> = clients.into_iter().map(spawn).collect();
        racers.into_iter().map(|it| it.join().unwrap()).unzip()
    });
    assert_eq!(slots.iter().sum::<i64>(), 5);
    sleeps.sort_unstable();
    assert!(sleeps.into_iter().eq((0..50).map(|place| 1000 * place)));
}

#[test]
fn replies_are_alike_in_resp3() {
    let server = Server::start();
    let url = format!("{}/?protocol=resp3", server.url());
    let [resp2, resp3] = [server.client(), Client::connect(&url).unwrap()].map(|mut client| {
        client.pipeline::<Value>([
            "RL.RESET k",
            "RL.USAGE k",
            "RL.HIT k 1/hour NOW 0",
            "RL.MHIT k 1/hour 'NOW 0 EACH'",
            "RL.USAGE k NOW 0",
        ])
    });
    assert_eq!(resp2, resp3);
}

#[test]
fn info_and_top_count_each_real_hit_once() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline::<Value>([
        "RL.HIT a '1/hour; 1/day; 0/hour shadow; 0/day shadow'",
        "RL.HIT {a}b 1/hour",
        "RL.HIT {a}b 1/hour WAIT 3600",
        "RL.HIT a '1/hour; 1/day'",
        "RL.HIT a '1/hour ban 1h; 1/day ban 1h'",
        "RL.MHIT a 1/hour {a}c '0/hour shadow' {a}b 1/hour ''",
        "RL.HIT a '1/hour; 0/hour shadow' PEEK",
        "RL.HIT a 1/hour FORCE",
        "RL.HIT a 1/hour COST 0 SETTLE -",
        "RL.BAN {a}c 60",
        "RL.USAGE a",
    ]);
    client.error("RL.HIT a 1/fortnight");
    let fields = ["rl_allowed", "rl_denied", "rl_bans", "rl_shadow_denied"];
    assert_eq!(
        fields.map(|name| client.info_number("rl", name)),
        [3, 3, 1, 2]
    );
    assert_eq!(server.cli("--csv RL.TOP"), r#""a",3,"{a}b",1"#);
}
