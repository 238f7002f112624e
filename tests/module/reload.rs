//! `MODULE UNLOAD` and `MODULE LOAD` on a live server.

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread;

use redis::Value;

use crate::support::{
    Client, ONE_OF_TWO, Server, Traffic, assert_one_of_two_is_used, eventually, module_path,
};

/// As docs/operations.md has it.
fn upgrade(admin: &mut Client, path: &str) {
    let mut transaction = redis::pipe();
    transaction.atomic();
    transaction.cmd("MODULE").arg("UNLOAD").arg("rl");
    transaction.cmd("MODULE").arg("LOAD").arg(path);
    let replies: Vec<String> = transaction.query(&mut admin.connection).unwrap();
    assert_eq!(replies, ["OK", "OK"]);
}

/// Fills the memory that the module's commands had, so that a pointer to one leads astray.
fn reuse_freed_memory(admin: &mut Client) {
    let fill = |n: usize| format!("SET filler:{n} {}", "A".repeat(100 + n % 500));
    admin.pipeline::<Value>((0..10_000).map(fill));
}

#[test]
fn counts_outlast_the_module() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline::<Value>(ONE_OF_TWO);
    client.run("MODULE UNLOAD rl");
    assert!(client.error(ONE_OF_TWO[0]).contains("unknown command"));
    client.send::<()>(redis::cmd("MODULE").arg("LOAD").arg(module_path()));
    assert_one_of_two_is_used(&mut client);
}

#[test]
fn upgrades_under_traffic_keep_every_count() {
    const HIT: &str = "RL.ALL f FIXED 3600 LIMIT 100000000 AND q QUOTA 3600 LIMIT 100000000";
    let server = Server::start();
    let (sent, acknowledged) = (AtomicI64::new(0), AtomicI64::new(0));
    let done = AtomicBool::new(false);
    let hit_until_done = || {
        let mut client = server.client();
        while !done.load(SeqCst) {
            sent.fetch_add(1, SeqCst);
            match client.try_call::<Value>(HIT) {
                Ok(_) => drop(acknowledged.fetch_add(1, SeqCst)),
                Err(error) if error.is_io_error() => client = server.client(),
                Err(error) => panic!("{error}"),
            }
        }
    };
    thread::scope(|scope| {
        scope.spawn(hit_until_done);
        scope.spawn(hit_until_done);
        let upgrades = scope.spawn(|| {
            let mut admin = server.client();
            for _ in 0..10 {
                let enough = acknowledged.load(SeqCst) + 50;
                eventually("hits flow", || acknowledged.load(SeqCst) >= enough);
                upgrade(&mut admin, &module_path());
            }
        });
        let outcome = upgrades.join();
        done.store(true, SeqCst);
        outcome.unwrap();
    });

    // A hit whose connection was closed may have been counted without its reply.
    let (.., rules) = server.client().decide_all(&format!("{HIT} PEEK"));
    assert_eq!(rules[0][1], rules[1][1]);
    let used = 100_000_000 - rules[0][1];
    assert!((acknowledged.into_inner()..=sent.into_inner()).contains(&used));
}

#[test]
fn an_upgrade_runs_the_file_that_replaced_the_old_one() {
    let server = Server::without_module("");
    let path = server.path("librl.so");
    fs::copy(module_path(), &path).unwrap();
    let mut client = server.client();
    client.send::<()>(redis::cmd("MODULE").arg("LOAD").arg(path.to_str()));
    // The C library keeps a file mapped once its code has registered a thread-local destructor.
    Traffic::lasting(1).send(&mut client, 1000);
    client.run("RL.TOP");
    client.run("INFO rl");
    assert_eq!(client.error("RL.QUOTA k 1"), "ERR LIMIT is required");

    let mut library = fs::read(&path).unwrap();
    let (old, new) = (b"LIMIT is required", b"LIMIT IS REQUIRED");
    let at = library.windows(old.len()).position(|bytes| bytes == old);
    library[at.unwrap()..][..new.len()].copy_from_slice(new);
    // Copying first gives the file the permission to execute, which the server insists on.
    fs::copy(&path, server.path("new.so")).unwrap();
    fs::write(server.path("new.so"), library).unwrap();
    fs::rename(server.path("new.so"), &path).unwrap();
    upgrade(&mut client, path.to_str().unwrap());
    assert_eq!(client.error("RL.QUOTA k 1"), "ERR LIMIT IS REQUIRED");
}

#[test]
fn a_transaction_that_is_open_during_an_unload_cannot_crash_the_server() {
    let server = Server::start();
    let (mut client, mut admin) = (server.client(), server.client());
    client.pipeline::<Value>(["MULTI", "RL.FIXED k 3600", "SET other 1"]);
    admin.run("MODULE UNLOAD rl");
    reuse_freed_memory(&mut admin);
    assert!(client.try_call::<Value>("EXEC").is_err());
    assert_eq!(admin.int("EXISTS k other"), 0);
}

#[test]
fn listing_clients_after_an_unload_cannot_crash_the_server() {
    let server = Server::start();
    let (mut limited, mut bystander) = (server.client(), server.client());
    limited.run("RL.FIXED k 3600");
    bystander.run("PING");
    let mut admin = server.client();
    admin.run("MODULE UNLOAD rl");
    reuse_freed_memory(&mut admin);
    assert_eq!(admin.call::<String>("CLIENT LIST").lines().count(), 2);
    assert_eq!(bystander.call::<String>("PING"), "PONG");
}

