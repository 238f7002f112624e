//! A server of the test's own, on a free loopback port, stopped by its process id.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, thread};

use tempfile::TempDir;

use super::ports::server_port;
use super::programs::signal;
use super::{Client, in_repository, production, tls};

pub fn module_path() -> String {
    let built = in_repository("librl.so").display().to_string();
    let path = env::var("RL_MODULE").unwrap_or(built);
    assert!(Path::new(&path).exists(), "{path} is missing: run `make`");
    path
}

/// Polls for something that another process brings about.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub struct Server {
    pub port: u16,
    /// Open if the configuration has an [`Authority`](super::Authority)'s lines.
    pub tls_port: u16,
    process: Child,
    directory: TempDir,
    config: String,
    pub(super) standby: Option<Box<Self>>,
}

impl Server {
    /// In the production set-up this is a cluster's node, so a call's keys need a hash tag.
    pub fn start() -> Self {
        match production::is_requested() {
            true => Self::production(),
            false => Self::with(""),
        }
    }

    /// As [`Self::start`], but never in a cluster: for several databases, or keys without a tag.
    pub fn standalone() -> Self {
        let mut server = Self::with("");
        server.standby = production::is_requested().then(|| Box::new(server.replica()));
        server
    }

    /// With the module, and with more lines of configuration, which override those of the
    /// production set-up. A cluster or a replica is the test's to add.
    pub fn with(config: &str) -> Self {
        Self::try_with(config).unwrap_or_else(|log| panic!("the server did not start:\n{log}"))
    }

    /// The error is the log of a server that stopped by itself.
    pub fn try_with(config: &str) -> Result<Self, String> {
        Self::launch(TempDir::new().unwrap(), &with_module(config))
    }

    pub fn without_module(config: &str) -> Self {
        Self::launch(TempDir::new().unwrap(), config).unwrap()
    }

    /// Kills this server, as `kill -9` does, and starts one with the module on its files.
    pub fn restart(self, config: &str) -> Self {
        self.restart_without_module(&with_module(config))
    }

    pub fn restart_without_module(mut self, config: &str) -> Self {
        self.kill();
        let directory = std::mem::replace(&mut self.directory, TempDir::new().unwrap());
        Self::launch(directory, config).unwrap()
    }

    /// Kills this server if it runs, and starts one with the module on its files and its ports.
    pub fn revive(&mut self, config: &str) {
        self.revive_without_module(&with_module(config));
    }

    /// Starts it again with the configuration that it had.
    pub fn revive_as_it_was(&mut self) {
        self.revive_without_module(&self.config.clone());
    }

    pub fn revive_without_module(&mut self, config: &str) {
        self.kill();
        let directory = self.directory.path();
        self.process = spawn(directory, [self.port, self.tls_port], config);
        self.config = config.into();
        assert!(answers(&mut self.process, directory), "{}", self.log());
    }

    /// Stops the process where it is. Its connections stay open, and nothing answers them.
    pub fn freeze(&self) {
        signal(&self.process, "STOP");
    }

    pub fn thaw(&self) {
        signal(&self.process, "CONT");
    }

    /// The port by which replicas, Sentinels and other nodes reach it.
    pub fn port_for_peers(&self) -> u16 {
        match self.config.contains(tls::PORT) {
            true => self.tls_port,
            false => self.port,
        }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Runs one command on a connection of its own.
    #[track_caller]
    pub fn query<T: redis::FromRedisValue>(&self, line: &str) -> T {
        self.client().call(line)
    }

    #[track_caller]
    pub fn run(&self, line: &str) {
        self.client().run(line);
    }

    /// How often the server has run a command, such as `rl.hit`.
    pub fn calls(&self, command: &str) -> u64 {
        let stats = self.query::<String>("INFO commandstats").to_lowercase();
        let calls = stats.split_once(&format!("cmdstat_{command}:calls="));
        calls.map_or(0, |(_, rest)| {
            rest.split(',').next().unwrap().parse().unwrap()
        })
    }

    /// A replica without the module, which already follows the stream of writes.
    pub fn replica(&self) -> Self {
        let replica = Self::without_module(&format!("replicaof 127.0.0.1 {}", self.port));
        self.wait_for_link(&replica);
        replica
    }

    pub fn wait_for_link(&self, replica: &Self) {
        let mut client = replica.client();
        eventually("the replica has synchronised", || {
            client.info("replication", "master_link_status") == "up"
        });
        self.wait_for(replica);
    }

    pub fn wait_for(&self, replica: &Self) {
        // The offset stands still until a first write follows the synchronisation.
        let mut primary = self.client();
        if !self.is_node() {
            primary.call::<i64>("PUBLISH wake replica");
        }
        let offset = primary.info_number("replication", "master_repl_offset");
        let mut client = replica.client();
        eventually("the replica has caught up", || {
            client.info_number("replication", "slave_repl_offset") >= offset
        });
    }

    pub fn client(&self) -> Client {
        let mut client = Client::connect(&self.url()).unwrap();
        if self.is_node() {
            // A replica in a cluster would otherwise redirect every read.
            client.run("READONLY");
        }
        client
    }

    /// With the set-up's user, if the server has one.
    pub fn url(&self) -> String {
        let has_user = self.config.contains(production::USER);
        let user = if has_user { "tests:secret@" } else { "" };
        format!("redis://{user}127.0.0.1:{}", self.port)
    }

    pub fn is_node(&self) -> bool {
        self.config.contains(production::CLUSTER)
    }

    pub fn is_valkey(&self) -> bool {
        Self::program_version().starts_with("Valkey")
    }

    /// What the server's program prints for `--version`.
    pub fn program_version() -> &'static str {
        static VERSION: LazyLock<String> = LazyLock::new(|| {
            let output = Command::new(program()).arg("--version").output();
            let output = output.unwrap_or_else(|error| panic!("cannot run {}: {error}", program()));
            String::from_utf8_lossy(&output.stdout).into_owned()
        });
        &VERSION
    }

