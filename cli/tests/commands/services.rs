//! A Python and a Rust service that limit their callers by API key, on one quota.

use std::env;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use redis_rl::layer::{Key, Peer};
use redis_rl::{Limiter, OnError, RateLimitLayer};
use tokio::runtime::{Builder, Runtime};

use crate::support::{Process, Server, eventually, in_repository};

pub struct Services {
    _python: Process,
    python_port: u16,
    rust: RateLimitLayer,
    runtime: Runtime,
}

impl Services {
    pub fn start(server: &Server, policy: &str) -> Self {
        let usual = in_repository("clients/python/.venv/bin/python").into();
        let python = Command::new(env::var_os("RL_PYTHON").unwrap_or(usual))
            .arg(in_repository("cli/tests/commands/service.py"))
            .arg(server.url())
            .arg(if server.is_node() {
                "cluster"
            } else {
                "server"
            })
            .arg(policy)
            .stdout(Stdio::piped())
            .spawn();
        let mut python = Process(python.expect("the Python client: run `make test-cli`"));
        let port = BufReader::new(python.0.stdout.take().unwrap())
            .lines()
            .next();

        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let _inside = runtime.enter();
        let limiter = Limiter::builder().deadline(Duration::from_secs(60));
        let limiter = limiter.on_error(OnError::Deny).open(server.url()).unwrap();
        let layer = RateLimitLayer::builder(limiter).rule_by(Key::header("X-API-Key"), policy);
        Self {
            _python: python,
            python_port: port
                .expect("the Python service starts")
                .unwrap()
                .parse()
                .unwrap(),
            rust: layer.build().unwrap(),
            runtime,
        }
    }

    /// The statuses of a request to the Python service, and then of one to the Rust service.
    pub fn request(&self, api_key: &str) -> [u16; 2] {
        [self.ask_python(api_key), self.ask_rust(api_key)]
    }

    /// Repeats a request to each service until it has this status. A service takes a moment to
    /// learn of a change in the ban list, or for a caller whom it has denied several times.
    #[track_caller]
    pub fn request_until(&self, api_key: &str, status: u16) {
        eventually("Python learns of it", || self.ask_python(api_key) == status);
        eventually("Rust learns of it", || self.ask_rust(api_key) == status);
    }

    fn ask_python(&self, api_key: &str) -> u16 {
        http(
            self.python_port,
            "GET /",
            &format!("X-API-Key: {api_key}\r\n"),
        )
    }

    fn ask_rust(&self, api_key: &str) -> u16 {
        let request = http::Request::get("/").header("X-API-Key", api_key);
        let request = request.extension(Peer::Ip(Ipv4Addr::LOCALHOST.into()));
        let (parts, ()) = request.body(()).unwrap().into_parts();
        let decision = self.runtime.block_on(self.rust.decide(&parts)).unwrap();
        match decision.allowed() {
            true => 200,
            false => self.rust.refusal(&parts, &decision).status().into(),
        }
    }
}

/// Sends one request to a loopback port, and returns its status. Each header ends in CRLF.
pub fn http(port: u16, method_and_target: &str, headers: &str) -> u16 {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let request = format!("{method_and_target} HTTP/1.0\r\nHost: 127.0.0.1\r\n{headers}\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response.split(' ').nth(1).unwrap().parse().unwrap()
}
