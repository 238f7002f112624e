//! A request's charges across guards.

use rl_client_core::{Cost, Costs, Headers, Outcome, Record, Settings, Step};

use crate::support::{Health, Process, Redis, charges};

fn request(guards: &[(&str, &str)]) -> (Redis, Process, Record) {
    let (mut redis, mut process, mut record) = (Redis::new(), Process::new(1), Record::default());
    for (identity, policy) in guards {
        assert!(process.admit(&mut redis, &mut record, identity, policy));
    }
    (redis, process, record)
}

#[test]
fn a_rule_that_two_guards_meet_ends_at_the_true_cost() {
    for (outer, inner) in [(10, 100), (100, 10), (10, 10)] {
        for true_cost in [0, 5, 30, 100, 150] {
            let [outer_rule, inner_rule] =
                [outer, inner].map(|it| format!("t=1000/minute cost {it}"));
            let (mut redis, mut process, mut record) =
                request(&[("ada", &outer_rule), ("ada", &inner_rule)]);
            assert_eq!(redis.used("ada", "t="), outer.max(inner));
            assert!(process.done(&mut redis, |it| {
                it.settle(&mut record, &Costs::Every(true_cost)).unwrap()
            }));
            assert_eq!(redis.used("ada", "t="), true_cost as i64);
        }
    }
}

#[test]
fn a_settlement_covers_every_identity_and_happens_once() {
    let (mut redis, mut process, mut record) = request(&[
        ("acme", "t=1000/day cost 100; 9/day"),
        ("ada", "t=500/day cost 100"),
    ]);
    assert!(
        process
            .limiter
            .settle(&mut record, &Costs::Every(30))
            .is_err(),
        "the costs differ"
    );
    assert!(
        process
            .limiter
            .settle(&mut record, &[("typo", 30)].into_costs())
            .is_err()
    );
    for (cost, is_done) in [(30, true), (70, false)] {
        let costs = [("t", cost)].into_costs();
        assert_eq!(
            process.done(&mut redis, |it| it.settle(&mut record, &costs).unwrap()),
            is_done
        );
    }
    assert!(!process.done(&mut redis, |limiter| limiter.refund(&mut record)));
    assert_eq!(
        [
            redis.used("acme", "t="),
            redis.used("ada", "t="),
            redis.used("acme", "9/")
        ],
        [30, 30, 1]
    );

    process.done(&mut redis, |limiter| {
        limiter.give_back(&mut record, &[0, 1])
    });
    assert_eq!(
        [redis.used("acme", "t="), redis.used("acme", "9/")],
        [30, 0],
        "refund_if has the rest"
    );
}

#[test]
fn refund_if_needs_every_guard_that_met_the_rule() {
    for (agreeing, shared, own) in [(&[0][..], 1, 0), (&[1], 1, 1), (&[0, 1], 0, 0)] {
        let (mut redis, mut process, mut record) =
            request(&[("ada", "5/day; 9/day"), ("ada", "5/day")]);
        assert_eq!(redis.commands.len(), 1);
        assert!(!record.decisions()[1].is_news());
        process.done(&mut redis, |limiter| {
            limiter.give_back(&mut record, agreeing)
        });
        assert_eq!(
            [redis.used("ada", "5/"), redis.used("ada", "9/")],
            [shared, own]
        );
    }
}

#[test]
fn the_lowest_limit_holds_and_a_refused_request_is_charged_by_none() {
    for (outer, inner) in [
        ("n=9/day", "n=2/day"),
        ("n=2/day", "n=9/day"),
        ("n=9 concurrent", "n=2 concurrent"),
    ] {
        let (mut redis, mut process) = (Redis::new(), Process::new(1));
        let mut passes = || {
            let mut record = Record::default();
            let passes =
                process.admit(&mut redis, &mut record, "ada", &format!("{outer}; 50/hour"))
                    && process.admit(&mut redis, &mut record, "ada", inner);
            (
                passes,
                record.headers(&[]).lines[0].1.clone(),
                record.headers(&[]).lines[1].1.clone(),
            )
        };
        let expected = [(true, "1"), (true, "0"), (false, "0"), (false, "0")];
        assert_eq!(
            [(); 4].map(|()| passes()),
            expected.map(|(it, left)| (it, "2".into(), left.into()))
        );
        assert_eq!([redis.used("ada", "n="), redis.used("ada", "50/")], [2, 2]);
    }
}

#[test]
fn an_override_of_slots_holds_at_both_guards() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    redis.call(&["RL.OVERRIDE", "rl:{id:ada}", "n=9 concurrent", "4", "60"]);
    let mut passes = |_: &u8| {
        let mut record = Record::default();
        ["n=9 concurrent", "n=2 concurrent"]
            .iter()
            .all(|it| process.admit(&mut redis, &mut record, "ada", it))
    };
    assert_eq!((0..9).filter(&mut passes).count(), 4);
}

