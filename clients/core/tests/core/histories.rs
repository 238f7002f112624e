//! Random requests through two guards, with outages that begin at any command.

use rl_client_core::{Costs, Record};

use crate::support::{Health, Process, Redis};

const CALLERS: [&str; 3] = ["ada", "bob", "eve"];

/// Gives each caller's count in Redis at the end, and the true cost of what they were served.
fn history(seed: u64, failures: &[Health]) -> ([i64; 3], [i64; 3]) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut redis, mut processes) = (Redis::new(), [1, 2].map(Process::new));
    let (mut served, mut streams) = ([0; 3], Vec::new());
    for _ in 0..300 {
        let (caller, at) = (random.usize(..3), random.usize(..2));
        match random.u8(..10) {
            0 => {
                redis.fails_after =
                    Some((random.usize(1..4), failures[random.usize(..failures.len())]))
            }
            1 => redis.health = Health::Up,
            2 => processes[at].idle(&mut redis, random.u64(..400)),
            3..=6 => {
                let (costs, mut record) = ([random.i64(1..9), random.i64(1..9)], Record::default());
                let inner_limit = if random.u8(..5) == 0 { 0 } else { 9999 };
                let guards = [
                    format!("t=9999/day quota cost {}", costs[0]),
                    format!(
                        "t=9999/day quota cost {}; {inner_limit}/day cost {}",
                        costs[1],
                        costs[0].max(costs[1])
                    ),
                ];
                let process = &mut processes[at];
                let passes = guards
                    .iter()
                    .all(|it| process.admit(&mut redis, &mut record, CALLERS[caller], it));
                let estimate = costs[0].max(costs[1]);
                // What a frozen server was sent stays charged, whatever became of the request.
                let floor = if failures.contains(&Health::Frozen) {
                    estimate
                } else {
                    0
                };
                served[caller] += if passes { estimate } else { floor };
                streams.extend(passes.then_some((at, caller, estimate, floor, record)));
            }
            _ if streams.is_empty() => {}
            _ => {
                let (at, caller, estimate, floor, mut record) =
                    streams.swap_remove(random.usize(..streams.len()));
                let true_cost = random.i64(floor..20);
                served[caller] += true_cost - estimate;
                processes[at].run(&mut redis, |it| {
                    it.settle(&mut record, &Costs::Every(true_cost as u64))
                        .unwrap()
                });
            }
        }
    }
    (redis.health, redis.fails_after) = (Health::Up, None);
    for process in &mut processes {
        process.idle(&mut redis, 20_000);
        assert_eq!(process.limiter.owed(), 0);
    }
    (CALLERS.map(|caller| redis.used(caller, "t=")), served)
}

#[test]
fn a_quota_ends_at_what_was_served() {
    for seed in 0..40 {
        let (counted, served) = history(
            seed,
            &[Health::Stopped, Health::Failing("READONLY replica")],
        );
        assert_eq!(counted, served, "seed {seed}");
    }
}

#[test]
fn with_freezes_no_charge_is_counted_twice() {
    for seed in 0..40 {
        let (counted, served) = history(seed, &[Health::Stopped, Health::Frozen]);
        let is_near = |(counted, served): (&i64, i64)| (served / 2..=served).contains(counted);
        assert!(
            counted.iter().zip(served).all(is_near),
            "seed {seed}: {counted:?} of {served:?}"
        );
    }
}
