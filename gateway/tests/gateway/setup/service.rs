//! The service behind a proxy. It answers with the request that it got, in small letters.
//!
//! | path | does instead |
//! |---|---|
//! | `/own` | sends rate-limit headers of its own |
//! | `/secret` | forbids it |
//! | `/session` | is an authentication service, which knows the cookie `session=ann` |
//! | `/account-of` | forbids nothing, and gives that cookie the header `Plan: pro` |
//! | `/cookie` | sets a cookie of 20 KB |
//! | `/events` | sends one event, and keeps the response open |
//!
//! It accepts any WebSocket, and then sends back whatever comes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

pub struct Service {
    pub port: u16,
    pub served: Arc<AtomicUsize>,
}

impl Service {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let served = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&served);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let counter = Arc::clone(&counter);
                thread::spawn(move || answer(&stream, &counter));
            }
        });
        Self { port, served }
    }
}

fn answer(mut stream: &TcpStream, served: &AtomicUsize) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        if reader.read_line(&mut request)? == 0 {
            return Ok(());
        }
    }
    request.make_ascii_lowercase();
    let length = (request.lines()).find_map(|line| line.strip_prefix("content-length: "));
    let length = length.map_or(0, |length| length.parse().unwrap());
    reader.by_ref().take(length).read_to_string(&mut request)?;
    served.fetch_add(1, SeqCst);

    let path = request.split([' ', '?']).nth(1).unwrap();
    let mut keep_open = |start: &str| {
        stream.write_all(format!("HTTP/1.1 {start}").as_bytes())?;
        io::copy(&mut reader, &mut stream).map(drop)
    };
    let start = match path {
        _ if request.contains("\nupgrade: websocket") => {
            return keep_open("101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
        }
        "/events" => {
            let head = "200 OK\r\nContent-Type: text/event-stream\r\nX-Accel-Buffering: no";
            return keep_open(&format!("{head}\r\n\r\ndata: first\n\n"));
        }
        "/own" => {
            "200 OK\r\nX-RateLimit-Limit: 7\r\nX-RateLimit-Remaining: 1\r\nX-RateLimit-Reset: 9"
        }
        "/secret" => "403 Forbidden",
        "/cookie" => &format!("200 OK\r\nSet-Cookie: a={}; Path=/", "b".repeat(20_000)),
        "/account-of" if request.contains("session=ann") => "200 OK\r\nPlan: pro",
        _ if !path.starts_with("/session") => "200 OK",
        _ if request.contains("session=ann") => "200 OK\r\nRemote-User: ann",
        _ => "401 Unauthorized",
    };
    let length = request.len();
    let head = format!("HTTP/1.1 {start}\r\nConnection: close\r\nContent-Length: {length}");
    stream.write_all(format!("{head}\r\nContent-Type: text/html\r\n\r\n{request}").as_bytes())
}
