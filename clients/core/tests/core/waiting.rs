//! Waiting for a turn.

use rl_client_core::{Error, Outcome, Record, Step};

use crate::support::{Health, Process, Redis, charges, charges_of};

const PACED: &str = "10/second burst 1";

#[test]
fn turns_are_booked_in_order() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    let mut jobs = [(); 3].map(|()| process.limiter.wait(charges("vendor", PACED), None));
    let sleeps = jobs
        .each_mut()
        .map(|job| process.advance(&mut redis, job).err());
    assert_eq!(sleeps, [None, Some(100), Some(200)]);
    redis.elapsed_ms = 100;
    let Ok(Outcome::Decided(turn)) = process.advance(&mut redis, &mut jobs[1]) else {
        panic!()
    };
    assert_eq!(turn.retry_after_ms(), Some(0));
}

#[test]
fn it_fails_as_soon_as_it_knows() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    process.hit(&mut redis, "ada", "1/minute");
    let outcome = process.run(&mut redis, |it| {
        it.wait(charges("ada", "1/minute"), Some(59_000))
    });
    assert!(
        matches!(outcome, Outcome::GaveUp(_, Error::TimedOut(cause)) if cause == "1/minute has no room within 59 s")
    );
    let outcome = process.run(&mut redis, |it| {
        it.wait(charges("ada", "1/minute; 1/day cost 2"), None)
    });
    assert!(matches!(outcome, Outcome::GaveUp(_, Error::NeverFits(_))));
    assert_eq!(redis.elapsed_ms, 0);
}

#[test]
fn a_long_wait_and_one_of_several_identities_ask_again() {
    for hit in [
        charges("ada", "1/5m"),
        charges_of(&[("ada", "1/5m"), ("acme", "9/day")]),
    ] {
        let (mut redis, mut process) = (Redis::new(), Process::new(1));
        process.hit(&mut redis, "ada", "1/5m");
        assert!(
            process
                .decide(&mut redis, |limiter| limiter.wait(hit, None))
                .allowed()
        );
        assert!(
            (300_000..300_200).contains(&redis.elapsed_ms),
            "{}",
            redis.elapsed_ms
        );
        assert!(redis.commands.len() < 35);
    }
}

#[test]
fn it_waits_for_a_slot_and_through_an_outage_even_with_a_frozen_clock() {
    for (health, cause) in [
        (Health::Up, "1 concurrent has no room"),
        (Health::Stopped, "Redis is unavailable"),
    ] {
        let (mut redis, mut process) = (Redis::new(), Process::new(1));
        let mut holder = Record::from(process.hit(&mut redis, "ada", "1 concurrent"));
        redis.health = health;
        let mut jobs =
            [Some(500), None].map(|it| process.limiter.wait(charges("ada", "1 concurrent"), it));
        let outcome = (0..100).find_map(|_| process.advance(&mut redis, &mut jobs[0]).ok());
        assert!(
            matches!(outcome, Some(Outcome::GaveUp(_, Error::TimedOut(it))) if it.starts_with(cause))
        );
        assert!(process.advance(&mut redis, &mut jobs[1]).is_err());
        redis.health = Health::Up;
        process.done(&mut redis, |limiter| limiter.release(&mut holder));
        assert!(
            matches!(process.advance(&mut redis, &mut jobs[1]), Ok(Outcome::Decided(it)) if it.holds_slots())
        );
    }
}

#[test]
fn a_sleeper_who_wakes_under_a_ban_gives_its_turn_back_and_waits_again() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    let policy = "10/second burst 1; 99/day quota";
    process.hit(&mut redis, "vendor", policy);
    let mut job = process.limiter.wait(charges("vendor", policy), None);
    assert_eq!(process.advance(&mut redis, &mut job).err(), Some(100));
    Process::new(2).done(&mut redis, |it| {
        it.ban(&"vendor".into(), 5000, true).unwrap()
    });
    redis.elapsed_ms = 100;
    let pause_ms = process.advance(&mut redis, &mut job).unwrap_err();
    assert!((4900..5100).contains(&pause_ms), "{pause_ms}");
    assert_eq!(redis.used("vendor", "99/"), 1);
    redis.elapsed_ms += pause_ms;
    assert!(process.decide(&mut redis, |_| job).allowed());
    assert_eq!(redis.used("vendor", "99/"), 2);
}

#[test]
fn a_sleeper_keeps_its_turn_if_redis_fails_meanwhile() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    process.hit(&mut redis, "vendor", PACED);
    redis.fails_after = Some((1, Health::Stopped));
    assert!(
        process
            .decide(&mut redis, |it| it.wait(charges("vendor", PACED), None))
            .allowed()
    );
    assert_eq!(redis.elapsed_ms, 100);
}

#[test]
fn a_cancelled_job_gives_back_what_it_took_at_any_step() {
    for steps in 0..4 {
        let (mut redis, mut process) = (Redis::new(), Process::new(1));
        process.hit(&mut redis, "ada", PACED);
        let mut job = process.limiter.wait(
            charges("ada", &format!("{PACED}; 9/day; 1 concurrent")),
            None,
        );
        let mut reply = None;
        for step in 0.. {
            if step == steps {
                job.cancel();
            }
            match process.limiter.step(&mut job, reply.take(), redis.now()) {
                Step::Send(command) => reply = Some(redis.send(&command)),
                Step::Sleep(_) => assert!(step < steps),
                Step::Done(outcome) => {
                    assert!(matches!(outcome, Outcome::Done(false)));
                    break;
                }
            }
        }
        assert_eq!(
            [redis.used("ada", "9/"), redis.used("ada", "1 ")],
            [0, 0],
            "after {steps} steps"
        );
    }
}

#[test]
fn a_ban_that_the_process_knows_of_holds_a_sleeper_in_an_outage() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    process.hit(&mut redis, "vendor", PACED);
    let mut job = process.limiter.wait(charges("vendor", PACED), None);
    assert_eq!(process.advance(&mut redis, &mut job).err(), Some(100));
    process.done(&mut redis, |it| {
        it.ban(&"vendor".into(), 5000, true).unwrap()
    });
    (redis.elapsed_ms, redis.health) = (100, Health::Stopped);
    assert!(process.advance(&mut redis, &mut job).is_err());
}
