//! Which requests the layer counts, and against whose quota.

use std::net::IpAddr;

use axum::routing::{any, get};
use axum::{Extension, Router};
use futures_util::future::join_all;
use redis_rl::layer::{Key, LayerBuilder, Missing, Peer, normal_path};
use redis_rl::{Identity, RateLimitLayer};

use crate::support::logs::lines_with;
use crate::support::server::{Served, Server};
use crate::support::web::{Site, any_route, listen, read, send};
use crate::support::{only, remaining, rule};

const FORWARDED: &str = "x-forwarded-for";

fn layer(server: &Server) -> LayerBuilder {
    RateLimitLayer::builder(server.limiter())
}

/// A site whose every connection seems to come from `peer`.
fn reached_from(peer: &str, layer: LayerBuilder) -> Site {
    let peer = Peer::Ip(peer.parse::<IpAddr>().unwrap());
    Site::serve(
        any_route()
            .layer(layer.build().unwrap())
            .layer(Extension(peer)),
    )
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_thousand_simultaneous_requests_admit_exactly_the_limit() {
    assert!(
        rlimit::increase_nofile_limit(4096).unwrap() >= 4096,
        "raise `ulimit -n`"
    );
    let server = Server::start();
    let site = Site::behind(layer(&server).rule("100/hour"));
    let connections = join_all((0..1000).map(|_| site.connect())).await;
    let request = async |connection| read(send(connection, "GET /", &[]).await).await.status;
    let statuses = join_all(connections.into_iter().map(request)).await;
    let count = |status| statuses.iter().filter(|s| **s == status).count();
    assert_eq!((count(200), count(429)), (100, 900));
}

#[tokio::test]
async fn forged_addresses_buy_no_quota() {
    let server = Server::start();
    let direct = reached_from("10.9.8.7", layer(&server).rule("1/hour"));
    let forged = ["198.51.100.1", "198.51.100.2", "198.51.100.3"];
    assert_eq!(
        direct.statuses_with(FORWARDED, forged).await,
        [200, 429, 429]
    );
    assert_eq!(lines_with(&["10.9.8.7", "trusted_proxies"]), 1);

    let proxied = Site::behind(layer(&server).rule("1/hour"));
    let appended = [
        "198.51.100.1, 203.0.113.7",
        "198.51.100.2, 203.0.113.7",
        "é, 203.0.113.7",
    ];
    assert_eq!(
        proxied.statuses_with(FORWARDED, appended).await,
        [200, 429, 429]
    );
}

#[tokio::test]
async fn without_a_peer_the_header_is_not_believed_and_the_log_says_why() {
    let server = Server::start();
    let app = any_route().layer(layer(&server).rule("1/hour").build().unwrap());
    let (listener, site) = listen();
    tokio::spawn(axum::serve(listener, app).into_future());
    assert_eq!(
        site.statuses_with(FORWARDED, ["192.0.2.1", "192.0.2.2"])
            .await,
        [200, 429]
    );
    assert_eq!(
        lines_with(&["ERROR", "into_make_service_with_connect_info"]),
        1
    );
}

#[tokio::test]
async fn the_allow_list_and_exempt_paths_are_not_counted() {
    let server = Server::start();
    let closed = layer(&server)
        .rule("0/hour")
        .exempt(["/health", " /static/*"]);
    let site = Site::behind(closed.allow(["192.0.2.0/24, 2001:db8::1", "::ffff:198.51.100.0/120"]));
    let clients = [
        "192.0.2.9",
        "2001:db8::1",
        "198.51.100.7",
        "2001:db8::2",
        "192.0.2.9, 192.0.3.1",
    ];
    assert_eq!(
        site.statuses_with(FORWARDED, clients).await,
        [200, 200, 200, 429, 429]
    );
    let exempt = ["GET /health", "GET /health?deep=1", "GET /static/a.css"];
    assert_eq!(site.statuses(exempt).await, [200; 3]);
    let limited = [
        "GET /healthy",
        "GET /health/x",
        "GET /static/../a",
        "GET /static/%2e%2E/a",
    ];
    assert_eq!(site.statuses(limited).await, [429; 4]);
}

#[tokio::test]
async fn a_header_is_limited_by_its_hash() {
    let server = Server::start();
    let site = Site::behind(layer(&server).rule_by(Key::header(" X-API-Key "), "1/hour"));
    let long = "s3cret".repeat(2000);
    let values = ["s3cret", "s3cret", "a}b{é", "a}b{é", &long, &long];
    assert_eq!(
        site.statuses_with("x-api-key", values).await,
        [200, 429, 200, 429, 200, 429]
    );
    assert!(
        server
            .keys()
            .iter()
            .all(|key| key.starts_with("rl:{header.x-api-key:#"))
    );
    let same = Identity::header(" X-API-Key ", "s3cret");
    assert!(
        !server
            .limiter()
            .peek(same, &only(rule("1/hour")))
            .await
            .allowed()
    );
}

#[tokio::test]
async fn a_missing_identity_follows_its_policy() {
    let server = Server::start();
    let expectations = [
        (Missing::Address, [200, 200, 429]),
        (Missing::Shared, [200, 429, 429]),
        (Missing::Skip, [200, 200, 200]),
        (Missing::Deny, [429, 429, 429]),
    ];
    for (missing, expected) in expectations {
        let key = Key::header("x-api-key").missing(missing);
        let site = Site::behind(layer(&server).rule("9/hour").rule_by(key, "1/hour"));
        let clients = ["192.0.2.1", "192.0.2.2", "192.0.2.1"];
        assert_eq!(
            site.statuses_with(FORWARDED, clients).await,
            expected,
            "{missing:?}"
        );
    }
    let trial = rule("1/day").shadow();
    let site =
        Site::behind(layer(&server).rule_by(Key::header("x-team").missing(Missing::Deny), trial));
    assert_eq!(site.status("GET /", &[]).await, 200);
}

#[tokio::test]
async fn users_secrets_and_paths_have_their_own_keys() {
    let server = Server::start();
    let layer = layer(&server)
        .rule_by(
            Key::user(|request| request.extensions.get::<u32>().copied()),
            "9/hour",
        )
        .rule_by(Key::secret(|_| Some("abc")), "9/hour")
        .rule_by(Key::path(), "1/hour");
    let site = Site::serve(
        any_route()
            .layer(layer.build().unwrap())
            .layer(Extension(42_u32)),
    );
    assert_eq!(
        site.statuses([
            "GET /a",
            "GET /%61?x=1",
            "GET //a/",
            "GET /b/../a",
            "GET /%2e/a"
        ])
        .await,
        [200, 429, 429, 429, 429]
    );
    let identities = [
        "path:/a",
        "secret:#ba7816bf8f01cfea414140de5dae2223",
        "user:42",
    ];
    assert_eq!(server.keys(), identities.map(|id| format!("rl:{{{id}}}")));
}

#[tokio::test]
async fn nested_routes_are_limited_by_their_whole_template() {
    let server = Server::start();
    let per_route = layer(&server)
        .rule("1/hour")
        .per_route()
        .exempt(["/orders/free"]);
    let item = Router::new().route("/{id}", get(async || "ok").post(async || "ok"));
    let item = item.route_layer(per_route.build().unwrap());
    let site = Site::serve(
        Router::new()
            .nest("/users", item.clone())
            .nest("/orders", item),
    );

    let fresh = [
        "GET /users/1",
        "POST /users/1",
        "GET /orders/1",
        "GET /orders/free",
    ];
    assert_eq!(site.statuses(fresh).await, [200; 4]);
    assert_eq!(
        site.statuses(["GET /users/2", "HEAD /users/3"]).await,
        [429; 2]
    );

    let counted = only(rule("1/hour").route("get", "/users/{id}"));
    server
        .limiter()
        .reset(Identity::ip("127.0.0.1"), &counted)
        .await
        .unwrap();
    assert_eq!(
        site.statuses(["GET /users/2", "GET /orders/2"]).await,
        [200, 429]
    );
}

#[tokio::test]
async fn invented_methods_share_one_quota() {
    let server = Server::start();
    let per_route = layer(&server).rule("1/hour").per_route().build().unwrap();
    let site = Site::serve(
        Router::new()
            .route("/", any(async || "ok"))
            .layer(per_route),
    );
    assert_eq!(
        site.statuses(["FOO /", "BAR /", "PUT /", "HEAD /"]).await,
        [200, 429, 200, 200]
    );
    for method in ["FOO", " head "] {
        let counted = only(rule("1/hour").route(method, "/"));
        let left = remaining(&server.limiter(), Identity::ip("127.0.0.1"), &counted).await;
        assert_eq!(left, [0], "{method}");
    }
}

#[tokio::test]
async fn requests_that_match_no_route_share_one_quota() {
    let server = Server::start();
    let per_route = layer(&server).rule("2/hour").per_route().build().unwrap();
    let site = Site::serve(
        Router::new()
            .route("/a b", get(async || "ok"))
            .layer(per_route),
    );
    let long = format!("GET /{}", "x".repeat(10_000));
    assert_eq!(
        site.statuses([&long, "PUT /b", "GET /c"]).await,
        [404, 404, 429]
    );
    let usage = server
        .limiter()
        .usage(Identity::ip("127.0.0.1"))
        .await
        .unwrap();
    let rules: Vec<_> = usage.rules.iter().map(|it| &it.rule).collect();
    assert_eq!(rules, ["2/hour on unmatched"]);
}

#[tokio::test]
async fn methods_a_test_and_a_keys_condition_choose_what_is_limited() {
    let server = Server::start();
    let closed = || layer(&server).rule("0/hour");
    let by_method = Site::behind(closed().methods([" get ", "Post"]));
    let requests = ["GET /", "HEAD /", "POST /", "PUT /"];
    assert_eq!(by_method.statuses(requests).await, [429, 429, 429, 200]);
    let by_test = Site::behind(closed().skip(|request| request.uri.query().is_some()));
    assert_eq!(by_test.statuses(["GET /?a", "GET /"]).await, [200, 429]);

    let at_login = Key::ip().when(|request| normal_path(request.uri.path()) == b"/login");
    let site = Site::behind(layer(&server).rule("3/hour").rule_by(at_login, "1/hour"));
    let requests = ["GET /login", "GET //%6cogin/", "GET /", "GET /", "GET /"];
    assert_eq!(site.statuses(requests).await, [200, 429, 200, 200, 429]);
}

#[tokio::test]
async fn only_failures_count_when_successes_are_refunded() {
    let server = Server::start();
    let failures = layer(&server)
        .rule("2/hour")
        .refund_if(|status| status.is_success());
    let site = Site::serve(
        Router::new()
            .route("/", get(async || "ok"))
            .layer(failures.build().unwrap()),
    );
    let requests = ["GET /", "GET /x", "GET /", "GET /", "GET /x", "GET /"];
    assert_eq!(
        site.statuses(requests).await,
        [200, 404, 200, 200, 404, 429]
    );
}

#[tokio::test]
async fn a_callback_chooses_the_identity_limit_and_cost() {
    let server = Server::start();
    let site = Site::behind(layer(&server).rule("50/hour").choose(|request, address| {
        let plan = request.headers.get("x-plan").cloned();
        async move {
            tokio::task::yield_now().await;
            match plan?.as_bytes() {
                b"paid" => Some((Identity::user("7"), only(rule("6/hour").cost(3)))),
                _ => Some((address, only(rule("1/hour")))),
            }
        }
    }));
    let plans = ["paid", "paid", "paid", "free", "free"];
    assert_eq!(
        site.statuses_with("x-plan", plans).await,
        [200, 200, 429, 200, 429]
    );
    assert_eq!(
        site.request("GET /", &[]).await.limit_and_remaining(),
        Some(("50", "46"))
    );
}

#[test]
fn bad_settings_name_their_cause() {
    let server = Server::start();
    let valid = || layer(&server).rule("1/hour");
    let faults = [
        (layer(&server), "no rules"),
        (valid().rule("1/fortnight"), "1/fortnight"),
        (valid().rule("2/hour; 2/60m"), "2/60m"),
        (valid().rule(rule("1/s").burst(0)), "burst"),
        (valid().methods(["GET POST"]), "`methods`"),
        (valid().methods([""; 0]), "`methods`"),
        (valid().rule("1/day quota until 4000000000"), "366 days"),
        (valid().rule("1/day quota in Mars/Olympus"), "Mars/Olympus"),
        (valid().group(""), "group"),
        (valid().address_header("Real IP"), "`address_header`"),
        (
            valid().rule_by(Key::header("API Key"), "1/s"),
            "bad header name",
        ),
        (valid().trusted_proxies(["10.0.0.0/33"]), "10.0.0.0/33"),
        (valid().trusted_proxies(["10.1.2.3/8"]), "10.1.2.3/8"),
        (
            valid().trusted_proxies(["10.0.0.0/8"]).trusted_hops(1),
            "not both",
        ),
        (valid().allow(["office"]), "office"),
        (valid().exempt(["health"]), "start with /"),
        (valid().exempt(["/*/health"]), "may end in *"),
        (valid().ipv6_prefix(129), "ipv6_prefix"),
    ];
    for (layer, cause) in faults {
        let error = layer.build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
