//! What the client's tests add to the harness's server.

use redis::Connection;
use redis_rl::Limiter;
pub use rl_harness::Server;

use super::patient;

pub trait Served {
    fn limiter(&self) -> Limiter;
    fn connection(&self) -> Connection;
    fn keys(&self) -> Vec<String>;
}

impl Served for Server {
    fn limiter(&self) -> Limiter {
        patient().open(self.url()).unwrap()
    }

    fn connection(&self) -> Connection {
        self.client().connection
    }

    fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.query("KEYS *");
        keys.sort();
        keys
    }
}
