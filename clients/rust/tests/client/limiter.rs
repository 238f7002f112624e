//! The limiter's verbs on a healthy store.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::poll;
use redis_rl::{Error, Identity, Limiter, Outcome, Rate, Rules};

use crate::support::server::{Served, Server};
use crate::support::{
    ALGORITHMS, HOUR, admitted, eventually, on_each_store, only, patient, policy, remaining, rule,
};

#[tokio::test]
async fn every_algorithm_has_the_same_verbs() {
    on_each_store(async |limiter| {
        for algorithm in ALGORITHMS {
            let rules = only(rule("3/year").algorithm(algorithm));
            let first = limiter.hit("a", &rules).await;
            assert!(first.allowed() && !first.degraded());
            assert_eq!((first.limit(), first.remaining()), (Some(3), Some(2)));
            assert_eq!(first.retry_after(), Some(Duration::ZERO));
            assert!(first.reset_after() > Some(Duration::ZERO));
            for _ in 0..2 {
                limiter.refund(&first.clone()).await.unwrap();
                assert_eq!(admitted(&limiter, "a", &rules, 1).await, 1);
            }
            assert_eq!(admitted(&limiter, "a", &rules, 5).await, 1, "{algorithm:?}");

            let denied = limiter.hit("a", &rules).await;
            assert!(denied.retry_after() > Some(Duration::ZERO));
            limiter.refund(&denied).await.unwrap();
            limiter
                .refund(&limiter.peek("b", &rules).await)
                .await
                .unwrap();
            assert_eq!(remaining(&limiter, "a", &rules).await, [0]);

            limiter.reset("a", &rules).await.unwrap();
            assert_eq!(remaining(&limiter, "a", &rules).await, [3]);
        }
    })
    .await;
}

#[tokio::test]
async fn several_rules_are_one_command_on_one_key_and_all_or_nothing() {
    let server = Server::start();
    let (limiter, rules) = (server.limiter(), policy("30/day;10/hour"));
    assert_eq!(admitted(&limiter, "a", &rules, 13).await, 10);
    assert_eq!(server.calls("rl.hit"), 13);
    assert_eq!(server.keys(), ["rl:{id:a}"]);
    assert_eq!(remaining(&limiter, "a", &rules).await, [20, 0]);
    assert_eq!(limiter.peek("a", &rules).await.limit(), Some(10));
}

#[tokio::test]
async fn several_identities_are_one_command_and_all_or_nothing() {
    let server = Server::start();
    let limiter = server.limiter();
    let (address, name, daily) = (
        policy("20/hour"),
        policy("2/hour"),
        policy("9/day; 20/hour"),
    );
    let ip = Identity::ip("192.0.2.1");
    let limits = [
        (&ip, &address),
        (&Identity::user("ann"), &name),
        (&ip, &daily),
    ];
    for expected in [true, true, false] {
        assert_eq!(limiter.hit_all(limits).await.allowed(), expected);
    }
    let decision = limiter.hit_all(limits).await;
    let left = decision
        .rules()
        .iter()
        .map(|part| part.verdict().unwrap().remaining);
    assert_eq!(left.collect::<Vec<_>>(), [18, 0, 7]);
    assert_eq!((server.calls("rl.mhit"), server.calls("rl.hit")), (4, 0));
}

