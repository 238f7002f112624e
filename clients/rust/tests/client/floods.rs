//! Callers who are refused without a command: floods, and addresses on the ban list.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use redis_rl::command::{self, Command};
use redis_rl::layer::Key;
use redis_rl::{Identity, Limiter, RateLimitLayer};
use rl_client_core::ban_list::{self, BanList, FOREVER};
use rl_client_core::guard::parse_network;
use rl_harness::{Cluster, Sentinels};

use crate::support::logs::lines_with;
use crate::support::server::{Served, Server};
use crate::support::web::Site;
use crate::support::{HOUR, admitted, eventually, patient, policy};

const FORWARDED: &str = "x-forwarded-for";

#[tokio::test]
async fn a_flood_through_eight_limiters_barely_reaches_redis() {
    let (server, rules) = (Server::start(), policy("100/hour"));
    let observed = Arc::new(AtomicU64::new(0));
    let limiters = [(); 8].map(|()| {
        let observed = Arc::clone(&observed);
        let builder = patient().on_decision(move |_| _ = observed.fetch_add(1, Relaxed));
        builder.open(server.url()).unwrap()
    });
    let (start, mut allowed) = (Instant::now(), 0);
    for limiter in limiters.iter().cycle().take(100_000) {
        allowed += admitted(limiter, "a", &rules, 1).await;
    }
    // Each limiter needs three denials, and then one a second.
    let most = 100 + 8 * (4 + start.elapsed().as_secs());
    assert!(server.calls("rl.hit") <= most.max(2000));
    assert_eq!((allowed, observed.load(Relaxed)), (100, 100_000));

    for limiter in &limiters {
        limiter.close().await;
    }
    let top = command::top(1).query(&mut server.connection()).unwrap();
    assert!((90_000..=99_900).contains(&top[0].denials), "{top:?}");
    limiters[0].reset("a", &rules).await.unwrap();
    assert_eq!(admitted(&limiters[0], "a", &rules, 1).await, 1);
}

#[tokio::test]
async fn the_last_denials_of_a_flood_are_reported_without_another_hit() {
    let server = Server::start();
    let limiter = server.limiter();
    assert_eq!(admitted(&limiter, "a", &policy("1/hour"), 501).await, 1);
    eventually("the module knows of all", async || {
        let top = command::top(1).query(&mut server.connection()).unwrap();
        top[0].denials == 500
    })
    .await;
}

/// Replaces the ban list, as `rl ban --ip` does.
async fn list(limiter: &Limiter, networks: &[&str]) {
    let (key, mut list) = (ban_list::key("rl:"), BanList::default());
    for network in networks {
        let network = parse_network(network).unwrap();
        list.ban(network, FOREVER, 0).unwrap();
    }
    let set = redis::cmd("SET").arg(&key).arg(list.to_bytes()).take();
    limiter.query(&key, Command::<()>::new(set)).await.unwrap();
}

/// A site that counts by user, and never by address.
fn by_user(limiter: &Limiter) -> Site {
    let layer = RateLimitLayer::builder(limiter.clone());
    let layer = layer.rule_by(Key::user(|_| Some("ann")), "1000000/hour");
    Site::behind(layer.exempt(["/health"]).allow(["203.0.113.128/25"]))
}

async fn until_status(site: Site, address: &str, status: u16) {
    let has_status = async || site.status("GET /", &[(FORWARDED, address)]).await == status;
    eventually(&format!("{address} gets {status}"), has_status).await;
}

#[tokio::test]
async fn a_listed_network_is_refused_whatever_the_rules_count_by_and_through_an_outage() {
    let mut server = Server::start();
    let limiter = server.limiter();
    let site = by_user(&limiter);
    list(&limiter, &["2001:db8:5::/48", "203.0.0.0/16"]).await;
    until_status(site, "203.0.7.7", 429).await;

    let hits = server.calls("rl.hit");
    let listed = ["2001:db8:5:ff00::1", "203.0.113.1", "::ffff:203.0.0.1"];
    assert_eq!(site.statuses_with(FORWARDED, listed).await, [429; 3]);
    assert_eq!(server.calls("rl.hit"), hits);
    let others = ["2001:db8:6::1", "203.1.0.1", "203.0.113.200"];
    assert_eq!(site.statuses_with(FORWARDED, others).await, [200; 3]);
    assert_eq!(
        site.status("GET /health", &[(FORWARDED, listed[0])]).await,
        200
    );

    server.kill();
    eventually("the outage is known", async || !limiter.is_up()).await;
    assert_eq!(site.statuses_with(FORWARDED, listed).await, [429; 3]);
    // It comes back empty.
    server.revive("");
    until_status(site, listed[0], 200).await;
}

#[tokio::test]
async fn the_list_is_read_on_a_cluster_and_after_a_failover() {
    let (cluster, mut set) = (Cluster::start(), Sentinels::start());
    for node in &cluster.nodes {
        let limiter = node.limiter();
        list(&limiter, &["192.0.2.1"]).await;
        until_status(by_user(&limiter), "192.0.2.1", 429).await;
    }

    let limiter = patient().open(set.url()).unwrap();
    let site = by_user(&limiter);
    list(&limiter, &["192.0.2.1"]).await;
    until_status(site, "192.0.2.1", 429).await;
    set.primary.kill();
    set.fail_over();
    list(&set.replica.limiter(), &["192.0.2.2"]).await;
    until_status(site, "192.0.2.2", 429).await;
    until_status(site, "192.0.2.1", 200).await;
}

#[tokio::test]
async fn a_user_who_may_not_read_the_list_limits_as_before_and_the_log_says_so_once() {
    let server = Server::start();
    server.run("ACL SETUSER app on >secret ~old-acl:* +rl.hit +ping");
    let url = format!("redis://app:secret@{}", server.address());
    let limiter = patient().prefix("old-acl:").open(url).unwrap();
    let site = Site::behind(RateLimitLayer::builder(limiter.clone()).rule("2/hour"));
    let told = || lines_with(&["old-acl:", "+getrange"]);
    eventually("the log names the permission", async || told() > 0).await;
    assert_eq!(site.statuses(["GET /"; 3]).await, [200, 200, 429]);
    assert!(limiter.is_up() && told() == 1);
    assert_eq!(lines_with(&[&server.address(), "is down"]), 0);
}

#[tokio::test]
async fn an_allowed_network_does_not_let_a_banned_user_in() {
    let server = Server::start();
    let limiter = server.limiter();
    let site = by_user(&limiter);
    let from_office = async || site.request("GET /", &[(FORWARDED, "203.0.113.200")]).await;
    assert_eq!(from_office().await.limit_and_remaining(), None);
    assert_eq!(server.keys(), [""; 0]);
    limiter.ban(Identity::user("ann"), HOUR).await.unwrap();
    assert_eq!(from_office().await.status, 429);
}
