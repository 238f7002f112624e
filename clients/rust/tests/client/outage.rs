//! Redis is silent, gone or refusing; and what must not be mistaken for that.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::poll;
use redis_rl::{Error, Limiter, OnError, RateLimitLayer, Rule, Rules};

use crate::support::logs::lines_with;
use crate::support::relay::Relay;
use crate::support::server::{Served, Server};
use crate::support::web::Site;
use crate::support::{
    PATIENCE, admitted, eventually, only, patient, policy, remaining, rule, until_limiting,
    until_paid,
};

const DEADLINE: Duration = Duration::from_secs(2);
const DOWN: &str = "rate limiting is down";
const RESUMED: &str = "rate limiting has resumed";

/// Each policy holds through the layer, and a rule's own overrides the limiter's.
async fn assert_policies_apply(limiter: &Limiter) {
    let group = fastrand::u64(..).to_string();
    let layer = |rule: Rule| {
        RateLimitLayer::builder(limiter.clone())
            .group(&group)
            .rule(rule)
    };
    let unchecked = || rule("1/hour").on_error(OnError::Allow);
    let allowing = Site::behind(layer(unchecked()));
    let denying = Site::behind(layer(rule("9/hour")).rule(rule("1/day").on_error(OnError::Deny)));
    let local = Site::behind(layer(unchecked()).rule("2/hour"));
    for expected in [(200, "1"), (200, "0"), (429, "0")] {
        let allowed = allowing.request("GET /", &[]).await;
        assert_eq!((allowed.status, allowed.limit_and_remaining()), (200, None));
        let denied = denying.request("GET /", &[]).await;
        assert_eq!(
            (denied.status, denied.header("retry-after")),
            (503, Some("1"))
        );
        let limited = local.request("GET /", &[]).await;
        assert_eq!(
            (limited.status, limited.limit_and_remaining().unwrap().1),
            expected
        );
    }
    let decision = limiter.hit(&group, &only(rule("1/week"))).await;
    assert!(decision.allowed() && decision.degraded() && !limiter.is_up());
}

async fn assert_resumes(limiter: &Limiter, server: &Server) {
    until_limiting(limiter, "a").await;
    assert_eq!(
        admitted(limiter, "fresh", &only(rule("2/hour")), 3).await,
        2
    );
    assert_eq!(lines_with(&[&server.address(), RESUMED]), 1);
    assert!(limiter.is_up());
}

#[tokio::test]
async fn a_frozen_server_costs_one_deadline_and_then_resumes() {
    let server = Server::start();
    let limiter = patient().deadline(DEADLINE).open(server.url()).unwrap();
    let rules = only(rule("100/hour"));
    assert_eq!(admitted(&limiter, "a", &rules, 1).await, 1);

    server.freeze();
    let start = Instant::now();
    let caught = limiter.hit("a", &rules).await;
    assert!(caught.allowed() && caught.degraded());
    assert!(start.elapsed() >= DEADLINE);
    for _ in 0..50 {
        assert!(limiter.hit("a", &rules).await.degraded());
    }
    assert_policies_apply(&limiter).await;
    assert!(
        start.elapsed() < 10 * DEADLINE,
        "hits waited for a server known to be down"
    );
    assert!(matches!(
        limiter.reset("a", &rules).await,
        Err(Error::Redis(_))
    ));

    server.thaw();
    assert_resumes(&limiter, &server).await;
    assert_eq!(lines_with(&[&server.address(), DOWN]), 1);
    // The hit that the freeze caught may have arrived, once.
    assert!(limiter.peek("a", &rules).await.remaining() >= Some(98));
}

#[tokio::test]
async fn a_server_that_is_silent_from_the_start_is_an_outage() {
    let server = Server::start();
    server.freeze();
    let limiter = patient().deadline(DEADLINE).open(server.url()).unwrap();
    assert_policies_apply(&limiter).await;
    server.thaw();
    assert_resumes(&limiter, &server).await;
}

#[tokio::test]
async fn exempt_paths_do_not_wait_for_a_slow_server() {
    let server = Server::start();
    let layer = RateLimitLayer::builder(server.limiter()).rule("1/hour");
    let site = Site::behind(layer.exempt(["/health"]));
    server.freeze();
    let limited = tokio::spawn(site.request("GET /", &[]));
    assert_eq!(site.statuses(["GET /health"; 5]).await, [200; 5]);
    assert!(!limited.is_finished());
    server.thaw();
    assert_eq!(
        limited.await.unwrap().limit_and_remaining(),
        Some(("1", "0"))
    );
}

