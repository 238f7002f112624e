//! Slot checks, and counts that move with their slot.

use redis::Value;

use crate::support::{Client, Original, Server, Traffic, eventually, receipt};

fn node_with_every_slot() -> Server {
    let node = Server::node().with_every_slot();
    node.wait_until_up();
    node
}

/// A node with every slot, and one with none.
fn source_and_target() -> (Server, Server) {
    let (target, source) = (Server::node(), node_with_every_slot());
    source.meet(&target);
    target.wait_until_up();
    (source, target)
}

#[test]
fn every_key_of_a_command_must_be_in_one_slot() {
    let node = node_with_every_slot();
    let mut client = node.client();
    for call in [
        "RL.SLIDE {a}1 {a}2 3600 1 3600",
        "RL.SLIDE {a}1 {a}2 3600 1 3600 LIMIT 5",
        "RL.MHIT {a}1 5/hour {a}2 5/hour {a}3 5/hour ''",
        "RL.ALL {a}1 SLIDE {a}2 3600 1 3600 LIMIT 5 BAN {a}3 60 AND {a}4 FIXED 3600 LIMIT 5 \
            AND {a}5 BUCKET 3600 BAN {a}6 60 LIMIT 5 AND {a}7 QUOTA 3600 LIMIT 5",
    ] {
        for (at, _) in call.match_indices("{a}") {
            let stray = format!("{}{{b}}{}", &call[..at], &call[at + 3..]);
            assert!(client.error(&stray).starts_with("CROSSSLOT"), "{stray}");
        }
        assert_eq!(client.int("DBSIZE"), 0);
        client.run(call);
        client.run("FLUSHALL");
    }
    // A call that ends before its keys do is still routed, and then refused.
    for call in ["RL.ALL {a}1 SLIDE", "RL.ALL {a}1 QUOTA 1 LIMIT 1 BAN"] {
        assert!(client.error(call).starts_with("ERR"), "{call}");
    }
}

#[test]
fn counts_move_with_their_slot() {
    const HIT: &str = "RL.ALL {t}f FIXED 3600 LIMIT 100000000 AND {t}q QUOTA 3600 LIMIT 100000000";
    let (source, target) = source_and_target();
    let (mut from, mut to) = (source.client(), target.client());
    let (from_id, to_id) = (source.node_id(), target.node_id());
    let slot = from.int("CLUSTER KEYSLOT {t}");
    let mut traffic = Traffic::lasting(1);
    (0..1000).for_each(|_| from.send::<()>(redis::Cmd::new().arg(traffic.call())));
    let original = Original::of(&source);

    let is_valkey = source.is_valkey();
    if is_valkey {
        let range = format!("SLOTSRANGE {slot} {slot}");
        from.run(&format!("CLUSTER MIGRATESLOTS {range} NODE {to_id}"));
    } else if source.is_at_least(8, 4) {
        to.run(&format!("CLUSTER MIGRATION IMPORT {slot} {slot}"));
    }
    let mut hits = 0;
    if is_valkey || source.is_at_least(8, 4) {
        // An atomic migration streams the hits that arrive meanwhile.
        eventually("the slot has moved", || match from.try_call::<Value>(HIT) {
            Ok(_) => {
                hits += 1;
                false
            }
            Err(error) => error.code() == Some("MOVED"),
        });
    } else {
        to.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"));
        from.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"));
        let keys: Vec<Vec<u8>> = from.call("KEYS *");
        let mut migrate = Client::command(&format!("MIGRATE 127.0.0.1 {}", target.port));
        from.send::<()>(migrate.arg(("", 0, 60_000, "KEYS", keys)));
        for node in [&mut to, &mut from] {
            node.run(&format!("CLUSTER SETSLOT {slot} NODE {to_id}"));
        }
    }

    eventually("the target serves the slot", || {
        to.try_call::<Value>("EXISTS {t}").is_ok()
    });
    let (.., rules) = to.decide_all(&format!("{HIT} PEEK"));
    assert_eq!([rules[0][1], rules[1][1]], [100_000_000 - hits; 2]);
    assert!(from.error(HIT).starts_with("MOVED"));
    to.run("DEL {t}f {t}q");
    // `MIGRATE` sends the time that is left, so each expiry moves by the time in transit.
    original.with_slack(60_000).assert_same_in(&target);
}

