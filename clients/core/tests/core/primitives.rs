//! Hits by `RL.FIXED` and `RL.SLIDE`.

use rl_client_core::{Charges, Costs, Identity, Record, Rule, Via};

use crate::support::{Health, Process, Redis};

fn logs(pairs: &[(&str, &str)]) -> Charges {
    let mut charges = Charges::default();
    for (identity, rule) in pairs {
        let rule = Rule::new(rule).unwrap();
        charges.add_via(&Identity::id(identity), &rule, Via::log_if_plain(&rule));
    }
    charges
}

fn remaining(process: &mut Process, redis: &mut Redis, charges: Charges) -> Vec<u64> {
    let decision = process.decide(redis, |it| it.hit(charges));
    (decision.verdicts().iter().map(|it| it.figures.remaining)).collect()
}

#[test]
fn a_log_has_one_count_whatever_its_limit_also_in_an_outage() {
    for health in [Health::Up, Health::Stopped] {
        let (mut redis, mut process) = (Redis::new(), Process::new(1));
        redis.health = health;
        let left = ["5/60s", "9/60s", "2/60s"]
            .map(|rule| remaining(&mut process, &mut redis, logs(&[("ada", rule)]))[0]);
        assert_eq!(left, [4, 7, 0]);
    }
}

#[test]
fn logs_and_policies_are_charged_all_or_nothing() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    redis.call(&["RL.FIXED", "rl:{id:ada}:log:60000", "60"]);
    let hit = logs(&[("ada", "9/60s"), ("bob", "7/60s"), ("ada", "1/60s ban 1m")]);
    assert_eq!(remaining(&mut process, &mut redis, hit.clone()), [7, 6, 0]);
    assert!(!process.decide(&mut redis, |it| it.hit(hit)).allowed());
    let hit = logs(&[("ada", "9/60s")]);
    assert_eq!(remaining(&mut process, &mut redis, hit), [6]);
}

#[test]
fn a_counter_is_refunded_and_never_settled() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    let (address, mut hit) = (Identity::ip("203.0.113.7"), Charges::default());
    let rule = Rule::new("9/60s slide").unwrap();
    hit.add_via(&address, &rule, Via::slide("shop:", &address, false));
    let mut record = Record::from(process.decide(&mut redis, |it| it.hit(hit.clone())));
    let settlement = process.limiter.settle(&mut record, &Costs::Every(5));
    assert!(settlement.is_err());
    assert!(process.done(&mut redis, |it| it.refund(&mut record)));
    assert_eq!(remaining(&mut process, &mut redis, hit), [8]);
}

#[test]
fn floods_and_outages_follow_a_log_of_its_own_key() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    let mut charges = Charges::default();
    charges.add_via(&"ada".into(), &Rule::new("1/day").unwrap(), Via::Log);
    let hit = |process: &mut Process, redis: &mut Redis| {
        process.decide(redis, |limiter| limiter.hit(charges.clone()))
    };
    let mut record = Record::from(hit(&mut process, &mut redis));
    assert!([(); 4].map(|()| hit(&mut process, &mut redis))[3].is_remembered());
    process.done(&mut redis, |limiter| limiter.refund(&mut record));
    assert!(hit(&mut process, &mut redis).allowed());
    redis.health = Health::Stopped;
    assert!(!hit(&mut process, &mut redis).allowed());
}
