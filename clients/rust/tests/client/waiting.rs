//! The queue.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::poll;
use redis_rl::Error;

use crate::support::server::{Served, Server};
use crate::support::{HOUR, PATIENCE, admitted, eventually, on_each_store, policy};

#[tokio::test]
async fn waiters_are_paced_without_polling() {
    let server = Server::start();
    let (limiter, paced) = (server.limiter(), policy("100/second burst 1; 1000/day"));
    let start = Instant::now();
    let calls = join_all((0..50).map(|_| limiter.wait("a", &paced, Duration::MAX))).await;
    assert!(start.elapsed() >= Duration::from_millis(489));
    let calls: Vec<_> = calls.into_iter().map(Result::unwrap).collect();
    assert!(
        calls
            .iter()
            .all(|call| call.retry_after() == Some(Duration::ZERO))
    );
    // Each books its turn, and one who has slept then looks for a ban.
    assert!((50..100).contains(&server.calls("rl.hit")));
}

#[tokio::test]
async fn a_dear_waiter_is_not_overtaken_by_cheap_ones() {
    on_each_store(async |limiter| {
        let cheap = policy("10/20s");
        let dear = cheap.with_cost(5).unwrap();
        assert_eq!(admitted(&limiter, "a", &cheap, 6).await, 6);
        let mut waiting = Box::pin(limiter.wait("a", &dear, PATIENCE));
        assert!(poll!(&mut waiting).is_pending());
        let booked = async || !limiter.peek("a", &cheap).await.allowed();
        eventually("the four free units are kept for the waiter", booked).await;
    })
    .await;
}

#[tokio::test]
async fn a_wait_that_cannot_succeed_fails_at_once() {
    on_each_store(async |limiter| {
        let daily = policy("1/day");
        assert_eq!(admitted(&limiter, "a", &daily, 1).await, 1);
        assert!(matches!(
            limiter.wait("a", &daily, HOUR).await,
            Err(Error::TimedOut)
        ));
        let too_much = daily.with_cost(2).unwrap();
        assert!(matches!(
            limiter.wait("a", &too_much, HOUR).await,
            Err(Error::NeverFits)
        ));

        limiter.ban("b", 2 * HOUR).await.unwrap();
        let slots = policy("1 concurrent");
        assert!(matches!(
            limiter.wait("b", &slots, HOUR).await,
            Err(Error::TimedOut)
        ));
        assert!(
            limiter
                .wait("c", &daily, Duration::ZERO)
                .await
                .unwrap()
                .allowed()
        );
    })
    .await;
}

#[tokio::test]
async fn a_cancelled_wait_is_refunded() {
    on_each_store(async |limiter| {
        let rules = policy("1/50s; day=100/day; 5 concurrent");
        let used = async || {
            let usage = limiter.usage("a").await.unwrap();
            let long = usage.rules.iter().filter(|it| !it.rule.starts_with("1/"));
            long.map(|it| it.used).collect::<Vec<_>>()
        };
        assert_eq!(admitted(&limiter, "a", &rules, 1).await, 1);
        let mut waiting = Box::pin(limiter.wait("a", &rules, PATIENCE));
        assert!(poll!(&mut waiting).is_pending());
        eventually("the turn is booked", async || used().await == [2, 2]).await;
        assert!(poll!(&mut waiting).is_pending());
        drop(waiting);
        eventually("it is given back", async || used().await == [1, 1]).await;
    })
    .await;
}

#[tokio::test]
async fn workers_who_hold_a_turn_wait_out_a_ban_that_comes_meanwhile() {
    let server = Server::start();
    let (limiter, paced) = (server.limiter(), policy("1/3s burst 1; 99/hour"));
    assert_eq!(admitted(&limiter, "vendor", &paced, 1).await, 1);
    let workers = [(); 2].map(|()| server.limiter());
    let mut waits = join_all(workers.iter().map(|it| it.wait("vendor", &paced, PATIENCE)));
    let used = async || {
        let usage = limiter.usage("vendor").await.unwrap();
        usage.rules.iter().find(|it| it.limit == 99).unwrap().used
    };
    // They are not polled again until the ban is in place.
    assert!(poll!(&mut waits).is_pending());
    eventually("both have a turn", async || used().await == 3).await;
    limiter.ban_at_least("vendor", HOUR).await.unwrap();
    limiter
        .ban_at_least("vendor", Duration::from_millis(1))
        .await
        .unwrap();

    for result in waits.await {
        assert!(matches!(result, Err(Error::TimedOut)), "{result:?}");
    }
    assert_eq!(used().await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_turn_beyond_a_minute_is_booked_only_when_it_is_near() {
    let (start, origin) = (tokio::time::Instant::now(), std::time::SystemTime::now());
    let runtime = tokio::runtime::Handle::current();
    let (asked, mut questions) = tokio::sync::mpsc::unbounded_channel();
    let limiter = redis_rl::Limiter::builder()
        .on_decision(move |decision| asked.send(decision.allowed()).unwrap())
        .clock(move || {
            let _paused = runtime.enter();
            origin + start.elapsed()
        });
    let (limiter, hourly) = (limiter.open("memory://").unwrap(), policy("1/hour"));
    assert_eq!(admitted(&limiter, "a", &hourly, 1).await, 1);
    assert!(
        limiter
            .wait("a", &hourly, 2 * HOUR)
            .await
            .unwrap()
            .allowed()
    );
    assert_eq!(start.elapsed().as_secs(), 3600);
    let answers: Vec<_> = std::iter::from_fn(|| questions.try_recv().ok()).collect();
    assert_eq!(answers, [true, true], "a wait is reported once");
}

#[tokio::test]
async fn several_identities_wait_by_asking_again() {
    on_each_store(async |limiter| {
        let (paced, roomy) = (policy("1/100ms"), policy("9/hour"));
        let start = Instant::now();
        for left in [8, 7, 6] {
            let decision = limiter
                .wait_all([("a", &paced), ("b", &roomy)], PATIENCE)
                .await;
            assert_eq!(
                decision.unwrap().rules()[1].verdict().unwrap().remaining,
                left
            );
        }
        assert!(start.elapsed() >= Duration::from_millis(199));
    })
    .await;
}
