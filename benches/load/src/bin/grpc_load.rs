//! Calls a rate limit service on loopback as Envoy would, with an address and a key in each call.
//!
//! Usage: grpc_load PORT CALLS CALLERS
//!
//! It prints the microseconds that all calls took, and the p99 of one. It writes HTTP/2's frames
//! itself: a gRPC library would be as slow as the server, and make every server look alike.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Instant;

const IN_FLIGHT: usize = 64;
const PATH: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
/// How an answer begins whose `overall_code` is OK, after gRPC's five bytes.
const OK: [u8; 2] = [0x08, 1];

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

fn frame(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    out.extend(&(payload.len() as u32).to_be_bytes()[1..]);
    out.extend([kind, flags]);
    out.extend(stream.to_be_bytes());
    out.extend(payload);
}

/// Text of under 127 bytes, as HPACK and protocol buffers both write it.
fn counted(start: u8, text: impl AsRef<[u8]>) -> Vec<u8> {
    [&[start, text.as_ref().len() as u8], text.as_ref()].concat()
}

/// The first call enters three headers in HPACK's table, and the others refer to them.
fn headers(is_first: bool) -> Vec<u8> {
    let method_and_scheme = vec![0x83, 0x86];
    let rest = match is_first {
        true => [(0x44, PATH), (0x41, "rl"), (0x5f, "application/grpc")]
            .map(|(name, value)| counted(name, value))
            .concat(),
        false => vec![0xc0, 0xbf, 0xbe],
    };
    [method_and_scheme, rest].concat()
}

fn message(caller: u32) -> Vec<u8> {
    let field = |number: u8, content: &[u8]| counted(number << 3 | 2, content);
    let descriptor = |key: &str, value: String| {
        let entry = [field(1, key.as_bytes()), field(2, value.as_bytes())].concat();
        field(2, &field(1, &entry))
    };
    let address = Ipv4Addr::from(10 << 24 | caller).to_string();
    let fields = [
        field(1, b"edge"),
        descriptor("remote_address", address),
        descriptor("api_key", format!("key-{caller}")),
    ];
    [vec![0, 0, 0], counted(0, fields.concat())].concat()
}

fn main() -> io::Result<()> {
    let numbers: Result<Vec<u32>, _> = std::env::args().skip(1).map(|it| it.parse()).collect();
    let Ok(&[port, calls, callers @ (1..)]) = numbers.as_deref() else {
        return Err(io::Error::other("expected PORT CALLS CALLERS"));
    };
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port as u16))?;
    socket.set_nodelay(true)?;
    let mut reader = BufReader::with_capacity(1 << 16, socket.try_clone()?);
    let mut out = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    frame(&mut out, SETTINGS, 0, 0, &[]);
    // Room for ten million answers.
    frame(
        &mut out,
        WINDOW_UPDATE,
        0,
        0,
        &2_000_000_000_u32.to_be_bytes(),
    );

    let (mut sent, mut allowed, mut payload) = (0, 0, Vec::new());
    let (mut pending, mut latencies) = (HashMap::new(), Vec::new());
    let start = Instant::now();
    while latencies.len() < calls as usize {
        if reader.buffer().is_empty() {
            while pending.len() < IN_FLIGHT && sent < calls {
                let (stream, caller) = (2 * sent + 1, sent % callers);
                frame(&mut out, HEADERS, END_HEADERS, stream, &headers(sent == 0));
                frame(&mut out, DATA, END_STREAM, stream, &message(caller));
                pending.insert(stream, Instant::now());
                sent += 1;
            }
            socket.write_all(&out)?;
            out.clear();
        }
        let mut head = [0; 9];
        reader.read_exact(&mut head)?;
        let [a, b, c, kind, flags, stream @ ..] = head;
        payload.resize(u32::from_be_bytes([0, a, b, c]) as usize, 0);
        reader.read_exact(&mut payload)?;
        match kind {
            DATA => allowed += u32::from(payload.get(5..7) == Some(&OK)),
            HEADERS if flags & END_STREAM != 0 => {
                let began = pending.remove(&u32::from_be_bytes(stream));
                latencies.extend(began.map(|began| began.elapsed()));
            }
            SETTINGS if flags & ACK == 0 => frame(&mut out, SETTINGS, ACK, 0, &[]),
            PING if flags & ACK == 0 => frame(&mut out, PING, ACK, 0, &payload),
            RST_STREAM | GOAWAY => return Err(io::Error::other("the server broke off")),
            _ => {}
        }
    }
    let took = start.elapsed();
    if allowed != calls {
        return Err(io::Error::other(format!("{allowed} of {calls} were OK")));
    }
    latencies.sort();
    let p99 = latencies.get(latencies.len() * 99 / 100).copied();
    println!(
        "{} {}",
        took.as_micros(),
        p99.unwrap_or_default().as_micros()
    );
    Ok(())
}
