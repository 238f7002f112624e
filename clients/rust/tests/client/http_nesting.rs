//! Several layers on one request.

use std::sync::Arc;

use axum::body::Body;
use axum::routing::get;
use axum::{Extension, Router};
use futures_util::poll;
use http::Request;
use redis_rl::layer::{Key, LayerBuilder, Missing, Peer};
use redis_rl::{Decision, Identity, Limiter, RateLimitLayer};
use tower::ServiceExt;

use crate::support::server::{Served, Server};
use crate::support::web::{Site, any_route};
use crate::support::{eventually, on_each_store, policy, remaining};

#[tokio::test]
async fn a_request_that_any_layer_refuses_is_charged_by_none() {
    on_each_store(async |limiter| {
        let of = |text| RateLimitLayer::new(limiter.clone(), [text]).unwrap();
        let by_key = RateLimitLayer::builder(limiter.clone())
            .rule_by(Key::header("x-api-key").missing(Missing::Deny), "9/hour");
        let app = any_route()
            .route("/strict", get(async || "ok").layer(of("1/hour")))
            .route("/keyed", get(async || "ok").layer(by_key.build().unwrap()));
        let site = Site::serve(app.layer(of("5/month")).layer(of("9/hour")));

        for status in [200, 429, 429, 429, 429] {
            let reply = site.request("GET /strict", &[]).await;
            assert_eq!(
                (reply.status, reply.limit_and_remaining()),
                (status, Some(("1", "0")))
            );
        }
        assert_eq!(site.status("GET /keyed", &[]).await, 429);
        let outer = policy("5/month; 9/hour");
        assert_eq!(
            remaining(&limiter, Identity::ip("127.0.0.1"), &outer).await,
            [4, 8]
        );
        assert_eq!(
            site.request("GET /", &[]).await.limit_and_remaining(),
            Some(("5", "3"))
        );
    })
    .await;
}

