//! The limiter's verbs on one healthy server.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::future::{join, join_all};
use futures_util::poll;
use redis_rl::{Algorithm, Error, Limiter, Outcome, Rate, Rule, Rules};

use crate::support::server::Server;
use crate::support::{ALGORITHMS, PATIENCE, admitted, eventually, only, patient, rule};

const HOUR: Duration = Duration::from_secs(3600);

async fn remaining(limiter: &Limiter, rules: &Rules) -> Vec<u64> {
    let decision = limiter.peek("a", rules).await;
    let parts = decision.rules().iter();
    parts
        .map(|part| part.verdict().unwrap().remaining)
        .collect()
}

#[tokio::test]
async fn every_algorithm_has_the_same_verbs() {
    let server = Server::start();
    let limiter = server.limiter();
    for algorithm in ALGORITHMS {
        let rules = only(rule("3/year").algorithm(algorithm));
        let first = limiter.hit("a", &rules).await;
        assert!(first.allowed() && !first.degraded());
        assert_eq!((first.limit(), first.remaining()), (Some(3), Some(2)));
        assert_eq!(first.retry_after(), Some(Duration::ZERO));
        assert!(first.reset_after() > Some(Duration::ZERO));
        assert_eq!(admitted(&limiter, "a", &rules, 5).await, 2, "{algorithm:?}");

        let denied = limiter.hit("a", &rules).await;
        assert!(denied.retry_after() > Some(Duration::ZERO));
        limiter.refund(&denied).await.unwrap();
        limiter
            .refund(&limiter.peek("b", &rules).await)
            .await
            .unwrap();
        assert_eq!(remaining(&limiter, &rules).await, [0]);

        limiter.refund(&first.clone()).await.unwrap();
        limiter.refund(&first).await.unwrap();
        assert_eq!(remaining(&limiter, &rules).await, [1], "{algorithm:?}");

        limiter.reset("a", &rules).await.unwrap();
        assert_eq!(server.keys(), [""; 0]);
    }
}

#[tokio::test]
async fn several_rules_are_one_command_and_all_or_nothing() {
    let server = Server::start();
    let limiter = server.limiter();
    let rules = Rules::new(["30/day", "10/hour"]).unwrap();
    assert_eq!(admitted(&limiter, "a", &rules, 31).await, 10);
    assert_eq!((server.calls("rl.all"), server.calls("rl.fixed")), (31, 0));
    assert_eq!(remaining(&limiter, &rules).await, [20, 0]);
    assert_eq!(limiter.peek("a", &rules).await.limit(), Some(10));
}

#[tokio::test]
async fn the_longest_wait_is_the_one_reported() {
    let server = Server::start();
    let limiter = server.limiter();
    let rules = Rules::new(["1/hour", "1/day", "9/week"]).unwrap();
    assert_eq!(admitted(&limiter, "a", &rules, 1).await, 1);
    let wait = limiter.hit("a", &rules).await.retry_after().unwrap();
    assert!((23 * HOUR..=24 * HOUR).contains(&wait), "{wait:?}");
}

#[tokio::test]
async fn a_late_refund_leaves_newer_hits_alone() {
    let server = Server::start();
    let limiter = server.limiter();
    let rules = only(rule("5/day"));
    let old = limiter.hit("a", &rules).await;
    tokio::time::sleep(Duration::from_millis(5)).await;
    server.run("FLUSHALL");
    let later = SystemTime::now() + 12 * HOUR;
    let newer = redis_rl::command::Fixed::new("rl:{id:a}:log:86400000", 24 * HOUR).at(later);
    newer.count().query(&mut server.connection()).unwrap();
    limiter.refund(&old).await.unwrap();
    assert_eq!(remaining(&limiter, &rules).await, [4]);
}

