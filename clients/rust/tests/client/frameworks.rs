//! The layer outside axum.

use std::convert::Infallible;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use redis_rl::layer::Peer;
use redis_rl::{OnError, RateLimitLayer};
use tonic::Code;
use tonic::transport::Endpoint;
use tonic::transport::server::TcpIncoming;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::{Layer, ServiceBuilder};

use crate::support::rule;
use crate::support::server::Server;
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
    assert_eq!(
        server.keys(),
        ["rl:{ip:127.0.0.1}:log:3600000:route=POST/grpc.health.v1.Health/Check"]
    );
    let refused = check().await.unwrap_err();
    assert_eq!(
        (refused.code(), refused.message()),
        (Code::ResourceExhausted, "Too many requests")
    );
    assert!(refused.metadata().contains_key("retry-after"));

    server.stop();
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

    let preflight = [
        ("origin", "null"),
        ("access-control-request-method", "POST"),
    ];
    let disguised = "OPTIONS /grpc.health.v1.Health/Check \0\0\0\0\0";
    assert_eq!(site.status(disguised, &preflight).await, 429);
}

#[tokio::test]
async fn hyper_names_the_peer_itself() {
    let server = Server::start();
    let layer = RateLimitLayer::new(server.limiter(), ["1/hour"]).unwrap();
    let (listener, site) = listen();
    tokio::spawn(async move {
        loop {
            let (stream, peer) = listener.accept().await.unwrap();
            let service = ServiceBuilder::new()
                .map_request(move |mut request: Request<Incoming>| {
                    request.extensions_mut().insert(Peer::from(peer));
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
    assert_eq!(site.statuses(["GET /"; 2]).await, [200, 429]);
    assert_eq!(server.keys(), ["rl:{ip:127.0.0.1}:log:3600000"]);
}
