//! The memory store's bound, and which keys it forgets first.

use fastrand::Rng;
use rl_core::memory::MemoryStore;

use crate::support::{HOUR, Store};

const BOUND: usize = 20_000;

fn small_store() -> Store {
    let memory = MemoryStore::new(BOUND);
    Store {
        memory,
        ..Store::new()
    }
}

fn flood(store: &mut Store, callers: std::ops::Range<usize>, hits: usize) {
    for caller in callers {
        for _ in 0..hits {
            store.call(&format!("RL.HIT flood:{caller} 1/hour"));
        }
    }
}

#[test]
fn no_traffic_takes_it_past_its_bound() {
    let (mut store, mut random) = (small_store(), Rng::with_seed(1));
    let mut most = 0;
    for _ in 0..4000 {
        store.now += random.i64(0..20);
        let key = format!("{}{}", "k".repeat(random.usize(..3) * 90), random.u8(..40));
        store.call(&match random.u8(..8) {
            0 => format!("RL.BAN {key} {}", random.u8(..3)),
            1 => format!("RL.RESET {key}"),
            2 => format!("RL.FIXED log:{key} 5 LIMIT 2"),
            3 => format!("RL.MHIT {key} 1/s all 9000/hour ''"),
            _ => format!("RL.HIT {key} '3/s on {}; 90 concurrent'", random.u8(..)),
        });
        most = most.max(store.memory.bytes());
    }
    assert!((BOUND * 9 / 10..=BOUND).contains(&most), "{most}");

    store.now += 3 * HOUR;
    store.call("RL.USAGE k");
    assert_eq!((store.memory.len(), store.memory.bytes()), (0, 0));
}

#[test]
fn the_key_that_was_used_longest_ago_goes_first() {
    let mut store = small_store();
    store.call("RL.HIT idle 1000/hour");
    for round in 0..20 {
        assert_eq!(store.hit("1000/hour", "")[1], 999 - round as i64);
        flood(&mut store, 50 * round..50 * (round + 1), 1);
    }
    assert_eq!(store.stored("idle"), None);
    let kept: Vec<_> = (0..1000)
        .map(|at| store.stored(&format!("flood:{at}")).is_some())
        .collect();
    assert!(kept.is_sorted() && !kept[0] && kept[950]);
}

#[test]
fn a_flood_of_new_callers_frees_nobody_who_was_denied_banned_or_overridden() {
    let mut store = small_store();
    let guarded = [
        "RL.HIT denied 1/hour",
        "RL.BAN banned 60",
        "RL.OVERRIDE overridden 1/s 0 60",
    ];
    for call in guarded.repeat(2) {
        store.call(call);
    }
    flood(&mut store, 0..1000, 1);
    for key in ["denied", "banned", "overridden"] {
        assert!(store.stored(key).is_some(), "{key}");
    }
}

#[test]
fn a_flood_of_denied_callers_leaves_room_to_count_new_ones() {
    let mut store = small_store();
    flood(&mut store, 0..1000, 2);
    store.hit("1/hour", "");
    flood(&mut store, 1000..1030, 1);
    flood(&mut store, 2000..2300, 2);
    assert_eq!(store.hit("1/hour", "")[0], 0);
}

#[test]
fn a_flood_of_denied_callers_frees_nobody_who_is_banned() {
    let mut store = small_store();
    let mut bans = vec!["RL.ALL count QUOTA 9 LIMIT 0 BAN of-all 60".to_owned()];
    for caller in 0..35 {
        bans.push(format!("RL.BAN key:{caller} 60"));
        bans.push(format!("RL.HIT rule:{caller} '0/s ban 1m'"));
    }
    bans.iter().for_each(|call| drop(store.call(call)));
    assert!(store.memory.bytes() > BOUND / 2);
    flood(&mut store, 0..1000, 2);
    for call in &bans {
        let key = call
            .split(' ')
            .nth(if call.contains("ALL") { 7 } else { 1 });
        assert!(store.stored(key.unwrap()).is_some(), "{call}");
    }
}

#[test]
fn a_flood_of_bans_leaves_room_to_count() {
    let mut store = small_store();
    for caller in 0..1000 {
        store.call(&format!("RL.BAN {caller} 60"));
    }
    store.hit("1/hour", "");
    flood(&mut store, 0..5, 1);
    assert_eq!(store.hit("1/hour", "")[0], 0);
}

#[test]
fn bans_that_have_ended_take_no_room_from_one_that_has_not() {
    let mut store = small_store();
    store.call("RL.BAN long 3600");
    for caller in 0..1000 {
        store.now += 100;
        for _ in 0..2 {
            store.call(&format!("RL.HIT {caller} '1/hour ban 1s'"));
        }
    }
    assert!(store.stored("long").is_some());
}
