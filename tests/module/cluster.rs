//! Slot checks, and counts that move with their slot.

use redis::Value;

use crate::support::{Client, Original, Server, Traffic, eventually};

const CLUSTER: &str = "cluster-enabled yes";

fn node_with_every_slot() -> Server {
    let node = Server::with(CLUSTER);
    let mut client = node.client();
    let slots: Vec<u16> = (0..16384).collect();
    client.send::<()>(redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots));
    eventually("the cluster is up", || is_up(&mut client));
    node
}

fn is_up(node: &mut Client) -> bool {
    (node.call::<String>("CLUSTER INFO")).contains("cluster_state:ok")
}

#[test]
fn every_key_of_a_command_must_be_in_one_slot() {
    let node = node_with_every_slot();
    let mut client = node.client();
    for call in [
        "RL.SLIDE {a}1 {a}2 3600 1 3600",
        "RL.SLIDE {a}1 {a}2 3600 1 3600 LIMIT 5",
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
    let (target, source) = (Server::with(CLUSTER), node_with_every_slot());
    let (mut from, mut to) = (source.client(), target.client());
    from.run(&format!("CLUSTER MEET 127.0.0.1 {}", target.port));
    let [from_id, to_id]: [String; 2] = [&mut from, &mut to].map(|node| node.call("CLUSTER MYID"));
    eventually("the nodes know each other", || {
        is_up(&mut to) && from.call::<String>("CLUSTER NODES").contains(&to_id)
    });
    let slot = from.int("CLUSTER KEYSLOT {t}");
    let mut traffic = Traffic::lasting(1);
    (0..1000).for_each(|_| from.send::<()>(redis::Cmd::new().arg(traffic.call())));
    let original = Original::of(&source);

    let is_valkey = from
        .call::<String>("INFO server")
        .contains("valkey_version");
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
