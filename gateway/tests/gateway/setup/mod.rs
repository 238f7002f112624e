//! The programs of a test, and the HTTP between them.

mod gateway;
mod http;
pub mod issuer;
mod proxy;
mod service;

pub use gateway::{Gateway, limit, on};
pub use http::{Request, Response};
pub use issuer::{Issuer, KeyServer};
pub use proxy::{Files, Kind, Proxy};

use std::process::Command;

use crate::support::Server;

/// A server that accepts connections and answers nothing, until this is dropped.
pub struct Frozen(String);

impl Frozen {
    pub fn new(server: &Server) -> Self {
        let frozen = Self(server.client().info("server", "process_id"));
        frozen.signal("STOP");
        frozen
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.0);
        let status = Command::new("sh").args(["-c", &kill]).status();
        assert!(status.unwrap().success());
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.signal("CONT");
    }
}
