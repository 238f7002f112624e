//! Many rules in one key: their limit, what is dropped, and how records of every size get along.

use fastrand::Rng;

use crate::support::{HOUR, MINUTE, SECOND, Store, receipt_and_rows, seeds};

/// Rules on the scopes of `routes`, 32 to a hit.
fn fill(store: &mut Store, rate: &str, routes: std::ops::Range<usize>) {
    let rules: Vec<_> = routes.map(|at| format!("{rate} on {at}")).collect();
    for policy in rules.chunks(32) {
        assert_eq!(store.hit(&policy.join(";"), "")[0], 1);
    }
}

/// 1,024 rules, of which one ends in a minute, one in two, and the others in an hour.
fn full_key() -> Store {
    let mut store = Store::new();
    fill(&mut store, "9/hour", 0..1022);
    store.hit("9/minute; 9/2m", "");
    assert_eq!(store.usage("k").1.len(), 1024);
    store
}

#[test]
fn a_hit_that_needs_a_1025th_rule_waits_until_enough_others_end() {
    let mut store = full_key();
    let before = store.stored("k");
    for mode in ["", "PEEK", "WAIT 600"] {
        assert_eq!(store.hit("5/s ban 1d", mode)[..3], [0, 0, MINUTE]);
        assert_eq!(
            store.hit("9/hour on 0; 5/s; 5 concurrent", mode)[..3],
            [0, 0, 2 * MINUTE]
        );
        assert_eq!(
            store.hit("5/s ban 1d", &format!("COST 6 {mode}"))[..3],
            [0, 0, -1]
        );
    }
    assert_eq!(store.hit("5/s", "COST 0")[0], 1);
    assert_eq!(store.stored("k"), before);
    assert_eq!(store.hit("9/hour on 0", "")[..2], [1, 7]);

    store.now += MINUTE - 1;
    assert_eq!(store.hit("5/s", "")[..3], [0, 0, 1]);
    store.now += 1;
    assert_eq!(store.hit("5/s", "")[..3], [1, 4, 0]);
    assert_eq!(store.usage("k").1.len(), 1024);
}

#[test]
fn a_full_key_denies_a_call_over_several_keys_as_a_whole() {
    let mut store = full_key();
    let (receipt, rows) = receipt_and_rows(&store.call("RL.MHIT other 5/s k 5/s EACH"));
    assert_eq!(
        (&receipt[..], &rows[0][..2], &rows[1][..2]),
        ("-", &[1, 5][..], &[0, 0][..])
    );
    assert_eq!(store.stored("other"), None);
}

#[test]
fn force_settle_and_shadows_pass_over_the_rules_that_do_not_fit() {
    let mut store = full_key();
    let remaining =
        |(_, rows): (String, Vec<[i64; 5]>)| (rows[0][1], rows[1][1], rows[0][0] + rows[1][0]);
    assert_eq!(
        remaining(store.each("9/hour on 0; 5/s", "FORCE")),
        (7, 5, 2)
    );
    assert_eq!(
        remaining(store.each("9/hour on 0; 5/s shadow", "")),
        (6, 5, 2)
    );
    let (receipt, _) = store.each("9/hour on 0; 5/s", "COST 0");
    let settled = store.each("9/hour on 0; 5/s", &format!("COST 2 SETTLE {receipt}"));
    assert_eq!(remaining(settled), (4, 5, 2));
    assert_eq!(store.usage("k").1.len(), 1024);
}

#[test]
fn an_operator_can_act_on_a_full_key_but_add_no_rule() {
    let mut store = full_key();
    let before = store.stored("k");
    assert!(
        store
            .error("RL.OVERRIDE k 5/s 9 60")
            .starts_with("ERR the key is full")
    );
    assert_eq!(store.stored("k"), before);
    store.call("RL.OVERRIDE k 9/minute 1 60");
    assert_eq!(store.hit("9/minute ban 1d", "")[..3], [0, 0, 24 * HOUR]);
    store.call("RL.BAN k 1");
    store.call("RL.RESET k 9/2m");
    store.now += SECOND;
    assert_eq!(store.hit("5/s", "")[0], 1);
}

