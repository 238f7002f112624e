//! Free loopback ports, below those that the system hands out.

use std::collections::VecDeque;
use std::net::TcpListener;
use std::ops::Range;
use std::sync::Mutex;

/// For a program that can't be given port 0.
pub fn free_port() -> u16 {
    take(7_000..10_000, is_free)
}

/// A cluster's bus is 10,000 higher.
pub(super) fn server_port() -> u16 {
    take(11_000..21_000, |it| is_free(it) && is_free(it + 10_000))
}

/// It differs from the last 2,000, so that no other test of this run takes the port of a program
/// that has stopped, or has yet to listen.
fn take(ports: Range<u16>, is_usable: impl Fn(u16) -> bool) -> u16 {
    static TAKEN: Mutex<VecDeque<u16>> = Mutex::new(VecDeque::new());
    let mut taken = TAKEN.lock().unwrap();
    let port = std::iter::repeat_with(|| fastrand::u16(ports.clone()))
        .find(|&port| !taken.contains(&port) && is_usable(port))
        .unwrap();
    taken.push_front(port);
    taken.truncate(2_000);
    port
}

fn is_free(port: u16) -> bool {
    TcpListener::bind(("127.0.0.1", port)).is_ok()
}
