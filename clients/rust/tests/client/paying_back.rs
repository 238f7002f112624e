//! What is served in an outage is charged afterwards, and never twice.

use std::time::Duration;

use futures_util::FutureExt;
use redis_rl::{Limiter, OnError};
use rl_harness::{Cluster, Sentinels};

use crate::support::logs::lines_with;
use crate::support::relay::Relay;
use crate::support::server::{Served, Server};
use crate::support::{
    HOUR, admitted, eventually, patient, policy, remaining, until_limiting, until_paid,
};

const QUOTA: &str = "1000/year quota";
const DURABLE: &str = "appendonly yes\nappendfsync always";

async fn until_down(limiter: &Limiter) {
    eventually("the outage is known", async || !limiter.is_up()).await;
}

/// How many of `attempts` hits on the quota are allowed. Redis must decide none.
async fn served(limiter: &Limiter, identity: &str, attempts: u64) -> u64 {
    let (rules, mut allowed) = (policy(QUOTA), 0);
    for _ in 0..attempts {
        let decision = limiter.hit(identity, &rules).await;
        assert!(decision.degraded());
        allowed += u64::from(decision.allowed());
    }
    allowed
}

async fn used(limiter: &Limiter, identity: &str) -> u64 {
    let usage = limiter.usage(identity).await.unwrap();
    usage.rules.iter().map(|rule| rule.used).sum()
}

async fn spend(limiter: &Limiter, identity: &str, cost: u64) {
    let rules = policy(QUOTA).with_cost(cost).unwrap();
    assert_eq!(admitted(limiter, identity, &rules, 1).await, 1);
}

#[tokio::test]
async fn after_a_stop_the_quota_holds_what_was_used_and_the_banned_stayed_out() {
    let mut server = Server::with(DURABLE);
    let limiter = server.limiter();
    spend(&limiter, "a", 900).await;
    server.limiter().ban("banned", HOUR).await.unwrap();
    assert_eq!(
        admitted(&limiter, "banned", &policy("5/second"), 1).await,
        0
    );

    server.kill();
    until_down(&limiter).await;
    assert_eq!(served(&limiter, "a", 1000).await, 100);
    assert_eq!(served(&limiter, "banned", 5).await, 0);
    let estimate = limiter
        .hit("b", &policy(QUOTA).with_cost(50).unwrap())
        .await;
    limiter.settle(&estimate, 20).await.unwrap();
    assert!(limiter.hit("c", &policy("9/hour")).await.allowed());

    server.revive(DURABLE);
    until_paid(&limiter).await;
    for (identity, expected) in [("a", 1000), ("b", 20), ("c", 0), ("banned", 0)] {
        assert_eq!(used(&limiter, identity).await, expected, "{identity}");
    }
}

#[tokio::test]
async fn streams_that_end_in_an_outage_are_settled_and_their_slots_freed_under_every_policy() {
    let mut server = Server::with(DURABLE);
    let rules = policy("tokens=1000/hour; 9 concurrent lease 1h");
    let (estimate, mut streams) = (rules.with_cost(100).unwrap(), Vec::new());
    for on_error in [OnError::Local, OnError::Allow, OnError::Deny] {
        let limiter = patient().on_error(on_error).open(server.url()).unwrap();
        let slot = limiter.acquire("a", &estimate, HOUR).await.unwrap();
        streams.push((slot, limiter));
    }

    server.kill();
    let mut limiters = Vec::new();
    for (slot, limiter) in streams {
        until_down(&limiter).await;
        limiter.settle(slot.decision(), 30).await.unwrap();
        slot.release().await.unwrap();
        assert!(
            limiter
                .charge("a", &policy("tokens=1000/hour cost 5"))
                .await
                .allowed()
        );
        limiters.push(limiter);
    }

    server.revive(DURABLE);
    for limiter in &limiters {
        until_paid(limiter).await;
    }
    assert_eq!(remaining(&limiters[0], "a", &rules).await, [895, 9]);
}

#[tokio::test]
async fn the_hit_that_a_freeze_caught_is_charged_once() {
    let server = Server::start();
    let limiter = patient().deadline(Duration::from_secs(2));
    let limiter = limiter.open(server.url()).unwrap();
    until_limiting(&limiter, "a").await;
    spend(&limiter, "a", 1).await;

    server.freeze();
    assert_eq!(served(&limiter, "a", 10).await, 10);
    server.thaw();
    until_paid(&limiter).await;
    assert_eq!(used(&limiter, "a").await, 11);
}

#[tokio::test]
async fn what_a_freeze_caught_is_given_back_if_it_did_not_go_ahead() {
    let (server, rules) = (Server::start(), policy(QUOTA));
    let [refusing, waiting] = [(); 2].map(|()| {
        let limiter = patient().deadline(Duration::from_secs(2));
        limiter.on_error(OnError::Deny).open(server.url()).unwrap()
    });
    for limiter in [&refusing, &waiting] {
        until_limiting(limiter, "a").await;
    }
    let asked = server.calls("rl.hit");

    server.freeze();
    let (turn, ()) = tokio::join!(waiting.wait("a", &rules, HOUR), async {
        assert!(refusing.hit("a", &rules).await.refused_by_outage());
        until_down(&waiting).await;
        server.thaw();
    });
    assert!(turn.unwrap().allowed());
    let has_run = async || server.calls("rl.hit") >= asked + 3;
    eventually("the two that were caught have run", has_run).await;
    eventually("only the turn counts", async || {
        used(&waiting, "a").await == 1
    })
    .await;
}

