//! `--why` and `rl log`.

use serde_json::json;

use crate::operator::{Operator, Ran, column};
use crate::support::{Cluster, Server};

#[test]
fn it_says_who_did_what_and_why_also_for_one_caller() {
    let Cluster { nodes } = Cluster::start();
    let operator = Operator::with_least_acl("operator", &nodes);
    operator.run("log").quiet().says("No change");
    for line in [
        "ban --ip 203.0.113.0/24 --for 7d --why 'guessing\n\x1b[2Jpasswords'",
        "override --user 42 5/day 9 --for 1h --why 'ticket 7'",
        "override --user 42 5/day --remove",
        "reset --user 42 5/day",
        "unban --as network=203.0.113.0/24",
    ] {
        let mut command = operator.command(line);
        command.env("USER", "root").env("SUDO_USER", "ada");
        Ran::of(command, b"").ok();
    }
    operator
        .run("override --user 42 nothing 9 --for 1h")
        .fails("no rule");
    let changes = &operator.json("log")["changes"];
    assert_eq!(
        column(changes, "action"),
        json!(["unban", "reset", "override", "override", "ban"])
    );
    let time: jiff::Timestamp = changes[0]["time"].as_str().unwrap().parse().unwrap();
    assert!((0..600_000).contains(&(nodes[0].client().now() - time.as_millisecond())));
    let details = column(&operator.json("log --user 42")["changes"], "detail");
    assert_eq!(
        details,
        json!(["5/day", "5/day removed", "5/day to 9 for 1h"])
    );
    for (caller, count) in [
        ("--ip 203.0.113.7", 2),
        ("--ip 203.0.0.0/16", 2),
        ("--ip 203.0.114.7", 0),
        ("-n 3", 3),
    ] {
        let changes = operator.json(&format!("log {caller}"));
        assert_eq!(
            changes["changes"].as_array().unwrap().len(),
            count,
            "{caller}"
        );
    }
    let expected = r"ada (operator) rl:{ip:203.0.113.0/24} ban for 7d guessing\x0a\x1b[2Jpasswords";
    operator.run("log --ip 203.0.113.7").says(expected);
}

#[test]
fn it_is_capped_and_read_to_its_end() {
    let server = Server::standalone();
    let (operator, mut client) = (Operator::of(&server), server.client());
    let entry = |user| format!("XADD rl:{{log}} * key rl:{{user:{user}}} action ban");
    client.pipeline::<String>((0..10_000).map(entry));
    operator.run("reset --user new").quiet();
    assert_eq!(client.int("XLEN rl:{log}"), 10_000);
    operator.run("log --user 0").says("No change");
    operator.run("log --user 1").says("rl:{user:1} ban");
}

#[test]
fn a_reset_on_a_full_server_is_made_without_its_entry() {
    let server = Server::standalone();
    server.client().run("RL.HIT rl:{user:42} 5/day");
    server.client().run("CONFIG SET maxmemory 1");
    Operator::of(&server)
        .run("reset --user 42")
        .warns("OOM")
        .says("Forgot");
}