#[test]
fn slots_are_renewed_and_released_once() {
    let (mut redis, mut process, mut record) = request(&[
        ("ada", "1 concurrent lease 9s; 9/day"),
        ("acme", "1 concurrent lease 30s"),
    ]);
    assert_eq!(record.renewal_ms(), Some(3000));
    process.done(&mut redis, |limiter| {
        limiter.give_back(&mut record, &[0, 1])
    });
    for (pause_ms, is_held) in [(8000, true), (8000, true), (9001, false)] {
        redis.elapsed_ms += pause_ms;
        assert_eq!(
            process.done(&mut redis, |limiter| limiter.renew(&mut record)),
            is_held
        );
    }
    assert!(process.done(&mut redis, |limiter| limiter.release(&mut record)));
    assert!(!process.done(&mut redis, |limiter| limiter.release(&mut record)));
    assert_eq!((redis.used("acme", "1 "), record.renewal_ms()), (0, None));
}

#[test]
fn each_limiter_acts_on_its_own_store() {
    let (mut redis, mut process, mut record) = request(&[("ada", "5/day")]);
    let mut in_memory = Process::of(Settings::default());
    assert!(in_memory.admit(&mut redis, &mut record, "ada", "5/day"));
    assert!(record.decisions()[1].is_news());
    assert!(in_memory.done(&mut redis, |limiter| limiter.refund(&mut record)));
    assert_eq!(redis.used("ada", "5/"), 1);
    assert!(process.done(&mut redis, |limiter| limiter.refund(&mut record)));
    assert_eq!(redis.used("ada", "5/"), 0);
}

#[test]
fn the_headers_are_those_of_the_tightest_guard_that_shows_any() {
    let (mut redis, mut process, mut record) = (Redis::new(), Process::new(1), Record::default());
    for (policy, style) in [
        ("9/day", Headers::Ietf),
        ("5/day", Headers::XRateLimit),
        ("2/day", Headers::None),
    ] {
        record.add(process.hit(&mut redis, "ada", policy), style);
    }
    assert_eq!(
        record.headers(&[]).lines[1].1,
        "\"5/day\";r=4;t=86400;a=4;w=86400"
    );
    record.add(process.hit(&mut redis, "ada", "0/day"), Headers::None);
    assert!(record.headers(&[]).lines.is_empty());
}

#[test]
fn a_record_from_another_url_is_released_once_it_is_adopted_but_never_in_memory() {
    let (mut redis, _, record) = request(&[("ada", "1 concurrent")]);
    for location in [None, Some("redis://127.0.0.1".to_owned())] {
        let (is_redis, mut record) = (location.is_some(), record.clone());
        let mut other = Process::of(Settings {
            location,
            ..Settings::default()
        });
        assert!(!other.done(&mut redis, |limiter| limiter.release(&mut record)));
        other.limiter.adopt(&mut record);
        assert_eq!(
            other.done(&mut redis, |it| it.release(&mut record)),
            is_redis
        );
    }
    assert_eq!(redis.used("ada", "1 "), 0);
}

#[test]
fn another_process_can_settle_a_record_but_not_lower_a_debt() {
    let (mut redis, mut process, record) =
        request(&[("ada", "9/day; t=90/day quota cost 50; 1 concurrent")]);
    let mut other = Process::new(2);
    let mut copy = Record::from_bytes(&record.to_bytes()).unwrap();
    assert!(other.done(&mut redis, |it| {
        it.settle(&mut copy, &Costs::At(vec![(1, 20)])).unwrap()
    }));
    assert!(other.done(&mut redis, |limiter| limiter.release(&mut copy)));
    assert_eq!(
        ["9/", "t=", "1 "].map(|rule| redis.used("ada", rule)),
        [1, 20, 0]
    );

    redis.health = Health::Stopped;
    let mut local = Record::from(process.hit(&mut redis, "ada", "t=90/day quota cost 5"));
    other.run(&mut redis, |it| {
        it.settle(&mut local, &Costs::Every(2)).unwrap()
    });
    assert_eq!(other.limiter.owed(), 0);
}

#[test]
fn no_damage_to_a_records_bytes_causes_a_panic() {
    let (mut redis, mut process, record) = request(&[
        ("ada", "t=9/day quota; 2 concurrent"),
        ("ada", "t=5/day quota cost 2"),
    ]);
    let (bytes, mut random) = (record.to_bytes(), fastrand::Rng::with_seed(1));
    let mut opened = 0;
    for _ in 0..3000 {
        let mut damaged = bytes.clone();
        damaged[random.usize(..bytes.len())] = random.u8(..);
        let Ok(mut record) = Record::from_bytes(&damaged) else {
            continue;
        };
        opened += 1;
        redis.health = Health::Failing("ERR bad");
        _ = (record.headers(&[]), record.renewal_ms());
        process.run(&mut redis, |it| {
            it.admit(&record, charges("ada", "t=5/day quota"))
        });
        let outcome = process.run(&mut redis, |limiter| limiter.refund(&mut record));
        assert!(matches!(outcome, Outcome::Failed(_) | Outcome::Done(_)));
    }
    assert!((100..3000).contains(&opened), "{opened}");
}

