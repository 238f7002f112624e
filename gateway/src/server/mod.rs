//! The HTTP server: its settings, its paths, and how it stops.

mod connections;
mod stream;

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::check;
use crate::gateway::Gateway;
use crate::metrics::register;
use crate::stop::Stop;
use connections::{Connection, Connections};
use stream::Stream;

const BACKLOG: u32 = 4096;
const MAX_HEADERS: usize = 1024;
const MAX_HEAD_BYTES: usize = 408 << 10;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4(),
        SocketAddr::V6(_) => TcpSocket::new_v6(),
    }?;
    socket.set_reuseaddr(true)?;
    // TCP keep-alive ends the connections of a proxy that has vanished.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// The benchmark's empty handler has these too.
pub fn http_settings() -> http1::Builder {
    // A check has the caller's headers, and must not fail for those that the proxy accepted.
    let mut http = http1::Builder::new();
    http.max_headers(MAX_HEADERS).ignore_invalid_headers(true);
    http.max_buf_size(MAX_HEAD_BYTES);
    // An answer is small, and a plain write costs less than a vectored one.
    http.writev(false);
    // The proxy dates what it passes on. A check is over too soon to watch for the proxy hanging up.
    http.auto_date_header(false).half_close(true);
    http
}

/// `descriptors` is how many the process may have open.
pub async fn serve(listener: TcpListener, gateway: Arc<Gateway>, descriptors: u64, stop: Stop) {
    let (http, connections) = (http_settings(), Connections::new(descriptors));
    register(&gateway.metrics.registry, Ok(connections.count.clone()));
    let shutdown = GracefulShutdown::new();
    let accept_all = async {
        loop {
            let (socket, peer) = accept(&listener).await;
            let connection = Arc::new(connections.admit().await);
            let caller = Arc::new(Peer {
                address: peer,
                connection: Arc::clone(&connection),
                gateway: Arc::clone(&gateway),
                stop: stop.clone(),
            });
            let service = service_fn(move |request| Arc::clone(&caller).answer(request));
            let stream = TokioIo::new(Stream {
                socket,
                connection: Arc::clone(&connection),
            });
            connection.spawn(shutdown.watch(http.serve_connection(stream, service)));
        }
    };
    let sweep = async {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            connections.sweep(Instant::now());
        }
    };
    tokio::select! {
        () = accept_all => {}
        () = sweep => {}
        () = pin!(stop.clone().wait()) => {}
    }
    drop(listener);
    shutdown.shutdown().await;
}

async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                _ = socket.set_nodelay(true);
                return (socket, peer);
            }
            Err(error) => tracing::error!("cannot accept a connection: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// The other end of a connection.
struct Peer {
    address: SocketAddr,
    connection: Arc<Connection>,
    gateway: Arc<Gateway>,
    stop: Stop,
}

impl Peer {
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> io::Result<Response<Full<Bytes>>> {
        let (request, gateway) = (request.into_parts().0, &self.gateway);
        let after_check = request.uri.path().strip_prefix(check::PATH);
        let is_check = after_check.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        if !self.connection.begin_answer(is_check) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let start = Instant::now();
        let response = if is_check {
            let (answer, response) = gateway.check(request, self.address).await;
            gateway.metrics.record_check(answer, start.elapsed());
            response
        } else {
            // Boxed, so that each check's future needn't have room for this one.
            Box::pin(self.page(request.uri.path())).await
        };
        self.connection.end_answer(start);
        Ok(response.map(Full::new))
    }

    async fn page(&self, path: &str) -> Response<Bytes> {
        let unready = StatusCode::SERVICE_UNAVAILABLE;
        match path {
            "/metrics" => text(StatusCode::OK, self.gateway.metrics_page().await),
            "/readyz" if self.stop.has_begun() => text(unready, "stopping\n"),
            "/readyz" if self.gateway.token_keys() == Some(0) => text(unready, "no keys yet\n"),
            "/healthz" | "/readyz" => text(StatusCode::OK, "ok\n"),
            _ => text(
                StatusCode::NOT_FOUND,
                "The gateway has /check, /metrics, /healthz and /readyz.\n",
            ),
        }
    }
}

/// The content type also names the version of Prometheus's format.
pub fn text(status: StatusCode, body: impl Into<Bytes>) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let plain = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, plain);
    response
}
