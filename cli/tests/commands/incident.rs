//! "Customer acme is throttled", from the first look to the clean-up, and each command's corners.

use serde_json::json;

use crate::operator::{Operator, column};
use crate::services::Services;
use crate::support::{Cluster, Server};

const ACME: &str = "--header X-API-Key=acme-secret";

fn whole_incident(operator: &Operator, server: &Server) {
    let services = Services::start(server, "100/hour; api=3/day");
    let run = |line: &str| operator.run(line).quiet();
    assert_eq!(services.request("acme-secret"), [200, 200]);
    assert_eq!(services.request("acme-secret"), [200, 429]);
    assert_eq!(services.request("bystander"), [200, 200]);

    let denied = &operator.json("top")["denied"];
    let key = denied[0]["key"].as_str().unwrap();
    let usage = operator
        .pipe("acme-secret\n", "usage --header x-api-key=-")
        .quiet();
    assert!(
        !usage
            .says(key)
            .says("api=3/day 3 3 ████")
            .out
            .contains("secret")
    );
    run(&format!("usage --key {key}")).says("100/hour 3 100 █·");
    assert_eq!(
        column(&operator.json("top --near")["near"], "used"),
        json!([3, 2])
    );

    run(&format!("override {ACME} api=3/day 6 --for 24h")).says("For 1d,");
    run(&format!("usage {ACME}"))
        .says("api=3/day 3 6 ██████████·")
        .says("overridden for ");
    assert_eq!(services.request("acme-secret"), [200, 200]);
    assert_eq!(services.request("bystander"), [200, 429]);

    run(&format!("ban {ACME} --for 1h")).says("is banned for 1h.");
    run(&format!("usage {ACME}")).says(&format!("{key} is banned for "));
    assert_eq!(services.request("acme-secret"), [429, 429]);
    run(&format!("unban {ACME}")).says("Lifted the ban");
    assert_eq!(services.request("acme-secret"), [200, 429]);

    run(&format!("override {ACME} api --remove")).says("is back at its own limit");
    run(&format!("reset {ACME}"))
        .says("Forgot")
        .says("100/hour 6 100");
    run(&format!("reset {ACME}")).says("had nothing to forget.");
    run(&format!("usage {ACME}")).says("has no use, ban or override.");
    services.request_until("acme-secret", 200);
    assert_eq!(services.request("acme-secret"), [200, 429]);

    run("doctor")
        .says("ok module rl ")
        .says("ok acl you may run");
}

#[test]
fn on_one_server() {
    let server = Server::standalone();
    whole_incident(&Operator::of(&server), &server);
}

#[test]
fn under_the_least_acl() {
    let server = Server::standalone();
    whole_incident(&Operator::with_least_acl("operator", [&server]), &server);
}

#[test]
fn on_a_cluster_under_the_least_acl() {
    let Cluster { nodes } = Cluster::start();
    let replica = Server::node().following(&nodes[0]);
    replica.meet(&nodes[1]);
    replica.meet(&nodes[2]);
    replica.wait_until_up();
    // The URL names the replica, which has the slot of no write.
    let operator = Operator::with_least_acl("operator", nodes.iter().chain([&replica]));
    whole_incident(&operator, &nodes[1]);
    let roles = column(&operator.json("doctor")["servers"], "role");
    assert_eq!(roles, json!(["primary", "primary", "primary", "replica"]));
}

fn hit(server: &Server, policy: &str) -> bool {
    let hit = redis::cmd("RL.HIT").arg("rl:{user:42}").arg(policy).take();
    server.client().send::<Vec<i64>>(&hit)[0] == 1
}

#[test]
fn an_override_warns_of_a_rule_that_the_caller_lacks() {
    let server = Server::standalone();
    let operator = Operator::of(&server);
    operator
        .run("override --user 42 5/day 9 --for 1h")
        .warns("nor any other");
    hit(&server, "1000/day on GET/a; a=5/hour; a=9/day");
    (operator.run("override --user 42 1000/day 5000 --for 1h")).warns("'1000/day on GET/a'");
    operator
        .run("override --user 42 '1000 PER 24h  on GET/a' 5000.0 --for '2 Hours'")
        .quiet();
    operator
        .run("override --user 42 a=1/day 0 --for 1h")
        .quiet();
    assert!(!hit(&server, "a=9/day"));
    operator
        .run("override --user 42 a 7 --for 1h")
        .fails("several rules have that name");
    operator
        .run("override --user 42 a=5/hour --remove")
        .says("had no override");
}