#[test]
fn one_number_settles_a_guards_own_rules_and_their_namesakes() {
    let (mut redis, mut process, mut record) = request(&[
        ("acme", "1200/minute; t=900/day cost 50"),
        ("ada", "t=500/day cost 100"),
    ]);
    assert!(process.done(&mut redis, |it| {
        it.settle(&mut record, &Costs::EveryOf(1, 30)).unwrap()
    }));
    let counts = [("acme", "1200/"), ("acme", "t="), ("ada", "t=")];
    assert_eq!(counts.map(|(who, rule)| redis.used(who, rule)), [1, 30, 30]);
}

#[test]
fn the_lower_limit_holds_whichever_guard_has_it() {
    for (outer, inner, served) in [
        ("t=10/minute", "t=100/minute cost 4", 2),
        ("t=100/minute cost 4", "t=10/minute", 2),
        ("t=99/minute burst 9", "t=99/minute burst 3", 3),
    ] {
        let (mut redis, mut process) = (Redis::new(), Process::new(1));
        let passes = |_: &u32| {
            let mut record = Record::default();
            [outer, inner]
                .iter()
                .all(|it| process.admit(&mut redis, &mut record, "ada", it))
        };
        assert_eq!((0..20).filter(passes).count(), served, "{outer}, {inner}");
    }
}

/// Whether a request passes both guards.
fn passes(redis: &mut Redis, process: &mut Process, guards: &[&str]) -> bool {
    let mut record = Record::default();
    (guards.iter()).all(|policy| process.admit(redis, &mut record, "ada", policy))
}

#[test]
fn a_ban_that_only_the_inner_guard_has_begins_at_its_denial() {
    for (outer, inner) in [
        ("n=9/minute", "n=2/minute ban 1h; 50/day"),
        ("n=9/minute bucket", "n=2/minute bucket ban 1h; 50/day"),
        ("n=9 concurrent", "n=2 concurrent ban 1h; 50/day"),
    ] {
        for health in [Health::Up, Health::Stopped] {
            let (mut redis, mut process) = (Redis::new(), Process::new(1));
            redis.health = health;
            let passed = [0, 0, 0, 600_000, 3_000_001].map(|pause_ms| {
                redis.elapsed_ms += pause_ms;
                passes(&mut redis, &mut process, &[outer, inner])
            });
            assert_eq!(passed, [true, true, false, false, true], "{inner}");
            if health == Health::Up {
                assert_eq!(redis.used("ada", "50/"), 3);
            }
        }
    }
}

#[test]
fn an_inner_denial_stands_whatever_becomes_of_its_ban() {
    let guards = ["n=9/minute", "n=2/minute ban 1h"];
    for health in [Health::Stopped, Health::Frozen] {
        let (mut redis, mut process) = (Redis::new(), Process::new(1));
        assert!((0..2).all(|_| passes(&mut redis, &mut process, &guards)));
        redis.fails_after = Some((2, health));
        assert!(!passes(&mut redis, &mut process, &guards));
    }

    // Room is made between the denial and the command that would start the ban.
    let (mut redis, mut process, mut record) = request(&[("ada", "n=9/minute cost 3")]);
    let mut job = process.limiter.admit(&record, charges("ada", guards[1]));
    let mut reply = None;
    let decision = loop {
        match process.limiter.step(&mut job, reply, redis.now()) {
            Step::Send(command) => reply = Some(redis.send(&command)),
            Step::Done(Outcome::Decided(decision)) => break decision,
            other => panic!("{other:?}"),
        }
        if redis.commands.len() == 2 {
            process.run(&mut redis, |it| it.refund(&mut record));
        }
    };
    assert!(!decision.allowed());
    assert_eq!((redis.commands.len(), redis.used("ada", "n=")), (5, 0));
}

#[test]
fn a_hit_that_memory_refuses_is_not_sent_again_for_its_ban() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    redis.health = Health::Stopped;
    assert_eq!(process.allowed(&mut redis, 3, "ada", "n=9/minute"), 3);
    (redis.health, redis.fails_after) = (Health::Up, Some((1, Health::Frozen)));
    let guards = ["n=9/minute", "n=2/minute ban 1h; 50/day"];
    assert!(!passes(&mut redis, &mut process, &guards));
    assert_eq!(redis.used("ada", "50/"), 1);
}
