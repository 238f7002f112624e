//! The limiter behind real Sentinels.

use redis_rl::Limiter;

use crate::support::logs::lines_with;
use crate::support::server::{Server, with_module};
use crate::support::{admitted, eventually, patient, policy, until_limiting};

#[tokio::test]
async fn a_failover_keeps_the_counts_and_is_logged_once() {
    let mut primary = Server::with_options(&with_module(&["--repl-diskless-sync-delay", "0"]));
    let follow = with_module(&["--replicaof", "127.0.0.1", &primary.port.to_string()]);
    let replica = Server::with_options(&follow);
    let linked = async || replica.query::<String>("INFO").contains("link_status:up");
    eventually("the replica has connected", linked).await;
    let (silent, sentinel) = (Server::sentinel(&primary), Server::sentinel(&primary));
    silent.freeze();
    let limiter = patient().open_sentinel([silent.url(), sentinel.url()], "redis://Main/2");
    let (limiter, rules) = (limiter.unwrap(), policy("3/hour"));
    assert_eq!(admitted(&limiter, "a", &rules, 1).await, 1);
    let has_hit = async || replica.query::<String>("INFO").contains("db2:keys=1");
    eventually("the replica has the hit", has_hit).await;

    primary.stop();
    assert!(limiter.hit("a", &rules).await.degraded());
    // Sentinel's own failover takes many seconds, so this takes the same steps by hand.
    replica.run("REPLICAOF NO ONE");
    sentinel.run("SENTINEL REMOVE Main");
    sentinel.run(&format!(
        "SENTINEL MONITOR Main 127.0.0.1 {} 1",
        replica.port
    ));
    until_limiting(&limiter, "a").await;
    assert_eq!(admitted(&limiter, "a", &rules, 5).await, 2);
    for line in ["rate limiting is down", "rate limiting has resumed"] {
        assert_eq!(lines_with(&["\"Main\"", line]), 1, "{line}");
    }
}

#[tokio::test]
async fn a_planned_failover_is_followed_without_an_outage() {
    let primary = Server::with_options(&with_module(&["--repl-diskless-sync-delay", "0"]));
    let follow = with_module(&["--replicaof", "127.0.0.1", &primary.port.to_string()]);
    let replica = Server::with_options(&follow);
    let linked = async || replica.query::<String>("INFO").contains("link_status:up");
    eventually("the replica has connected", linked).await;
    let sentinel = Server::sentinel(&primary);
    let limiter = patient()
        .open_sentinel([sentinel.url()], "redis://Main")
        .unwrap();
    let rules = policy("1000000/hour");
    assert_eq!(admitted(&limiter, "a", &rules, 1).await, 1);

    let failover = redis::cmd("SENTINEL").arg(("FAILOVER", "Main")).take();
    let accepted = async || failover.exec(&mut sentinel.connection()).is_ok();
    eventually("Sentinel knows the replica", accepted).await;
    eventually("hits reach the new primary", async || {
        admitted(&limiter, "a", &rules, 1).await == 1 && replica.calls("rl.hit") > 0
    })
    .await;
}

#[tokio::test]
async fn a_name_that_sentinel_lacks_is_an_outage_that_says_so() {
    let primary = Server::start();
    let sentinel = Server::sentinel(&primary);
    let limiter = Limiter::open_sentinel([sentinel.url()], "redis://misspelt").unwrap();
    assert!(limiter.hit("a", &policy("1/hour")).await.degraded());
    let cause = async || limiter.usage("a").await.unwrap_err().to_string();
    eventually("the cause is named", async || {
        cause().await.contains("no such primary")
    })
    .await;
}