#[test]
fn later_writes_drop_the_rules_that_have_ended() {
    for rate in [
        "9/s",
        "9/s slide",
        "9/s bucket",
        "9/s quota",
        "9 concurrent lease 1s",
    ] {
        let mut store = Store::new();
        store.hit("100/day quota", "");
        let alone = store.size();
        fill(&mut store, rate, 0..200);
        store.now += 2 * SECOND;
        store.hit("100/day quota", "");
        assert_eq!(store.size(), alone, "{rate}");
    }
}

#[test]
fn a_key_stays_small_while_its_rules_come_and_go() {
    let (mut store, mut largest) = (Store::new(), 0);
    for route in 0..1500 {
        store.now += 100;
        store.hit(&format!("5/s on {route}; 1000000/day quota"), "");
        largest = largest.max(store.size());
    }
    assert!(largest < 1500, "{largest}");
}

#[test]
fn a_log_and_a_table_of_slots_shrink_after_a_burst() {
    let (mut store, policy) = (
        Store::new(),
        "9000/2s; 9000 concurrent lease 2s; 9000/day quota",
    );
    for _ in 0..600 {
        store.now += 1;
        store.hit(policy, "");
    }
    assert!(store.size() > 7000);
    store.now += 2 * SECOND;
    store.hit(policy, "");
    assert!(store.size() < 300, "{}", store.size());
}

/// Each rule also runs alone in a key of its own, where nothing lies beside it.
#[test]
fn rules_that_grow_shrink_and_end_side_by_side_answer_as_they_do_alone() {
    let mut with_holes = 0;
    for seed in seeds(4) {
        let (mut store, mut random) = (Store::new(), Rng::with_seed(seed));
        let rules: Vec<_> = (0..14)
            .map(|at| {
                let (window, scope) = (
                    random.choice([30, 300, 90_000]).unwrap(),
                    "s".repeat(random.usize(1..250)),
                );
                match at % 7 {
                    0..3 => format!("r{at}=9007199254740991/{window}ms on {scope}"),
                    3 => format!("r{at}=100 concurrent lease {window}ms on {scope}"),
                    kind => format!(
                        "r{at}=9007199254740991/{window}ms {} on {scope}",
                        ["slide", "bucket", "quota"][kind - 4]
                    ),
                }
            })
            .collect();
        let mut receipts = Vec::<(usize, [String; 2])>::new();
        for _ in 0..150 {
            let mut at = random.usize(..rules.len());
            let cost = 1_u64 << random.choice([0, 0, 7, 30]).unwrap();
            let (command, mut words, mut times) = match random.u8(..12) {
                0 => ("RESET", String::new(), 1),
                1 => (
                    "OVERRIDE",
                    format!("{} 0.{}", random.u8(..), random.u8(..3)),
                    1,
                ),
                2..5 => ("HIT", format!("COST {cost} EACH"), random.usize(..90)),
                _ => ("HIT", format!("COST {cost} EACH"), 1),
            };
            let mut old = <[String; 2]>::default();
            if command == "HIT" && !receipts.is_empty() && random.u8(..4) == 0 {
                (at, old) = receipts.swap_remove(random.usize(..receipts.len()));
                words = format!(
                    "COST 0 EACH {}",
                    if at % 7 == 3 { "RELEASE" } else { "SETTLE" }
                );
                times = 1;
            }
            for _ in 0..times {
                store.now += 1;
                let [shared, alone] =
                    [("k".into(), &old[0]), (format!("own{at}"), &old[1])].map(|(key, receipt)| {
                        store.call(&format!(
                            "RL.{command} {key} '{}' {words} {receipt}",
                            rules[at]
                        ))
                    });
                if command == "HIT" {
                    let [shared, alone] = [shared, alone].map(|reply| receipt_and_rows(&reply));
                    assert_eq!(shared.1, alone.1, "seed {seed}: {}", rules[at]);
                    receipts.push((at, [shared.0, alone.0]));
                }
            }

            let own_keys = (0..rules.len()).map(|at| format!("own{at}"));
            let mut rows: Vec<_> = own_keys
                .clone()
                .flat_map(|key| store.usage(&key).1)
                .collect();
            rows.sort();
            assert_eq!(store.usage("k").1, rows, "seed {seed}");
            let apart: usize = own_keys
                .flat_map(|key| store.stored(&key))
                .map(|it| it.0.len())
                .sum();
            assert!(
                store.size() < 2 * apart + 2000,
                "seed {seed}: {} against {apart}",
                store.size()
            );
            with_holes += usize::from(store.size() > apart);
        }
    }
    assert!(with_holes > 50, "{with_holes}");
}