#[tokio::test]
async fn every_layer_is_refunded_even_if_the_caller_goes_before_the_refusal() {
    let server = Arc::new(Server::start());
    let (redis, memory) = (server.limiter(), Limiter::open("memory://").unwrap());
    let of = |limiter: &Limiter, text| RateLimitLayer::new(limiter.clone(), [text]).unwrap();
    let (reached, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let stalling = Arc::clone(&server);
    let refusing = RateLimitLayer::builder(memory.clone()).rule("0/hour");
    let refusing = refusing.skip(move |_| {
        stalling.freeze();
        reached.send(()).is_err()
    });
    let app = any_route().layer(refusing.build().unwrap());
    let app = app.layer(of(&redis, "5/hour")).layer(of(&memory, "9/hour"));

    let request = Request::get("/").extension(Peer::Unix).body(Body::empty());
    let mut call = Box::pin(app.oneshot(request.unwrap()));
    eventually("the refunds begin", async || {
        poll!(&mut call).is_pending() && arrivals.try_recv().is_ok()
    })
    .await;
    drop(call);
    server.thaw();
    for (limiter, text, limit) in [(&redis, "5/hour", 5), (&memory, "9/hour", 9)] {
        let left = async || remaining(limiter, Identity::ip("unknown"), &policy(text)).await;
        eventually("it is refunded", async || left().await == [limit]).await;
    }
}

#[tokio::test]
async fn the_refusing_rule_is_shown_even_if_another_has_less_left() {
    let server = Server::start();
    let of = |text| RateLimitLayer::new(server.limiter(), [text]).unwrap();
    let site = Site::serve(
        any_route()
            .layer(of("100/hour cost 101"))
            .layer(of("1/hour")),
    );
    for _ in 0..2 {
        let reply = site.request("GET /", &[]).await;
        assert_eq!(
            (reply.status, reply.limit_and_remaining()),
            (429, Some(("100", "100")))
        );
    }
}

#[tokio::test]
async fn a_rule_that_a_request_meets_twice_is_charged_once() {
    on_each_store(async |limiter| {
        let twice = RateLimitLayer::builder(limiter.clone())
            .rule("3/hour")
            .rule("3 per 60m; 9/day");
        let twice = twice.build().unwrap();
        let site = Site::serve(any_route().layer(twice.clone()).layer(twice));
        assert_eq!(site.statuses(["GET /"; 4]).await, [200, 200, 200, 429]);
    })
    .await;
}

#[tokio::test]
async fn a_count_that_is_met_twice_has_the_lower_limit_and_the_higher_cost() {
    on_each_store(async |limiter| {
        for (stricter, allowed) in [("api=2/hour", 2), ("api=9/hour cost 3", 3)] {
            let layer = |text| RateLimitLayer::builder(limiter.clone()).rule(text);
            let inner = any_route().layer(layer(stricter).build().unwrap());
            let nested = Site::serve(inner.layer(layer("api=9/hour").build().unwrap()));
            for site in [nested, Site::behind(layer("api=9/hour").rule(stricter))] {
                let statuses = site.statuses(["GET /"; 5]).await;
                assert_eq!(
                    statuses.iter().filter(|it| **it == 200).count(),
                    allowed,
                    "{stricter}"
                );
                limiter.reset_all(Identity::ip("127.0.0.1")).await.unwrap();
            }
        }
    })
    .await;
}

#[tokio::test]
async fn an_inner_layer_finds_the_client_as_the_outer_one_does() {
    let limiter = Limiter::open("memory://").unwrap();
    let layer = || RateLimitLayer::builder(limiter.clone()).rule("1/hour");
    let outer = layer()
        .address_header("X-Real-IP")
        .exempt(["/"])
        .build()
        .unwrap();
    let behind = |inner: LayerBuilder| {
        Site::serve(
            any_route()
                .layer(inner.build().unwrap())
                .layer(outer.clone()),
        )
    };
    let callers = ["192.0.2.1", "192.0.2.2", "192.0.2.1"];
    assert_eq!(
        behind(layer()).statuses_with("x-real-ip", callers).await,
        [200, 200, 429]
    );
    let with_its_own = behind(layer().trusted_hops(1));
    assert_eq!(
        with_its_own.statuses_with("x-real-ip", callers).await,
        [200, 429, 429]
    );
}

#[tokio::test]
async fn a_group_of_routes_has_one_quota_of_its_own() {
    let server = Server::start();
    let limiter = server.limiter();
    let layer = || RateLimitLayer::builder(limiter.clone()).rule("3/hour");
    let search = get(async || "ok").layer(layer().group("full text").build().unwrap());
    let app = Router::new()
        .route("/a", search.clone())
        .route("/b", search);
    let site = Site::serve(app.route("/", get(async || "ok").layer(layer().build().unwrap())));
    let requests = ["GET /a", "GET /b", "GET /a", "GET /b", "GET /"];
    assert_eq!(site.statuses(requests).await, [200, 200, 200, 429, 200]);
}

/// A site whose handler settles its decision to 30 of `t`, behind an outer and an inner layer.
fn settling_to_30(limiter: &Limiter, [outer, inner]: [LayerBuilder; 2]) -> Site {
    let limiter = limiter.clone();
    let handler = async move |Extension(decision): Extension<Decision>| {
        limiter.settle(&decision, [("t", 30)]).await.unwrap();
    };
    let app = Router::new().route("/", get(handler).layer(inner.build().unwrap()));
    Site::serve(app.layer(outer.build().unwrap()))
}

#[tokio::test]
async fn a_rule_that_two_layers_meet_ends_at_the_true_cost() {
    on_each_store(async |limiter| {
        let (caller, rules) = (Identity::ip("127.0.0.1"), policy("t=1000/hour"));
        for costs in [[10, 100], [100, 10]] {
            let layer = |cost| {
                RateLimitLayer::builder(limiter.clone()).rule(rules.with_cost(cost).unwrap())
            };
            let site = settling_to_30(&limiter, costs.map(layer));
            assert_eq!(site.status("GET /", &[]).await, 200);
            assert_eq!(remaining(&limiter, &caller, &rules).await, [970]);
            limiter.reset_all(&caller).await.unwrap();
        }
    })
    .await;
}

#[tokio::test]
async fn one_settlement_corrects_the_layers_of_every_identity_and_limiter() {
    let server = Server::start();
    let (redis, memory) = (server.limiter(), Limiter::open("memory://").unwrap());
    let (rules, estimate) = (policy("t=1000/hour"), "t=1000/hour cost 100");
    let by_org =
        RateLimitLayer::builder(redis.clone()).rule_by(Key::id(|_| Some("acme")), estimate);
    let by_user = RateLimitLayer::builder(memory.clone()).rule_by(Key::user(|_| Some(7)), estimate);
    let site = settling_to_30(&memory, [by_org, by_user]);
    assert_eq!(site.status("GET /", &[]).await, 200);
    assert_eq!(remaining(&redis, "acme", &rules).await, [970]);
    assert_eq!(remaining(&memory, Identity::user("7"), &rules).await, [970]);
}

#[tokio::test]
async fn one_number_settles_the_innermost_layer_and_leaves_other_rules_alone() {
    let limiter = Limiter::open("memory://").unwrap();
    let of = |text| RateLimitLayer::new(limiter.clone(), [text]).unwrap();
    let settling = limiter.clone();
    let handler = async move |Extension(decision): Extension<Decision>| {
        settling.settle(&decision, 30).await.unwrap();
    };
    let app = Router::new().route("/", get(handler).layer(of("t=1000/hour cost 100")));
    assert_eq!(
        Site::serve(app.layer(of("9/hour")))
            .status("GET /", &[])
            .await,
        200
    );
    let (caller, both) = (Identity::ip("127.0.0.1"), policy("t=1000/hour; 9/hour"));
    assert_eq!(remaining(&limiter, caller, &both).await, [970, 8]);
}

#[tokio::test]
async fn a_rule_is_refunded_only_if_every_layer_that_met_it_agrees() {
    let server = Server::start();
    for (refunds, third) in [
        ([true, false], 429),
        ([false, true], 429),
        ([true, true], 200),
    ] {
        server.run("FLUSHALL");
        // Two limiters on one server count as one.
        let [outer, inner] = refunds.map(|refunds| {
            let layer = RateLimitLayer::builder(server.limiter()).rule("2/hour");
            layer.refund_if(move |_| refunds).build().unwrap()
        });
        let site = Site::serve(any_route().layer(inner).layer(outer));
        assert_eq!(site.statuses(["GET /"; 3]).await, [200, 200, third]);
    }
}