    /// What redis-cli prints for `arguments`.
    pub fn cli(&self, arguments: &str) -> String {
        let output = Command::new("redis-cli")
            .args(["-h", "127.0.0.1", "-p", &self.port.to_string()])
            .args(arguments.split_whitespace())
            .output()
            .expect("redis-cli must be installed");
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// Whether the server has the features of that Redis version. Valkey has those of 7.2.
    pub fn is_at_least(&self, major: u32, minor: u32) -> bool {
        self.version() >= [major, minor, 0]
    }

    pub fn version(&self) -> [u32; 3] {
        let version = self.client().info("server", "redis_version");
        let mut parts = version.split('.').map(|part| part.parse().unwrap());
        [(); 3].map(|()| parts.next().unwrap())
    }

    pub fn log(&self) -> String {
        read_log(self.directory.path())
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub fn shut_down(&mut self, option: &str) -> ExitStatus {
        self.cli(&format!("SHUTDOWN {option}"));
        self.process.wait().unwrap()
    }

    fn launch(directory: TempDir, config: &str) -> Result<Self, String> {
        // Another process may take the port between our probe and the server's bind.
        for _ in 0..20 {
            let (port, tls_port) = (server_port(), server_port());
            let mut process = spawn(directory.path(), [port, tls_port], config);
            if answers(&mut process, directory.path()) {
                return Ok(Self {
                    port,
                    tls_port,
                    process,
                    directory,
                    config: config.into(),
                    standby: None,
                });
            }
            if !read_log(directory.path()).contains("Address already in use") {
                break;
            }
        }
        Err(read_log(directory.path()))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("The log of port {}:\n{}", self.port, self.log());
        }
    }
}

fn with_module(config: &str) -> String {
    let setup = production::is_requested().then(production::config);
    let (path, setup) = (module_path(), setup.unwrap_or_default());
    format!("loadmodule {path:?}\n{setup}\n{config}")
}

fn program() -> String {
    env::var("RL_SERVER").unwrap_or_else(|_| "redis-server".into())
}

fn spawn(directory: &Path, [port, tls_port]: [u16; 2], config: &str) -> Child {
    // Before 7.0 these commands are always on, and the settings unknown.
    let enable = match Server::program_version().contains(" v=6.") {
        true => "",
        false => "enable-module-command local\nenable-debug-command local",
    };
    let base = format!("bind 127.0.0.1\nport {port}\nsave \"\"\nrepl-diskless-sync-delay 0");
    let config = config.replace(tls::PORT, &tls_port.to_string());
    let is_sentinel = config.contains("sentinel monitor");
    let file = directory.join("redis.conf");
    fs::write(&file, format!("{base}\n{enable}\n{config}\n")).unwrap();
    let log = File::create(directory.join("log")).unwrap();
    Command::new(program())
        .arg(file)
        .args(is_sentinel.then_some("--sentinel"))
        .current_dir(directory)
        .stdin(Stdio::null())
        .stderr(log.try_clone().unwrap())
        .stdout(log)
        .spawn()
        .unwrap()
}

fn answers(process: &mut Child, directory: &Path) -> bool {
    let mut ready = false;
    eventually("the server is ready or has stopped", || {
        let log = read_log(directory);
        ready = log.contains("Ready to accept connections") || log.contains("+monitor");
        ready || process.try_wait().unwrap().is_some()
    });
    ready
}

fn read_log(directory: &Path) -> String {
    String::from_utf8_lossy(&fs::read(directory.join("log")).unwrap()).into_owned()
}
