//! Deciding without Redis, and paying it back.

use rl_client_core::{
    Charges, Costs, Identity, OnError, Origin, Outcome, Record, Rule, Rules, Step, Term,
};

use crate::support::{DAY, HOUR, Health, NOON, Process, Redis, charges, charges_of};

const QUOTA: &str = "1000/day quota";

fn comes_back(redis: &mut Redis, process: &mut Process) {
    redis.health = Health::Up;
    process.idle(redis, 2000);
    assert_eq!((process.limiter.owed(), process.workers()), (0, 0));
}

#[test]
fn each_policy_decides_and_deny_wins_over_local() {
    for (policy, allowed) in [(OnError::Local, 2), (OnError::Allow, 5), (OnError::Deny, 0)] {
        for health in [
            Health::Stopped,
            Health::Frozen,
            Health::Failing("OOM no room"),
        ] {
            let (mut redis, mut process) = (Redis::new(), Process::with(1, policy));
            redis.health = health;
            assert_eq!(process.allowed(&mut redis, 5, "ada", "2/minute"), allowed);
            assert!(process.hit(&mut redis, "ada", "2/minute").degraded());
        }
    }
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    redis.health = Health::Stopped;
    let strict = Rule::new("9/day").unwrap().on_error(OnError::Deny);
    let both = Rules::new([Rule::new("1/day quota").unwrap(), strict]).unwrap();
    let hit = Charges::of(&"ada".into(), &both);
    let status = |process: &mut Process, redis: &mut Redis| {
        process
            .decide(redis, |limiter| limiter.hit(hit.clone()))
            .refusal()
            .unwrap()
            .status
    };
    assert_eq!(
        (status(&mut process, &mut redis), process.limiter.owed()),
        (503, 0)
    );
    assert!(
        process.hit(&mut redis, "ada", "1/day quota").allowed(),
        "the refusal charged nothing"
    );
    assert_eq!(status(&mut process, &mut redis), 429);
}

#[test]
fn it_starts_from_what_it_last_saw_until_that_lapses() {
    for (policy, allowed, lapse_ms) in [
        (QUOTA, 100, DAY / 2),
        ("1000/hour", 100, HOUR),
        ("1000/hour slide", 100, 2 * HOUR),
        ("1000/hour bucket", 100, HOUR),
        ("1000/59m", 1000, HOUR),
    ] {
        for (pause_ms, allowed) in [(0, allowed), (lapse_ms, 1000)] {
            let (mut redis, mut process) = (Redis::new(), Process::new(1));
            process.hit(&mut redis, "ada", &format!("{policy} cost 900"));
            (redis.health, redis.elapsed_ms) = (Health::Stopped, pause_ms);
            assert_eq!(
                process.allowed(&mut redis, 1100, "ada", policy),
                allowed,
                "{policy} after {pause_ms}"
            );
        }
    }
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    process.hit(&mut redis, "ada", "9/hour cost 9");
    (redis.health, redis.elapsed_ms) = (Health::Stopped, HOUR - 5000);
    assert_eq!(
        process.hit(&mut redis, "ada", "9/hour").retry_after_ms(),
        Some(5000)
    );
}

#[test]
fn what_it_saw_follows_a_settlement_an_override_and_a_reset() {
    for (way, allowed) in [("settle", 950), ("override", 20), ("reset", 1000)] {
        let (mut redis, mut process) = (Redis::new(), Process::new(1));
        if way == "override" {
            redis.call(&["RL.OVERRIDE", "rl:{id:ada}", QUOTA, "920", "600"]);
        }
        let mut record = Record::from(process.hit(&mut redis, "ada", "1000/day quota cost 900"));
        match way {
            "settle" => process.done(&mut redis, |it| {
                it.settle(&mut record, &Costs::Every(50)).unwrap()
            }),
            "reset" => process.done(&mut redis, |it| it.reset(&"ada".into(), &[], None).unwrap()),
            _ => true,
        };
        redis.health = Health::Stopped;
        assert_eq!(
            process.allowed(&mut redis, 1100, "ada", QUOTA),
            allowed,
            "{way}"
        );
    }
}

