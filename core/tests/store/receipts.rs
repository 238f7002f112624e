//! What a receipt can and cannot give back.

use crate::support::{DAY, Store};

const EVERY_KIND: &str = "9/day; 9/day slide; 9/day bucket; 9/day quota; 9 concurrent";

#[test]
fn a_receipt_with_any_one_character_changed_or_cut_short_is_refused() {
    let mut store = Store::new();
    let (receipt, _) = store.each(EVERY_KIND, "COST 3");
    assert!(receipt.len() < 120 && receipt.bytes().all(|byte| byte.is_ascii_graphic()));
    let before = store.stored("k");
    for at in 0..receipt.len() {
        let other = if &receipt[at..=at] == "A" { "B" } else { "A" };
        let changed = [&receipt[..at], other, &receipt[at + 1..]].concat();
        for text in [&changed, &receipt[..at]] {
            let error = store.error(&format!("RL.HIT k '{EVERY_KIND}' COST 0 SETTLE '{text}'"));
            assert!(error.starts_with("ERR the receipt is malformed"), "{error}");
        }
    }
    assert_eq!(store.stored("k"), before);
}

#[test]
fn a_receipt_gives_nothing_back_to_a_later_hit_in_the_same_millisecond() {
    for forget in [
        "RL.RESET k".to_owned(),
        format!("RL.RESET k '{EVERY_KIND}'"),
    ] {
        let mut store = Store::new();
        let (receipt, _) = store.each(EVERY_KIND, "");
        store.call(&forget);
        let (_, rows) = store.each(EVERY_KIND, "");
        for mode in ["COST 0 SETTLE", "RELEASE"] {
            assert_eq!(store.each(EVERY_KIND, &format!("{mode} {receipt}")).1, rows);
        }
        assert_eq!(store.hit(EVERY_KIND, &format!("RENEW {receipt}"))[0], 0);
    }
}

#[test]
fn the_receipt_of_a_denial_does_nothing() {
    let mut store = Store::new();
    let (_, rows) = store.each(EVERY_KIND, "");
    let before = store.stored("k");
    for mode in ["COST 0 SETTLE", "COST 5 SETTLE", "RENEW", "RELEASE"] {
        assert_eq!(
            store.each(EVERY_KIND, &format!("{mode} -")),
            ("-".into(), rows.clone())
        );
    }
    assert_eq!(store.stored("k"), before);
}

/// Hits that are close enough to share an entry in a long list do not share one in a short list.
#[test]
fn a_hit_that_has_left_a_log_gives_nothing_back_from_its_neighbour() {
    let (mut store, policy) = (Store::new(), "1000000/day");
    let (receipt, _) = store.each(policy, "COST 5");
    store.now += 2;
    store.hit(policy, "COST 5");
    store.now += DAY - 2;
    // So large a cost has the list written anew, without the first hit.
    let remaining = store.hit(policy, "COST 900000")[1];
    assert_eq!(
        store.hit(policy, &format!("COST 0 SETTLE {receipt}"))[1],
        remaining
    );
}

#[test]
fn the_largest_call_has_a_receipt_that_can_be_read() {
    let rules: Vec<_> = (0..32)
        .map(|at| format!("r{at}=9007199254740991/366d bucket"))
        .collect();
    let (mut store, policy) = (Store::new(), rules.join(";"));
    let (_, rows) = store.each(&policy, "COST 4503599627370495");
    let (receipt, _) = store.each(&policy, "COST 4503599627370496");
    assert_eq!(
        store.each(&policy, &format!("COST 0 SETTLE {receipt}")).1,
        rows
    );
}

/// Use drains oldest first, so the second hit is whole for as long as the first one lies under it.
#[test]
fn a_bucket_gives_back_only_what_has_not_drained_of_that_hit() {
    let policy = "10/10s bucket";
    for (refunds_first, remaining) in [(false, 7), (true, 8)] {
        let mut store = Store::new();
        let [first, second, _] =
            [4, 4, 2].map(|cost| store.each(policy, &format!("COST {cost}")).0);
        if refunds_first {
            store.hit(policy, &format!("COST 0 SETTLE {first}"));
        }
        store.now += 3000;
        assert_eq!(
            store.hit(policy, &format!("COST 0 SETTLE {second}"))[1],
            remaining
        );
    }
}
