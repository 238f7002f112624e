//! `rl doctor`.

use serde_json::json;

use crate::operator::{Operator, column};
use crate::support::{Cluster, Server, eventually};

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
    // Hits that are sent to the replica fail too.
    for (server, count) in [(&primary, "1 problem"), (&replica, "2 problems")] {
        let ran = Operator::of(server).run("doctor --json").fails(count);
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
    let ran = operator.run("doctor").fails("found 2 problems");
    let least = Operator::with_least_acl("operator", [&server]).run("doctor");
    least
        .fails("found 2 problems")
        .says("OOM command not allowed");
    ran.says("problem eviction noeviction")
        .says("OOM command not allowed")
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

#[test]
fn a_primary_that_lacks_its_replicas_is_a_problem_for_every_user() {
    let server = Server::with("");
    let operator = Operator::with_least_acl("operator", [&server]);
    operator.run("doctor").quiet().says("ok hits");
    server.client().run("CONFIG SET min-replicas-to-write 1");
    for operator in [operator, Operator::of(&server)] {
        let ran = operator.run("doctor").fails("found 1 problem");
        ran.says("problem hits").says("NOREPLICAS");
    }
}

#[test]
fn a_slot_that_nobody_serves_is_a_problem() {
    let Cluster { nodes } = Cluster::start();
    let operator = Operator::with_least_acl("operator", &nodes);
    operator.run("doctor").quiet().says("all 3 primaries");
    for coverage in ["yes", "no"] {
        for node in &nodes {
            let mut client = node.client();
            client.run(&format!(
                "CONFIG SET cluster-require-full-coverage {coverage}"
            ));
            _ = client.try_call::<()>("CLUSTER DELSLOTS 9000");
        }
        eventually("the doctor finds the slot", || {
            let ran = operator.run("doctor");
            ran.code == Some(1) && ran.out.contains("slot 9000") && ran.out.contains("CLUSTERDOWN")
        });
    }
}

#[test]
fn an_application_whose_user_is_off_is_a_problem() {
    let server = Server::standalone();
    let application = Operator::with_least_acl("app", [&server]);
    let ran = application.run("doctor").quiet();
    ran.says("only its calls are tried").says("ok hits");

    server.client().run("ACL SETUSER app -rl.hit");
    application
        .run("doctor")
        .fails("problem")
        .says("problem hits");
    server.client().run("ACL SETUSER app +rl.hit off");
    application.run("doctor").fails("that user is off");
    if server.is_at_least(7, 0) {
        for state in ["off", "on resetpass"] {
            server.client().run(&format!("ACL SETUSER app {state}"));
            let ran = Operator::of(&server).run("doctor").fails("1 problem");
            ran.says("app can't log in");
        }
    }
}

#[test]
fn an_application_that_cannot_read_the_ban_list_is_a_problem() {
    let server = Server::standalone();
    let application = Operator::with_least_acl("app", [&server]);
    let operator = Operator::with_least_acl("operator", [&server]);
    application.run("doctor").quiet().says("ok ban list");
    server.client().run("ACL SETUSER app -getrange");
    let ran = application.run("doctor").fails("1 problem");
    ran.says("problem ban list this user needs +getrange");
    if server.is_at_least(7, 0) {
        let ran = Operator::of(&server).run("doctor").fails("1 problem");
        ran.says("app can't read the ban list");
    }
    server.client().run("ACL SETUSER operator -getrange -xadd");
    operator
        .run("doctor")
        .quiet()
        .says("you may not run GETRANGE, XADD");
}
