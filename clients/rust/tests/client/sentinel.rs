//! The limiter behind real Sentinels.

use redis_rl::Limiter;
use rl_harness::{Authority, Sentinels};

use crate::support::logs::lines_with;
use crate::support::server::Server;
use crate::support::{admitted, eventually, fails_with, patient, policy, until_limiting};

#[tokio::test]
async fn a_failover_over_tls_keeps_the_counts_and_the_bans() {
    let authority = Authority::for_name_only();
    let mut set = Sentinels::with_tls(&authority);
    let limiter = patient().open(set.url().replace("/main", "/main/2"));
    let (limiter, rules) = (limiter.unwrap(), policy("3/hour"));
    assert_eq!(admitted(&limiter, "a", &rules, 1).await, 1);
    limiter.ban("b", crate::support::HOUR).await.unwrap();
    set.primary.wait_for(&set.replica);
    assert!(set.replica.query::<String>("INFO").contains("db2:keys=2"));

    set.primary.kill();
    assert!(limiter.hit("a", &rules).await.degraded());
    set.fail_over();
    until_limiting(&limiter, "a").await;
    assert_eq!(admitted(&limiter, "a", &rules, 5).await, 2);
    assert_eq!(admitted(&limiter, "b", &rules, 1).await, 0);
}

#[tokio::test]
async fn a_silent_sentinel_delays_nothing_and_a_failover_is_logged_once() {
    let mut set = Sentinels::start();
    let (silent, sentinel) = (Server::start(), &set.sentinels[1]);
    silent.freeze();
    // A name of its own, by which this test finds its lines.
    sentinel.run(&format!(
        "SENTINEL MONITOR Own 127.0.0.1 {} 1",
        set.primary.port
    ));
    let limiter = patient().open_sentinel([silent.url(), sentinel.url()], "redis://Own");
    let (limiter, rules) = (limiter.unwrap(), policy("3/hour"));
    assert_eq!(admitted(&limiter, "a", &rules, 1).await, 1);

    set.primary.kill();
    assert!(limiter.hit("a", &rules).await.degraded());
    set.replica.run("REPLICAOF NO ONE");
    sentinel.run("SENTINEL REMOVE Own");
    sentinel.run(&format!(
        "SENTINEL MONITOR Own 127.0.0.1 {} 1",
        set.replica.port
    ));
    until_limiting(&limiter, "a").await;
    for line in ["rate limiting is down", "rate limiting has resumed"] {
        assert_eq!(lines_with(&["\"Own\"", line]), 1, "{line}");
    }
}

#[tokio::test]
async fn a_planned_failover_is_followed_without_an_outage() {
    let set = Sentinels::start();
    let (limiter, rules) = (patient().open(set.url()).unwrap(), policy("1000000/hour"));
    assert_eq!(admitted(&limiter, "a", &rules, 1).await, 1);
    set.fail_over();
    eventually("hits reach the new primary", async || {
        admitted(&limiter, "a", &rules, 1).await == 1 && set.replica.calls("rl.hit") > 0
    })
    .await;
}

#[tokio::test]
async fn a_mistaken_url_is_an_outage_that_names_the_mistake() {
    let set = Sentinels::start();
    let (server, sentinel) = (set.primary.address(), set.sentinels[1].address());
    let open = |url: String| -> Limiter { patient().open(url).unwrap() };
    for (url, cause) in [
        (
            format!("redis+sentinel://{sentinel}/misspelt"),
            "no such primary",
        ),
        (format!("redis+sentinel://{server}/main"), "is a server's"),
        (format!("redis://{sentinel}"), "is a Sentinel's"),
        (format!("redis://:secret@{sentinel}"), "is a Sentinel's"),
        (format!("redis://{sentinel}/3"), "is a Sentinel's"),
        (format!("redis://{sentinel},{sentinel}"), "is a Sentinel's"),
        (format!("redis://{server},{server}"), "nodes of a cluster"),
    ] {
        fails_with(&open(url), cause).await;
    }
    assert!(lines_with(&[&sentinel, "is a Sentinel's"]) > 0);

    set.sentinels[1].run("ACL SETUSER default >secret");
    let url = format!("redis+sentinel://{sentinel}/main");
    fails_with(&open(url.clone()), "sentinel_password").await;
    until_limiting(&open(url + "?sentinel_password=secret"), "a").await;
}
