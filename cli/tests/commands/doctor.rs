//! `rl doctor`.

use serde_json::json;

use crate::operator::{Operator, column};
use crate::support::Server;

#[test]
fn a_sound_server_passes_every_check_and_is_not_changed() {
    let server = Server::with("appendonly yes\nmaxmemory 1gb");
    let report = Operator::of(&server).json("doctor");
    let checks = &report["servers"][0]["checks"];
    let names = [
        "server",
        "module",
        "eviction",
        "persistence",
        "acl",
        "clock",
    ];
    assert_eq!(column(checks, "check"), json!(names));
    assert_eq!(
        column(checks, "level"),
        json!(["ok"; 6].to_vec()),
        "{report}"
    );
    assert_eq!(
        checks[1]["detail"],
        concat!("rl ", env!("CARGO_PKG_VERSION"))
    );
    assert_eq!(
        server
            .client()
            .info_number("persistence", "rdb_changes_since_last_save"),
        0
    );
}

#[test]
fn a_replica_without_the_module_is_a_problem_whichever_server_is_named() {
    let primary = Server::standalone();
    let replica = primary.replica();
    for server in [&primary, &replica] {
        let ran = Operator::of(server)
            .run("doctor --json")
            .fails("found 1 problem");
        let servers = &ran.json()["servers"];
        assert_eq!(column(servers, "role"), json!(["primary", "replica"]));
        assert_eq!(servers[0]["checks"][1]["level"], "ok");
        assert_eq!(servers[1]["checks"][1]["level"], "problem");
    }
}

#[test]
fn what_can_lose_counts_is_a_warning_and_a_full_server_is_a_problem() {
    let server = Server::with("maxmemory 1gb\nmaxmemory-policy volatile-lru");
    let (operator, mut client) = (Operator::of(&server), server.client());
    let ran = operator.run("doctor").quiet();
    ran.says("warning eviction volatile-lru")
        .says("warning persistence none");
    client.send::<()>(redis::cmd("CONFIG").arg(("SET", "save", "60 1")));
    client.run("CONFIG SET maxmemory-policy noeviction");
    client.run("CONFIG SET maxmemory 1");
    let ran = operator.run("doctor").fails("found 1 problem");
    ran.says("problem eviction noeviction")
        .says("warning persistence snapshots alone");
}

#[test]
fn it_names_what_an_acl_lacks() {
    let users = "user old on >x ~rl:* +rl.fixed\nuser viewer on >x ~rl:* +info +rl.usage +rl.top";
    let server = Server::standalone();
    for user in users.lines() {
        server.client().run(&format!("ACL SET{user}"));
    }
    let viewer = Operator(format!("redis://viewer:x@127.0.0.1:{}", server.port));
    viewer
        .run("doctor")
        .says("warning acl you may not run RL.OVERRIDE, RL.BAN, RL.RESET");
    if server.is_at_least(7, 0) {
        let administrator = Operator::of(&server);
        administrator
            .run("doctor")
            .says("open to default; old may run RL.FIXED but not RL.HIT");
        server.client().run("ACL SETUSER default -rl.hit");
        administrator
            .run("doctor")
            .fails("1 problem")
            .says("no user may run RL.HIT");
    }
}