#[test]
fn a_quota_that_is_booked_is_not_taken_for_one_that_is_used_up() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    let policy = "10/second burst 1; 1000/day quota";
    process.hit(&mut redis, "ada", policy);
    process.decide(&mut redis, |it| it.wait(charges("ada", policy), None));
    redis.health = Health::Stopped;
    assert_eq!(process.allowed(&mut redis, 1100, "ada", QUOTA), 999);
}

#[test]
fn a_banned_caller_stays_banned_among_any_number_of_others() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    redis.call(&["RL.BAN", "rl:{id:eve}", "600"]);
    process.hit(&mut redis, "eve", "9/minute");
    assert_eq!(process.allowed(&mut redis, 2, "mal", "1/second ban 10m"), 1);
    process.done(&mut redis, |it| {
        it.ban(&"zed".into(), 600_000, false).unwrap()
    });
    process.done(&mut redis, |it| it.ban(&"zed".into(), 1000, true).unwrap());
    redis.call(&["RL.BAN", "rl:{id:ada}", "600"]);
    process.hit(&mut redis, "ada", "9/minute");
    redis.call(&["RL.BAN", "rl:{id:ada}", "0"]);
    process.hit(&mut redis, "ada", "9/minute");
    let denied: Rules = "0/day quota".parse().unwrap();
    for caller in 0..110_000 {
        process.run(&mut redis, |it| {
            it.hit(Charges::of(&Identity::id(caller.to_string()), &denied))
        });
    }

    (redis.health, redis.elapsed_ms) = (Health::Stopped, 5000);
    for (caller, policy, wait_ms) in [
        ("eve", "5/second on another", 595_000),
        ("zed", "5/second", 595_000),
        ("mal", "1/second ban 10m", 595_000),
        ("mal", "5/second", 0),
        ("ada", "9/minute", 0),
    ] {
        assert_eq!(
            process.hit(&mut redis, caller, policy).retry_after_ms(),
            Some(wait_ms),
            "{caller}"
        );
    }
    redis.elapsed_ms = 600_000;
    assert!(process.hit(&mut redis, "eve", "9/minute").allowed());
}

#[test]
fn a_quota_is_paid_back_at_the_settled_cost_and_no_other_rule_is() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    let policy =
        "q=1000/day quota cost 10; b=1000/day bucket; l=1000/day; banning=99/day quota ban 1m";
    redis.health = Health::Stopped;
    let mut records = [(); 5].map(|()| Record::from(process.hit(&mut redis, "ada", policy)));
    let settle = |process: &mut Process, redis: &mut Redis, record: &mut Record, cost| {
        assert!(process.done(redis, |it| {
            it.settle(record, &Costs::At(vec![(0, cost)])).unwrap()
        }));
    };
    settle(&mut process, &mut redis, &mut records[0], 3);
    settle(&mut process, &mut redis, &mut records[1], 40);
    process.idle(&mut redis, 5000);
    comes_back(&mut redis, &mut process);
    assert_eq!([redis.used("ada", "q="), redis.used("ada", "")], [73, 73]);
    assert_eq!(redis.commands.len(), 2, "a probe, and one sum");

    // Streams that end after the payment.
    for (index, cost, used) in [(2, 1, 64), (3, 15, 69)] {
        settle(&mut process, &mut redis, &mut records[index], cost);
        comes_back(&mut redis, &mut process);
        assert_eq!(redis.used("ada", "q="), used);
    }
}

#[test]
fn a_debt_lapses_with_its_period() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    redis.health = Health::Stopped;
    process.allowed(&mut redis, 7, "ada", QUOTA);
    redis.elapsed_ms = DAY / 2;
    process.allowed(&mut redis, 2, "ada", QUOTA);
    comes_back(&mut redis, &mut process);
    assert_eq!((redis.used("ada", ""), process.log()), (2, String::new()));
}

