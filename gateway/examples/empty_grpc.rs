//! What the benchmark compares Envoy's service with: the same server, with a handler that says OK.
//!
//! Usage: empty_grpc PORT

use std::future::pending;
use std::sync::Arc;

use anyhow::{Context, Result};
use rl_gateway::envoy::messages::{Code, Request, Response};
use rl_gateway::envoy::server::{Handler, serve};
use tokio::net::TcpListener;

struct Empty;

impl Handler for Empty {
    async fn answer(self: Arc<Self>, _: Request) -> Result<Response, tonic::Status> {
        Ok(Response {
            overall_code: Code::Ok.into(),
            ..Response::default()
        })
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let port = std::env::args().nth(1).context("expected a port")?;
    let listener = TcpListener::bind(("127.0.0.1", port.parse()?)).await?;
    serve(listener, Arc::new(Empty), pending::<()>()).await;
    Ok(())
}
