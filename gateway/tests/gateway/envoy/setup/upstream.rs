//! The service behind Envoy, which stands for a language model.
//!
//! It repeats a request's `x-use` as `x-tokens-used`. A request with `x-hold` gets the start of a
//! response, and the test then ends or breaks the stream.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

/// Returns the port, and the streams that are held.
pub fn start() -> (u16, Receiver<Stream>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let (holder, held) = mpsc::channel();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let holder = holder.clone();
            thread::spawn(move || answer(stream, &holder));
        }
    });
    (port, held)
}

/// Dropping it breaks the response off.
pub struct Stream(TcpStream);

impl Stream {
    pub fn end(mut self) {
        self.0.write_all(b"0\r\n\r\n").unwrap();
    }
}

fn answer(mut stream: TcpStream, holder: &Sender<Stream>) -> io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |name| lines.iter().find_map(|line| line.strip_prefix(name));
    let used = header("x-use:").map_or(String::new(), |it| format!("x-tokens-used:{it}\r\n"));
    let head = format!("HTTP/1.1 200 OK\r\nconnection: close\r\n{used}");
    if header("x-hold:").is_none() {
        return stream.write_all(format!("{head}content-length: 0\r\n\r\n").as_bytes());
    }
    stream.write_all(format!("{head}transfer-encoding: chunked\r\n\r\n1\r\na\r\n").as_bytes())?;
    _ = holder.send(Stream(stream));
    Ok(())
}
