//! A server that is out of memory, and calls of absurd size.

use redis::Value;

use crate::support::{Client, ONE_OF_TWO, Original, Server, assert_one_of_two_is_used};

const HUGE: usize = 8 << 20;

#[test]
fn a_full_server_refuses_hits_and_keeps_its_counts() {
    let server = Server::with("maxmemory-policy noeviction");
    let mut client = server.client();
    client.pipeline::<Value>(ONE_OF_TWO);
    let original = Original::of(&server);

    client.run("CONFIG SET maxmemory 1");
    for call in ONE_OF_TWO {
        assert!(client.error(call).starts_with("OOM"), "{call}");
        let mut script = redis::cmd("EVAL");
        script.arg(("return redis.call(unpack(ARGV))", 0));
        script.arg(call.split(' ').collect::<Vec<_>>());
        assert!(client.error_of(&script).contains("OOM"), "{call}");
    }
    client.run("RL.TOP");
    original.assert_same_in(&server);

    client.run("CONFIG SET maxmemory 0");
    assert_one_of_two_is_used(&mut client);
}

#[test]
fn eviction_makes_room_for_new_keys_and_the_replica_follows() {
    for policy in ["allkeys-lru", "allkeys-lfu", "volatile-ttl"] {
        let server = Server::with(&format!(
            "maxmemory-policy {policy}\nrepl-backlog-size 16kb"
        ));
        let replica = server.replica();
        let mut client = server.client();
        let limit = client.info_number("memory", "used_memory") + 1_000_000;
        client.run(&format!("CONFIG SET maxmemory {limit}"));
        for batch in 0..80 {
            let hits = (0..50).map(|n| {
                let key = format!("{batch}:{n}:{}", "k".repeat(200));
                format!("RL.ALL f{key} FIXED 3600 LIMIT 1 AND b{key} BUCKET 3600 LIMIT 1")
            });
            let replies = client.pipeline::<(i64, i64, Value)>(hits);
            assert!(replies.iter().all(|reply| reply.0 == 1), "{policy}");
        }
        client.run("CONFIG SET maxmemory 0");
        assert!(client.info_number("stats", "evicted_keys") > 0);
        server.wait_for(&replica);
        Original::of(&server).assert_same_in(&replica);
    }
}

#[test]
fn a_huge_key_is_limited_like_any_other() {
    let server = Server::start();
    let mut client = server.client();
    let mut hit = redis::cmd("RL.FIXED");
    hit.arg((vec![0xff_u8; HUGE], 3600, "LIMIT", 1));
    let allowed = [(); 2].map(|()| client.send::<[i64; 4]>(&hit)[0]);
    assert_eq!(allowed, [1, 0]);
    let top: Vec<(Vec<u8>, i64)> = client.call("RL.TOP");
    assert!(top[0].0.len() < 1000 && top[0].1 == 1);
}

#[test]
fn a_huge_argument_gets_a_short_error() {
    let server = Server::standalone();
    let mut client = server.client();
    let huge = "1".repeat(HUGE);
    for call in [
        "RL.SLIDE k p ? 1 1",
        "RL.SLIDE k p 1 ? 1",
        "RL.FIXED k 1 NOW ?",
        "RL.BUCKET k 1 LIMIT ?",
        "RL.QUOTA k 1 LIMIT 1 ?",
        "RL.ALL k ? 1 LIMIT 1",
        "RL.ALL ? QUOTA 1 LIMIT 1 BAN ? 1",
        "RL.TOP ?",
        "RL.HIT k ?",
        "RL.HIT k 1/s ?",
        "RL.HIT k 1/s COST ?",
        "RL.HIT k 1/s RELEASE ?",
        "RL.MHIT k 1/s ?",
        "RL.OVERRIDE k ? 1 1",
        "RL.BAN k ?",
        "RL.RESET k ?",
        "RL.USAGE k ?",
    ] {
        let mut command = redis::Cmd::new();
        for word in call.split(' ') {
            command.arg(if word == "?" { &huge } else { word });
        }
        let error = client.error_of(&command);
        assert!(error.starts_with("ERR") && error.len() < 200, "{call}");
    }
    assert_eq!(client.int("DBSIZE"), 0);
}

#[test]
fn a_flood_of_arguments_is_refused() {
    let server = Server::start();
    let mut client = server.client();
    let rules = "k SLIDE {k}p 1 1 1 LIMIT 1 BAN {k}b 1 AND ".repeat(10_000);
    let error = client.error(&format!("RL.ALL {rules}"));
    assert_eq!(error, "ERR RL.ALL takes at most 32 rules");
    let options = "LIMIT 1 ".repeat(50_000);
    let error = client.error(&format!("RL.FIXED k 1 {options}"));
    assert_eq!(error, "ERR LIMIT is given twice");
    let error = client.error(&format!("RL.MHIT {} ''", "k 1/s ".repeat(50_000)));
    assert_eq!(error, "ERR a call may have at most 32 rules");
}

#[test]
fn a_huge_foreign_value_is_refused_and_kept() {
    let server = Server::start();
    let mut client = server.client();
    for start in [&b"1"[..], b"RLF\x01\x04\x11", b"RLB\x01", b"RLP\x01"] {
        let mut value = start.to_vec();
        value.resize(HUGE, b'1');
        client.send::<()>(redis::cmd("SET").arg("k").arg(&value));
        for (call, code) in [
            ("RL.SLIDE k {k}p 1 1 1", "ERR"),
            ("RL.QUOTA k 1 LIMIT 1", "ERR"),
            ("RL.HIT k 1/s", "WRONGTYPE"),
            ("RL.FIXED k 1", "WRONGTYPE"),
            ("RL.BUCKET k 1 LIMIT 1", "WRONGTYPE"),
        ] {
            assert!(client.error(call).starts_with(code), "{call}");
        }
        assert!(client.call::<Vec<u8>>("GET k") == value);
    }
}

/// Newer servers reply with a large value itself rather than with a copy.
#[test]
fn a_hit_does_not_change_a_reply_that_is_still_being_sent() {
    let server = Server::start();
    let mut client = server.client();
    let hit = |second| format!("RL.FIXED k 86400 NOW {second}");
    client.pipeline::<i64>((0..20_000).map(hit));
    let before: Vec<u8> = client.call("GET k");
    let mut pipeline = redis::pipe();
    pipeline.cmd("GET").arg("k");
    pipeline.add_command(Client::command(&hit(20_000)));
    let (read, count): (Vec<u8>, i64) = pipeline.query(&mut client.connection).unwrap();
    assert!(read == before);
    assert_eq!(count, 20_001);
}
