//! A private authority and a client certificate, on one server and on a cluster's seeds.

use std::fs;

use redis_rl::Limiter;
use rl_harness::{Authority, Cluster};

use crate::support::server::Server;
use crate::support::{admitted, eventually, fails_with, patient, policy, until_limiting};

#[tokio::test]
async fn each_side_checks_the_others_certificate() {
    let (authority, stranger) = (Authority::for_name_only(), Authority::for_name_only());
    let server = Server::with(&authority.config());
    let (good, ca) = (authority.url([&server]), authority.file("ca.crt"));
    let by_address = good.replace("localhost", "127.0.0.1");
    let untrusted = good.replace(&ca, &stranger.file("ca.crt"));
    let open = |url: &str| patient().open(url).unwrap();
    fails_with(&open(&untrusted), "certificate").await;
    fails_with(&open(&by_address), "not valid for name").await;
    let anonymous = good.split_once("&ssl_certfile").unwrap().0;
    fails_with(&open(anonymous), "ssl_certfile").await;

    for url in [
        good,
        by_address + "&ssl_check_hostname=false",
        untrusted + "&ssl_cert_reqs=none",
    ] {
        assert_eq!(admitted(&open(&url), "a", &policy("9/hour"), 1).await, 1);
    }
}

#[tokio::test]
async fn a_renewed_certificate_is_used_without_a_restart() {
    let (old, new) = (Authority::for_name_only(), Authority::for_name_only());
    let mut server = Server::with(&old.config());
    let limiter = patient().open(old.url([&server])).unwrap();
    until_limiting(&limiter, "a").await;
    server.revive(&new.config());
    fails_with(&limiter, "certificate").await;
    for name in ["ca.crt", "client.crt", "client.key"] {
        fs::copy(new.file(name), old.file(name)).unwrap();
    }
    until_limiting(&limiter, "a").await;
}

#[test]
fn a_file_that_cannot_be_used_is_an_error_at_once() {
    let not_pem = env!("CARGO_MANIFEST_PATH");
    for (query, cause) in [
        ("ssl_ca_certs=/no/ca.crt".into(), "/no/ca.crt"),
        (format!("ssl_certfile={not_pem}"), "PEM"),
        ("ssl_ca_cert=/ca.crt".into(), "ssl_ca_cert"),
    ] {
        let error = Limiter::open(format!("rediss://localhost?{query}")).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_dead_seed_hides_no_other_node() {
    let authority = Authority::for_name_and_address();
    let config = format!("{}\ncluster-require-full-coverage no", authority.config());
    let (cluster, mut dead) = (Cluster::with(&config), Server::with(&config));
    dead.kill();
    let limiter = patient().open(authority.url([&dead, &cluster.nodes[1]]));
    let (limiter, rules) = (limiter.unwrap(), policy("1/hour"));
    for id in 0..30 {
        assert_eq!(admitted(&limiter, &id.to_string(), &rules, 2).await, 1);
    }
    assert!(cluster.nodes.iter().all(|node| node.calls("rl.hit") > 0));
    eventually("the dead seed is no outage", async || limiter.is_up()).await;
}