#[tokio::test]
async fn settling_corrects_the_named_rule_once() {
    let server = Server::start();
    let limiter = server.limiter();
    for algorithm in ALGORITHMS {
        let tokens = rule("100/year").algorithm(algorithm).name("tokens");
        let rules = Rules::new([rule("10/year").algorithm(algorithm), tokens]).unwrap();
        let estimate = rules.with_cost([("tokens", 40)]).unwrap();

        let cheaper = limiter.hit("a", &estimate).await;
        let error = limiter.settle(&cheaper, [("token", 1)]).await.unwrap_err();
        assert_eq!(error.to_string(), r#"bad cost: no rule is named "token""#);
        for _ in 0..2 {
            limiter.settle(&cheaper, [("tokens", 25)]).await.unwrap();
        }
        assert_eq!(remaining(&limiter, &rules).await, [9, 75], "{algorithm:?}");

        let dearer = limiter.hit("a", &estimate).await;
        limiter.settle(&dearer, [("tokens", 76)]).await.unwrap();
        assert_eq!(remaining(&limiter, &rules).await, [8, 0], "{algorithm:?}");
    }
}

#[tokio::test]
async fn an_absurd_cost_is_denied_and_no_outage() {
    let server = Server::start();
    let limiter = server.limiter();
    for algorithm in ALGORITHMS {
        let rules = only(rule("5/minute").algorithm(algorithm))
            .with_cost(u64::MAX)
            .unwrap();
        let decision = limiter.hit("a", &rules).await;
        assert!(!decision.allowed() && !decision.degraded());
        assert_eq!(decision.retry_after(), None);
    }
}

#[tokio::test]
async fn a_ban_outlasts_the_window_until_it_is_reset() {
    let server = Server::start();
    let limiter = server.limiter();
    let rules = only(rule("1/hour").ban(48 * HOUR));
    assert_eq!(admitted(&limiter, "a", &rules, 2).await, 1);
    server.run("DEL rl:{id:a}:log:3600000");
    assert!(limiter.hit("a", &rules).await.retry_after() > Some(47 * HOUR));
    limiter.reset("a", &rules).await.unwrap();
    assert_eq!(admitted(&limiter, "a", &rules, 1).await, 1);
}

#[tokio::test]
async fn a_shadow_rule_reports_but_neither_refuses_nor_bans() {
    let server = Server::start();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&seen);
    let limiter = patient().on_decision(move |decision| {
        let parts = decision.rules().iter();
        let labels = parts.map(|part| format!("{} {}", part.rule(), part.outcome().as_str()));
        record.lock().unwrap().push(labels.collect::<Vec<_>>());
    });
    let limiter = limiter.open(server.url()).unwrap();
    let trial = rule("1/hour").name("trial").shadow().ban(HOUR);
    let rules = Rules::new([trial, rule("2 per Hour")]).unwrap();

    assert_eq!(admitted(&limiter, "a", &rules, 3).await, 2);
    assert_eq!(limiter.peek("a", &rules).await.limit(), Some(2));
    let expected = [
        ["trial allowed", "2/hour allowed"],
        ["trial denied", "2/hour allowed"],
        ["trial denied", "2/hour denied"],
    ];
    assert_eq!(*seen.lock().unwrap(), expected);
    assert!(!server.keys().iter().any(|key| key.ends_with(":ban")));
}

#[tokio::test]
async fn waiting_paces_calls_or_says_why_it_cannot() {
    let server = Server::start();
    let limiter = server.limiter();
    let paced = only(rule("20/second").algorithm(Algorithm::Bucket).burst(1));
    let start = SystemTime::now();
    let calls = join_all((0..5).map(|_| limiter.wait("a", &paced, Duration::MAX))).await;
    assert!(calls.into_iter().all(|call| call.unwrap().allowed()));
    assert!(start.elapsed().unwrap() >= Duration::from_millis(199));

    let daily = only(rule("1/day"));
    assert_eq!(admitted(&limiter, "a", &daily, 1).await, 1);
    assert!(matches!(
        limiter.wait("a", &daily, Duration::from_millis(10)).await,
        Err(Error::TimedOut)
    ));
    let too_much = daily.with_cost(2).unwrap();
    assert!(matches!(
        limiter.wait("a", &too_much, HOUR).await,
        Err(Error::NeverFits)
    ));
}

#[tokio::test]
async fn waiting_takes_the_room_that_a_refund_makes() {
    let server = Server::start();
    let (limiter, daily) = (server.limiter(), only(rule("1/day")));
    let first = limiter.hit("a", &daily).await;
    let refund = async {
        eventually("a denial", async || server.calls("rl.fixed") > 1).await;
        limiter.refund(&first).await.unwrap();
    };
    let (waited, ()) = join(limiter.wait("a", &daily, PATIENCE), refund).await;
    assert_eq!(waited.unwrap().remaining(), Some(0));
}