#[test]
fn a_second_outage_counts_what_is_still_owed() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    for (health, hits, allowed) in [
        (Health::Up, 900, 900),
        (Health::Stopped, 60, 60),
        (Health::Up, 1, 1),
        (Health::Stopped, 99, 39),
    ] {
        redis.health = health;
        assert_eq!(process.allowed(&mut redis, hits, "ada", QUOTA), allowed);
    }
    comes_back(&mut redis, &mut process);
    assert_eq!(redis.used("ada", ""), 1000);
}

#[test]
fn what_may_have_run_is_never_sent_again() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    let mut earlier = Record::from(process.hit(&mut redis, "ada", "1000/day quota cost 100"));
    redis.health = Health::Frozen;
    let mut lost = Record::from(process.hit(&mut redis, "ada", "1000/day quota cost 10"));
    assert_eq!(process.limiter.owed(), 0);
    process.done(&mut redis, |it| {
        it.settle(&mut lost, &Costs::Every(15)).unwrap()
    });
    process.decide(&mut redis, |it| it.charge(charges("ada", QUOTA)));
    let outcome = process.run(&mut redis, |it| {
        it.settle(&mut earlier, &Costs::Every(200)).unwrap()
    });
    assert!(matches!(outcome, Outcome::Failed(_)));
    process.idle(&mut redis, 5000);
    assert_eq!(
        process.limiter.owed(),
        1,
        "a frozen server is sent only probes"
    );
    comes_back(&mut redis, &mut process);
    assert_eq!(redis.used("ada", ""), 216);
}

#[test]
fn settlements_charges_and_releases_are_kept_under_every_policy() {
    for policy in [OnError::Local, OnError::Allow, OnError::Deny] {
        let (mut redis, mut process) = (Redis::new(), Process::with(1, policy));
        let mut stream =
            Record::from(process.hit(&mut redis, "ada", "t=900/hour cost 500; 1 concurrent"));
        let mut refunded = Record::from(process.hit(&mut redis, "ada", "9/day"));
        redis.health = Health::Failing("LOADING the dataset");
        assert!(process.done(&mut redis, |it| {
            it.settle(&mut stream, &Costs::Every(20)).unwrap()
        }));
        assert!(process.done(&mut redis, |limiter| limiter.release(&mut stream)));
        assert!(process.done(&mut redis, |limiter| limiter.refund(&mut refunded)));
        let charged = process.decide(&mut redis, |it| {
            it.charge(charges("ada", "t=900/hour cost 9"))
        });
        assert!(charged.allowed() && charged.degraded());
        process.done(&mut redis, |it| {
            it.settle(&mut charged.into(), &Costs::Every(7)).unwrap()
        });
        process.idle(&mut redis, 1000);
        comes_back(&mut redis, &mut process);
        assert_eq!(
            [redis.used("ada", "t="), redis.used("ada", "")],
            [27, 27],
            "{policy:?}"
        );
    }
}

#[test]
fn the_slot_of_a_hit_that_was_answered_too_late_is_freed() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    redis.health = Health::Frozen;
    process.decide(&mut redis, |it| {
        it.hit(charges_of(&[("ada", "1 concurrent"), ("acme", "9/day")]))
    });
    let (command, reply) = redis.late.pop().unwrap();
    process.limiter.late(&command, &reply);
    comes_back(&mut redis, &mut process);
    assert_eq!([redis.used("ada", ""), redis.used("acme", "")], [0, 1]);
}

#[test]
fn a_hit_that_ran_late_stays_charged_only_if_it_went_ahead() {
    for (policy, spent_elsewhere, used) in [
        (OnError::Local, 0, 5),
        (OnError::Local, 2, 5),
        (OnError::Deny, 0, 0),
    ] {
        let (mut redis, mut process) = (Redis::new(), Process::with(1, policy));
        Process::new(2).allowed(&mut redis, spent_elsewhere, "ada", "5/day quota");
        redis.health = Health::Frozen;
        process.allowed(&mut redis, 8, "ada", "5/day quota");
        process.run(&mut redis, |it| it.wait(charges("bob", "9/day"), Some(300)));
        assert!(redis.used("bob", "") > 1);
        for (command, reply) in std::mem::take(&mut redis.late) {
            process.limiter.late(&command, &reply);
        }
        comes_back(&mut redis, &mut process);
        assert_eq!([redis.used("ada", ""), redis.used("bob", "")], [used, 0]);
    }
}

