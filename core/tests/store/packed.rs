//! `PACKED`.

use rl_core::Wait;
use rl_core::memory::Reply;
use rl_core::packed::Packed;

use crate::support::{HOUR, MINUTE, Store};

fn packed(store: &mut Store, policy: &str, words: &str) -> Vec<u8> {
    match store.call(&format!("RL.HIT k '{policy}' PACKED {words}")) {
        Reply::Bytes(bytes) => bytes,
        reply => panic!("not a string: {reply:?}"),
    }
}

/// Each rule's ban and its key's.
fn bans(store: &mut Store, policy: &str, words: &str) -> Vec<[i64; 2]> {
    let bytes = packed(store, policy, words);
    let decisions = Packed::read(&bytes).unwrap().decisions();
    (decisions.map(|it| [it.ban_ms as i64, it.key_ban_ms as i64])).collect()
}

#[test]
fn the_bytes_are_as_the_manual_lays_them_out() {
    let mut store = Store::at(7000);
    let bytes = packed(&mut store, "5/minute; 0/s shadow", "PEEK");
    let numbers = |all: &[i64]| Vec::from_iter(all.iter().flat_map(|it| it.to_le_bytes()));
    let expected = [
        vec![1, 2],
        numbers(&[7000, 0]),
        vec![1],
        numbers(&[5, 0, 0, 5, 0, 0]),
        vec![2],
        numbers(&[0, -1, 0, 0, 0, 0]),
    ];
    assert_eq!(bytes, expected.concat());
    let reply = Packed::read(&bytes).unwrap();
    assert!(reply.allowed() && reply.receipt.is_none());
    assert_eq!(reply.decisions().last().unwrap().retry_after, Wait::NEVER);

    assert!((0..bytes.len()).all(|len| Packed::read(&bytes[..len]).is_none()));
    assert_eq!(Packed::read(&[&[2], &bytes[1..]].concat()), None);
}

#[test]
fn it_has_the_time_the_delay_and_a_receipt_that_settles() {
    let (mut store, policy) = (Store::new(), "1/minute");
    store.hit(policy, "NOW 100");
    let bytes = packed(&mut store, policy, "WAIT 90 NOW 110");
    let reply = Packed::read(&bytes).unwrap();
    assert_eq!((reply.now_ms, reply.delay_ms), (110_000, 50_000));
    assert!(reply.decisions().all(|decision| decision.is_booked));
    let settle = format!("COST 0 NOW 161 SETTLE {}", reply.receipt.unwrap());
    assert_eq!(store.hit(policy, &settle)[1], 1);
}

#[test]
fn a_ban_can_be_told_from_a_plain_denial() {
    let (mut store, policy) = (Store::new(), "1/day ban 1h; 1/week; 1/s shadow");
    assert_eq!(bans(&mut store, policy, ""), [[0, 0]; 3]);
    assert_eq!(bans(&mut store, policy, "PEEK"), [[0, 0]; 3]);
    assert_eq!(bans(&mut store, policy, ""), [[HOUR, 0], [0, 0], [0, 0]]);
    store.call("RL.BAN k 60");
    for mode in ["", "PEEK", "FORCE", "WAIT 5", "COST 0 SETTLE -"] {
        let expected = [[HOUR, MINUTE], [MINUTE, MINUTE], [0, MINUTE]];
        assert_eq!(bans(&mut store, policy, mode), expected, "{mode}");
    }
}

#[test]
fn it_has_the_same_facts_as_each_in_every_mode() {
    let policy = "2/minute ban 5s; 3/minute bucket; 1/day quota shadow; 3 concurrent";
    let (mut store, mut twin) = (Store::new(), Store::new());
    for words in [
        "",
        "PEEK",
        "COST 2 WAIT 90",
        "",
        "FORCE",
        "COST 9",
        "RELEASE -",
    ] {
        let bytes = packed(&mut store, policy, words);
        let (reply, (receipt, rows)) = (Packed::read(&bytes).unwrap(), twin.each(policy, words));
        let fields = reply.decisions().map(|it| {
            let [retry_after, reset_after] = [it.retry_after, it.reset_after].map(Wait::reply);
            [
                it.allowed.into(),
                it.remaining as i64,
                retry_after,
                reset_after,
                it.limit as i64,
            ]
        });
        assert_eq!(Vec::from_iter(fields), rows, "{words}");
        assert_eq!(reply.receipt.is_some(), receipt != "-");
    }
}
