//! `RL.FIXED`: its expiry, its size, and long lists.

use std::ops::Range;

use crate::support::{Client, Server, seconds};

/// One bare hit at each time. Returns the counts.
fn hits(client: &mut Client, window: i64, times: impl Iterator<Item = i64>) -> Vec<i64> {
    client.pipeline(times.map(|time| format!("RL.FIXED k {window} NOW {}", seconds(time))))
}

#[test]
fn a_list_lasts_from_one_to_two_windows_past_each_write() {
    let server = Server::start();
    let mut client = server.client();
    client.run("RL.FIXED k 600");
    for change in ["PEXPIRE k 500000", "PERSIST k", "EXPIRE k 9999"] {
        client.run(change);
        client.run("RL.FIXED k 600");
        assert!((600_000..=1_200_000).contains(&client.int("PTTL k")));
    }
    assert_eq!(client.int("RL.FIXED k 600"), 5);
}

#[test]
fn a_clock_that_steps_back_gives_no_credit() {
    let server = Server::start();
    let mut client = server.client();
    client.run("RL.FIXED k 600 NOW 1000 LIMIT 2");
    let stepped_back = "RL.FIXED k 600 NOW 900 LIMIT 2";
    assert_eq!(client.decide(stepped_back), [1, 0, 0, 700_000]);
    assert_eq!(client.decide(stepped_back), [0, 0, 700_000, 700_000]);
    assert_eq!(client.int("RL.FIXED k 600 NOW 1599.999"), 3);
}

#[test]
fn a_client_that_keeps_retrying_is_admitted_when_first_told() {
    let server = Server::start();
    let mut client = server.client();
    client.run("RL.FIXED k 600 NOW 0 LIMIT 1");
    for now in 1..600 {
        let reply = client.decide(&format!("RL.FIXED k 600 NOW {now} LIMIT 1"));
        assert_eq!(reply[2], (600 - now) * 1000);
    }
    assert_eq!(client.decide("RL.FIXED k 600 NOW 600 LIMIT 1")[0], 1);
}

#[test]
fn a_late_refund_leaves_newer_hits_alone() {
    let server = Server::start();
    let mut client = server.client();
    client.run("RL.FIXED k 600 NOW 0 LIMIT 10 COST 4");
    client.run("RL.FIXED k 600 NOW 100 LIMIT 10 COST 3");
    let mut refund = |age| {
        client.decide(&format!(
            "RL.FIXED k 600 NOW 200 LIMIT 10 COST 9 REFUND AGE {age}"
        ))
    };
    assert_eq!(refund("200.001"), [1, 3, 0, 500_000]);
    assert_eq!(refund("200"), [1, 7, 0, 500_000]);
    assert_eq!(refund("0"), [1, 10, 0, 0]);
}

#[test]
fn a_hit_takes_under_five_bytes_whatever_its_neighbours_cost() {
    let server = Server::start();
    let mut client = server.client();
    client.run("RL.FIXED k 600 NOW 0 LIMIT 9e15 COST 9e14");
    let counts = hits(&mut client, 600, (1..30_000).map(|hit| hit * 60));
    assert_eq!(counts.last(), Some(&10_000));
    assert!(client.int("STRLEN k") < 45_000);
}

#[test]
fn a_long_list_is_exact_and_can_expire_at_once() {
    let server = Server::start();
    let mut client = server.client();
    let counts = hits(&mut client, 600, 0..70_000);
    assert!(counts.into_iter().eq(1..=70_000));

    let mut wait = |limit| client.decide(&format!("RL.FIXED k 600 NOW 70 LIMIT {limit}"))[2];
    assert_eq!(wait(70_000), 530_000);
    assert_eq!(wait(4466), 530_000 + 65_534);
    assert_eq!(client.int("RL.FIXED k 600 NOW 670"), 1);
    assert!(client.int("STRLEN k") < 100);
}

#[test]
fn past_the_exact_size_hits_are_forgotten_a_little_late_and_never_early() {
    const WINDOW: i64 = 300_000;
    const LATEST: i64 = WINDOW / 65_536 + 1;
    let server = Server::start();
    let mut client = server.client();
    let times: Range<i64> = 0..WINDOW + 100_000;
    let counts = hits(&mut client, WINDOW / 1000, times.clone());
    for (time, &count) in times.zip(&counts) {
        let exact = (time + 1).min(WINDOW);
        assert!((exact..=exact + LATEST).contains(&count), "{time}: {count}");
    }
    assert!(counts.iter().any(|&count| count > WINDOW));
    assert!(client.int("STRLEN k") < 1 << 20);
}

#[test]
fn the_widest_and_longest_list_stays_under_4_mib() {
    const STEP: i64 = 31_622_400_000 / 65_536 + 1;
    let server = Server::start();
    let mut client = server.client();
    let times = (0..65_536).chain((1..65_536).map(|step| step * STEP));
    let replies: Vec<[i64; 4]> = client.pipeline(times.map(|time| {
        let now = seconds(time);
        format!("RL.FIXED k 31622400 NOW {now} LIMIT 9e15 COST 6e10")
    }));
    let remaining = 9_000_000_000_000_000 - 131_071 * 60_000_000_000;
    assert_eq!(replies.last(), Some(&[1, remaining, 0, 31_622_400_000]));
    assert!((1 << 20..4 << 20).contains(&client.int("STRLEN k")));
}
