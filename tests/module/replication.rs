//! Replicas need no module, and hold what the primary holds.

use crate::support::{
    Fields, ONE_OF_TWO, Original, Server, Traffic, assert_one_of_two_is_used, eventually, seconds,
};

#[test]
fn a_replica_without_the_module_is_identical_after_random_traffic() {
    let primary = Server::with("");
    let mut client = primary.client();
    let mut traffic = Traffic::lasting(1);
    traffic.send(&mut client, 1000);
    let replica = primary.replica();
    for _ in 0..4 {
        traffic.send(&mut client, 2500);
        primary.wait_for(&replica);
        Original::of(&primary).assert_same_in(&replica);
    }
}

#[test]
fn only_core_commands_are_replicated_also_from_transactions_and_scripts() {
    let primary = Server::with("");
    let replica = primary.replica();
    let mut client = primary.client();
    Traffic::lasting(2).send(&mut client, 3000);
    client.pipeline::<redis::Value>(["RL.HIT forgotten 1/hour", "RL.RESET forgotten"]);
    client.run("SET lost-its-expiry 1");
    client.run("RL.QUOTA lost-its-expiry 3600 LIMIT 1");
    primary.wait_for(&replica);

    let mut observer = replica.client();
    assert_eq!(observer.info_number("stats", "unexpected_error_replies"), 0);
    let stats: String = observer.call("INFO commandstats");
    let plumbing = "client config exec info multi ping publish replconf select";
    let mut commands: Vec<_> = (stats.lines())
        .filter_map(|line| line.strip_prefix("cmdstat_")?.split([':', '|']).next())
        .filter(|command| !plumbing.split(' ').any(|other| other == *command))
        .collect();
    commands.sort_unstable();
    assert_eq!(
        commands.join(" "),
        "decrby del incr incrby pexpireat set setrange"
    );
}

#[test]
fn keys_that_expire_under_traffic_leave_nothing_on_a_replica() {
    let primary = Server::with("");
    let replica = primary.replica();
    let mut client = primary.client();
    Traffic::fleeting(3).send(&mut client, 10_000);
    eventually("every key has expired", || client.int("DBSIZE") == 0);
    primary.wait_for(&replica);
    assert_eq!(replica.client().int("DBSIZE"), 0);
}

#[test]
fn a_list_on_a_replica_outlives_its_first_expiry() {
    let primary = Server::with("");
    let replica = primary.replica();
    let mut client = primary.client();
    // The longer window moves the expiry as a later hit would, with no race against the clock.
    client.pipeline::<redis::Value>(["MULTI", "RL.FIXED k 0.2", "RL.FIXED k 3600", "EXEC"]);
    let first_expiry = client.now() + 400;
    eventually("the first expiry is past", || client.now() > first_expiry);
    client.run("RL.FIXED k 3600");
    primary.wait_for(&replica);
    Original::of(&primary).assert_same_in(&replica);
}

#[test]
fn a_hit_replicates_few_bytes_however_long_the_list() {
    let primary = Server::with("");
    let _replica = primary.replica();
    let mut client = primary.client();
    // One hit a millisecond: the list grows for a window, then slides for another.
    for entries in [100, 30_000] {
        let before = client.info_number("replication", "master_repl_offset");
        let window = seconds(entries);
        let hit = |ms| format!("RL.FIXED k{entries} {window} NOW {}", seconds(ms));
        client.pipeline::<i64>((0..2 * entries).map(hit));
        let bytes = client.info_number("replication", "master_repl_offset") - before;
        let per_hit = bytes / (2 * entries);
        assert!(per_hit < 160, "{per_hit} bytes a hit at {entries} entries");
    }
}

#[test]
fn a_late_refund_replicates_few_bytes_however_many_hits_followed() {
    let primary = Server::start();
    let replica = primary.replica();
    let mut client = primary.client();
    let call = |ms, rest| format!("RL.FIXED k 30 LIMIT 1000000 NOW {} {rest}", seconds(ms));
    client.pipeline::<Fields>((0..20_000).map(|ms| call(ms, "COST 10")));
    let before = client.info_number("replication", "master_repl_offset");
    let both = |ms| [call(ms, "COST 10"), call(ms, "COST 4 REFUND AGE 20")];
    let replies = client.pipeline::<Fields>((20_000..35_000).flat_map(both));
    let bytes = client.info_number("replication", "master_repl_offset") - before;
    assert!(bytes / 15_000 < 2000, "{} bytes", bytes / 15_000);
    assert_eq!(replies[29_999][1], 1_000_000 - 20_000 * 10 - 10_000 * 6);
    primary.wait_for(&replica);
    Original::of(&primary).assert_same_in(&replica);
}

#[test]
fn a_write_lands_in_the_callers_database() {
    let primary = Server::with("");
    let replica = primary.replica();
    let mut client = primary.client();
    client.run("SELECT 3");
    client.run("RL.QUOTA k 3600 LIMIT 9 COST 4");
    primary.wait_for(&replica);
    assert_eq!(replica.cli("-n 3 GET k"), "4");
    assert_eq!(replica.cli("DBSIZE"), "0");
}

#[test]
fn counters_that_share_one_object_in_the_server_change_apart() {
    let primary = Server::with("");
    let replica = primary.replica();
    let mut client = primary.client();
    client.run("SET a 5 EX 3600");
    client.run("SET b 5 EX 3600");
    client.run("RL.QUOTA a 3600 LIMIT 9");
    assert_eq!(client.call::<[i64; 2]>("MGET a b"), [6, 5]);
    primary.wait_for(&replica);
    Original::of(&primary).assert_same_in(&replica);
}

#[test]
fn a_replica_refuses_hits_until_a_failover_and_then_has_the_counts() {
    let mut primary = Server::with("");
    let replica = Server::with(&format!("replicaof 127.0.0.1 {}", primary.port));
    let mut standby = replica.client();
    eventually("the replica has synchronised", || {
        standby.info("replication", "master_link_status") == "up"
    });
    primary.wait_for(&replica);
    for call in ONE_OF_TWO {
        primary.client().run(call);
        assert!(standby.error(call).starts_with("READONLY"), "{call}");
    }
    primary.wait_for(&replica);
    Original::of(&primary).assert_same_in(&replica);

    primary.kill();
    standby.run("REPLICAOF NO ONE");
    assert_one_of_two_is_used(&mut standby);
}
