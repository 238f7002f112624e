//! Helps to run the programs that work with a server: the command, services and proxies.

use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use super::Server;

/// The program, without the settings of whoever runs the tests.
pub fn without_settings(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_remove("RL_URL").env_remove("RL_PREFIX");
    command
}

pub fn url(server: &Server) -> String {
    format!("redis://127.0.0.1:{}", server.port)
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

/// A process that doesn't outlive its test.
pub struct Process(pub Child);

impl Process {
    /// Sends a signal by its name, such as `TERM`.
    pub fn signal(&self, name: &str) {
        signal(&self.0, name);
    }
}

pub(super) fn signal(process: &Child, name: &str) {
    let kill = format!("kill -{name} {}", process.id());
    let status = Command::new("sh").args(["-c", &kill]).status();
    assert!(status.unwrap().success());
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
