//! Snapshots and append-only files need no module, and bring back what the server held.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::thread;

use redis::Value;

use crate::support::{
    Client, ONE_OF_TWO, Original, Server, Traffic, assert_one_of_two_is_used, eventually,
};

/// Under `always` a reply means that the write is in the file.
const AOF: &str = "appendonly yes\nappendfsync always";

fn rewrite_aof(client: &mut Client) {
    client.run("BGREWRITEAOF");
    eventually("the rewrite is done", || {
        client.info_number("persistence", "aof_rewrite_scheduled") == 0
            && client.info_number("persistence", "aof_rewrite_in_progress") == 0
    });
    let status = client.info("persistence", "aof_last_bgrewrite_status");
    assert_eq!(status, "ok");
}

fn wait_ms(client: &mut Client, ms: i64) {
    let end = client.now() + ms;
    eventually("the time has passed", || client.now() > end);
}

#[test]
fn a_snapshot_opens_without_the_module() {
    let server = Server::with("appendonly no");
    Traffic::lasting(1).send(&mut server.client(), 5000);
    server.client().run("SAVE");
    let original = Original::of(&server);
    original.assert_same_in(&server.restart_without_module(""));
}

#[test]
fn an_append_only_file_opens_without_the_module() {
    let server = Server::with(AOF);
    Traffic::lasting(2).send(&mut server.client(), 3000);
    let original = Original::of(&server);
    original.assert_same_in(&server.restart_without_module(AOF));
}

#[test]
fn a_rewritten_append_only_file_opens_without_the_module() {
    for preamble in ["yes", "no"] {
        let server = Server::with(&format!("{AOF}\naof-use-rdb-preamble {preamble}"));
        let (mut client, mut traffic) = (server.client(), Traffic::lasting(3));
        traffic.send(&mut client, 1000);
        rewrite_aof(&mut client);
        traffic.send(&mut client, 1000);
        let original = Original::of(&server);
        original.assert_same_in(&server.restart_without_module(AOF));
    }
}

#[test]
fn a_late_replay_keeps_a_list_that_outlived_its_first_expiry() {
    let server = Server::with(AOF);
    let mut client = server.client();
    // The longer window moves the expiry as a later hit would, with no race against the clock.
    client.run("RL.FIXED in-the-base 0.5");
    rewrite_aof(&mut client);
    client.run("RL.FIXED in-the-base 3600");
    client.pipeline::<Value>(["MULTI", "RL.FIXED k 0.5", "RL.FIXED k 3600", "EXEC"]);
    wait_ms(&mut client, 1000);
    client.run("RL.FIXED k 3600");
    let original = Original::of(&server);
    original.assert_same_in(&server.restart_without_module(AOF));
}

#[test]
fn a_late_replay_revives_no_expired_key() {
    let config = format!("{AOF}\nauto-aof-rewrite-percentage 0");
    let server = Server::with(&config);
    let mut client = server.client();
    // The file then ends without the deletions.
    client.run("DEBUG SET-ACTIVE-EXPIRE 0");
    Traffic::fleeting(4).send(&mut client, 2000);
    let server = server.restart_without_module(&config);
    let mut client = server.client();
    eventually("every key has expired", || client.int("DBSIZE") == 0);
}

#[test]
fn hits_that_left_the_window_do_not_count_again_after_a_restart() {
    let server = Server::with(AOF);
    let mut client = server.client();
    client.pipeline::<i64>(["RL.FIXED k 2"; 3]);
    wait_ms(&mut client, 3000);
    assert_eq!(server.restart(AOF).client().int("RL.FIXED k 2"), 1);
}

#[test]
fn a_single_hit_survives_a_restart() {
    for (config, last_command) in [("appendonly no", "SAVE"), (AOF, "PING")] {
        let server = Server::with(config);
        server.client().pipeline::<Value>(ONE_OF_TWO);
        server.client().run(last_command);
        assert_one_of_two_is_used(&mut server.restart(config).client());
    }
}

#[test]
fn killing_the_server_loses_no_acknowledged_hit() {
    const HIT: &str = "RL.ALL f FIXED 3600 LIMIT 1000000 AND q QUOTA 3600 LIMIT 1000000 \
        AND s SLIDE p 3600 1 3600 LIMIT 1000000 AND b BUCKET 3600 NOW 1 LIMIT 1000000";
    const CALLERS: i64 = 3;
    let mut server = Server::with(AOF);
    let acknowledged = &AtomicI64::new(0);
    thread::scope(|scope| {
        for _ in 0..CALLERS {
            let mut client = server.client();
            scope.spawn(move || {
                while client.try_call::<Value>(HIT).is_ok() {
                    acknowledged.fetch_add(1, SeqCst);
                }
            });
        }
        eventually("hits flow", || acknowledged.load(SeqCst) >= 100);
        server.kill();
    });

    let server = server.restart(AOF);
    let (.., rules) = server.client().decide_all(&format!("{HIT} PEEK"));
    let used: Vec<_> = rules.iter().map(|rule| 1_000_000 - rule[1]).collect();
    assert_eq!(used, [used[0]; 4], "a call is kept whole or not at all");
    let unacknowledged = used[0] - acknowledged.load(SeqCst);
    assert!((0..=CALLERS).contains(&unacknowledged), "{unacknowledged}");
}

#[test]
fn writes_count_towards_a_snapshot_and_denials_do_not() {
    let server = Server::start();
    let mut client = server.client();
    for call in ONE_OF_TWO {
        let changes = [call; 3].map(|call| {
            let before = client.info_number("persistence", "rdb_changes_since_last_save");
            client.run(call);
            client.info_number("persistence", "rdb_changes_since_last_save") > before
        });
        assert_eq!(changes, [true, true, false], "{call}");
    }
}
