//! The layer outside axum.

use std::convert::Infallible;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use redis_rl::layer::{Peer, Route};
use redis_rl::{Identity, OnError, RateLimitLayer};
use tonic::Code;
use tonic::transport::Endpoint;
use tonic::transport::server::TcpIncoming;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::{Layer, ServiceBuilder};

use crate::support::rule;
use crate::support::server::{Served, Server};
use crate::support::web::listen;

#[tokio::test]
async fn grpc_callers_get_a_grpc_status() {
    let mut server = Server::start();
    let layer = RateLimitLayer::builder(server.limiter())
        .rule(rule("1/hour").on_error(OnError::Deny))
        .per_route()
        .on_refusal(|_| Response::new("for HTTP callers"));
    let (listener, site) = listen();
    let (_reporter, health) = tonic_health::server::health_reporter();
    let service = tonic::transport::Server::builder()
        .layer(layer.build().unwrap())
        .add_service(health);
    tokio::spawn(service.serve_with_incoming(TcpIncoming::from(listener)));
    let endpoint = Endpoint::from_shared(format!("http://{}", site.0)).unwrap();
    let mut client = HealthClient::new(endpoint.connect().await.unwrap());
    let mut check = async || client.check(HealthCheckRequest::default()).await;

    assert_eq!(
        check()
            .await
            .unwrap()
            .metadata()
            .get("x-ratelimit-remaining")
            .unwrap(),
        "0"
    );
    let usage = server
        .limiter()
        .usage(Identity::ip("127.0.0.1"))
        .await
        .unwrap();
    assert_eq!(
        usage.rules[0].rule,
        "1/hour on POST/grpc.health.v1.Health/Check"
    );
    let refused = check().await.unwrap_err();
    assert_eq!(
        (refused.code(), refused.message()),
        (Code::ResourceExhausted, "Too many requests")
    );
    assert!(refused.metadata().contains_key("retry-after"));
    let pushback = refused.metadata().get("grpc-retry-pushback-ms").unwrap();
    let pushback: u32 = pushback.to_str().unwrap().parse().unwrap();
    assert!((3_500_000..=3_600_000).contains(&pushback));

    server.kill();
    assert_eq!(check().await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn one_tonic_service_has_a_quota_for_each_call_whatever_the_method() {
    let server = Server::start();
    let layer = RateLimitLayer::builder(server.limiter())
        .rule("1/hour")
        .per_route();
    let (listener, site) = listen();
    let health = layer
        .build()
        .unwrap()
        .layer(tonic_health::server::health_reporter().1);
    let service = tonic::transport::Server::builder()
        .accept_http1(true)
        .add_service(health);
    tokio::spawn(service.serve_with_incoming(TcpIncoming::from(listener)));
    let calls = [
        "POST /grpc.health.v1.Health/Check",
        "PUT /grpc.health.v1.Health/Check",
        "POST /grpc.health.v1.Health/Watch",
    ];
    assert_eq!(site.statuses(calls).await, [200, 429, 200]);

    let invented = ["A", "B", "C"].map(|call| format!("POST /grpc.health.v1.Health/{call}"));
    let statuses = site.statuses(invented.each_ref().map(String::as_str)).await;
    assert_eq!(
        statuses,
        [200, 429, 429],
        "calls that don't exist share one quota"
    );
    let usage = server
        .limiter()
        .usage(Identity::ip("127.0.0.1"))
        .await
        .unwrap();
    assert_eq!(usage.rules.len(), 3, "{usage:?}");

    let preflight = [
        ("origin", "null"),
        ("access-control-request-method", "POST"),
    ];
    let disguised = "OPTIONS /grpc.health.v1.Health/Check \0\0\0\0\0";
    assert_eq!(site.status(disguised, &preflight).await, 429);
}

#[tokio::test]
async fn hyper_names_the_peer_and_the_route_itself() {
    let server = Server::start();
    let layer = RateLimitLayer::builder(server.limiter())
        .rule("1/hour")
        .per_route()
        .build()
        .unwrap();
    let (listener, site) = listen();
    tokio::spawn(async move {
        loop {
            let (stream, peer) = listener.accept().await.unwrap();
            let service = ServiceBuilder::new()
                .map_request(move |mut request: Request<Incoming>| {
                    request.extensions_mut().insert(Peer::from(peer));
                    if request.uri().path().starts_with("/users/") {
                        request.extensions_mut().insert(Route("/users/{id}".into()));
                    }
                    request
                })
                .layer(layer.clone())
                // Panics if it is called without having been polled ready.
                .concurrency_limit(1)
                .service_fn(async |_| Ok::<_, Infallible>(Response::new(String::from("ok"))));
            let http = hyper::server::conn::http1::Builder::new();
            tokio::spawn(
                http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)),
            );
        }
    });
    assert_eq!(
        site.statuses(["GET /a", "PUT /b", "GET /users/1", "GET /users/2"])
            .await,
        [200, 429, 200, 429]
    );
    assert_eq!(server.keys(), ["rl:{ip:127.0.0.1}"]);
}
