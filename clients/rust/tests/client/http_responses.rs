//! What callers get back through the layer.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::routing::get;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use redis_rl::RateLimitLayer;
use redis_rl::layer::Headers;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;
use tower_http::cors::CorsLayer;

use crate::support::server::{Served, Server};
use crate::support::web::{Site, any_route, send};
use crate::support::{HOUR, patient, rule};

fn limited(server: &Server, app: Router, rate: &str) -> Router {
    app.layer(RateLimitLayer::new(server.limiter(), [rate]).unwrap())
}

fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

#[tokio::test]
async fn responses_carry_the_tightest_rule_and_a_refusal_its_wait() {
    let server = Server::start();
    let layer = RateLimitLayer::builder(server.limiter())
        .rule("50/day")
        .rule("2/hour");
    let failing = any_route().route("/error", get(async || StatusCode::BAD_GATEWAY));
    let site = Site::serve(failing.layer(layer.rule(rule("0/hour").shadow()).build().unwrap()));

    let before = unix_seconds();
    let first = site.request("GET /", &[]).await;
    assert_eq!((first.status, first.body.as_str()), (200, "ok"));
    assert_eq!(first.limit_and_remaining(), Some(("2", "1")));
    assert_eq!(
        (first.header("content-length"), first.header("retry-after")),
        (Some("2"), None)
    );
    let reset: u64 = first.header("x-ratelimit-reset").unwrap().parse().unwrap();
    assert!((before + 3600..=unix_seconds() + 3601).contains(&reset));

    let error = site.request("GET /error", &[]).await;
    assert_eq!(
        (error.status, error.limit_and_remaining()),
        (502, Some(("2", "0")))
    );

    let refused = site.request("GET /", &[]).await;
    assert_eq!(
        (refused.status, refused.limit_and_remaining()),
        (429, Some(("2", "0")))
    );
    assert_eq!(refused.header("content-type"), Some("application/json"));
    let wait: u64 = refused.header("retry-after").unwrap().parse().unwrap();
    assert!((3500..=3600).contains(&wait));
    let body: Value = serde_json::from_str(&refused.body).unwrap();
    assert_eq!(
        body,
        json!({"detail": "Too many requests", "retry_after": wait, "rule": "2/hour"})
    );
}

#[tokio::test]
async fn a_daily_quota_resets_at_midnight_by_the_servers_clock() {
    let server = Server::start();
    let limiter = patient().clock(|| SystemTime::now() + HOUR / 7);
    let layer = RateLimitLayer::builder(limiter.open(server.url()).unwrap());
    let site = Site::behind(layer.rule("99/day quota"));
    for _ in 0..20 {
        let reply = site.request("GET /", &[]).await;
        let reset: u64 = reply.header("x-ratelimit-reset").unwrap().parse().unwrap();
        assert_eq!(reset % 86_400, 0);
    }
}

#[tokio::test]
async fn the_ietf_headers_have_both_drafts_names_and_yield_to_tighter_ones() {
    let server = Server::start();
    let layer = RateLimitLayer::builder(server.limiter()).rule("api=9/hour");
    let own = |state| get(async move || [("ratelimit", state)]);
    let app = Router::new().route("/tight", own(r#""own";a=1;w=5"#));
    let app = app.route("/roomy", own(r#""own";a=99;w=5"#));
    let site = Site::serve(app.layer(layer.headers(Headers::Ietf).build().unwrap()));
    for (request, state) in [
        ("GET /roomy", r#""api";r=8;t=3600;a=8;w=3600"#),
        ("GET /tight", r#""own";a=1;w=5"#),
    ] {
        let reply = site.request(request, &[]).await;
        let lines: Vec<_> = reply.headers.get_all("ratelimit").iter().collect();
        assert_eq!(lines, [state]);
    }
}

#[tokio::test]
async fn a_request_that_can_never_fit_is_advised_no_wait() {
    let server = Server::start();
    let reply = Site::serve(limited(&server, any_route(), "0/s"))
        .request("GET /", &[])
        .await;
    assert_eq!((reply.status, reply.header("retry-after")), (429, None));
    assert!(reply.body.ends_with(r#""retry_after":null,"rule":"0/s"}"#));
}

#[tokio::test]
async fn the_refusal_can_be_replaced_and_the_headers_left_out() {
    let server = Server::start();
    let layer = RateLimitLayer::builder(server.limiter())
        .rule("1/hour")
        .without_headers();
    let site = Site::behind(layer.on_refusal(|refusal| {
        let body = format!("{} {}", refusal.status().as_u16(), refusal.request.uri);
        http::Response::builder().status(418).body(body).unwrap()
    }));
    assert_eq!(site.request("GET /", &[]).await.limit_and_remaining(), None);
    let reply = site.request("GET /tea", &[]).await;
    assert_eq!((reply.status, reply.body.as_str()), (418, "429 /tea"));
    assert!(reply.header("retry-after").is_some() && reply.limit_and_remaining().is_none());
}

#[tokio::test]
async fn a_stream_passes_piece_by_piece() {
    let server = Server::start();
    let go_on = Arc::new(Notify::new());
    let told = Arc::clone(&go_on);
    let handler = async move || {
        let last = stream::once(async move {
            told.notified().await;
            "last"
        });
        Body::from_stream(stream::iter(["first"]).chain(last).map(Ok::<_, Infallible>))
    };
    let site = Site::serve(limited(
        &server,
        Router::new().route("/", get(handler)),
        "1/hour",
    ));

    let response = send(site.connect().await, "GET /", &[]).await;
    assert_eq!(response.headers()["x-ratelimit-remaining"], "0");
    let mut body = response.into_body();
    assert_eq!(
        body.frame().await.unwrap().unwrap().into_data().unwrap(),
        "first"
    );
    go_on.notify_one();
    assert_eq!(body.collect().await.unwrap().to_bytes(), "last");
}

#[tokio::test]
async fn a_websocket_handshake_is_one_request_and_still_upgrades() {
    const UPGRADE: [(&str, &str); 2] = [("connection", "upgrade"), ("upgrade", "websocket")];
    let server = Server::start();
    let handler = async |request: Request| {
        tokio::spawn(async {
            let mut socket = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
            socket.write_all(b"frames").await.unwrap();
        });
        (StatusCode::SWITCHING_PROTOCOLS, UPGRADE)
    };
    let site = Site::serve(limited(
        &server,
        Router::new().route("/", get(handler)),
        "1/hour",
    ));

    let response = send(site.connect().await, "GET /", &UPGRADE).await;
    let mut socket = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
    let mut received = String::new();
    socket.read_to_string(&mut received).await.unwrap();
    assert_eq!(received, "frames");
    assert_eq!(site.status("GET /", &UPGRADE).await, 429);
}

#[tokio::test]
async fn a_preflight_is_not_counted_and_a_refusal_has_the_cors_headers() {
    let server = Server::start();
    let app = limited(&server, any_route(), "1/hour");
    let (bare, with_cors) = (
        Site::serve(app.clone()),
        Site::serve(app.layer(CorsLayer::permissive())),
    );
    let origin = ("origin", "https://app.example");
    for _ in 0..3 {
        let preflight = [origin, ("access-control-request-method", "POST")];
        assert_eq!(bare.status("OPTIONS /", &preflight).await, 200);
    }
    assert_eq!(server.keys(), [""; 0]);
    assert_eq!(bare.status("OPTIONS /", &[origin]).await, 200);

    let refused = with_cors.request("GET /", &[origin]).await;
    assert_eq!(
        (
            refused.status,
            refused.header("access-control-allow-origin")
        ),
        (429, Some("*"))
    );
}
