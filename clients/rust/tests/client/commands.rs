//! The typed commands, with the time passed in.

use std::time::{Duration, SystemTime};

use redis::Client;
use redis_rl::command::{
    self, All, Bucket, DeniedKey, Fixed, Hit, HitMode, Mode, Quota, Slide, Verdict,
};

use crate::support::server::{Served, Server};

const MINUTE: Duration = Duration::from_secs(60);

fn at(ms: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(1_740_000_000_000 + ms)
}

fn verdict(allowed: bool, remaining: u64, retry_ms: u64, reset_ms: u64) -> Verdict {
    Verdict {
        allowed,
        remaining,
        retry_after: Some(Duration::from_millis(retry_ms)),
        reset_after: Some(Duration::from_millis(reset_ms)),
    }
}

#[test]
fn a_policy_is_hit_settled_and_queued_for() {
    let server = Server::start();
    let con = &mut server.connection();
    let hit = |ms| Hit::new(b"\xff", "2/minute; tokens=100/minute").at(at(ms));
    let first = hit(0)
        .cost_of("tokens", 90)
        .each(HitMode::Hit)
        .query(con)
        .unwrap();
    let rows: Vec<_> = first
        .rules
        .iter()
        .map(|row| (row.verdict, row.limit))
        .collect();
    assert_eq!(
        rows,
        [
            (verdict(true, 1, 0, 60_000), 2),
            (verdict(true, 10, 0, 60_000), 100)
        ]
    );

    let settle = HitMode::Settle(first.receipt.as_deref().unwrap());
    hit(1)
        .cost_of("tokens", 5)
        .command(settle)
        .query(con)
        .unwrap();
    let peek = hit(2).cost(0).each(HitMode::Peek).query(con).unwrap();
    assert_eq!((peek.receipt, peek.rules[1].verdict.remaining), (None, 95));

    hit(1000).command(HitMode::Force).query(con).unwrap();
    let turn = hit(2000)
        .command(HitMode::Wait(MINUTE))
        .query(con)
        .unwrap()
        .verdict;
    assert_eq!(
        (turn.allowed, turn.retry_after),
        (true, Some(Duration::from_secs(58)))
    );
}

#[test]
fn several_keys_are_hit_together() {
    let server = Server::start();
    let con = &mut server.connection();
    let both = Hit::new("a", "9/hour").and("b", "1/hour");
    assert!(
        both.command(HitMode::Hit)
            .query(con)
            .unwrap()
            .verdict
            .allowed
    );
    let again = both.cost(1).each(HitMode::Hit).query(con).unwrap();
    let rows = again
        .rules
        .iter()
        .map(|row| (row.verdict.allowed, row.verdict.remaining));
    assert_eq!(rows.collect::<Vec<_>>(), [(true, 8), (false, 0)]);
}

#[test]
fn the_bare_forms_count() {
    let server = Server::start();
    let con = &mut server.connection();
    server.run("SET previous 60");
    let slide = Slide::new("current", "previous", MINUTE, at(30_000));
    assert_eq!(slide.count().query(con), Ok(31));
    let fixed = |ms| Fixed::new(b"\xff\r\n", MINUTE).at(at(ms)).count();
    assert_eq!(
        [0, 1, 60_000].map(|ms| fixed(ms).query(con).unwrap()),
        [1, 2, 2]
    );
}

#[test]
fn a_slide_just_before_a_boundary_stays_in_its_window() {
    let server = Server::start();
    let now = at(60_000) - Duration::from_nanos(1);
    assert_eq!(Slide::index(MINUTE, now), 29_000_000);
    let check = Slide::new("current", "previous", MINUTE, now).limit(5);
    assert_eq!(
        check.hit().query(&mut server.connection()),
        Ok(verdict(true, 4, 0, 60_001))
    );
}

