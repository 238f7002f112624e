//! Many connections at once, on servers with I/O threads. Every command that `Traffic` sends takes
//! part.

use std::thread;

use crate::support::{Original, Server, Traffic, eventually};

const CONNECTIONS: u64 = 16;
const CALLS_EACH: usize = 1000;

fn load(server: &Server, traffic: fn(u64) -> Traffic) {
    keep_threads_active(server, "yes");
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
    keep_threads_active(server, "no");
}

/// Valkey uses its threads only when it finds itself busy. An active one spins, so with this setting
/// in every test they would starve the machine.
fn keep_threads_active(server: &Server, answer: &str) {
    if server.is_valkey() {
        (server.client()).run(&format!("CONFIG SET io-threads-always-active {answer}"));
    }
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
    let primary = Server::threaded("io-threads 4");
    bears_the_load(&primary, &primary.replica());
}

#[test]
fn checking_keys_leaks_no_memory() {
    let node = Server::production();
    let mut client = node.client();
    let mut memory_after = |calls| {
        let peek = "RL.ALL {t}a SLIDE {t}p 60 0 0 LIMIT 1 BAN {t}b 60 PEEK";
        client.pipeline::<redis::Value>(vec![peek; calls]);
        client.info_number("memory", "used_memory")
    };
    let before = memory_after(2000);
    // The least that could leak is 16 bytes a call.
    assert!(memory_after(50_000) - before < 600_000);
}

#[test]
fn valkey_may_start_its_threads_after_the_module_has_loaded() {
    let node = Server::with("cluster-enabled yes\nappendonly yes\nio-threads 1").with_every_slot();
    let started = (node.client()).try_call::<()>("CONFIG SET io-threads 2");
    // Redis must go on refusing: there the module reads the number only once.
    assert_eq!(started.is_ok(), node.is_valkey());
    if started.is_ok() {
        node.wait_until_up();
        load(&node, Traffic::lasting);
    }
}