#[test]
fn one_dead_node_holds_up_nothing_else() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    (redis.is_cluster, redis.health) = (true, Health::Stopped);
    for caller in ["ada", "bob"] {
        process.hit(&mut redis, caller, QUOTA);
    }
    (redis.dead_key, redis.health) = (Some("rl:{id:ada}"), Health::Up);
    let denial = process.decide(&mut redis, |it| {
        it.hit(charges_of(&[("ada", QUOTA), ("eve", "0/day")]))
    });
    assert_eq!(
        Vec::from_iter(denial.verdicts().iter().map(|it| it.origin)),
        [Origin::Local, Origin::Store]
    );
    process.idle(&mut redis, 1000);
    assert_eq!([redis.used("ada", ""), redis.used("bob", "")], [0, 1]);
    redis.dead_key = None;
    comes_back(&mut redis, &mut process);
    assert_eq!(redis.used("ada", ""), 1, "the refused hit is not owed");
}

#[test]
fn closing_tries_once_and_says_what_is_dropped_and_a_child_owes_nothing() {
    for (health, used, log) in [
        (Health::Up, 1, ""),
        (Health::Stopped, 0, "2 of the charges"),
    ] {
        let (mut redis, mut process) = (Redis::new(), Process::new(1));
        redis.health = Health::Stopped;
        for caller in ["ada", "bob"] {
            process.hit(&mut redis, caller, QUOTA);
        }
        redis.health = health;
        process.done(&mut redis, |limiter| limiter.close());
        assert_eq!((redis.used("bob", ""), redis.elapsed_ms), (used, 0));
        assert_eq!(process.log().get(..16).unwrap_or(""), log);
    }
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    redis.health = Health::Stopped;
    let mut parents = Record::from(process.hit(&mut redis, "ada", QUOTA));
    process.limiter.forked(2);
    process.run(&mut redis, |it| {
        it.settle(&mut parents, &Costs::Every(0)).unwrap()
    });
    assert_eq!(process.limiter.owed(), 0);
}

#[test]
fn what_is_owed_is_bounded_and_an_error_that_lasts_drops_it() {
    let (mut redis, mut process) = (Redis::new(), Process::with(1, OnError::Allow));
    let rules: Rules = QUOTA.parse().unwrap();
    redis.health = Health::Stopped;
    for caller in 0..60_000 {
        process.run(&mut redis, |it| {
            it.charge(Charges::of(&Identity::id(caller.to_string()), &rules))
        });
    }
    assert_eq!(process.limiter.owed(), 52_428);
    assert_eq!(process.log().matches("has filled its 16 MiB").count(), 1);
    redis.health = Health::Failing("WRONGTYPE not a policy value");
    process.idle(&mut redis, HOUR);
    assert!(process.log().starts_with("60000 of the charges"));
}

#[test]
fn a_worker_that_has_died_with_its_event_loop_is_replaced() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    redis.health = Health::Stopped;
    process.hit(&mut redis, "ada", QUOTA);
    drop(process.limiter.background(redis.now()).unwrap());
    assert!(process.limiter.background(redis.now()).is_none());
    redis.elapsed_ms = 10_000;
    comes_back(&mut redis, &mut process);
    assert_eq!(redis.used("ada", ""), 1);
}