#[tokio::test]
async fn a_stopped_server_and_one_without_the_module() {
    let mut server = Server::start();
    server.kill();
    let limiter = server.limiter();
    assert_policies_apply(&limiter).await;
    assert_eq!(lines_with(&[&server.address(), DOWN]), 1);

    server.revive_without_module("");
    let told = || lines_with(&["ERROR", &server.address(), "loadmodule"]);
    let rules = only(rule("1/hour"));
    eventually("the log says how to load the module", async || {
        limiter.hit("a", &rules).await.degraded() && told() > 0
    })
    .await;
    assert_policies_apply(&limiter).await;
    assert_eq!(told(), 1);

    server.revive("");
    assert_resumes(&limiter, &server).await;
}

#[tokio::test]
async fn a_server_that_is_full_read_only_or_wants_a_password() {
    let primary = Server::start();
    let follow = format!("REPLICAOF 127.0.0.1 {}", primary.port);
    let faults = [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "OOM"),
        (&follow, "REPLICAOF NO ONE", "read only"),
        (
            "CONFIG SET requirepass secret",
            "CONFIG SET requirepass ",
            "NOAUTH",
        ),
    ];
    for (fault, mend, cause) in faults {
        let server = Server::start();
        let admin = &mut server.connection();
        let mut run = |line: &str| {
            redis::Cmd::new()
                .arg(line.split(' ').collect::<Vec<_>>())
                .exec(admin)
                .unwrap()
        };
        run(fault);
        let limiter = server.limiter();
        assert_policies_apply(&limiter).await;
        assert_eq!(lines_with(&[&server.address(), DOWN, cause]), 1, "{cause}");
        run(mend);
        assert_resumes(&limiter, &server).await;
    }
}

#[tokio::test]
async fn waiting_goes_on_through_an_outage() {
    let mut server = Server::start();
    server.kill();
    let (limiter, rules) = (server.limiter(), only(rule("1/hour")));
    let brief = limiter.wait("a", &rules, Duration::from_millis(10)).await;
    assert!(matches!(brief, Err(Error::TimedOut)));

    let mut waiting = Box::pin(limiter.wait("a", &rules, PATIENCE));
    assert!(poll!(&mut waiting).is_pending());
    server.revive("");
    assert_eq!(waiting.await.unwrap().remaining(), Some(0));
}

#[tokio::test]
async fn a_settlement_that_never_arrived_is_sent_when_redis_is_back() {
    let options = "appendonly yes\nappendfsync always";
    let mut server = Server::with(options);
    let (limiter, rules) = (server.limiter(), policy("100/hour"));
    let decision = limiter.hit("a", &rules).await;
    server.kill();
    eventually("a ping finds the server gone", async || !limiter.is_up()).await;
    for _ in 0..2 {
        limiter.settle(&decision, 30).await.unwrap();
    }

    server.revive(options);
    until_paid(&limiter).await;
    assert_eq!(remaining(&limiter, "a", &rules).await, [70]);
}

#[tokio::test]
async fn a_settlement_that_may_have_arrived_is_not_sent_again() {
    let server = Server::start();
    let relay = Relay::to(&server);
    let (limiter, rules) = (patient().open(relay.url()).unwrap(), policy("100/hour"));
    let decision = limiter.hit("a", &rules).await;
    relay.lose_next_reply();
    assert!(limiter.settle(&decision, 30).await.is_err());
    limiter.settle(&decision, 30).await.unwrap();
    assert_eq!(remaining(&limiter, "a", &rules).await, [70]);
}

#[tokio::test]
async fn a_hit_that_this_process_counted_is_refunded_and_released_here() {
    let mut server = Server::start();
    server.kill();
    let (limiter, rules) = (server.limiter(), policy("1/hour; 1 concurrent"));
    let first = limiter.hit("a", &rules).await;
    let second = limiter.hit("a", &rules).await;
    assert!(first.allowed() && !second.allowed() && second.degraded());
    assert!(!second.refused_by_outage());
    limiter.refund(&first).await.unwrap();
    assert!(limiter.hit("a", &rules).await.allowed());
}