#[tokio::test]
async fn cancelled_hits_hand_no_reply_to_another() {
    let server = Server::start();
    let limiter = server.limiter();
    let cancelled = only(rule("1000000/day"));
    for limit in 1..200 {
        _ = poll!(Box::pin(limiter.hit("a", &cancelled)));
        let rules = only(Rate::new(limit, HOUR).unwrap().into());
        assert_eq!(limiter.peek("b", &rules).await.remaining(), Some(limit));
    }
}

#[tokio::test]
async fn a_foreign_key_affects_its_own_identity_alone() {
    let server = Server::start();
    let limiter = server.limiter();
    let rules = only(rule("1/hour"));
    server.run("LPUSH rl:{id:odd}:log:3600000 x");
    let decisions = join_all(["a", "odd", "a"].map(|who| limiter.hit(who, &rules))).await;
    let outcomes: Vec<_> = decisions.iter().map(|d| d.rules()[0].outcome()).collect();
    assert_eq!(
        outcomes,
        [Outcome::Allowed, Outcome::Degraded, Outcome::Denied]
    );
    assert_eq!(crate::support::logs::lines_with(&[&server.address()]), 0);
}

#[tokio::test]
async fn the_settings_of_a_client_apply_and_the_connection_ends_with_the_limiter() {
    let server = Server::start();
    server.run("ACL SETUSER app on >secret ~shop:* +select +hello +rl.fixed");
    let url = format!("redis://app:secret@{}/3?protocol=resp3", server.address());
    let client = redis::Client::open(url).unwrap();
    let limiter = patient()
        .prefix("shop:")
        .open(client.get_connection_info().clone())
        .unwrap();
    assert!(!format!("{limiter:?}").contains("secret"));

    assert_eq!(admitted(&limiter, "a", &only(rule("1/hour")), 2).await, 1);
    assert!(
        server
            .query::<String>("INFO keyspace")
            .contains("db3:keys=1")
    );
    let connected = || server.query::<String>("CLIENT LIST").contains("user=app");
    assert!(connected());
    drop(limiter);
    eventually("the connection closes", async || !connected()).await;
}

#[test]
fn a_limiter_outlives_the_runtimes_that_use_it() {
    let server = Server::start();
    let (limiter, rules) = (server.limiter(), only(rule("1/hour")));
    let admitted = [(); 2].map(|()| {
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        runtime
            .unwrap()
            .block_on(admitted(&limiter, "a", &rules, 1))
    });
    assert_eq!(admitted, [1, 0]);
}

#[test]
fn bad_settings_name_their_cause() {
    let fault = |rules: Vec<Rule>| Rules::new(rules).unwrap_err().to_string();
    let bucket = || rule("1/day").algorithm(Algorithm::Bucket);
    let quota = rule("1/day").algorithm(Algorithm::Quota);
    let unused = "redis://localhost";
    let errors = [
        (fault(vec![]), "from 1 to 32 rules"),
        (fault(vec![rule("1/s"); 33]), "from 1 to 32 rules"),
        (
            fault(vec![rule("1/minute"), rule("2/60s")]),
            "1/minute and 2/minute would share a key",
        ),
        (fault(vec![rule("1/s").name("")]), "name is empty"),
        (fault(vec![rule("1/s").burst(2)]), "needs Algorithm::Bucket"),
        (fault(vec![bucket().burst(0)]), "burst must be"),
        (fault(vec![bucket().burst(367)]), "366 days to refill"),
        (fault(vec![rule("1/s").ban(Duration::ZERO)]), "ban must be"),
        (
            fault(vec![rule("1/s").period_end(SystemTime::now())]),
            "needs Algorithm::Quota",
        ),
        (
            fault(vec![quota.period_end(SystemTime::now() + 9000 * HOUR)]),
            "within 366 days",
        ),
        (
            Rate::new(1, Duration::from_micros(1500))
                .unwrap_err()
                .to_string(),
            "whole milliseconds",
        ),
        (
            "gcra".parse::<Algorithm>().unwrap_err().to_string(),
            "expected log",
        ),
        (
            patient()
                .prefix("{a}")
                .open(unused)
                .unwrap_err()
                .to_string(),
            "braces",
        ),
        (
            patient()
                .deadline(Duration::ZERO)
                .open(unused)
                .unwrap_err()
                .to_string(),
            "deadline",
        ),
        (Limiter::open("localhost").unwrap_err().to_string(), "URL"),
        (
            Limiter::open_cluster([""; 0]).unwrap_err().to_string(),
            "at least one",
        ),
    ];
    for (error, cause) in errors {
        assert!(error.contains(cause), "{error}");
    }
}