#[test]
fn every_mode_has_its_effect() {
    let server = Server::start();
    let con = &mut server.connection();
    let mut run = |ms, cost, mode| {
        let check = Fixed::new("k", MINUTE).at(at(ms)).limit(5).cost(cost);
        check.command(mode).query(con).unwrap()
    };
    assert_eq!(run(0, 3, Mode::Hit), verdict(true, 2, 0, 60_000));
    assert_eq!(run(1000, 1, Mode::Peek), verdict(true, 2, 0, 59_000));
    assert_eq!(run(1000, 3, Mode::Hit), verdict(false, 2, 59_000, 59_000));
    assert_eq!(run(1000, 6, Mode::Hit).retry_after, None);
    assert_eq!(run(2000, 4, Mode::Force), verdict(true, 0, 0, 60_000));
    // Rounded to the nearest millisecond, this age would miss the first hit.
    let age = Some(Duration::from_micros(3_000_900));
    assert_eq!(
        run(3000, 9, Mode::Refund { age }),
        verdict(true, 1, 0, 59_000)
    );
    assert_eq!(
        run(3000, 9, Mode::Refund { age: None }),
        verdict(true, 5, 0, 0)
    );
}

#[test]
fn a_bucket_takes_a_burst_and_a_fractional_window() {
    let server = Server::start();
    let bucket = Bucket::new("k", Duration::from_millis(60_050))
        .at(at(0))
        .burst(3);
    let reply = bucket.limit(1).hit().query(&mut server.connection());
    assert_eq!(reply, Ok(verdict(true, 2, 0, 60_050)));
}

#[test]
fn all_charges_every_limit_or_none_and_bans() {
    let server = Server::start();
    let con = &mut server.connection();
    let hour = 60 * MINUTE;
    let all = All::new()
        .and(Slide::new("a", "b", MINUTE, at(0)).limit(10))
        .and(
            Bucket::new("AND", MINUTE)
                .at(at(0))
                .burst(20)
                .limit(10)
                .cost(2),
        )
        .and(Fixed::new("c", MINUTE).at(at(0)).limit(30))
        .and_with_ban(Quota::new("d", MINUTE).limit(1), "ban", hour);
    let (first, second) = (all.hit().query(con).unwrap(), all.hit().query(con).unwrap());
    assert_eq!(
        (first.allowed, first.retry_after),
        (true, Some(Duration::ZERO))
    );
    assert_eq!((second.allowed, second.retry_after), (false, Some(hour)));
    let remaining: Vec<_> = second.verdicts.iter().map(|v| v.remaining).collect();
    assert_eq!(remaining, [9, 18, 29, 0]);
    assert!(server.query::<bool>("EXISTS ban"));

    let denied = DeniedKey {
        key: b"d".to_vec(),
        denials: 1,
    };
    assert_eq!(command::top(10).query(con), Ok(vec![denied]));
}

#[tokio::test]
async fn commands_work_in_async_pipelines_under_both_protocols() {
    let server = Server::start();
    for protocol in ["resp2", "resp3"] {
        let client = Client::open(format!("{}?protocol={protocol}", server.url())).unwrap();
        let config = redis::AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let con = &mut client
            .get_multiplexed_async_connection_with_config(&config)
            .await
            .unwrap();
        let check = Fixed::new(protocol, MINUTE).at(at(0)).limit(2);
        assert_eq!(
            check.hit().query_async(con).await,
            Ok(verdict(true, 1, 0, 60_000))
        );

        let mut pipeline = redis::pipe();
        pipeline
            .add_command(check.hit().into())
            .add_command(check.hit().into());
        let verdicts: Vec<Verdict> = pipeline.query_async(con).await.unwrap();
        assert_eq!(
            verdicts,
            [
                verdict(true, 0, 0, 60_000),
                verdict(false, 0, 60_000, 60_000)
            ]
        );
    }
}

#[test]
fn a_bad_argument_is_the_servers_error() {
    let server = Server::start();
    let hit = Slide::new("a", "b", Duration::ZERO, at(0)).limit(1).hit();
    let error = hit.query(&mut server.connection()).unwrap_err();
    assert!(error.to_string().contains("window"), "{error}");
}