#[test]
fn a_receipt_holds_after_its_keys_have_moved_one_by_one() {
    const HIT: &str = "RL.MHIT {t}a 9/hour {t}b '9 concurrent lease 1h'";
    let (source, target) = source_and_target();
    let (mut from, mut to) = (source.client(), target.client());
    let slot = from.int("CLUSTER KEYSLOT {t}");
    let receipt = receipt(&from.call(&format!("{HIT} 'COST 5 EACH'"))).unwrap();
    to.run(&format!(
        "CLUSTER SETSLOT {slot} IMPORTING {}",
        source.node_id()
    ));
    from.run(&format!(
        "CLUSTER SETSLOT {slot} MIGRATING {}",
        target.node_id()
    ));

    let migrate = |key| format!("MIGRATE 127.0.0.1 {} {key} 0 60000", target.port);
    let settle = format!("{HIT} 'COST 2 EACH SETTLE {receipt}'");
    from.run(&migrate("{t}b"));
    let error = from.error(&settle);
    assert!(error.starts_with("TRYAGAIN") || error.starts_with("ASK"));
    to.run("ASKING");
    assert!(to.error(&settle).starts_with("TRYAGAIN"));

    from.run(&migrate("{t}a"));
    for (call, remaining) in [
        (settle, [7, 8]),
        (format!("{HIT} 'EACH RELEASE {receipt}'"), [7, 9]),
    ] {
        to.run("ASKING");
        let (_, log, slots): (String, [i64; 5], [i64; 5]) = to.call(&call);
        assert_eq!([log[1], slots[1]], remaining);
    }
}

#[test]
fn a_call_whose_keys_a_migration_has_split_counts_nothing_on_either_node() {
    const HIT: &str = "RL.ALL {t}a QUOTA 3600 LIMIT 9 AND {t}b QUOTA 3600 LIMIT 9";
    const TURNED: &str = "RL.ALL {t}b QUOTA 3600 LIMIT 9 AND {t}a QUOTA 3600 LIMIT 9";
    let (source, target) = source_and_target();
    let (mut from, mut to) = (source.client(), target.client());
    let (from_id, to_id) = (source.node_id(), target.node_id());
    let slot = from.int("CLUSTER KEYSLOT {t}");
    to.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"));
    from.run(HIT);
    from.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"));
    from.run(HIT);

    let migrate = |key| format!("MIGRATE 127.0.0.1 {} {key} 0 60000", target.port);
    from.run(&migrate("{t}b"));
    for call in [HIT, TURNED] {
        let error = from.error(call);
        assert!(error.starts_with("TRYAGAIN") || error.starts_with("ASK"));
        to.run("ASKING");
        assert!(to.error(call).starts_with("TRYAGAIN"), "{call}");
    }
    assert_eq!([from.int("DBSIZE"), to.int("DBSIZE")], [1, 1]);

    from.run(&migrate("{t}a"));
    assert!(from.error(HIT).starts_with("ASK"));
    to.run("ASKING");
    let (.., rules) = to.decide_all(HIT);
    assert_eq!([rules[0][1], rules[1][1]], [6, 6]);
}

/// Valkey 9.1.0 then refuses all that scripts and modules ask of it.
#[test]
fn limiting_goes_on_after_a_script_has_named_keys_of_two_slots() {
    let node = node_with_every_slot();
    let mut client = node.client();
    client.error("EVAL redis.call('MGET','{a}','{b}') 0");
    let call = "RL.ALL {a}1 QUOTA 3600 LIMIT 1 AND {a}2 QUOTA 3600 LIMIT 1";
    assert_eq!([(); 2].map(|()| client.decide_all(call).0), [1, 0]);
    let stray = call.replace("{a}2", "{b}2");
    assert!(client.error(&stray).starts_with("CROSSSLOT"));
}
