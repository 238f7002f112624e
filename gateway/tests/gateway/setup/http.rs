//! A client that sends exactly the bytes that it is given, from any loopback address.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

#[derive(Clone)]
pub struct Request {
    line: String,
    headers: Vec<String>,
    body: String,
    caller: u8,
}

impl Request {
    /// `line` is a method and a target, such as `GET /`.
    pub fn new(line: &str) -> Self {
        Self {
            line: line.into(),
            headers: Vec::new(),
            body: String::new(),
            caller: 1,
        }
    }

    /// What a proxy would send to the gateway about the request `line`.
    pub fn check(line: &str) -> Self {
        let (method, target) = line.split_once(' ').unwrap();
        Self::new("GET /check")
            .header(&format!("X-Forwarded-Method: {method}"))
            .header(&format!("X-Forwarded-Uri: {target}"))
    }

    pub fn target(mut self, target: &str) -> Self {
        self.line = format!("GET {target}");
        self
    }

    pub fn header(mut self, line: &str) -> Self {
        self.headers.push(line.into());
        self
    }

    pub fn body(mut self, body: &str) -> Self {
        self.body = body.into();
        self.header(&format!("Content-Length: {}", body.len()))
    }

    /// Connects from 127.0.0.`caller`.
    pub fn caller(mut self, caller: u8) -> Self {
        self.caller = caller;
        self
    }

    pub fn send(&self, port: u16) -> Response {
        Response::read(self.start(port))
    }

    /// Sends the request and waits for the end, whatever comes.
    pub fn try_send(&self, port: u16) {
        let mut stream = self.connect(port);
        _ = stream.write_all(self.text().as_bytes());
        _ = stream.read_to_end(&mut Vec::new());
    }

    /// Sends the request, and leaves its response to [`Response::read`].
    pub fn start(&self, port: u16) -> TcpStream {
        let mut stream = self.connect(port);
        self.write(&mut stream);
        stream
    }

    pub fn connect(&self, port: u16) -> TcpStream {
        let address = |last, port| SocketAddr::from(([127, 0, 0, last], port)).into();
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        if self.caller != 1 {
            socket.bind(&address(self.caller, 0)).unwrap();
        }
        socket.connect(&address(1, port)).unwrap();
        let patience = Duration::from_secs(120);
        socket.set_read_timeout(Some(patience)).unwrap();
        socket.into()
    }

    pub fn write(&self, stream: &mut TcpStream) {
        stream.write_all(self.text().as_bytes()).unwrap();
    }

    fn text(&self) -> String {
        let mut lines = vec![format!("{} HTTP/1.1", self.line)];
        lines.extend(self.headers.iter().cloned());
        for (name, default) in [("Host:", "app.example"), ("Connection:", "close")] {
            if !self.headers.iter().any(|line| line.starts_with(name)) {
                lines.push(format!("{name} {default}"));
            }
        }
        format!("{}\r\n\r\n{}", lines.join("\r\n"), self.body)
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Response {
    pub fn read(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").expect("no response");
        let chunked = head.to_lowercase().contains("transfer-encoding: chunked");
        Self {
            status: head.split(' ').nth(1).unwrap().parse().unwrap(),
            head: head.into(),
            body: if chunked { joined(body) } else { body.into() },
        }
    }

    /// Fails if the header appears twice.
    #[track_caller]
    pub fn header(&self, name: &str) -> Option<&str> {
        let fields = self.head.lines().filter_map(|line| line.split_once(':'));
        let mut found = fields.filter(|(given, _)| given.eq_ignore_ascii_case(name));
        let first = found.next().map(|(_, value)| value.trim());
        assert_eq!(found.next(), None, "{}", self.head);
        first
    }

    #[track_caller]
    pub fn number(&self, name: &str) -> Option<u64> {
        self.header(name).map(|value| value.parse().unwrap())
    }

    #[track_caller]
    pub fn remaining(&self) -> Option<u64> {
        self.number("X-RateLimit-Remaining")
    }
}

fn joined(mut chunks: &str) -> String {
    let mut body = String::new();
    while let Some((size, rest)) = chunks.split_once("\r\n") {
        let size = usize::from_str_radix(size, 16).unwrap();
        body += &rest[..size];
        chunks = &rest[size + 2..];
    }
    body
}