#[tokio::test]
async fn a_full_server_is_one_outage_however_often_paying_back_is_tried() {
    let server = Server::start();
    let limiter = server.limiter();
    server.run("CONFIG SET maxmemory 1");
    assert_eq!(served(&limiter, "a", 10).await, 10);
    eventually("it has been tried a few times", async || {
        server.calls("rl.hit") > 12
    })
    .await;
    assert!(!limiter.peek("a", &policy(QUOTA)).await.degraded() && !limiter.is_up());
    assert_eq!(lines_with(&[&server.address(), "resumed"]), 0);

    server.run("CONFIG SET maxmemory 0");
    eventually("it is paid", async || used(&limiter, "a").await > 0).await;
    assert!(used(&limiter, "a").await == 10 && limiter.is_up());
}

#[tokio::test]
async fn after_a_failover_the_new_primary_is_paid() {
    let mut set = Sentinels::start();
    let limiter = patient().open(set.url()).unwrap();
    spend(&limiter, "a", 900).await;
    set.primary.wait_for(&set.replica);

    set.primary.kill();
    until_down(&limiter).await;
    assert_eq!(served(&limiter, "a", 40).await, 40);
    set.fail_over();
    until_paid(&limiter).await;
    assert_eq!(used(&set.replica.limiter(), "a").await, 940);
}

#[tokio::test]
async fn a_node_that_is_back_is_paid_while_another_is_still_down() {
    let mut cluster = Cluster::with("cluster-require-full-coverage no\nappendfsync always");
    let limiter = cluster.nodes[0].limiter();
    let callers: Vec<_> = (0..30).map(|number: u32| number.to_string()).collect();
    for caller in &callers {
        spend(&limiter, caller, 1).await;
    }
    let on_node = |index: usize| {
        let keys = cluster.nodes[index].keys();
        let is_there = |caller: &&String| keys.contains(&limiter.key(&(*caller).into()));
        callers.iter().filter(is_there).collect::<Vec<_>>()
    };
    let [safe, first, second] = [0, 1, 2].map(on_node);

    for (index, callers) in [(1, &first), (2, &second)] {
        cluster.nodes[index].kill();
        // A hit that is written to the dead connection may have run, and would not be owed.
        eventually("the node refuses connections", async || {
            let error = limiter.usage(callers[0]).await.unwrap_err();
            error.to_string().contains("refused")
        })
        .await;
        for caller in callers {
            assert_eq!(served(&limiter, caller, 2).await, 2);
        }
    }
    spend(&limiter, safe[0], 2).await;

    for (index, callers) in [(2, &second), (1, &first)] {
        cluster.nodes[index].revive_as_it_was();
        for caller in callers {
            until_limiting(&limiter, caller).await;
            eventually("it is paid", async || used(&limiter, caller).await > 1).await;
        }
    }
    until_paid(&limiter).await;
    for caller in first.iter().chain(&second).chain(&safe[..1]) {
        assert_eq!(used(&limiter, caller).await, 3, "{caller}");
    }
}

#[tokio::test]
async fn a_failure_in_the_middle_of_paying_back_charges_nothing_twice() {
    let server = Server::start();
    let relay = Relay::to(&server);
    relay.refuse();
    let (limiter, observer) = (patient().open(relay.url()).unwrap(), server.limiter());
    for caller in 0..100 {
        assert_eq!(served(&limiter, &caller.to_string(), 3).await, 3);
    }

    for more in [20, 30] {
        relay.fail_at_reply_to("FORCE", more);
        relay.lead_to(&server);
        eventually("the network fails again", async || relay.is_refusing()).await;
    }
    assert_eq!(server.keys().len(), 50);
    relay.lead_to(&server);
    until_paid(&limiter).await;
    for caller in 0..100 {
        assert_eq!(used(&observer, &caller.to_string()).await, 3, "{caller}");
    }
}

#[tokio::test]
async fn closing_says_how_much_is_dropped() {
    let mut server = Server::start();
    server.kill();
    let (closed, dropped) = (server.limiter(), server.limiter());
    for (limiter, callers) in [(&closed, 137), (&dropped, 139)] {
        for caller in 0..callers {
            assert_eq!(served(limiter, &caller.to_string(), 1).await, 1);
        }
    }
    closed.close().await;
    assert_eq!(lines_with(&["ERROR", " 137 of the charges"]), 1);
    drop(dropped);
    let is_told = async || lines_with(&["ERROR", " 139 of the charges"]) == 1;
    eventually("the last clone closes it too", is_told).await;
}

#[tokio::test]
async fn closing_waits_for_a_payment_that_is_under_way_and_needs_no_runtime() {
    let server = Server::start();
    let relay = Relay::to(&server);
    relay.refuse();
    let (limiter, observer) = (patient().open(relay.url()).unwrap(), server.limiter());
    assert_eq!(served(&limiter, "ada", 3).await, 3);
    let suspense = relay.suspense.lock().await;
    relay.fail_at_reply_to("FORCE", 1);
    relay.lead_to(&server);
    eventually("it is paid", async || used(&observer, "ada").await == 3).await;

    let mut closing = Box::pin(limiter.close());
    let poll = || (&mut closing).now_or_never();
    let ended = std::thread::scope(|scope| scope.spawn(poll).join().unwrap());
    assert_eq!(ended, None);
    drop(suspense);
    closing.await;
    assert!(relay.is_refusing());
}