#[test]
fn what_it_saw_in_use_counts_against_the_limit_that_a_hit_asks_for() {
    for rule in [
        "t=9/day quota",
        "t=9/day",
        "t=9/day slide",
        "t=9/day bucket",
    ] {
        for (before, after, allowed) in [(100, 1000, 940), (1000, 100, 40), (1000, 50, 0)] {
            let (mut redis, mut process) = (Redis::new(), Process::new(1));
            process.hit(&mut redis, "ada", &format!("{rule} limit {before} cost 60"));
            redis.health = Health::Stopped;
            let policy = format!("{rule} limit {after}");
            assert_eq!(
                process.allowed(&mut redis, 1100, "ada", &policy),
                allowed,
                "{policy} after {before}"
            );
        }
    }
}

#[test]
fn a_denial_under_a_lower_limit_hides_none_of_what_is_in_use() {
    for rule in ["t=1000/day quota", "t=1000/day", "t=1000/day bucket"] {
        let (mut redis, mut process) = (Redis::new(), Process::new(1));
        process.hit(&mut redis, "ada", &format!("{rule} cost 990"));
        for health in [Health::Up, Health::Stopped] {
            redis.health = health;
            assert!(
                !process
                    .hit(&mut redis, "ada", &format!("{rule} limit 700"))
                    .allowed()
            );
        }
        assert_eq!(process.allowed(&mut redis, 99, "ada", rule), 10, "{rule}");
    }
}

#[test]
fn two_guards_on_one_count_serve_what_was_left_under_the_lower_limit() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    for (health, requests, served) in [(Health::Up, 60, 60), (Health::Stopped, 99, 40)] {
        redis.health = health;
        let passes = |_: &u32| {
            let mut record = Record::default();
            ["t=1000/day quota", "t=100/day quota"]
                .iter()
                .all(|policy| process.admit(&mut redis, &mut record, "ada", policy))
        };
        assert_eq!((0..requests).filter(passes).count(), served);
    }
    comes_back(&mut redis, &mut process);
    assert_eq!(redis.used("ada", ""), 100);
}

#[test]
fn an_override_that_it_sets_or_removes_leaves_what_it_saw_in_use() {
    let (ada, rule) = (Identity::id("ada"), Rule::new(QUOTA).unwrap());
    for (limit, term, allowed) in [(0, HOUR, 0), (1500, HOUR, 600), (0, 0, 100)] {
        let (mut redis, mut process) = (Redis::new(), Process::new(1));
        redis.call(&["RL.OVERRIDE", "rl:{id:ada}", QUOTA, "920", "600"]);
        process.hit(&mut redis, "ada", "1000/day quota cost 900");
        process.done(&mut redis, |it| {
            (it.override_limit(&ada, &rule, None, limit, Term::Ms(term))).unwrap()
        });
        redis.health = Health::Stopped;
        assert_eq!(process.allowed(&mut redis, 1100, "ada", QUOTA), allowed);
    }
}

#[test]
fn an_override_that_has_ended_leaves_no_room() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    redis.call(&["RL.OVERRIDE", "rl:{id:ada}", QUOTA, "9000", "60"]);
    process.hit(&mut redis, "ada", "1000/day quota cost 2000");
    for health in [Health::Up, Health::Stopped] {
        (redis.health, redis.elapsed_ms) = (health, HOUR);
        assert!(!process.hit(&mut redis, "ada", QUOTA).allowed());
    }
}

#[test]
fn a_caller_whom_an_override_has_stopped_stays_stopped_until_it_ends() {
    for policy in [QUOTA, "1000/day"] {
        let (mut redis, mut process) = (Redis::new(), Process::new(1));
        redis.call(&["RL.OVERRIDE", "rl:{id:ada}", policy, "0", "600"]);
        process.hit(&mut redis, "ada", policy);
        redis.health = Health::Stopped;
        for (elapsed_ms, allowed) in [(5000, 0), (600_000, 9)] {
            redis.elapsed_ms = elapsed_ms;
            let served = process.allowed(&mut redis, 9, "ada", policy);
            assert_eq!(served, allowed, "{policy}");
        }
    }
}