#[test]
fn shadows_give_way_when_enforced_rules_need_the_room() {
    let mut store = Store::new();
    fill(&mut store, "9/hour shadow", 0..1024);
    assert_eq!(store.usage("k").1.len(), 1024);
    fill(&mut store, "9/hour", 0..1024);
    let (_, rules) = store.usage("k");
    assert!(rules.len() == 1024 && rules.iter().all(|(rule, _)| !rule.contains("shadow")));
}

#[test]
fn a_table_of_slots_shrinks_around_those_that_are_still_held() {
    for how in ["RELEASE", "lapse"] {
        let (mut store, policy) = (Store::new(), "900 concurrent");
        let mut receipts: Vec<_> = (0..600).map(|_| store.each(policy, "").0).collect();
        let last = receipts.split_off(598);
        for receipt in receipts.iter().filter(|_| how == "RELEASE") {
            store.hit(policy, &format!("RELEASE {receipt}"));
        }
        for _ in 0..2 {
            store.now += 40 * SECOND;
            for receipt in &last {
                assert_eq!(store.hit(policy, &format!("RENEW {receipt}"))[0], 1);
            }
        }
        assert!(store.size() < 300, "{how}: {}", store.size());
        assert_eq!(
            store.hit(policy, &format!("RELEASE {}", receipts[0]))[1],
            898
        );
        assert_eq!(store.hit(policy, &format!("RELEASE {}", last[1]))[1], 899);
    }
}

#[test]
fn a_table_of_slots_is_written_anew_only_to_make_it_smaller() {
    let (mut store, policy) = (Store::new(), "900 concurrent");
    let receipts: Vec<_> = (0..500).map(|_| store.each(policy, "").0).collect();
    for receipt in &receipts[..480] {
        let (before, _) = store.stored("k").unwrap();
        store.hit(policy, &format!("RELEASE {receipt}"));
        let (after, _) = store.stored("k").unwrap();
        let changed = before.iter().zip(&after).filter(|(a, b)| a != b).count();
        assert!(after.len() < before.len() || changed < 30, "{changed}");
    }
}

#[test]
fn a_late_settlement_a_ban_and_a_booking_leave_a_long_log_where_it_lies() {
    for (cost, hits) in [(1000, 2000), (1, 9000)] {
        let (mut store, policy) = (Store::new(), "a=9000000/day; b=9000000/day");
        let (receipt, _) = store.each(policy, &format!("COST {cost}"));
        for _ in 0..hits {
            store.now += 1;
            store.hit(policy, &format!("COST {cost}"));
        }
        for call in [
            format!("RL.HIT k '{policy}' COST 0 SETTLE {receipt}"),
            "RL.HIT k 'a=1/day ban 1s to 1m'".into(),
            format!("RL.HIT k b={}/day WAIT 90000", cost * hits),
        ] {
            store.now += 1;
            let (before, _) = store.stored("k").unwrap();
            store.call(&call);
            let (after, _) = store.stored("k").unwrap();
            let changed = before.iter().zip(&after).filter(|(a, b)| a != b).count();
            assert!(
                after.len() == before.len() && (1..1000).contains(&changed),
                "{call}: {changed}"
            );
        }
    }
}
