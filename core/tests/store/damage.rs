//! Values that something else has changed.

use std::sync::mpsc::channel;
use std::time::Duration;

use crate::support::Store;

#[test]
fn no_damage_to_an_overridden_log_stalls_a_call() {
    let (done, is_done) = channel();
    std::thread::spawn(move || {
        let mut store = Store::new();
        for _ in 0..30 {
            store.now += 1;
            store.call("RL.HIT k b=9000/366d");
        }
        store.call("RL.OVERRIDE k b=9000/366d 1 FOREVER");
        let (value, expiry) = store.memory.get(b"k").unwrap();
        let (value, mut answers) = (value.to_vec(), 0);
        for (at, byte) in (0..value.len()).flat_map(|at| [0, 1, 36, 255].map(|it| (at, it))) {
            let mut damaged = value.clone();
            damaged[at] = byte;
            store.memory.set(b"k", damaged, expiry);
            answers += usize::from(store.try_call("RL.HIT k b=9000/366d PEEK").is_ok());
        }
        done.send(answers)
    });
    assert!(is_done.recv_timeout(Duration::from_secs(120)).unwrap() > 100);
}