#[test]
fn what_it_saw_of_a_quota_is_not_carried_into_the_next_period() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    let until = |days| format!("1000/month quota until {}", (NOON + days * DAY) / 1000);
    process.hit(&mut redis, "ada", &format!("{} cost 1000", until(1)));
    redis.health = Health::Stopped;
    // The renewal date has come early.
    for (elapsed_ms, allowed) in [(DAY - 5000, 0), (DAY, 9)] {
        redis.elapsed_ms = elapsed_ms;
        assert_eq!(process.allowed(&mut redis, 9, "ada", &until(32)), allowed);
    }
}

#[test]
fn a_banned_caller_who_keeps_asking_pushes_out_no_other_ban() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    for caller in ["eve", "mal"] {
        redis.call(&["RL.BAN", &format!("rl:{{id:{caller}}}"), "600"]);
        process.hit(&mut redis, caller, "9/minute");
    }
    let again = charges("mal", "9/minute");
    for _ in 0..101_000 {
        process.run(&mut redis, |limiter| limiter.peek(again.clone()));
    }
    redis.health = Health::Stopped;
    assert!(!process.hit(&mut redis, "eve", "9/minute").allowed());
}

#[test]
fn debts_that_have_lapsed_take_no_room() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    redis.health = Health::Stopped;
    for _ in 0..100 {
        process.hit(&mut redis, "ada", "9/second quota; 1000/day quota");
        process.idle(&mut redis, 1000);
    }
    assert!(process.limiter.owed() <= 3, "{}", process.limiter.owed());
    comes_back(&mut redis, &mut process);
    assert_eq!((redis.used("ada", ""), process.log()), (100, String::new()));
}

#[test]
fn another_process_owes_what_its_settlement_adds() {
    let (mut redis, mut first, mut second) = (Redis::new(), Process::new(1), Process::new(2));
    redis.health = Health::Stopped;
    let mut record = Record::from(first.hit(&mut redis, "ada", QUOTA));
    assert!(second.done(&mut redis, |it| {
        it.settle(&mut record, &Costs::Every(400)).unwrap()
    }));
    comes_back(&mut redis, &mut second);
    comes_back(&mut redis, &mut first);
    assert_eq!(redis.used("ada", ""), 400);
}

#[test]
fn closing_pays_even_if_its_caller_has_gone() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    redis.health = Health::Stopped;
    process.hit(&mut redis, "ada", QUOTA);
    redis.health = Health::Up;
    let mut job = process.limiter.close();
    job.cancel();
    process.run(&mut redis, |_| job);
    assert_eq!(redis.used("ada", ""), 1);
}

#[test]
fn close_waits_for_a_payment_that_is_under_way() {
    let (full, lost) = ("OOM no room", "1 of the charges");
    for (during, after, used, log) in [
        (Health::Up, Some(Health::Up), 1, ""),
        (Health::Failing(full), Some(Health::Up), 1, ""),
        (Health::Failing(full), Some(Health::Failing(full)), 0, lost),
        (Health::Frozen, Some(Health::Up), 1, lost),
        // The worker's event loop has stopped.
        (Health::Failing(full), None, 0, lost),
    ] {
        let (mut redis, mut process) = (Redis::new(), Process::new(1));
        redis.health = Health::Stopped;
        process.hit(&mut redis, "ada", QUOTA);
        redis.health = Health::Up;
        let (mut worker, mut reply) = (process.limiter.background(redis.now()).unwrap(), None);
        for health in [Health::Up, during] {
            let Step::Send(command) = process.limiter.step(&mut worker, reply, redis.now()) else {
                panic!("a probe and a payment are due");
            };
            redis.health = health;
            reply = Some(redis.send(&command));
        }

        let mut closing = process.limiter.close();
        for _ in 0..3 {
            process.advance(&mut redis, &mut closing).unwrap_err();
            redis.elapsed_ms += 900;
        }
        if let Some(after) = after {
            redis.health = after;
            _ = process.limiter.step(&mut worker, reply, redis.now());
        }
        process.run(&mut redis, |_| closing);
        assert_eq!(redis.used("ada", ""), used);
        assert_eq!(process.log().get(..16).unwrap_or(""), log);
    }
}
