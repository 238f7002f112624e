//! A real server on a free loopback port, stopped when it is dropped.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use redis::{Client, Connection, FromRedisValue, Value};
use redis_rl::Limiter;
use tempfile::TempDir;

use super::{PATIENCE, in_repository, logs, patient};

/// A process that doesn't outlive its test.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub struct Server {
    pub port: u16,
    process: Option<Process>,
    directory: TempDir,
}

pub fn with_module(options: &[&str]) -> Vec<String> {
    let module = env::var_os("RL_MODULE").map_or(in_repository("librl.so"), PathBuf::from);
    let module = module.canonicalize().expect("librl.so: run `make` first");
    let mut all = vec!["--loadmodule".into(), module.display().to_string()];
    all.extend(options.iter().map(|option| option.to_string()));
    all
}

/// A port that no other test of this run gets, since they find their log lines by it. It is below
/// the ephemeral range, as is the cluster bus 10,000 higher, so that no outgoing connection takes
/// it while its server is stopped.
fn next_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(10_000..19_000).into());
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Server {
    pub fn start() -> Self {
        Self::with_options(&with_module(&[]))
    }

    pub fn with_options(options: &[String]) -> Self {
        Self::with_file("", options)
    }

    /// A Sentinel that watches `primary` under the name `Main`.
    pub fn sentinel(primary: &Self) -> Self {
        let file = format!("sentinel monitor Main 127.0.0.1 {} 1", primary.port);
        Self::with_file(&file, &["--sentinel".into()])
    }

    fn with_file(configuration: &str, options: &[String]) -> Self {
        logs::capture();
        let mut server = Self {
            port: 0,
            process: None,
            directory: TempDir::new().unwrap(),
        };
        for _ in 0..20 {
            fs::write(server.directory.path().join("conf"), configuration).unwrap();
            server.port = next_port();
            let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
            if is_free(server.port) && is_free(server.port + 10_000) && server.launch(options) {
                return server;
            }
        }
        panic!("the server won't start:\n{}", server.log());
    }

    fn launch(&mut self, options: &[String]) -> bool {
        fs::write(self.directory.path().join("log"), "").unwrap();
        let child = Command::new(env::var_os("RL_SERVER").unwrap_or("redis-server".into()))
            .arg(self.directory.path().join("conf"))
            .args(["--bind", "127.0.0.1", "--port", &self.port.to_string()])
            .args(["--save", "", "--dir"])
            .arg(self.directory.path())
            .args(["--logfile", "log"])
            .args(options)
            .stdout(Stdio::null())
            .spawn();
        let mut process = Process(child.expect("redis-server, or the one in RL_SERVER"));
        let start = Instant::now();
        let ready = ["Ready to accept connections", "+monitor"];
        while !ready.iter().any(|line| self.log().contains(line)) {
            if process.0.try_wait().unwrap().is_some() {
                return false;
            }
            assert!(start.elapsed() < PATIENCE, "{}", self.log());
            thread::sleep(Duration::from_millis(5));
        }
        self.process = Some(process);
        true
    }

    fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap_or_default()
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self, options: &[String]) {
        self.stop();
        assert!(self.launch(options), "{}", self.log());
    }

    pub fn freeze(&self) {
        self.signal("STOP");
    }

    pub fn resume(&self) {
        self.signal("CONT");
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.as_ref().unwrap().0.id());
        let status = Command::new("sh").args(["-c", &kill]).status();
        assert!(status.unwrap().success());
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    pub fn limiter(&self) -> Limiter {
        patient().open(self.url()).unwrap()
    }

    pub fn connection(&self) -> Connection {
        Client::open(self.url()).unwrap().get_connection().unwrap()
    }

    /// Runs a command whose arguments are separated by spaces.
    pub fn query<T: FromRedisValue>(&self, command: &str) -> T {
        let words: Vec<_> = command.split(' ').collect();
        let reply = redis::Cmd::new().arg(words).query(&mut self.connection());
        reply.unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    pub fn run(&self, command: &str) {
        self.query::<Value>(command);
    }

    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.query("KEYS *");
        keys.sort();
        keys
    }

    /// How often the server has run a command, such as `rl.hit`.
    pub fn calls(&self, command: &str) -> u64 {
        let stats: String = self.query("INFO commandstats");
        let stats = stats.to_lowercase();
        let calls = stats.split_once(&format!("cmdstat_{command}:calls="));
        calls.map_or(0, |(_, rest)| {
            rest.split(',').next().unwrap().parse().unwrap()
        })
    }
}
