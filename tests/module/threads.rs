//! Many connections at once, on servers with I/O threads. Every command that `Traffic` sends takes
//! part.

use std::thread;

use crate::support::{Original, Server, Traffic, eventually, production};

const CONNECTIONS: u64 = 16;
const CALLS_EACH: usize = 1000;

fn load(server: &Server, traffic: fn(u64) -> Traffic) {
    thread::scope(|scope| {
        for seed in 0..CONNECTIONS {
            scope.spawn(move || {
                let (mut client, mut traffic) = (server.client(), traffic(seed));
                for _ in 0..10 {
                    traffic.send(&mut client, CALLS_EACH / 10);
                    client.pipeline::<redis::Value>(["RL.TOP", "INFO rl"]);
                }
            });
        }
    });
}

fn bears_the_load(primary: &Server, replica: &Server) {
    let mut client = primary.client();
    load(primary, Traffic::fleeting);
    eventually("every key has expired", || client.int("DBSIZE") == 0);
    load(primary, Traffic::lasting);

    primary.wait_for(replica);
    let original = Original::of(primary);
    original.assert_same_in(replica);
    client.run("DEBUG LOADAOF");
    original.assert_same_in(primary);
}

#[test]
fn a_cluster_node_bears_a_load_and_its_replica_and_file_agree() {
    let primary = Server::production();
    bears_the_load(&primary, primary.standby());
}

#[test]
fn a_standalone_server_bears_a_load_and_its_replica_and_file_agree() {
    let primary = Server::with(&format!("{}\nio-threads 4", production::config()));
    bears_the_load(&primary, &primary.replica());
}

#[test]
fn valkey_may_start_its_threads_after_the_module_has_loaded() {
    let node = Server::with("cluster-enabled yes\nappendonly yes\nio-threads 1").with_every_slot();
    let started = (node.client()).try_call::<()>("CONFIG SET io-threads 4");
    // Redis must go on refusing: there the module reads the number only once.
    assert_eq!(started.is_ok(), node.is_valkey());
    if started.is_ok() {
        (node.client()).run("CONFIG SET io-threads-always-active yes");
        node.wait_until_up();
        load(&node, Traffic::lasting);
    }
}
