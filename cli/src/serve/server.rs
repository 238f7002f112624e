//! The HTTP server: its connections, its three paths, and how it stops.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::{TcpListener, TcpSocket};

use super::gateway::Gateway;

const BACKLOG: u32 = 4096;
const MAX_HEADERS: usize = 1024;
/// How long the checks in flight get after a signal to stop.
const GRACE: Duration = Duration::from_secs(10);

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4(),
        SocketAddr::V6(_) => TcpSocket::new_v6(),
    }?;
    socket.set_reuseaddr(true)?;
    // A proxy's idle connections are never timed out, since a check could be lost as one closes.
    // TCP keep-alive ends the connections of a proxy that has vanished.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub async fn serve(listener: TcpListener, gateway: Arc<Gateway>, stop: impl Future<Output = ()>) {
    // A check has the caller's headers, and must not fail for those that the proxy accepted.
    let mut http = http1::Builder::new();
    http.max_headers(MAX_HEADERS).ignore_invalid_headers(true);
    // An answer is small, and a plain write costs less than a vectored one.
    http.writev(false);
    // The proxy dates what it passes on. A check is over too soon to watch for the proxy hanging up.
    http.auto_date_header(false).half_close(true);
    let connections = GracefulShutdown::new();
    let mut stop = pin!(stop);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut stop => break,
        };
        let (stream, peer) = match accepted {
            Ok(connection) => connection,
            Err(error) => {
                tracing::error!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        _ = stream.set_nodelay(true);
        let gateway = Arc::clone(&gateway);
        let service = service_fn(move |request| answer(Arc::clone(&gateway), request, peer));
        let connection = http.serve_connection(TokioIo::new(stream), service);
        tokio::spawn(connections.watch(connection));
    }
    drop(listener);
    tracing::info!("stopping");
    _ = tokio::time::timeout(GRACE, connections.shutdown()).await;
}

async fn answer(
    gateway: Arc<Gateway>,
    request: Request<Incoming>,
    peer: SocketAddr,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let response = match request.uri().path() {
        "/check" => gateway.check(request.into_parts().0, peer).await,
        // Boxed, so that each check's future needn't have room for this one.
        "/metrics" => text(StatusCode::OK, Box::pin(gateway.metrics()).await),
        "/healthz" => text(StatusCode::OK, "ok\n"),
        _ => text(
            StatusCode::NOT_FOUND,
            "The gateway has /check, /metrics and /healthz.\n",
        ),
    };
    Ok(response.map(Full::new))
}

/// The content type also names the version of Prometheus's format.
pub fn text(status: StatusCode, body: impl Into<Bytes>) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let plain = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, plain);
    response
}
