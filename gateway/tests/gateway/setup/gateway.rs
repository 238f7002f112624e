//! A gateway of the test's own, on a port that the system picks.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::thread;

use tempfile::TempDir;

use super::{Request, Response};
use crate::support::{Process, Server, eventually, serve, url};

/// The lines that put a gateway on that server. A busy machine must not pass for an outage.
pub fn on(server: &Server) -> String {
    format!("url = '{}'\ndeadline = '60s'\n", url(server))
}

/// A limit for every request. More of its fields can follow.
pub fn limit(policy: &str) -> String {
    format!("\n[[limit]]\npolicy = '{policy}'\n")
}

pub struct Gateway {
    pub port: u16,
    pub process: Process,
    pub folder: TempDir,
}

impl Gateway {
    pub fn start(rules: &str) -> Self {
        Self::start_with(rules, serve(), |_| {})
    }

    /// `prepare` gets the folder of `rl.toml`, once that is written.
    pub fn start_with(rules: &str, mut serve: Command, prepare: impl FnOnce(&Path)) -> Self {
        let folder = TempDir::new().unwrap();
        write_rules(&folder, rules);
        prepare(folder.path());
        let process = (serve.arg("rl.toml").current_dir(&folder))
            .stderr(File::create(folder.path().join("log")).unwrap())
            .spawn();
        let mut gateway = Self {
            port: 0,
            process: Process(process.unwrap()),
            folder,
        };
        eventually("the gateway listens", || {
            assert_eq!(gateway.process.0.try_wait().unwrap(), None);
            let log = gateway.log();
            let rest = log.split_once("listening on 127.0.0.1:");
            let port = rest.and_then(|(_, rest)| rest.split_once('\n'));
            gateway.port = port.map_or(0, |(port, _)| port.parse().unwrap());
            gateway.port != 0
        });
        gateway
    }

    /// Starts on a file that is mounted as Kubernetes mounts a ConfigMap.
    pub fn start_on_config_map(rules: &str) -> Self {
        Self::start_with(rules, serve(), |folder| {
            swap_config_map(folder, rules);
            fs::remove_file(folder.join("rl.toml")).unwrap();
            symlink("..data/rl.toml", folder.join("rl.toml")).unwrap();
        })
    }

    pub fn swap_config_map(&self, rules: &str) {
        swap_config_map(self.folder.path(), rules);
    }

    /// Returns what the gateway logs about it.
    pub fn reload(&self, rules: &str) -> String {
        let before = self.log().len();
        write_rules(&self.folder, rules);
        self.process.signal("HUP");
        eventually("the gateway has read the file", || {
            let log = self.log();
            log[before..].contains("rl.toml") && log.ends_with('\n')
        });
        self.log()[before..].into()
    }

    pub fn check(&self, line: &str) -> Response {
        Request::check(line).send(self.port)
    }

    pub fn metrics(&self) -> String {
        Request::new("GET /metrics").send(self.port).body
    }

    /// `series` is a name with all its labels, in alphabetical order.
    pub fn metric(&self, series: &str) -> Option<u64> {
        let page = self.metrics();
        let value = (page.lines()).find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.map(|value| value.parse().unwrap())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }
}

/// The port goes on the first line, so the test's lines are numbered from 2.
fn write_rules(folder: &TempDir, rules: &str) {
    fs::write(
        folder.path().join("rl.toml"),
        format!("listen = 0\n{rules}"),
    )
    .unwrap();
}

/// Writes a new folder, points `..data` at it in one step, and removes the old one.
fn swap_config_map(folder: &Path, rules: &str) {
    let version = TempDir::with_prefix_in("..", folder).unwrap();
    write_rules(&version, rules);
    let old = fs::read_link(folder.join("..data"));
    symlink(version.keep(), folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    if let Ok(old) = old {
        fs::remove_dir_all(old).unwrap();
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("The gateway's log:\n{}", self.log());
        }
    }
}
