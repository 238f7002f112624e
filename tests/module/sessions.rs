//! The commands among the server's other features: transactions, scripts, RESP3 and other clients.

use std::sync::Barrier;
use std::thread;

use redis::Value;

use crate::support::{Client, Fields, Server};

/// Each takes `LIMIT`, and uses the key `k`.
const COMMANDS: [&str; 5] = [
    "RL.SLIDE k {k}previous 600 0 0",
    "RL.FIXED k 600 NOW 0",
    "RL.BUCKET k 600 NOW 0",
    "RL.QUOTA k 600",
    "RL.ALL {k}other FIXED 600 LIMIT 99 AND k QUOTA 600",
];

fn is_allowed(reply: Vec<Value>) -> bool {
    reply[0] == Value::Int(1)
}

#[test]
fn fifty_connections_race_for_a_limit_of_five() {
    let server = Server::start();
    for command in COMMANDS {
        server.client().run("FLUSHALL");
        let start = Barrier::new(50);
        let race = |mut client: Client| {
            start.wait();
            is_allowed(client.call(&format!("{command} LIMIT 5")))
        };
        let clients: Vec<_> = (0..50).map(|_| server.client()).collect();
        let admitted = thread::scope(|scope| {
            let spawn = |client| scope.spawn(|| race(client));
            let racers: Vec<_> = clients.into_iter().map(spawn).collect();
            let results = racers.into_iter().map(|racer| racer.join().unwrap());
            results.filter(|&allowed| allowed).count()
        });
        assert_eq!(admitted, 5, "{command}");
    }
}

#[test]
fn hits_in_one_transaction_all_count() {
    let server = Server::start();
    let mut client = server.client();
    client.run("MULTI");
    client.pipeline::<Value>(["RL.FIXED k 600"; 100]);
    assert!(client.call::<Vec<i64>>("EXEC").into_iter().eq(1..=100));
}

#[test]
fn scripts_pass_numbers_and_get_integers() {
    let server = Server::start();
    let mut client = server.client();
    let script = "
        redis.call('RL.SLIDE', KEYS[2], KEYS[3], 0.1, 17400000302, 1740000030.25)
        redis.call('RL.ALL', KEYS[1], 'BUCKET', 600, 'LIMIT', 6, 'NOW', 1740000030.25)
        return redis.call('RL.BUCKET', KEYS[1], 600, 'LIMIT', 6, 'NOW', 1740000030.25)";
    let reply: Fields = client.send(
        redis::cmd("EVAL")
            .arg(script)
            .arg(3)
            .arg(&["k", "{k}s", "{k}p"]),
    );
    assert_eq!(reply, [1, 4, 0, 200_000]);
}

#[test]
fn replies_are_alike_in_resp3() {
    let server = Server::start();
    let url = format!("{}/?protocol=resp3", server.url());
    let [resp2, resp3] = [server.client(), Client::connect(&url).unwrap()].map(|mut client| {
        client.run("FLUSHALL");
        client.pipeline::<Value>([
            "RL.FIXED a 600 NOW 0",
            "RL.FIXED a 600 NOW 0 LIMIT 0 PEEK",
            "RL.ALL b BUCKET 600 LIMIT 2 AND {b}c QUOTA 600 LIMIT 2",
        ])
    });
    assert_eq!(resp2, resp3);
    assert_eq!(
        resp3[1],
        Value::Array([0, 0, -1, 600_000].map(Value::Int).into())
    );
}

#[test]
fn watch_fires_only_when_a_value_changes() {
    let server = Server::start();
    let (mut client, mut watcher) = (server.client(), server.client());
    for command in COMMANDS {
        client.run("FLUSHALL");
        client.run("SET {k}previous 0");
        for (options, fires) in [
            ("LIMIT 2 COST 0", false),
            ("LIMIT 2 PEEK", false),
            ("LIMIT 2", true),
            ("LIMIT 2", true),
            ("LIMIT 2", false),
            ("LIMIT 2 FORCE", true),
            ("LIMIT 2 COST 9 REFUND", true),
            ("LIMIT 2 REFUND", false),
        ] {
            watcher.run("WATCH k {k}previous");
            client.run(&format!("{command} {options}"));
            watcher.run("MULTI");
            let aborted = watcher.call::<Value>("EXEC") == Value::Nil;
            assert_eq!(aborted, fires, "{command} {options}");
        }
    }
}

#[test]
fn client_tracking_fires_on_a_hit_and_not_on_a_denial() {
    let server = Server::start();
    let url = format!("{}/?protocol=resp3", server.url());
    let (mut client, mut tracker) = (server.client(), Client::connect(&url).unwrap());
    tracker.run("CLIENT TRACKING ON");
    for still_tracked in [0, 1] {
        tracker.run("GET k");
        client.run("RL.QUOTA k 600 LIMIT 1");
        let tracked = client.info_number("stats", "tracking_total_keys");
        assert_eq!(tracked, still_tracked);
    }
}

#[test]
fn keys_are_any_bytes_in_any_database() {
    let server = Server::standalone();
    let mut client = server.client();
    let keys: [&[u8]; 4] = [b"", b"\xff\0a", b"\xfe\0a", b"\xff\0b"];
    for database in [0, 3] {
        client.run(&format!("SELECT {database}"));
        for key in keys {
            assert_eq!(
                client.send::<i64>(redis::cmd("RL.FIXED").arg(key).arg(600)),
                1
            );
        }
        assert_eq!(client.int("DBSIZE"), 4);
    }
}

/// Small integers are objects that keys share, and `COPY` and `SET` leave other encodings.
#[test]
fn a_hit_changes_no_other_key_s_value() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline::<Value>([
        "SET {t}a 7 EX 600",
        "SET {t}b 7 EX 600",
        "RL.QUOTA {t}a 600 LIMIT 99",
        "RL.FIXED {t}list 600",
        "COPY {t}list {t}copy",
        "RL.FIXED {t}list 600",
    ]);
    assert_eq!(client.call::<[i64; 2]>("MGET {t}a {t}b"), [8, 7]);
    assert_eq!(client.int("RL.FIXED {t}copy 600"), 2);
}

#[test]
fn a_million_hits_on_keys_that_expire_meanwhile_give_no_error() {
    let script = "
        for _ = 1, 50 do
            redis.call('RL.FIXED', KEYS[1], '0.001')
            redis.call('RL.BUCKET', KEYS[2], '0.001', 'LIMIT', '9')
            redis.call('RL.QUOTA', KEYS[3], '0.001', 'LIMIT', '9')
            redis.call('RL.SLIDE', KEYS[4], KEYS[5], '0.001', '0', '0')
        end
        return 200";
    let server = Server::start();
    let mut client = server.client();
    let script: String = client.send(redis::cmd("SCRIPT").arg("LOAD").arg(script));
    let batches = vec![format!("EVALSHA {script} 5 {{t}}a {{t}}b {{t}}c {{t}}d {{t}}e"); 5000];
    let hits: i64 = client.pipeline::<i64>(batches).iter().sum();
    assert_eq!(hits, 1_000_000);
    assert!(client.info_number("stats", "expired_keys") > 10);
}
