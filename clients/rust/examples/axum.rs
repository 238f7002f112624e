//! An axum service with a limit on every route, and a stricter one on failed logins.
//!
//! ```sh
//! cargo run --example axum -- [redis url] [http port]
//! for i in $(seq 12); do curl -si localhost:8000/ | head -1; done
//! ```

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Extension, Router};
use redis_rl::layer::Key;
use redis_rl::{Algorithm, Decision, Limiter, RateLimitLayer, Rule};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let mut args = std::env::args().skip(1);
    let limiter = Limiter::open(args.next().unwrap_or("redis://localhost".into()))?;
    let port = args.next().map_or(Ok(8000), |port| port.parse())?;

    let everywhere = RateLimitLayer::builder(limiter.clone())
        .rule("10/minute")
        .rule_by(
            Key::header("X-API-Key"),
            Rule::new("10000/month")?.algorithm(Algorithm::Quota),
        )
        .exempt(["/health"])
        .build()?;
    let failed_logins = RateLimitLayer::builder(limiter.clone())
        .rule(Rule::new("3/minute")?.ban(Duration::from_secs(900)))
        .per_route()
        .build()?;

    let app = Router::new()
        .route("/", get(async || "hello\n"))
        .route("/health", get(async || "ok\n"))
        .route("/login", post(login).route_layer(failed_logins))
        .layer(everywhere)
        .with_state(limiter);

    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("listening on {}", listener.local_addr()?);
    let service = app.into_make_service_with_connect_info::<SocketAddr>();
    Ok(axum::serve(listener, service).await?)
}

/// The decision is that of the innermost layer. Refunding it leaves only failures counted.
async fn login(
    State(limiter): State<Limiter>,
    Extension(decision): Extension<Decision>,
    password: String,
) -> StatusCode {
    if password != "open sesame" {
        return StatusCode::UNAUTHORIZED;
    }
    if let Err(error) = limiter.refund(&decision).await {
        tracing::warn!(%error, "a successful login stays counted");
    }
    StatusCode::OK
}
