//! A real Envoy on the shipped file, of which only the ports are changed.

use std::fs::{self, File};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Mutex;
use std::sync::mpsc::Receiver;
use std::time::Duration;
use std::{env, thread};

use tempfile::TempDir;

use super::Service;
use super::upstream::{self, Stream};
use crate::setup::{Request, Response};
use crate::support::{Process, eventually, free_port, in_repository};

pub struct Envoy {
    pub port: u16,
    admin: u16,
    held: Mutex<Receiver<Stream>>,
    process: Process,
    folder: TempDir,
}

impl Envoy {
    /// It asks the gateways in turn.
    pub fn start(gateways: &[&Service]) -> Self {
        Self::edited(gateways, |file| file)
    }

    /// `edit` changes the file as a user might.
    pub fn edited(gateways: &[&Service], edit: impl FnOnce(String) -> String) -> Self {
        let (folder, port, admin) = (TempDir::new().unwrap(), free_port(), free_port());
        let (upstream, held) = upstream::start();
        let file = fs::read_to_string(in_repository("gateway/ratelimit/envoy.yaml")).unwrap();
        // A busy machine must not pass for a gateway that is down.
        let file = edit(file.replace(" timeout: 1s", " timeout: 60s"));
        let lines = file.lines().flat_map(|line| {
            let moved = |from: &str, to: u16| line.replace(from, &format!(": {to}}}")) + "\n";
            match line {
                _ if line.contains(": 10000}") => vec![moved(": 10000}", port)],
                _ if line.contains(": 8081}") => {
                    (gateways.iter().map(|it| moved(": 8081}", it.port))).collect()
                }
                _ => vec![moved(": 3000}", upstream)],
            }
        });
        let address = format!("{{socket_address: {{address: 127.0.0.1, port_value: {admin}}}}}");
        let file = format!(
            "{}admin: {{address: {address}}}\n",
            lines.collect::<String>()
        );
        fs::write(folder.path().join("envoy.yaml"), file).unwrap();

        let mut command = Command::new(env::var("RL_ENVOY").unwrap_or("envoy".into()));
        command.args("-c envoy.yaml -l warn --concurrency 1 --disable-hot-restart".split(' '));
        command.stderr(File::create(folder.path().join("log")).unwrap());
        let process = command.current_dir(&folder).spawn();
        let mut envoy = Self {
            port,
            admin,
            held: held.into(),
            process: Process(process.expect("Envoy is missing")),
            folder,
        };
        eventually("Envoy listens", || {
            assert_eq!(envoy.process.0.try_wait().unwrap(), None);
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        envoy
    }

    pub fn send(&self, request: &Request) -> Response {
        request.send(self.port)
    }

    /// Begins a response that stays open. Returns the caller's end and the service's.
    pub fn hold(&self, request: &Request) -> (TcpStream, Stream) {
        let caller = request.clone().header("x-hold: 1").start(self.port);
        let mut start = [0; 12];
        caller.peek(&mut start).unwrap();
        assert_eq!(String::from_utf8_lossy(&start), "HTTP/1.1 200");
        let held = self.held.lock().unwrap();
        (caller, held.recv_timeout(Duration::from_secs(60)).unwrap())
    }

    /// The requests that Envoy let pass because its call failed.
    pub fn failed_calls(&self) -> u64 {
        let request = Request::new("GET /stats?filter=ratelimit.error&format=json");
        let page = request.send(self.admin).body;
        let count = page.split_once(r#""value":"#).map_or("0", |(_, rest)| rest);
        count.split(['}', ',']).next().unwrap().parse().unwrap()
    }
}

impl Drop for Envoy {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
            eprintln!("Envoy's log:\n{log}");
        }
    }
}
