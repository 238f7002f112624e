//! Where the module cannot work it refuses to load, and says why.

use std::process::Command;

use redis::Value;
use tempfile::TempDir;

use crate::support::{ONE_OF_TWO, Server, assert_one_of_two_is_used, module_path};

/// No package source that the tests use has a server this old, so a small program stands in.
#[test]
fn a_server_before_6_2_is_refused() {
    let directory = TempDir::new().unwrap();
    let host = directory.path().join("old-server");
    let root = env!("CARGO_MANIFEST_DIR");
    let source = format!("{root}/tests/module/support/old_server.c");
    let mut compiler = Command::new("cc");
    compiler.args([&source, "-ldl", "-o"]).arg(&host);
    assert!(compiler.status().unwrap().success());
    for version in ["0", "060014"] {
        let output = Command::new(&host).args([&module_path(), version]).output();
        let output = output.unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert_eq!(
            String::from_utf8_lossy(&output.stdout),
            "rl cannot load: it needs Redis 6.2 or later, or Valkey"
        );
    }
}

#[test]
fn arguments_are_refused_and_a_right_load_then_works() {
    let server = Server::without_module("");
    let mut client = server.client();
    let mut load = redis::cmd("MODULE");
    load.arg("LOAD").arg(module_path());
    assert!(client.error_of(load.clone().arg("%s%n")).starts_with("ERR"));
    let log = server.log();
    assert!(log.contains("rl cannot load: it takes no arguments"));
    client.send::<()>(&load);
    assert_eq!(client.int("RL.FIXED k 3600"), 1);
}

#[test]
fn a_server_that_has_renamed_a_replicated_command_is_refused() {
    for name in [
        "SET",
        "SETRANGE",
        "DEL",
        "INCR",
        "INCRBY",
        "DECRBY",
        "PEXPIREAT",
    ] {
        let log = Server::try_with(&format!("rename-command {name} other")).err();
        let cause = format!("rl cannot load: it replicates its writes as {name},");
        assert!(log.expect("must not start").contains(&cause), "{name}");
    }
}

#[test]
fn exists_may_be_renamed_except_where_the_module_checks_slots_with_it() {
    let renamed = "io-threads 2\nrename-command EXISTS other";
    let server = Server::with(renamed);
    let call = "RL.ALL a QUOTA 60 LIMIT 1 AND b QUOTA 60 LIMIT 1";
    assert_eq!(server.client().decide_all(call).0, 1);
    let log = Server::try_with(&format!("{renamed}\ncluster-enabled yes")).err();
    let is_refused = log.is_some_and(|log| log.contains("it checks keys with EXISTS"));
    assert_eq!(is_refused, server.is_valkey() || server.is_at_least(8, 0));
}

#[test]
fn a_second_load_is_refused_and_leaves_the_first_working() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline::<Value>(ONE_OF_TWO);
    let error = client.error_of(redis::cmd("MODULE").arg("LOAD").arg(module_path()));
    assert!(error.starts_with("ERR"));
    assert_one_of_two_is_used(&mut client);
    assert_eq!(
        client.info_number("rl", "rl_allowed"),
        2 * ONE_OF_TWO.len() as i64
    );
}

#[test]
fn the_server_shuts_down_cleanly() {
    let mut server = Server::start();
    let mut still_connected = server.client();
    still_connected.pipeline::<Value>(ONE_OF_TWO);
    assert!(server.shut_down("NOSAVE").success());
}
