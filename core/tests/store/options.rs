//! `COSTS`, `REFUND`, and the options of the commands for operators.

use crate::support::{DAY, HOUR, MINUTE, Store, items, numbers};

fn remaining(store: &mut Store, policy: &str, words: &str) -> Vec<i64> {
    let (_, rows) = store.each(policy, words);
    rows.iter().map(|row| row[1]).collect()
}

#[test]
fn costs_go_to_the_rules_by_position() {
    let (mut store, policy) = (Store::new(), "9/day; 9/week cost 3; 9 concurrent; 9/hour");
    let (receipt, _) = store.each(policy, "COSTS 2;-;7;4");
    let settle = format!("COSTS 0;-;-;5 SETTLE {receipt}");
    assert_eq!(remaining(&mut store, policy, &settle), [9, 6, 8, 4]);

    let before = store.stored("k");
    for (words, cause) in [
        ("COSTS 1;1;1", "for each rule"),
        ("COSTS 1;1;1;1;", "for each rule"),
        ("COSTS 1;;1;1", "COSTS must be a whole number"),
        ("COSTS 1;1;1;1 COST 1", "not both"),
        ("COSTS 1;1;1;1 COSTS 1;1;1;1", "twice"),
        ("EACH PACKED", "only one of EACH and PACKED"),
        ("REFUND", "only quotas"),
    ] {
        let error = store.error(&format!("RL.HIT k '{policy}' {words}"));
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(store.stored("k"), before);
}

#[test]
fn a_quota_takes_a_refund_without_a_receipt_down_to_nothing() {
    let (mut store, policy) = (Store::new(), "9/day quota; 7/hour quota");
    assert_eq!(remaining(&mut store, policy, "COST 5 REFUND"), [9, 7]);
    assert_eq!(store.stored("k"), None);
    store.hit(policy, "COST 6");
    assert_eq!(remaining(&mut store, policy, "COST 2 REFUND"), [5, 3]);
    assert_eq!(remaining(&mut store, policy, "COST 50 REFUND"), [9, 7]);
    assert_eq!(remaining(&mut store, policy, ""), [8, 6]);
}

#[test]
fn a_ban_with_gt_never_replaces_a_longer_one() {
    let mut store = Store::new();
    for (words, left) in [
        ("60 GT", MINUTE),
        ("3600 gt", HOUR),
        ("60 GT", HOUR),
        ("0 GT", HOUR),
        ("60", MINUTE),
    ] {
        store.call(&format!("RL.BAN k {words}"));
        assert_eq!(store.usage("k").0, left, "{words}");
    }
}

#[test]
fn full_usage_has_the_rule_s_own_limit_beside_an_override() {
    let mut store = Store::new();
    store.hit("100/day limit 500", "");
    store.call("RL.OVERRIDE k 100/day 200 60");
    let reply = store.call("RL.USAGE k FULL");
    let row = items(&items(&items(&reply)[1])[0]);
    assert_eq!(numbers(&row[1..]), [200, 1, DAY, 0, MINUTE, 500]);
}

#[test]
fn a_ban_doubles_while_the_next_one_begins_within_the_longer_time() {
    let (mut store, policy) = (Store::new(), "0/s ban 1m to 5m");
    let mut ban_after = |pause| {
        store.now += pause;
        store.hit(policy, "");
        let ban = store.usage("k").1[0].1[3];
        store.now += ban;
        ban / MINUTE
    };
    let pauses = [0, 0, 5 * MINUTE - 1, 0, 0, 5 * MINUTE, 0];
    assert_eq!(pauses.map(&mut ban_after), [1, 2, 4, 5, 5, 1, 2]);
    store.call("RL.RESET k");
    store.hit(policy, "");
    assert_eq!(store.usage("k").1[0].1[3], MINUTE);
}

#[test]
fn an_override_for_ever_keeps_its_key_from_expiring_until_it_is_removed() {
    let mut store = Store::new();
    store.hit("9/day; 5/minute", "");
    store.call("RL.OVERRIDE k 5/minute 0 forever");
    for call in [
        "RL.HIT k 9/day",
        "RL.BAN k 0",
        "RL.RESET k",
        "RL.HIT k 9/day",
    ] {
        store.now += 400 * DAY;
        store.call(call);
        assert_eq!(store.memory.get(b"k").unwrap().1, u64::MAX, "{call}");
        assert_eq!(store.hit("5/minute", "WAIT 60"), [0, 0, -1, 0, 0]);
        assert_eq!(store.usage("k").1[0].1[4], -1);
    }
    store.call("RL.OVERRIDE k 5/minute 0 0");
    assert!(store.stored("k").unwrap().1 <= store.now + 2 * DAY);
}

#[test]
fn an_override_of_a_shadow_holds_once_the_rule_is_enforced() {
    let mut store = Store::new();
    let limits =
        |store: &mut Store| ["a=5/day shadow", "a=5/day"].map(|rule| store.hit(rule, "PEEK")[4]);
    for (rule, words, expected) in [
        ("a=5/day shadow", "7 60", [7, 7]),
        ("a=5/day shadow", "8 FOREVER", [8, 8]),
        ("a=5/day", "0 0", [5, 5]),
        ("a=5/day", "9 60", [5, 9]),
        ("a=5/day shadow", "7 60", [7, 9]),
        ("a=5/day", "0 0", [7, 5]),
        ("a=5/day shadow", "6 60", [6, 6]),
        ("a=5/day shadow", "0 0", [5, 5]),
    ] {
        store.call(&format!("RL.OVERRIDE k '{rule}' {words}"));
        assert_eq!(limits(&mut store), expected, "{rule} {words}");
    }
}

#[test]
fn an_override_of_a_shadow_leaves_the_rule_that_is_enforced_beside_it() {
    let (mut store, policy) = (Store::new(), "a=100/day; a=50/day shadow");
    store.hit(policy, "");
    store.call("RL.OVERRIDE k 'a=50/day shadow' 1 60");
    let (_, rows) = store.each(policy, "");
    assert_eq!([rows[0][0], rows[0][4], rows[1][4]], [1, 100, 1]);
}

#[test]
fn a_copied_override_still_follows_its_shadow_once_the_rule_is_in_use() {
    let mut store = Store::new();
    store.call("RL.OVERRIDE k 'a=5/day shadow' 7 60");
    assert_eq!(store.hit("a=5/day", "")[4], 7);
    store.call("RL.OVERRIDE k 'a=5/day shadow' 0 0");
    assert_eq!(store.hit("a=5/day", "")[4], 5);
}
