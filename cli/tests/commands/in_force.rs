//! `rl bans` and `rl overrides`, and overrides that last or are on shadow rules.

use serde_json::json;

use crate::operator::{Operator, column};
use crate::support::Server;

#[test]
fn bans_lists_those_of_operators_and_of_rules() {
    let server = Server::standalone();
    let operator = Operator::with_least_acl("operator", [&server]);
    for _ in 0..2 {
        (server.client()).run("RL.HIT rl:{id:a} '1/day ban 15m on POST/login; 9/day'");
    }
    server.client().run("RL.HIT rl:{id:b} 9/day");
    operator.run("ban --user 42 --for 2d").ok();
    let bans = &operator.json("bans")["bans"];
    assert_eq!(column(bans, "key"), json!(["rl:{user:42}", "rl:{id:a}"]));
    assert_eq!(column(bans, "rule"), json!([null, "1/day on POST/login"]));
    operator
        .run("bans")
        .quiet()
        .says("rl:{user:42} all its rules 2d");
}

#[test]
fn overrides_are_listed_and_one_below_the_callers_own_limit_is_marked() {
    let server = Server::standalone();
    let operator = Operator::with_least_acl("operator", [&server]);
    let run = |line: &str| operator.run(line).quiet();
    run("overrides").says("Nobody has an override");
    for org in ["acme", "bolt"] {
        (server.client()).run(&format!("RL.HIT rl:{{org:{org}}} 'api=100/day; 5/hour'"));
    }
    run("override --as org=acme api 500 --forever").says("Until it is removed, rl:{org:acme} has");
    run("override --as org=bolt api 500 --for 2d");
    // The caller's plan overtakes the override.
    server.client().run("RL.HIT rl:{org:acme} api=10000/day");
    let expected = "10,000 never below its own rl:{org:bolt} api=100/day 500 100 2d";
    run("overrides").says(expected);
    assert_eq!(
        column(&operator.json("overrides")["overrides"], "is_below"),
        json!([true, false])
    );
    run("usage --as org=acme").says("overridden until removed");
    assert_eq!(server.client().int("PTTL rl:{org:acme}"), -1);
    run("override --as org=acme api --remove").says("is back at its own limit");
    assert!(server.client().int("PTTL rl:{org:acme}") > 0);
}

#[test]
fn a_name_means_the_enforced_rule_while_its_shadow_still_has_use() {
    let server = Server::standalone();
    let limit = |policy| {
        server
            .client()
            .call::<Vec<i64>>(&format!("RL.HIT rl:{{org:acme}} '{policy}'"))[4]
    };
    limit("api=5/day shadow");
    limit("api=5/day");
    Operator::of(&server)
        .run("override --as org=acme api 50 --for 1h")
        .quiet();
    assert_eq!(["api=5/day", "api=5/day shadow"].map(limit), [50, 5]);
}

#[test]
fn an_override_on_a_shadow_rule_holds_once_it_is_enforced() {
    let server = Server::standalone();
    let operator = Operator::of(&server);
    let limit = |policy| {
        server
            .client()
            .call::<Vec<i64>>(&format!("RL.HIT rl:{{org:acme}} '{policy}'"))[4]
    };
    limit("api=5/day shadow");
    operator
        .run("override --as org=acme api 50 --for 1h")
        .quiet();
    operator
        .run("override --as org=acme api 70 --forever")
        .quiet();
    assert_eq!(limit("api=5/day"), 70);
    operator
        .run("reset --as org=acme api")
        .quiet()
        .says("Forgot");
    operator.run("override --as org=acme api --remove").quiet();
    assert_eq!(limit("api=5/day"), 5);
    operator.run("overrides").says("Nobody");
}
