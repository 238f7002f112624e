//! Where features meet: changing limits, overrides, shadows, queues, settlements and full keys.

use fastrand::Rng;

use crate::support::{DAY, Fields, HOUR, MINUTE, SECOND, Store, seconds, seeds};

#[test]
fn use_drains_at_the_limit_that_allowed_it() {
    let mut store = Store::new();
    store.hit("api=100/day bucket limit 10000", "COST 5000");
    assert_eq!(store.hit("api=100/day bucket", "")[3], 12 * HOUR);
    store.now += 14 * HOUR;
    assert_eq!(store.hit("api=100/day bucket", "")[..2], [1, 99]);
}

#[test]
fn after_an_override_nobody_is_locked_out_for_long_or_keeps_its_rate() {
    for end in ["RL.USAGE k", "RL.OVERRIDE k '10/hour bucket' 0 0"] {
        let (mut store, policy) = (Store::new(), "10/hour bucket");
        store.call("RL.OVERRIDE k '10/hour bucket' 1000 3.6");
        store.hit(policy, "COST 900");
        store.now += if end.contains("USAGE") { 3600 } else { 0 };
        store.call(end);
        store.hit(policy, "COST 5 FORCE");
        let [_, _, wait, reset_after, _] = store.hit(policy, "");
        assert!((53 * MINUTE..54 * MINUTE).contains(&wait), "{wait}");
        assert!((83 * MINUTE..=84 * MINUTE).contains(&reset_after));

        store.now += 54 * MINUTE;
        assert_eq!(store.hit(policy, "COST 5")[..2], [1, 0]);
        assert!(store.hit(policy, "")[2] > 5 * MINUTE);
    }
}

#[test]
fn a_shadow_that_cannot_take_a_charge_costs_the_other_rules_nothing() {
    const MOST: i64 = (1 << 53) - 1;
    for shadow in ["100/day bucket", "0/minute bucket", "99/day"] {
        let mut store = Store::new();
        let policy = format!("tokens=1000000/day; trial={shadow} shadow");
        let (receipt, _) = store.each(&policy, "COST 10");
        store.hit(
            &format!("trial={shadow} shadow"),
            &format!("COST {} FORCE", MOST - 10),
        );
        let settled = store.hit(&policy, &format!("COST 50000 SETTLE {receipt}"));
        assert_eq!(settled[1], 950_000, "{shadow}");
        assert_eq!(store.hit(&policy, "COST 50000 FORCE")[1], 900_000);
    }
}

#[test]
fn a_bucket_is_charged_as_far_as_it_can_hold_debt() {
    let (mut store, policy) = (Store::new(), "1000/month bucket");
    let (receipt, _) = store.each(policy, "COST 10");
    let settled = store.hit(policy, &format!("COST 20000 SETTLE {receipt}"));
    assert_eq!(settled[1..4], [0, 0, (30 + 366) * DAY]);

    store.call("RL.RESET k");
    let (receipt, _) = store.each(policy, "COST 20000 FORCE");
    store.hit(policy, &format!("COST 13000 SETTLE {receipt}"));
    assert_eq!(store.usage("k").1[0].1[1], 13_000);
}

#[test]
fn a_queued_hit_is_judged_by_the_limit_in_force_at_its_moment() {
    let mut store = Store::new();
    store.now -= 5 * MINUTE;
    store.call("RL.OVERRIDE k '100/day quota' 1000 60");
    store.hit("100/day quota", "COST 1000");
    assert_eq!(
        store.hit("100/day quota", "COST 1000 WAIT 600")[..3],
        [0, 0, -1]
    );
    assert_eq!(
        store.hit("100/day quota", "COST 100 WAIT 600")[..3],
        [1, 0, 5 * MINUTE]
    );

    store.call("RL.OVERRIDE k 100/hour 1 5");
    store.hit("100/hour", "");
    assert_eq!(store.hit("100/hour", "WAIT 3600")[..3], [1, 0, 5 * SECOND]);
}

#[test]
fn a_wait_covers_a_rule_that_has_room_only_until_its_override_ends() {
    let (mut store, policy) = (Store::new(), "1/minute; 1/hour");
    store.call("RL.OVERRIDE k 1/hour 9 30");
    store.hit(policy, "");
    assert_eq!(store.hit(policy, "WAIT 600")[..3], [0, 0, HOUR]);
}

#[test]
fn an_override_to_0_starts_no_ban() {
    let (mut store, policy) = (Store::new(), "5/minute ban 1h");
    store.call("RL.OVERRIDE k 5/minute 0 10");
    assert_eq!(store.hit(policy, "")[..3], [0, 0, 10 * SECOND]);
    store.now += 10 * SECOND;
    assert_eq!(store.hit(policy, "")[0], 1);
}

/// Steps that are the same for every store, with `$` for the receipt of an earlier step.
struct Step {
    pause: i64,
    /// `?` stands for the policy.
    line: String,
    policy: String,
    earlier: usize,
}