#[tokio::test]
async fn a_stall_ends_on_the_old_connection_when_no_other_can_be_opened() {
    let server = Server::start();
    let limiter = patient().deadline(DEADLINE).open(server.url()).unwrap();
    until_limiting(&limiter, "a").await;
    let admin = &mut server.connection();
    let mut run = |words: &[&str]| {
        redis::Cmd::new()
            .arg(words)
            .query::<redis::Value>(admin)
            .unwrap()
    };
    run(&["CONFIG", "SET", "maxclients", "2"]);

    server.freeze();
    assert!(limiter.hit("a", &policy("9/hour")).await.degraded());
    server.thaw();
    until_limiting(&limiter, "a").await;
    let clients: String = redis::from_redis_value(run(&["CLIENT", "LIST"])).unwrap();
    let own = clients
        .lines()
        .find(|line| line.contains("cmd=rl.hit"))
        .unwrap();
    assert!(!own.contains("age=0 ") && !own.contains("age=1 "), "{own}");
}

#[tokio::test]
async fn a_hit_whose_reply_is_lost_is_not_sent_again() {
    let server = Server::start();
    let relay = Relay::to(&server);
    let (limiter, rules) = (patient().open(relay.url()).unwrap(), only(rule("10/hour")));
    assert_eq!(admitted(&limiter, "a", &rules, 1).await, 1);

    relay.lose_next_reply();
    let lost = limiter.hit("a", &rules).await;
    assert!(lost.degraded());
    limiter.refund(&lost).await.unwrap();
    assert_eq!(limiter.peek("a", &rules).await.remaining(), Some(8));
}

#[tokio::test]
async fn a_name_that_moves_to_a_new_primary_is_followed() {
    let (old, new) = (Server::start(), Server::start());
    let relay = Relay::to(&old);
    let limiter = patient().open(relay.url()).unwrap();
    until_limiting(&limiter, "a").await;

    old.run(&format!("REPLICAOF 127.0.0.1 {}", new.port));
    relay.lead_to(&new);
    until_limiting(&limiter, "a").await;
    assert_eq!(new.calls("rl.hit"), 1);
}

#[tokio::test]
async fn a_connection_closed_while_idle_loses_no_hit() {
    let server = Server::start();
    let relay = Relay::to(&server);
    let (limiter, rules) = (patient().open(relay.url()).unwrap(), only(rule("2/hour")));
    assert_eq!(admitted(&limiter, "a", &rules, 1).await, 1);
    server.run("CLIENT KILL TYPE normal");
    relay.closed_by_client().await;
    assert_eq!(admitted(&limiter, "a", &rules, 3).await, 1);
}

#[tokio::test]
async fn a_blocked_runtime_lets_nothing_through() {
    let server = Server::start();
    let limiter = patient().deadline(DEADLINE).open(server.url()).unwrap();
    let rules = Rules::new(["100/hour"]).unwrap();
    let mut hits = Box::pin(join_all((0..1000).map(|_| limiter.hit("a", &rules))));
    let hits = match poll!(&mut hits) {
        std::task::Poll::Ready(hits) => hits,
        std::task::Poll::Pending => {
            std::thread::sleep(DEADLINE + DEADLINE / 4);
            hits.await
        }
    };
    assert_eq!(hits.iter().filter(|hit| hit.allowed()).count(), 100);
}

#[tokio::test]
async fn a_server_that_keeps_failing_and_recovering_does_not_flood_the_log() {
    let server = Server::start();
    let (limiter, rules) = (server.limiter(), only(rule("100/hour")));
    let start = Instant::now();
    for _ in 0..30 {
        server.run("CONFIG SET maxmemory 1");
        assert!(limiter.hit("a", &rules).await.degraded());
        server.run("CONFIG SET maxmemory 0");
        assert_eq!(admitted(&limiter, "a", &rules, 1).await, 1);
    }
    let lines = [DOWN, RESUMED].map(|text| lines_with(&[&server.address(), text]) as u64);
    assert_eq!(lines[0], lines[1]);
    assert!((5..=5 + 5 * (start.elapsed().as_secs() / 60)).contains(&lines[0]));
}
