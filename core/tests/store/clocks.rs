//! Clocks that are wrong, and how long a key lasts.

use crate::support::{DAY, HOUR, MINUTE, SECOND, Store, seconds};

const RULES: [(&str, i64); 5] = [
    ("1/hour", HOUR),
    ("1/hour slide", HOUR),
    ("1/hour bucket", HOUR),
    ("1/hour quota", HOUR),
    ("1 concurrent", 0),
];

#[test]
fn a_clock_that_steps_back_frees_nothing_until_it_is_far_behind() {
    for (rule, window) in RULES {
        let mut store = Store::new();
        let first = store.hit(rule, "");
        let behind = MINUTE + window;
        store.now -= behind;
        let [allowed, _, _, reset_after, _] = store.hit(rule, "");
        assert_eq!((allowed, reset_after), (0, first[3] + behind), "{rule}");
        store.now -= 1;
        assert_eq!(store.hit(rule, "")[..2], [1, 0], "{rule}");
        assert_eq!(store.hit(rule, "")[0], 0, "{rule}");
    }
}

#[test]
fn one_bad_reading_leaves_no_booking_ban_or_slot() {
    for (rule, _) in RULES {
        let (mut store, banning) = (Store::new(), format!("{rule} ban 1d"));
        let expected = Store::new().hit(rule, "");
        for (policy, mode) in [(rule, "WAIT 9000"), (&banning, "")] {
            store.call("RL.RESET k");
            store.now += DAY;
            store.hit(policy, mode);
            store.hit(policy, mode);
            store.now -= DAY;
            assert_eq!(store.usage("k"), (0, vec![]));
            assert_eq!(store.hit(policy, ""), expected, "{policy} {mode}");
        }
    }
}

#[test]
fn a_long_queue_is_not_taken_for_a_bad_clock() {
    for algorithm in ["log", "slide", "bucket", "quota"] {
        let (mut store, rule) = (Store::new(), format!("1/second {algorithm}"));
        let sleeps: Vec<_> = (0..200).map(|_| store.hit(&rule, "WAIT 3600")[2]).collect();
        assert!(sleeps.is_sorted_by(|a, b| a + SECOND <= *b), "{rule}");
    }
}

#[test]
fn a_key_expires_by_the_store_s_clock_whatever_now_says() {
    for (rule, window) in RULES {
        for now in [0, 90_000 * DAY + 1] {
            let mut store = Store::new();
            let needed = store.hit(rule, &format!("NOW {}", seconds(now)))[3];
            let ttl = store.stored("k").unwrap().1 - store.now;
            assert!(
                (needed..=needed + needed.max(window)).contains(&ttl),
                "{rule}"
            );
        }
    }
}

/// Each key first needs a day or more, and then only the second of its other rule.
#[test]
fn a_key_s_expiry_comes_forward_when_its_longest_need_goes() {
    let assert_is_short = |store: &Store, cause: &str| {
        let ttl = store.stored("k").unwrap().1 - store.now;
        assert!((SECOND..=2 * SECOND).contains(&ttl), "{cause}: {ttl}");
    };
    for (start, end) in [
        ("RL.BAN k 86400", "RL.BAN k 0"),
        ("RL.OVERRIDE k 5/s 9 86400", "RL.OVERRIDE k 5/s 9 0"),
        ("RL.HIT k 5/day", "RL.RESET k 5/day"),
    ] {
        let mut store = Store::new();
        store.hit("5/s", "");
        store.call(start);
        store.call(end);
        assert_is_short(&store, end);
    }
    for (long, mode) in [
        ("1 concurrent lease 1d", "RELEASE"),
        ("1/day", "COST long=0 SETTLE"),
        ("1/day slide", "COST long=0 SETTLE"),
        ("1/day bucket", "COST long=0 SETTLE"),
        ("1/day quota", "COST long=0 SETTLE"),
    ] {
        let (mut store, policy) = (Store::new(), format!("5/s; long={long}"));
        let (receipt, _) = store.each(&policy, "");
        store.hit(&policy, &format!("{mode} {receipt}"));
        assert_is_short(&store, long);
    }
}
