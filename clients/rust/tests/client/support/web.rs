//! A real axum server, and a client for it.

use std::net::{Ipv4Addr, SocketAddr};

use axum::Router;
use axum::routing::any;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use redis_rl::layer::LayerBuilder;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

pub type Headers<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone, Copy)]
pub struct Site(pub SocketAddr);

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn limit_and_remaining(&self) -> Option<(&str, &str)> {
        self.header("x-ratelimit-limit")
            .zip(self.header("x-ratelimit-remaining"))
    }
}

pub fn listen() -> (TcpListener, Site) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let site = Site(socket.local_addr().unwrap());
    (socket.listen(2048).unwrap(), site)
}

/// Answers `ok` to anything.
pub fn any_route() -> Router {
    Router::new().fallback(any(async || "ok"))
}

impl Site {
    /// Serves until the test's runtime ends.
    pub fn serve(app: Router) -> Self {
        let (listener, site) = listen();
        let service = app.into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(axum::serve(listener, service).into_future());
        site
    }

    pub fn behind(layer: LayerBuilder) -> Self {
        Self::serve(any_route().layer(layer.build().unwrap()))
    }

    pub async fn connect(self) -> TcpStream {
        TcpStream::connect(self.0).await.unwrap()
    }

    /// `line` is a method and a path, and then any body.
    pub async fn request(self, line: &str, headers: Headers<'_>) -> Reply {
        read(send(self.connect().await, line, headers).await).await
    }

    pub async fn status(self, line: &str, headers: Headers<'_>) -> u16 {
        self.request(line, headers).await.status
    }

    pub async fn statuses<const N: usize>(self, lines: [&str; N]) -> [u16; N] {
        let mut statuses = [0; N];
        for (status, line) in statuses.iter_mut().zip(lines) {
            *status = self.status(line, &[]).await;
        }
        statuses
    }

    /// One `GET /` for each value of the header.
    pub async fn statuses_with<const N: usize>(self, name: &str, values: [&str; N]) -> [u16; N] {
        let mut statuses = [0; N];
        for (status, value) in statuses.iter_mut().zip(values) {
            *status = self.status("GET /", &[(name, value)]).await;
        }
        statuses
    }
}

pub async fn send(stream: TcpStream, line: &str, headers: Headers<'_>) -> Response<Incoming> {
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection.with_upgrades());
    let mut words = line.splitn(3, ' ');
    let mut request = Request::builder()
        .method(words.next().unwrap())
        .uri(words.next().unwrap());
    for (name, value) in headers {
        request = request.header(*name, value.as_bytes());
    }
    let request = request.body(words.collect::<String>()).unwrap();
    sender.send_request(request).await.unwrap()
}

pub async fn read(response: Response<Incoming>) -> Reply {
    let (parts, body) = response.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    Reply {
        status: parts.status.as_u16(),
        headers: parts.headers,
        body: String::from_utf8(body.into()).unwrap(),
    }
}
