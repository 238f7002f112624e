//! Memory and descriptors stay bounded, whatever the connections do.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use crate::setup::{Gateway, Request, Response, limit, on};
use crate::support::{Server, eventually, serve, without_settings};

/// `rl serve` with so many descriptors, and the threads of a small machine.
fn with_descriptors(most: u32) -> Command {
    let mut shell = without_settings("sh");
    shell.args(["-c", &format!("ulimit -n {most} && exec \"$0\" \"$@\"")]);
    shell.arg(serve().get_program());
    shell.env("TOKIO_WORKER_THREADS", "2");
    shell
}

fn connect(gateway: &Gateway) -> TcpStream {
    TcpStream::connect(("127.0.0.1", gateway.port)).unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn five_hundred_large_unfinished_heads_leave_it_answering() {
    // Huge pages and freed memory that the allocator keeps would add 40 to 90 MiB, by chance.
    let mut command = with_descriptors(1024);
    command.envs([("MIMALLOC_ALLOW_THP", "0"), ("MIMALLOC_PURGE_DELAY", "0")]);
    let gateway = Gateway::start_with(&limit("9/hour"), command, |_| {});
    let head = format!("GET /check HTTP/1.1\r\nX-Large: {}", "a".repeat(400_000));
    let mut connections = Vec::new();
    for _ in 0..500 {
        let mut connection = connect(&gateway);
        // The gateway may close it meanwhile.
        _ = connection.write_all(head.as_bytes());
        connections.push(connection);
    }
    assert_eq!(gateway.check("GET /").remaining(), Some(8));
    eventually(
        "only the 85 that fit in 32 MiB and this one are open",
        || gateway.metric("rl_gateway_connections").unwrap() <= 86,
    );
    let large = Request::check("GET /").header(&format!("Cookie: {}", "a".repeat(100_000)));
    assert_eq!(large.send(gateway.port).remaining(), Some(7));

    let status = std::fs::read_to_string(format!("/proc/{}/status", gateway.process.0.id()));
    let status = status.unwrap();
    let peak = status
        .split_once("VmHWM:")
        .unwrap()
        .1
        .split_whitespace()
        .next();
    let peak_kib: u64 = peak.unwrap().parse().unwrap();
    // Half of what was sent.
    assert!(peak_kib < 100_000, "{peak_kib}");
}

#[test]
fn idle_connections_leave_descriptors_for_checks_and_for_redis() {
    let server = Server::start();
    let rules = on(&server) + &limit("all=1000/hour");
    let gateway = Gateway::start_with(&rules, with_descriptors(256), |_| {});
    assert_eq!(gateway.check("GET /").remaining(), Some(999));

    // A check that waits for Redis is the oldest connection, and still isn't the one to go.
    let mut client = server.client();
    client.run("CLIENT PAUSE 50000 WRITE");
    let in_flight = Request::check("GET /").start(gateway.port);
    eventually("the hit waits in Redis", || {
        client.info_number("clients", "blocked_clients") == 1
    });
    let _idle: Vec<_> = (0..300).map(|_| connect(&gateway)).collect();
    assert_eq!(Request::new("GET /healthz").send(gateway.port).status, 200);
    client.run("CLIENT UNPAUSE");
    assert_eq!(Response::read(in_flight).remaining(), Some(998));

    client.run("CLIENT KILL TYPE normal");
    let allowed = format!(
        "rl_node_allowed_total{{node=\"127.0.0.1:{}\"}}",
        server.port
    );
    eventually("Redis decides again", || {
        assert_eq!(gateway.check("GET /").status, 200);
        gateway.metric(&allowed) > Some(2)
    });
}
