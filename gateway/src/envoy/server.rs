//! The gRPC server: its connections, its two services, and how it stops.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tonic::body::Body;
use tonic::codec::BufferSettings;
use tonic::codegen::Service;
use tonic::server::{Grpc, UnaryService};
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tonic_prost::ProstCodec;

use super::messages::{Request, Response, SHOULD_RATE_LIMIT};
use super::unvectored::Unvectored;

/// Room for a header of Envoy's largest usual size, 60 KiB, in each of 64 descriptors.
const MAX_MESSAGE: usize = 4 << 20;
/// Envoy opens one for each of its threads. Others wait to be accepted.
const MAX_CONNECTIONS: u64 = 16_384;
/// Envoy opens another connection for more.
const MAX_CALLS_ON_A_CONNECTION: u32 = 1024;
/// For a TLS handshake, and for the answer to a ping.
const PATIENCE: Duration = Duration::from_secs(10);
/// A quiet connection is pinged this often. One that has yet to make a call is closed instead.
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// The services that a health check may ask about.
const HEALTH_NAMES: [&str; 2] = ["", "ratelimit"];

/// What answers the calls. The benchmark has one that does nothing.
pub trait Handler: Send + Sync + 'static {
    fn answer(
        self: Arc<Self>,
        request: Request,
    ) -> impl Future<Output = Result<Response, tonic::Status>> + Send;

    /// It is asked for each new connection, so that a certificate can be renewed.
    fn tls(&self) -> Option<TlsAcceptor> {
        None
    }
}

pub async fn serve<H: Handler>(listener: TcpListener, handler: Arc<H>, stop: impl Future) {
    let health = HealthReporter::new();
    report(&health, ServingStatus::Serving).await;
    let services = Arc::new(Services {
        handler,
        health: HealthServer::new(HealthService::from_health_reporter(health.clone())),
    });
    // HTTP's connections may take half of the process's open files, and Redis needs some.
    let open_files = rlimit::Resource::NOFILE.get_soft().unwrap_or(u64::MAX);
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS.min(open_files / 4) as usize));
    let connections = GracefulShutdown::new();
    let mut stop = pin!(stop);
    loop {
        let next = async {
            (
                Arc::clone(&places).acquire_owned().await,
                listener.accept().await,
            )
        };
        let (place, accepted) = tokio::select! {
            next = next => next,
            _ = &mut stop => break,
        };
        match accepted {
            Ok((stream, _)) => {
                let (services, watcher) = (Arc::clone(&services), connections.watcher());
                tokio::spawn(async move {
                    services.greet(stream, watcher).await;
                    drop(place);
                });
            }
            Err(error) => {
                tracing::error!("cannot accept a connection from Envoy: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    report(&health, ServingStatus::NotServing).await;
    // This ends the streams that watch the health, which would otherwise hold up the stop.
    for name in HEALTH_NAMES {
        health.clone().clear_service_status(name).await;
    }
    connections.shutdown().await;
}

async fn report(health: &HealthReporter, status: ServingStatus) {
    for name in HEALTH_NAMES {
        health.set_service_status(name, status).await;
    }
}

struct Services<H> {
    handler: Arc<H>,
    health: HealthServer<HealthService>,
}

impl<H: Handler> Services<H> {
    async fn greet(self: Arc<Self>, stream: TcpStream, watcher: Watcher) {
        _ = stream.set_nodelay(true);
        let Some(tls) = self.handler.tls() else {
            return self.converse(stream, watcher).await;
        };
        // Envoy logs and counts a failed handshake.
        if let Ok(Ok(stream)) = timeout(PATIENCE, tls.accept(stream)).await {
            self.converse(stream, watcher).await;
        }
    }

    async fn converse(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        watcher: Watcher,
    ) {
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new())
            .auto_date_header(false)
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PATIENCE)
            .max_concurrent_streams(MAX_CALLS_ON_A_CONNECTION)
            // Envoy cancels a call whenever a caller hangs up, which must not end the others.
            .max_pending_accept_reset_streams(MAX_CALLS_ON_A_CONNECTION as usize);
        let has_called = Arc::new(AtomicBool::new(false));
        let called = Arc::clone(&has_called);
        let service = service_fn(move |request| {
            called.store(true, Relaxed);
            Arc::clone(&self).route(request)
        });
        let connection = http.serve_connection(TokioIo::new(Unvectored(stream)), service);
        let mut connection = pin!(watcher.watch(connection));
        if timeout(PING_INTERVAL, &mut connection).await.is_err() && has_called.load(Relaxed) {
            _ = connection.await;
        }
    }

    async fn route(
        self: Arc<Self>,
        request: http::Request<Incoming>,
    ) -> Result<http::Response<Body>, Infallible> {
        if request.uri().path() != SHOULD_RATE_LIMIT {
            // It also answers UNIMPLEMENTED for every unknown method.
            return self.health.clone().call(request).await;
        }
        let mut grpc = Grpc::new(SmallBuffers).max_decoding_message_size(MAX_MESSAGE);
        Ok(grpc.unary(Method(Arc::clone(&self.handler)), request).await)
    }
}

struct Method<H>(Arc<H>);

impl<H: Handler> UnaryService<Request> for Method<H> {
    type Response = Response;
    type Future = tonic::codegen::BoxFuture<tonic::Response<Response>, tonic::Status>;

    fn call(&mut self, request: tonic::Request<Request>) -> Self::Future {
        let handler = Arc::clone(&self.0);
        Box::pin(async { Ok(handler.answer(request.into_inner()).await?.into()) })
    }
}

/// Protocol buffers. By default, each call would take 16 KiB for two messages of a few hundred bytes.
struct SmallBuffers;

impl SmallBuffers {
    fn settings() -> BufferSettings {
        BufferSettings::new(512, 32 << 10)
    }
}

impl tonic::codec::Codec for SmallBuffers {
    type Encode = Response;
    type Decode = Request;
    type Encoder = tonic_prost::ProstEncoder<Response>;
    type Decoder = tonic_prost::ProstDecoder<Request>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<Response, Request>::raw_encoder(Self::settings())
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstCodec::<Response, Request>::raw_decoder(Self::settings())
    }
}
