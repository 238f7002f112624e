//! A call that is denied again and again is answered from memory.

use rl_client_core::{Costs, Identity, Record, Reply, Rule, Step, Term};

use crate::support::{Health, Process, Redis, charges, charges_of};

/// A process that remembers the denial of `1/minute`, and the hit that used it up.
fn flooded() -> (Redis, Process, Record) {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    let record = Record::from(process.hit(&mut redis, "eve", "1/minute"));
    let remembered = [(); 5].map(|()| process.hit(&mut redis, "eve", "1/minute").is_remembered());
    assert_eq!(remembered, [false, false, false, true, true]);
    (redis, process, record)
}

#[test]
fn a_flood_through_eight_processes_barely_reaches_redis() {
    for (policy, per_ms) in [
        ("100/minute", 1),
        ("100/minute", 20),
        ("100/minute bucket", 1),
    ] {
        let (mut redis, mut plain) = (Redis::new(), Redis::new());
        let mut processes: Vec<_> = (0..8).map(Process::new).collect();
        let (hit, mut allowed, mut right) = (charges("eve", policy), 0, 0);
        for request in 0..100_000 {
            (redis.elapsed_ms, plain.elapsed_ms) = (request / per_ms, request / per_ms);
            let process = &mut processes[request as usize % 8];
            allowed += u64::from(
                process
                    .decide(&mut redis, |it| it.hit(hit.clone()))
                    .allowed(),
            );
            process.work(&mut redis);
            let Reply::Array(reply) = plain.call(&["RL.HIT", "eve", policy]) else {
                panic!()
            };
            right += u64::from(reply[0] == Reply::Integer(1));
        }
        let judged = redis.commands.len() as u64;
        for process in &mut processes {
            process.idle(&mut redis, 3000);
            assert_eq!(process.workers(), 0);
        }
        assert_eq!(allowed, right, "{policy}");
        assert!(
            redis.commands.len() < 2000,
            "{policy}: {}",
            redis.commands.len()
        );
        assert_eq!(
            judged + redis.refused,
            100_000,
            "{policy}: every denial is reported"
        );
    }
}

#[test]
fn the_answer_is_what_redis_would_have_said() {
    let (mut redis, mut process, _) = flooded();
    redis.elapsed_ms = 899;
    let remembered = process.hit(&mut redis, "eve", "1/minute");
    let real = Process::new(2).hit(&mut redis, "eve", "1/minute");
    assert!(remembered.is_remembered() && remembered.is_news() && !remembered.degraded());
    assert_eq!(remembered.verdicts()[0].figures, real.verdicts()[0].figures);

    redis.elapsed_ms = 1000;
    assert!(!process.hit(&mut redis, "eve", "1/minute").is_remembered());
    assert!(redis.commands.last().unwrap().ends_with("REFUSED 3"));
    assert!(
        process.hit(&mut redis, "eve", "1/minute").is_remembered(),
        "one denial renews it"
    );
}

#[test]
fn a_caller_who_waits_as_told_is_allowed() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    for _ in 0..20 {
        assert_eq!(process.allowed(&mut redis, 9, "eve", "1/300ms"), 1);
        let denial = process.hit(&mut redis, "eve", "1/300ms");
        assert!(denial.is_remembered());
        redis.elapsed_ms += denial.retry_after_ms().unwrap();
    }
}

#[test]
fn only_the_same_call_is_remembered() {
    let (mut redis, mut process, _) = flooded();
    for (identity, policy) in [
        ("ada", "1/minute"),
        ("eve", "1/minute cost 0"),
        ("eve", "1/minute limit 5"),
        ("eve", "1/minute on a"),
    ] {
        assert!(
            process.hit(&mut redis, identity, policy).allowed(),
            "{identity} {policy}"
        );
    }
    for _ in 0..5 {
        assert!(
            !process
                .decide(&mut redis, |it| it.peek(charges("eve", "1/minute")))
                .is_remembered()
        );
        assert!(
            !process
                .hit(&mut redis, "eve", "1 concurrent")
                .is_remembered()
        );
    }
    for _ in 0..5 {
        redis.elapsed_ms += 600;
        assert!(!process.hit(&mut redis, "slow", "0/minute").is_remembered());
    }
}

