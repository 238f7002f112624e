//! Large policy values: what a hit replicates, and the limits on a key and on the server's memory.

use redis::Value;

use crate::support::{Client, Decision, Original, Server, Usage, receipt, seconds};

fn replicated(client: &mut Client, work: impl FnOnce(&mut Client)) -> i64 {
    let before = client.info_number("replication", "master_repl_offset");
    work(client);
    client.info_number("replication", "master_repl_offset") - before
}

#[test]
fn a_small_rule_replicates_about_as_much_beside_a_long_log_as_alone() {
    let primary = Server::with("");
    let replica = primary.replica();
    let mut client = primary.client();
    let long = |ms| format!("RL.HIT beside 100000/day NOW {}", seconds(ms));
    client.pipeline::<Decision>((0..60_000).map(long));
    let mut now: i64 = 60_000;
    for rule in [
        "10/second",
        "10/second slide",
        "10/second bucket",
        "10/second quota",
        "10 concurrent lease 1s",
    ] {
        // With the longer pause, the rule has ended before each hit.
        for pause in [110, 2500] {
            let [alone, beside] = ["alone_", "beside"].map(|key| {
                let hit =
                    |hit: i64| format!("RL.HIT {key} '{rule}' NOW {}", seconds(now + hit * pause));
                replicated(&mut client, |it| {
                    drop(it.pipeline::<Decision>((0..500).map(hit)))
                })
            });
            assert!(2 * beside <= 3 * alone, "{rule}: {beside} against {alone}");
            now += 500 * pause + 5000;
        }
    }
    primary.wait_for(&replica);
    Original::of(&primary).assert_same_in(&replica);
}

#[test]
fn a_settlement_after_20_000_more_hits_replicates_under_2_kb() {
    let primary = Server::with("");
    let replica = primary.replica();
    let mut client = primary.client();
    let call = |ms, rest: &str| {
        format!(
            "RL.HIT k '1000000/30s; 9000000/day quota' NOW {} {rest}",
            seconds(ms)
        )
    };
    let (mut receipts, mut bytes) = (Vec::new(), 0);
    for second in 0..45 {
        let (from, to) = (1000 * second, 1000 * (second + 1));
        let replies = client.pipeline::<Value>((from..to).map(|ms| call(ms, "COST 10 EACH")));
        receipts.push(replies.iter().flat_map(receipt).collect::<Vec<_>>());
        if second >= 20 {
            let due = receipts.remove(0);
            let calls = due
                .iter()
                .map(|it| call(to - 1, &format!("COST 6 SETTLE {it}")));
            bytes += replicated(&mut client, |it| drop(it.pipeline::<Decision>(calls)));
        }
    }
    assert!(bytes / 25_000 < 2000, "{} bytes", bytes / 25_000);
    let [_, remaining, ..]: Decision = client.call(&call(44_999, "PEEK"));
    assert_eq!(remaining, 1_000_000 - 20_000 * 10 - 10_000 * 6);
    primary.wait_for(&replica);
    Original::of(&primary).assert_same_in(&replica);
}

#[test]
fn the_first_late_settlement_of_32_long_logs_replicates_under_1_kb_for_each() {
    let primary = Server::with("");
    let replica = primary.replica();
    let mut client = primary.client();
    let rules: Vec<_> = (0..32).map(|at| format!("r{at}=9000000/day")).collect();
    let call = |ms, rest: &str| format!("RL.HIT k {} NOW {} {rest}", rules.join(";"), seconds(ms));
    let receipt = receipt(&client.call(&call(0, "COST 1000 EACH"))).unwrap();
    client.pipeline::<Decision>((1..2000).map(|ms| call(ms, "COST 1000")));
    let bytes = replicated(&mut client, |client| {
        let [_, remaining, ..]: Decision =
            client.call(&call(2000, &format!("COST 1 SETTLE {receipt}")));
        assert_eq!(remaining, 9_000_000 - 1999 * 1000 - 1);
    });
    assert!(bytes < 32 * 1024, "{bytes}");
    primary.wait_for(&replica);
    Original::of(&primary).assert_same_in(&replica);
}

#[test]
fn a_key_stops_growing_below_16_mib_and_denies_until_a_rule_ends() {
    const WINDOW: i64 = 366 * 86_400_000;
    let server = Server::with("appendonly no");
    let mut client = server.client();
    // Long windows and large costs make the widest entries.
    let rules: Vec<_> = (0..32)
        .map(|at| format!("r{at}=9007199254740991/366d"))
        .collect();
    let hit = |ms| {
        format!(
            "RL.HIT k {} COST 100000000000 NOW {}",
            rules.join(";"),
            seconds(ms)
        )
    };
    let (mut now, mut allowed) = (0, 0);
    let denial = loop {
        let replies = client.pipeline::<Decision>((now..now + 1000).map(hit));
        allowed += replies.iter().map(|reply| reply[0]).sum::<i64>();
        now += 1000;
        assert!(client.int("STRLEN k") < 16 << 20);
        if replies[999][0] == 0 {
            break replies[999];
        }
    };
    assert!(client.int("STRLEN k") > 14 << 20);
    assert_eq!(denial[1], 0);

    // The wait that it gave holds, and no hit has been lost.
    let (_, usage): Usage = client.call(&format!("RL.USAGE k NOW {}", seconds(now)));
    assert!(usage.len() == 32 && usage.iter().all(|rule| rule.2 == allowed * 100_000_000_000));
    assert!((1..=WINDOW).contains(&denial[2]), "{denial:?}");
    assert_eq!(client.call::<Decision>(&hit(now - 1 + denial[2]))[0], 1);
}

#[test]
fn a_flood_of_different_policies_takes_bounded_memory() {
    let server = Server::with("appendonly no");
    let mut client = server.client();
    let before = client.info_number("memory", "used_memory");
    let scope = "s".repeat(200);
    client.pipeline::<Decision>((0..30_000).map(|at| format!("RL.HIT k '{at}/s on {scope}' PEEK")));
    assert!(client.info_number("memory", "used_memory") - before < 3 << 20);
}
