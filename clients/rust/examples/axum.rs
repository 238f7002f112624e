//! An axum service with a limit on every route, and a stricter one on failed logins.
//!
//! ```sh
//! cargo run --example axum -- [redis url, or memory://] [http port]
//! for i in $(seq 12); do curl -si localhost:8000/ | head -1; done
//! ```

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use redis_rl::layer::Key;
use redis_rl::{Limiter, RateLimitLayer};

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
        .rule_by(Key::header("X-API-Key"), "10000/month quota")
        .exempt(["/health"])
        .build()?;
    let failed_logins = RateLimitLayer::builder(limiter)
        .rule("3/minute ban 15m")
        .refund_if(|status| status.is_success())
        .per_route()
        .build()?;

    let app = Router::new()
        .route("/", get(async || "hello\n"))
        .route("/health", get(async || "ok\n"))
        .route("/login", post(login).route_layer(failed_logins))
        .layer(everywhere);

    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("listening on {}", listener.local_addr()?);
    let service = app.into_make_service_with_connect_info::<SocketAddr>();
    Ok(axum::serve(listener, service).await?)
}

async fn login(password: String) -> StatusCode {
    match password.as_str() {
        "open sesame" => StatusCode::OK,
        _ => StatusCode::UNAUTHORIZED,
    }
}
