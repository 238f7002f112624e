//! Answers every request with an empty 200, for the benchmark to compare the gateway with. It has
//! the gateway's HTTP settings, and by linking the gateway, its allocator.
//!
//! Usage: `empty_handler PORT`

use std::convert::Infallible;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::Response;
use http_body_util::Full;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<()> {
    let port = std::env::args().nth(1).context("give a port")?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.parse()?)).await?;
    let http = rl_gateway::http_settings();
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let answer = |_| async { Ok::<_, Infallible>(Response::<Full<Bytes>>::default()) };
        tokio::spawn(http.serve_connection(TokioIo::new(socket), service_fn(answer)));
    }
}