fn history(random: &mut Rng) -> Vec<Step> {
    let algorithms = ["log", "slide", "bucket", "bucket", "burst 9", "quota"];
    let rules: Vec<_> = (0..random.usize(1..=3))
        .map(|at| {
            let (window, algorithm) = (random.u16(20..900), random.choice(algorithms).unwrap());
            format!("r{at}={}/{window}ms {algorithm}", random.u8(4..20))
        })
        .collect();
    let mut limits = vec![String::new(); rules.len()];
    let ban = random
        .choice(["", "", " ban 70ms", " ban 20ms to 900ms"])
        .unwrap();
    let step = |at: usize| {
        let (rule, cost) = (random.usize(..rules.len()), random.u8(..6));
        if random.u8(..8) == 0 {
            limits[rule] = format!(" limit {}", random.choice([0, 2, 7, 90]).unwrap());
        }
        let policy: Vec<_> = (rules.iter().zip(&limits))
            .map(|(rule, limit)| format!("{rule}{limit}"))
            .collect();
        let (rule, term) = (&rules[rule], seconds(random.i64(-99..900).max(0)));
        let limit = random.choice([0, 1, 6, 99]).unwrap();
        Step {
            pause: random.choice([0, 1, 15, 15, 400]).unwrap(),
            line: match random.u8(..24) {
                0 => format!("RL.BAN k {term}"),
                1..5 => format!("RL.OVERRIDE k '{rule}' {limit} {term}"),
                5..7 => format!("RL.HIT k '?' EACH COST {} FORCE", cost * cost),
                7..11 => format!("RL.HIT k '?' EACH COST {cost} WAIT 0.5"),
                11..15 => format!("RL.HIT k '?' EACH COST {cost} SETTLE $"),
                _ => format!("RL.HIT k '?' EACH COST {cost}"),
            },
            policy: policy.join("; ") + ban,
            earlier: at.saturating_sub(random.usize(1..6)),
        }
    };
    (0..120).map(step).collect()
}

/// Plays a history with `more` rules in its policies, and gives the decisions of its own rules.
fn play(
    steps: &[Step],
    more: &str,
    mut after_each: impl FnMut(&mut Store, &Step),
) -> Vec<Vec<Fields>> {
    let (mut store, mut answers) = (Store::new(), Vec::new());
    let mut receipts = vec![None; steps.len()];
    for (at, step) in steps.iter().enumerate() {
        store.now += step.pause;
        let mut line = step.line.replace('?', &format!("{}{more}", step.policy));
        if line.contains('$') {
            line = line.replace(
                '$',
                &receipts[step.earlier].take().unwrap_or("-".to_owned()),
            );
        }
        let reply = store.call(&line);
        if line.starts_with("RL.HIT") {
            let (receipt, mut decisions) = crate::support::receipt_and_rows(&reply);
            decisions.truncate(step.policy.split(';').count());
            receipts[at] = Some(receipt);
            answers.push(decisions);
        }
        after_each(&mut store, step);
    }
    answers
}

#[test]
fn a_denied_call_passes_after_its_wait_and_not_a_millisecond_earlier() {
    let mut waits = 0;
    for seed in seeds(40) {
        let mut random = Rng::with_seed(seed);
        play(&history(&mut random), "", |store, step| {
            let words = format!("COST {} PEEK", random.u8(..6));
            let [allowed, _, wait, ..] = store.hit(&step.policy, &words);
            // The real call starts the ban that its wait includes.
            let mut copy = Store::at(store.now);
            if let Some((value, expiry)) = store.memory.get(b"k") {
                copy.memory.set(b"k", value.to_vec(), expiry);
            }
            let real = copy.hit(&step.policy, &words.replace("PEEK", ""));
            assert_eq!([real[0], real[2]], [allowed, wait], "seed {seed}");
            let moments = match wait {
                0 => return,
                -1 => [(5 * SECOND, 0), (HOUR, 0)],
                _ => [(wait - 1, 0), (wait, 1)],
            };
            for (later, expected) in moments {
                copy.now = store.now + later;
                assert_eq!(copy.hit(&step.policy, &words)[0], expected, "seed {seed}");
            }
            waits += 1;
        });
    }
    assert!(waits > 1000, "{waits}");
}

#[test]
fn no_answer_depends_on_whether_the_key_was_tidied() {
    for seed in seeds(40) {
        let steps = history(&mut Rng::with_seed(seed));
        let tidied = play(&steps, "", |store, _| {
            store.call("RL.OVERRIDE k other=1/s 1 0.001");
        });
        // Beside a large rule that lasts, the key neither expires nor looks for rules that have ended.
        let ballast = format!("1/day quota on {}", "s".repeat(256));
        let kept = play(&steps, "", |store, _| {
            store.hit(&format!("a={ballast}; b={ballast}"), "");
        });
        assert_eq!(tidied, kept, "seed {seed}");
    }
}

#[test]
fn a_shadow_changes_no_answer_of_an_enforced_rule() {
    let shadows = "; 0/s bucket shadow; r0=1/year bucket shadow; 2/s shadow; 1 concurrent shadow";
    for seed in seeds(20) {
        let steps = history(&mut Rng::with_seed(seed));
        assert_eq!(
            play(&steps, shadows, |_, _| {}),
            play(&steps, "", |_, _| {}),
            "seed {seed}"
        );
    }
}

#[test]
fn reset_clears_a_damaged_value_and_no_other() {
    for words in ["", "5/day"] {
        let mut store = Store::new();
        store.hit("5/day; 9/hour", "");
        let (sound, expiry) = store.stored("k").unwrap();
        let with = |at: usize, byte| [&sound[..at], &[byte], &sound[at + 1..]].concat();
        for (value, is_cleared) in [
            (sound[..30].to_vec(), true),
            (with(19, 0), true),
            (with(23, 0), true),
            (with(3, 3), false),
            (with(0, b'X'), false),
        ] {
            store.memory.set(b"k", value, expiry as u64);
            assert!(store.error("RL.USAGE k").starts_with("WRONGTYPE"));
            assert_eq!(
                store.try_call(&format!("RL.RESET k {words}")).is_ok(),
                is_cleared
            );
            assert_eq!(store.stored("k").is_none(), is_cleared);
        }
    }
}
