//! What must hold in any history, checked without a model.

use fastrand::Rng;

use crate::support::{Store, seconds, seeds};

const ALGORITHMS: [&str; 4] = ["log", "slide", "bucket", "quota"];

struct Rate {
    limit: i64,
    window: i64,
    algorithm: &'static str,
}

/// One to three rates, and their policy.
fn rates(random: &mut Rng) -> (Vec<Rate>, String) {
    let rate = |_| Rate {
        limit: random.i64(4..20),
        window: random.i64(20..900),
        algorithm: random.choice(ALGORITHMS).unwrap(),
    };
    let rates: Vec<_> = (0..3).map(rate).collect();
    let rates: Vec<_> = rates.into_iter().take(random.usize(1..=3)).collect();
    let text = |(index, it): (usize, &Rate)| {
        format!("r{index}={}/{}ms {}", it.limit, it.window, it.algorithm)
    };
    let texts: Vec<_> = rates.iter().enumerate().map(text).collect();
    (rates, texts.join("; "))
}

/// Whether hits at these moments, with these costs, keep to the rate.
fn keeps_to(rate: &Rate, hits: &[(i64, i64)]) -> bool {
    let &Rate { limit, window, .. } = rate;
    (0..hits.len()).all(|last| {
        let (now, so_far) = (hits[last].0, &hits[..=last]);
        let since = |from: i64| -> i64 {
            so_far
                .iter()
                .filter(|hit| hit.0 >= from)
                .map(|hit| hit.1)
                .sum()
        };
        let (start, elapsed) = (now - now % window, now % window);
        match rate.algorithm {
            "log" => since(now - window + 1) <= limit,
            "quota" => since(start) <= limit,
            "slide" => {
                let previous = since(start - window) - since(start);
                previous * (window - elapsed) <= (limit - since(start)) * window
            }
            _ => (so_far.iter().rev())
                .scan(0, |sum, &(time, cost)| {
                    *sum += cost;
                    Some(*sum * window <= limit * (window + now - time))
                })
                .all(|fits| fits),
        }
    })
}

#[test]
fn callers_who_sleep_as_told_go_in_order_and_keep_to_every_rule() {
    let mut sleepers = 0;
    for seed in seeds(40) {
        let (mut store, mut random) = (Store::new(), Rng::with_seed(seed));
        let (rates, policy) = rates(&mut random);
        let mut hits = Vec::new();
        for _ in 0..150 {
            store.now += random.i64(0..60);
            let (cost, patience) = (random.i64(1..5), random.choice([0, 100, 3000]).unwrap());
            let words = format!("COST {cost} WAIT {}", seconds(patience));
            let [allowed, _, wait, ..] = store.hit(&policy, &words);
            assert_eq!(allowed == 1, wait <= patience, "seed {seed}");
            if allowed == 1 {
                hits.push((store.now + wait, cost));
                sleepers += usize::from(wait > 0);
            }
        }
        assert!(hits.is_sorted_by_key(|hit| hit.0), "seed {seed}");
        assert!(
            rates.iter().all(|rate| keeps_to(rate, &hits)),
            "seed {seed}: {policy}"
        );
    }
    assert!(sleepers > 1000);
}

#[test]
fn a_large_hit_is_served_in_its_turn_beside_small_ones() {
    for algorithm in ALGORITHMS {
        let (mut store, policy) = (Store::new(), format!("10/second {algorithm}"));
        store.hit(&policy, "COST 10");
        let [allowed, _, sleep, ..] = store.hit(&policy, "COST 5 WAIT 5");
        assert_eq!(allowed, 1);
        for _ in 1..sleep {
            store.now += 1;
            assert_eq!(store.hit(&policy, "")[..2], [0, 0], "{policy}");
        }
    }
}

/// The key `truth` is charged each hit's true cost at once, or its estimate if that is never
/// settled. A higher cost is charged late, so only lower ones are compared.
#[test]
fn a_settlement_never_leaves_more_room_than_the_true_cost_would_have() {
    let mut gains = 0;
    for seed in seeds(60) {
        let (mut store, mut random) = (Store::new(), Rng::with_seed(seed));
        let algorithm = ALGORITHMS[seed as usize % 4];
        let policy = format!(
            "{}/{}ms {algorithm}",
            random.u8(20..90),
            random.u16(50..900)
        );
        let mut open = Vec::new();
        for _ in 0..150 {
            store.now += random.choice([0, 1, 10, 100]).unwrap();
            let before = store.hit(&policy, "PEEK")[1];
            if open.is_empty() || random.bool() {
                let estimate = random.u8(1..20);
                let (cost, (receipt, _)) = (
                    random.u8(..=estimate),
                    store.each(&policy, &format!("COST {estimate}")),
                );
                if receipt != "-" {
                    store.call(&format!("RL.HIT truth '{policy}' COST {cost} FORCE"));
                    open.push(format!("COST {cost} SETTLE {receipt}"));
                }
            } else {
                let settlement = open.swap_remove(random.usize(..open.len()));
                gains += usize::from(store.hit(&policy, &settlement)[1] > before);
            }
            let [ours, truth] =
                ["k", "truth"].map(|key| store.usage(key).1.pop().map_or([0; 5], |row| row.1));
            assert!(
                ours[1] >= truth[1] && ours[2] >= truth[2],
                "seed {seed}: {policy}"
            );
            if open.is_empty() && algorithm != "bucket" {
                assert_eq!(ours, truth, "seed {seed}: {policy}");
            }
        }
    }
    assert!(gains > 1000);
}