#[tokio::test]
async fn settling_corrects_the_named_rule_once() {
    on_each_store(async |limiter| {
        for algorithm in ALGORITHMS {
            let tokens = rule("100/year").algorithm(algorithm).name("input tokens");
            let rules = Rules::new([rule("10/year").algorithm(algorithm), tokens]).unwrap();
            let estimate = rules.with_cost([("input tokens", 40)]).unwrap();

            let cheaper = limiter.hit("a", &estimate).await;
            let error = limiter.settle(&cheaper, [("token", 1)]).await.unwrap_err();
            assert!(error.to_string().contains(r#"for "token""#), "{error}");
            let error = limiter.settle(&cheaper, 1500).await.unwrap_err();
            assert!(error.to_string().contains("different costs"), "{error}");
            for _ in 0..2 {
                limiter
                    .settle(&cheaper, [("input tokens", 25)])
                    .await
                    .unwrap();
            }
            assert_eq!(
                remaining(&limiter, "a", &rules).await,
                [9, 75],
                "{algorithm:?}"
            );

            let dearer = limiter.hit("a", &estimate).await;
            limiter
                .settle(&dearer, [("input tokens", 76)])
                .await
                .unwrap();
            assert_eq!(
                remaining(&limiter, "a", &rules).await,
                [8, 0],
                "{algorithm:?}"
            );
        }
    })
    .await;
}

#[tokio::test]
async fn one_name_settles_every_rule_that_has_it() {
    on_each_store(async |limiter| {
        let rules = policy("tokens=100/hour; tokens=900/day; 3 concurrent");
        let estimate = rules.with_cost(10).unwrap();
        let first = limiter.hit("a", &estimate).await;
        limiter.settle(&first, [("tokens", 4)]).await.unwrap();
        limiter
            .settle(&limiter.hit("a", &estimate).await, 20)
            .await
            .unwrap();
        assert_eq!(remaining(&limiter, "a", &rules).await, [76, 876, 1]);
    })
    .await;
}

#[tokio::test]
async fn a_settlement_or_charge_that_has_begun_outlives_its_task() {
    let server = Server::start();
    let (limiter, rules) = (server.limiter(), policy("100/hour"));
    let (decision, late) = (limiter.hit("a", &rules).await, rules.with_cost(7).unwrap());
    server.freeze();
    assert!(poll!(Box::pin(limiter.settle(&decision, 30))).is_pending());
    assert!(poll!(Box::pin(limiter.charge("a", &late))).is_pending());
    server.thaw();
    eventually("both arrive", async || {
        remaining(&limiter, "a", &rules).await == [63]
    })
    .await;
}

#[tokio::test]
async fn a_charge_goes_past_the_limit() {
    on_each_store(async |limiter| {
        let rules = policy("tokens=100/hour cost 70");
        for _ in 0..2 {
            assert!(limiter.charge("a", &rules).await.allowed());
        }
        assert_eq!(limiter.usage("a").await.unwrap().rules[0].used, 140);
    })
    .await;
}

#[tokio::test]
async fn an_absurd_cost_is_denied_and_no_outage() {
    on_each_store(async |limiter| {
        for algorithm in ALGORITHMS {
            let rules = only(rule("5/year").algorithm(algorithm));
            let decision = limiter.hit("a", &rules.with_cost(u64::MAX).unwrap()).await;
            assert!(!decision.allowed() && !decision.degraded());
            assert_eq!(decision.retry_after(), None);
        }
    })
    .await;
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
    let rules = Rules::new([trial, rule(" 2  per Hour log")]).unwrap();

    assert_eq!(admitted(&limiter, "a", &rules, 3).await, 2);
    assert_eq!(limiter.peek("a", &rules).await.limit(), Some(2));
    let expected = [
        ["trial allowed", "2 per Hour allowed"],
        ["trial denied", "2 per Hour allowed"],
        ["trial denied", "2 per Hour denied"],
    ];
    assert_eq!(*seen.lock().unwrap(), expected);
    let usage = limiter.usage("a").await.unwrap();
    assert!(usage.rules.iter().all(|rule| rule.ban.is_zero()));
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
    server.run("LPUSH rl:{id:odd} x");
    let decisions = join_all(["a", "odd", "a"].map(|who| limiter.hit(who, &rules))).await;
    let outcomes: Vec<_> = decisions.iter().map(|d| d.rules()[0].outcome()).collect();
    assert_eq!(
        outcomes,
        [Outcome::Allowed, Outcome::Degraded, Outcome::Denied]
    );
    assert!(
        !limiter.hit("odd", &rules).await.allowed(),
        "the limit holds in this process"
    );
    assert_eq!(crate::support::logs::lines_with(&[&server.address()]), 0);
}

#[tokio::test]
async fn the_settings_of_a_client_apply_and_the_connection_ends_with_the_limiter() {
    let server = Server::start();
    server.run("ACL SETUSER app on >secret ~shop:* +select +hello +rl.hit");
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

#[tokio::test]
async fn every_call_can_be_made_from_a_spawned_task() {
    let limiter = Limiter::open("memory://").unwrap();
    let calls = tokio::spawn(async move {
        let (name, rules) = (String::from("a"), policy("9/hour; 9 concurrent"));
        let both = [(name.as_str(), &rules), ("b", &rules)];
        limiter.settle(&limiter.hit(&name, &rules).await, 2).await?;
        limiter.refund(&limiter.hit_all(both).await).await?;
        limiter
            .release(&limiter.wait_all(both, HOUR).await?)
            .await?;
        limiter
            .acquire(&name, &rules, HOUR)
            .await?
            .release()
            .await?;
        _ = limiter.charge(&name, &rules).await;
        limiter.override_limit(&name, "9/hour", 20, HOUR).await?;
        Ok::<_, Error>(limiter.peek(&name, &rules).await.rules()[0].verdict())
    });
    assert_eq!(calls.await.unwrap().unwrap().unwrap().remaining, 15);
}