#[test]
fn bad_arguments_change_nothing() {
    let server = Server::standalone();
    for (line, cause) in [
        ("override --user 42 5/day 9", "--for"),
        ("override --user 42 5/day --for 1h", "<LIMIT>"),
        (
            "override --user 42 5/day 5.000 --for 1h",
            "without separators",
        ),
        (
            "override --user 42 5/day 9007199254740992 --for 1h",
            "whole number",
        ),
        ("override --user 42 5/day 9 --for 1h --remove", "--remove"),
        ("override --user 42 5/fortnight 9 --for 1h", "fortnight"),
        ("override --user 42 '5/day; 6/day' 9 --for 1h", "one rule"),
        ("ban --user 42", "--for"),
        ("ban --user 42 --for 60", "60"),
        ("ban --user 42 --for 0s", "366 days"),
        ("ban --user 42 --for 2y", "366 days"),
        ("ban --for 1h", "--user"),
        ("ban --user 42 --ip ::1 --for 1h", "cannot be used with"),
        ("ban --user '' --for 1h", "--user is empty"),
        ("ban --header X-API-Key=- --for 1h", "--header is empty"),
        ("ban --header hunter2 --for 1h", "a name and a value"),
        ("ban --ip 198.51.100 --for 1h", "not an IP address"),
        (
            "ban --ip 198.51.100.7/8 --for 1h",
            "write 198.51.100.7 or 198.0.0.0/8",
        ),
        ("ban --ip 198.51.100.0/33 --for 1h", "not an IP address"),
        ("ban --as ip=unknown --for 1h", "not an IP address"),
        ("ban --as acme --for 1h", "a kind and a value"),
        ("ban --as a:b=acme --for 1h", "a kind and a value"),
        ("ban --as org= --for 1h", "--as is empty"),
        ("ban --user 42 --for 1h --why ' '", "1 to 500"),
        (
            "override --ip 198.51.100.0/24 5/day 9 --for 1h",
            "is a network",
        ),
        ("override --user 42 5/day 9 --for 1h --forever", "--forever"),
        ("override --user 42 5/day --forever", "<LIMIT>"),
        ("ban --user 42 --for 1h --prefix {a}", "prefix"),
        ("reset --user 42 ''", "rule"),
    ] {
        Operator::of(&server).run(line).fails(cause);
    }
    assert_eq!(server.client().int("DBSIZE"), 0);
}

#[test]
fn unban_tells_how_to_lift_a_rules_own_ban() {
    let server = Server::standalone();
    let operator = Operator::of(&server);
    let policy = "1/day ban 15m on POST/login; 100/day";
    assert_eq!([(); 2].map(|()| hit(&server, policy)), [true, false]);
    operator
        .run("override --user 42 '1/day on POST/login' 9 --for 1h")
        .warns("is banned");

    let unban = operator
        .run("unban --user 42")
        .warns("bans this caller for another");
    assert!(!hit(&server, policy));
    let advice = unban
        .err
        .lines()
        .last()
        .unwrap()
        .trim()
        .strip_prefix("rl ")
        .unwrap();
    let forgotten = operator.json(advice);
    assert_eq!(
        column(&forgotten["rules"], "rule"),
        json!(["1/day on POST/login"])
    );
    assert!(hit(&server, policy));
    operator
        .run("usage --user 42")
        .says("100/day 2 100")
        .says("on POST/login 1 9");
}

#[test]
fn a_reset_of_some_rules_leaves_the_callers_ban() {
    let server = Server::standalone();
    let operator = Operator::of(&server);
    operator
        .run("ban --user 42 --for 2h")
        .warns("has no rule in use");
    operator
        .run("ban --user 42 --for 1h")
        .says("banned for 1h, in place of ");
    operator
        .run("reset --user 42 5/day")
        .says("nothing to forget under those rules");
    assert!(!hit(&server, "5/day"));
    operator
        .run("reset --user 42")
        .says("Lifted the ban on rl:{user:42}");
    assert!(hit(&server, "5/day"));
    operator.run("unban --user 42").says("had no ban");
}

#[test]
fn a_reset_takes_a_name_and_says_when_it_missed_the_rule() {
    let server = Server::standalone();
    let operator = Operator::of(&server);
    (server.client()).run("RL.HIT rl:{user:42} 'api=9/day; 5/hour on POST/login'");
    operator
        .run("reset --user 42 5/hour")
        .warns("'5/hour on POST/login'");
    operator.run("reset --user 42 apx").fails("'api=9/day'");
    operator
        .run("reset --user 42 api")
        .quiet()
        .says("api=9/day 1 9");
    let left = operator.json("usage --user 42")["rules"].take();
    assert_eq!(left.as_array().unwrap().len(), 1);
}

#[test]
fn a_length_may_be_typed_as_the_reports_show_it() {
    let server = Server::standalone();
    let operator = Operator::of(&server);
    for (length, minutes) in [
        ("4h 33m", 273),
        ("1h30m", 90),
        ("1.5 Hours", 90),
        ("1d 1h", 1500),
    ] {
        let report = operator.json(&format!("ban --user 42 --for '{length}'"));
        assert_eq!(report["ban_ms"], minutes * 60_000);
    }
    for length in ["1h30", "1h-30m", "366d 1s", ""] {
        operator
            .run(&format!("ban --user 42 --for '{length}'"))
            .fails("--for");
    }
}