#[test]
fn a_paused_call_never_runs_as_another_command() {
    let server = Server::start();
    let (mut plain, mut transaction) = (server.client(), server.client());
    transaction.pipeline::<Value>(["MULTI", "RL.FIXED k 3600"]);
    let mut admin = server.client();
    admin.run("CLIENT PAUSE 600000 WRITE");
    for (client, line) in [(&mut plain, "RL.FIXED k 3600"), (&mut transaction, "EXEC")] {
        let command = Client::command(line).get_packed_command();
        client.connection.send_packed_command(&command).unwrap();
    }
    eventually("both wait", || {
        admin.info_number("clients", "blocked_clients") == 2
    });
    upgrade(&mut admin, &module_path());
    admin.run("CLIENT UNPAUSE");
    assert!(plain.connection.recv_response().is_err());
    assert!(transaction.connection.recv_response().is_err());
    assert_eq!(admin.int("RL.FIXED k 3600"), 1);
}

#[test]
fn a_call_behind_a_blocked_one_is_dropped_only_where_the_server_has_looked_it_up() {
    let server = Server::start();
    let mut admin = server.client();
    let about: String = admin.call("INFO server");
    let looks_ahead = server.is_at_least(8, 0) || about.contains("valkey_version");
    // The worker is still blocked at the unload, or has just been woken.
    for first in ["PING", "LPUSH jobs 1"] {
        let mut worker = server.client();
        let calls = ["BLPOP jobs 0", "RL.FIXED k 3600"];
        let packed = calls.map(|line| Client::command(line).get_packed_command());
        (worker.connection.send_packed_command(&packed.concat())).unwrap();
        eventually("the worker waits", || {
            admin.info_number("clients", "blocked_clients") == 1
        });
        admin.pipeline::<Value>([first, "MODULE UNLOAD rl"]);
        reuse_freed_memory(&mut admin);
        admin.run("LPUSH jobs 2");
        if !looks_ahead {
            assert!(worker.connection.recv_response().is_ok());
        }
        assert_eq!(admin.int("EXISTS k"), 0);
        admin.run("DEL jobs");
        admin.send::<()>(redis::cmd("MODULE").arg("LOAD").arg(module_path()));
    }
}

#[test]
fn the_module_stays_where_it_cannot_see_what_refers_to_it() {
    for (config, cause) in [
        ("rename-command CLIENT other", "it needs the commands"),
        ("io-threads 2", "it is not safe with io-threads"),
    ] {
        let server = Server::with(config);
        let mut client = server.client();
        assert!(client.error("MODULE UNLOAD rl").starts_with("ERR"));
        assert!(server.log().contains(&format!("rl cannot unload: {cause}")));
        assert_eq!(client.int("RL.FIXED k 3600"), 1);
    }
}

#[test]
fn the_module_stays_while_an_acl_rule_names_its_commands() {
    let server = Server::start();
    let mut admin = server.client();
    let mut rules = vec![["-@all", "+RL.FIXED"], ["+@all", "-rl.top"]];
    if server.is_at_least(7, 0) {
        rules.push(["-@all", "(+rl.all ~*)"]);
    }
    for rule in rules {
        admin.send::<()>(Client::command("ACL SETUSER app reset").arg(&rule));
        assert!(
            admin.error("MODULE UNLOAD rl").starts_with("ERR"),
            "{rule:?}"
        );
    }
    admin.run("ACL SETUSER app reset +@all -@admin ~rl.*");
    admin.run("MODULE UNLOAD rl");
    assert_eq!(admin.call::<Vec<String>>("ACL LIST").len(), 2);
}

#[test]
fn the_documented_user_can_limit_and_nothing_else_also_after_an_upgrade() {
    let manual = include_str!("../../docs/operations.md");
    let line = |start| manual.lines().find(|line| line.starts_with(start)).unwrap();
    let server = Server::start();
    let mut admin = server.client();
    admin.run(line("ACL SETUSER app on"));
    let grant = line("ACL SETUSER app +");
    admin.run(grant);
    admin.pipeline::<Value>(["MULTI", line("ACL SETUSER app -"), "MODULE UNLOAD rl"]);
    admin.send::<()>(redis::cmd("MODULE").arg("LOAD").arg(module_path()));
    admin.run(grant);
    admin.run("EXEC");

    let mut app = server.client();
    app.run("AUTH app a-long-password");
    assert_eq!(app.int("RL.FIXED rl:k 3600"), 1);
    assert_eq!(app.int("DEL rl:k"), 1);
    for call in ["RL.FIXED other 3600", "RL.TOP", "SET rl:k 0"] {
        assert!(app.error(call).starts_with("NOPERM"), "{call}");
    }
}

#[test]
fn unloading_gives_the_modules_memory_back() {
    let server = Server::start();
    let mut admin = server.client();
    let mut memory_after_upgrades = || {
        (0..10).for_each(|_| upgrade(&mut admin, &module_path()));
        admin.info_number("memory", "used_memory")
    };
    let before = memory_after_upgrades();
    // Each load takes over 500 kB.
    assert!(memory_after_upgrades() - before < 500_000);
}
