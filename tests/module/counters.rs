//! `RL.SLIDE` and `RL.QUOTA`: plain counters and their expiries.

use crate::support::{Server, eventually};

const MAX: i64 = (1 << 53) - 1;

#[test]
fn slide_waits_only_until_enough_of_the_previous_window_has_faded() {
    let server = Server::start();
    let mut client = server.client();
    client.run("MSET {k}previous 60 {k}current 12");
    let reply = client.decide("RL.SLIDE {k}current {k}previous 60 1 72 LIMIT 60");
    assert_eq!(reply, [0, 0, 1000, 108_000]);
}

#[test]
fn slide_clamps_a_time_outside_its_window() {
    let server = Server::start();
    let mut client = server.client();
    client.run("SET {k}previous 10");
    let mut peek = |now| {
        client.decide(&format!(
            "RL.SLIDE k {{k}}previous 60 5 {now} LIMIT 10 PEEK"
        ))
    };
    assert_eq!(peek(299), [0, 0, 7000, 61_000]);
    assert_eq!(peek(361), [1, 10, 0, 0]);
    let far_off = client.decide(&format!(
        "RL.SLIDE k {{k}}previous 31622400 {MAX} 0 LIMIT 10"
    ));
    assert_eq!(far_off, [0, 0, MAX, MAX]);
}

#[test]
fn a_counter_expires_from_its_first_hit_and_regains_a_lost_expiry() {
    let server = Server::start();
    let mut client = server.client();
    for (hit, lifetime) in [
        ("RL.SLIDE k {k}previous 600 0 0", 1_200_000),
        ("RL.SLIDE k {k}previous 600 0 0 LIMIT 99", 1_200_000),
        ("RL.QUOTA k 600 LIMIT 99", 600_000),
    ] {
        client.run("DEL k");
        client.run(hit);
        assert!((lifetime - 60_000..=lifetime).contains(&client.int("PTTL k")));
        client.run("PEXPIRE k 300000");
        client.pipeline::<redis::Value>([hit; 10]);
        assert!((1..=300_000).contains(&client.int("PTTL k")), "{hit}");
        client.run("PERSIST k");
        client.run(hit);
        assert!(client.int("PTTL k") > lifetime - 60_000, "{hit}");
        assert_eq!(client.int("INCR k"), 13);
        assert_eq!(client.int("EXISTS {k}previous"), 0);
    }
}

#[test]
fn a_refund_neither_creates_a_counter_nor_moves_its_expiry() {
    let server = Server::start();
    let mut client = server.client();
    client.run("SET {k}previous 4");
    for command in ["RL.SLIDE k {k}previous 600 0 0", "RL.QUOTA k 600"] {
        client.run("DEL k");
        client.run(&format!("{command} LIMIT 20 REFUND"));
        assert_eq!(client.int("EXISTS k"), 0);
        client.run("SET k 10 PX 300000");
        client.run(&format!("{command} LIMIT 20 COST 99 REFUND"));
        assert_eq!(client.call::<[i64; 2]>("MGET k {k}previous"), [0, 4]);
        assert!((1..=300_000).contains(&client.int("PTTL k")));
    }
}

#[test]
fn a_full_quota_without_expiry_gets_one_on_a_denial_but_not_on_a_peek() {
    let server = Server::start();
    let mut client = server.client();
    client.run("MSET k 5 {k}other 1");
    let denied = [0, 0, 600_000, 600_000];
    assert_eq!(client.decide("RL.QUOTA k 600 LIMIT 5 PEEK"), denied);
    client.run("RL.QUOTA k 600 LIMIT 5 COST 0");
    assert_eq!(client.int("PTTL k"), -1);
    assert_eq!(client.decide("RL.QUOTA k 600 LIMIT 5"), denied);
    assert!(client.int("PTTL k") > 0);

    client.run("RL.ALL k QUOTA 600 LIMIT 5 AND {k}other QUOTA 600 LIMIT 5");
    assert!(client.int("PTTL {k}other") > 0);
    assert_eq!(client.int("GET {k}other"), 1);
}

#[test]
fn a_quota_s_waits_come_from_its_expiry() {
    let server = Server::start();
    let mut client = server.client();
    client.run("SET k 5 PX 300000");
    let before = client.int("PTTL k");
    let [allowed, _, wait, reset] = client.decide("RL.QUOTA k 86400 LIMIT 5");
    assert_eq!((allowed, reset), (0, wait));
    assert!((client.int("PTTL k")..=before).contains(&wait));
}

/// Among many calls a millisecond, some meet a key whose `PTTL` is 0.
#[test]
fn a_quota_or_ban_never_denies_with_a_wait_of_zero() {
    let server = Server::start();
    let mut client = server.client();
    let mut periods = 0;
    eventually("many periods have ended", || {
        for [allowed, _, wait, _] in client.pipeline::<[i64; 4]>(["RL.QUOTA q 0.002 LIMIT 1"; 999])
        {
            assert!(allowed == 1 || (1..=2).contains(&wait), "{wait}");
            periods += allowed;
        }
        let banning = ["RL.ALL f FIXED 0.001 LIMIT 1 BAN {f}ban 0.003"; 999];
        for (allowed, wait, _) in client.pipeline::<(i64, i64, redis::Value)>(banning) {
            assert!(allowed == 1 || (1..=3).contains(&wait), "{wait}");
        }
        periods > 50
    });
}