#[test]
fn making_room_in_this_process_takes_effect_at_once() {
    let (eve, rule) = (Identity::id("eve"), Rule::new("1/minute").unwrap());
    for way in 0..4 {
        let (mut redis, mut process, mut record) = flooded();
        process.done(&mut redis, |limiter| match way {
            0 => limiter.refund(&mut record),
            1 => limiter.settle(&mut record, &Costs::Every(0)).unwrap(),
            2 => limiter.reset(&eve, &[], None).unwrap(),
            _ => limiter
                .override_limit(&eve, &rule, None, 9, Term::Ms(5000))
                .unwrap(),
        });
        assert!(
            process.hit(&mut redis, "eve", "1/minute").allowed(),
            "{way}"
        );
        assert_eq!(redis.refused, 2);
    }
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    for (ban_ms, allowed) in [(9000, 0), (0, 5)] {
        process.done(&mut redis, |limiter| {
            limiter.ban(&eve, ban_ms, false).unwrap()
        });
        assert_eq!(process.allowed(&mut redis, 5, "eve", "9/minute"), allowed);
    }
}

#[test]
fn a_denial_that_was_on_its_way_during_a_refund_is_not_remembered() {
    let (mut redis, mut process, mut record) = flooded();
    redis.elapsed_ms = 1000;
    let mut job = process.limiter.hit(charges("eve", "1/minute"));
    let Step::Send(command) = process.limiter.step(&mut job, None, redis.now()) else {
        panic!()
    };
    let denial = redis.send(&command);
    process.done(&mut redis, |limiter| limiter.refund(&mut record));
    process.limiter.step(&mut job, Some(denial), redis.now());
    assert!(process.hit(&mut redis, "eve", "1/minute").allowed());
}

#[test]
fn on_a_cluster_the_denials_go_to_the_key_that_refused() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    redis.is_cluster = true;
    for request in 0..1500 {
        redis.elapsed_ms = request;
        process.decide(&mut redis, |it| {
            it.hit(charges_of(&[("acme", "99/day"), ("eve", "0/day")]))
        });
    }
    let reports: Vec<_> = redis
        .commands
        .iter()
        .filter(|it| it.contains("REFUSED"))
        .collect();
    assert_eq!(reports, ["RL.HIT rl:{id:eve} 0/day PACKED REFUSED 899"]);
    assert_eq!((redis.commands.len(), redis.used("acme", "")), (12, 0));
}

#[test]
fn denials_are_reported_after_an_outage_and_on_closing() {
    let (mut redis, mut process, _) = flooded();
    (redis.elapsed_ms, redis.health) = (1000, Health::Stopped);
    assert!(process.hit(&mut redis, "eve", "1/minute").degraded());
    redis.health = Health::Up;
    process.done(&mut redis, |limiter| limiter.close());
    assert_eq!(redis.refused, 2);
}

#[test]
fn one_call_goes_ahead_to_renew_an_answer_while_the_others_get_it() {
    let (mut redis, mut process, _) = flooded();
    redis.elapsed_ms = 900;
    let mut ahead = process.limiter.hit(charges("eve", "1/minute"));
    let Step::Send(command) = process.limiter.step(&mut ahead, None, redis.now()) else {
        panic!("it is answered from memory")
    };
    assert!(process.hit(&mut redis, "eve", "1/minute").is_remembered());
    let reply = redis.send(&command);
    process.limiter.step(&mut ahead, Some(reply), redis.now());
    redis.elapsed_ms = 1500;
    assert!(process.hit(&mut redis, "eve", "1/minute").is_remembered());

    redis.call(&["RL.OVERRIDE", "rl:{id:eve}", "1/minute", "9", "60"]);
    redis.elapsed_ms = 1800;
    assert_eq!(process.allowed(&mut redis, 3, "eve", "1/minute"), 3);
}

#[test]
fn a_refund_without_a_receipt_takes_effect_at_once() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    for _ in 0..2 {
        assert_eq!(process.allowed(&mut redis, 9, "eve", "1/day quota"), 1);
        process.decide(&mut redis, |it| it.uncharge(charges("eve", "1/day quota")));
    }
}

#[test]
fn what_a_refused_request_took_for_a_moment_keeps_nobody_out() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    let (outer, inner) = ("1/minute", "0/minute on login");
    for round in 0..5 {
        let mut record = Record::default();
        assert!(process.admit(&mut redis, &mut record, "acme", outer));
        assert_eq!(process.allowed(&mut redis, 5, "acme", outer), 0);
        assert!(!process.admit(&mut redis, &mut record, "acme", inner));
        assert_eq!(record.decisions()[1].is_remembered(), round >= 3);
    }
}
