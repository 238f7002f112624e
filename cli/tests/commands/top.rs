//! `rl top`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::operator::{Operator, column};
use crate::support::{Clients, Cluster, Process, Server, eventually};

#[test]
fn the_lists_are_over_all_nodes_and_outlast_the_loss_of_one() {
    let Cluster { mut nodes } = Cluster::start();
    let mut clients = Clients::of(&nodes);
    for user in 1..=12 {
        let key = format!("rl:{{user:{user}}}");
        clients.run(&["RL.HIT", &key, "20/day; 50/week", "COST", &user.to_string()]);
        for _ in 0..13 - user {
            clients.run(&["RL.HIT", &key, "0/day"]);
        }
    }
    assert!(clients.0.iter_mut().all(|node| node.int("DBSIZE") > 0));

    let operator = Operator::of(&nodes[0]);
    let denied = &operator.json("top")["denied"];
    assert_eq!(
        column(denied, "denials"),
        json!([12, 11, 10, 9, 8, 7, 6, 5, 4, 3])
    );
    assert_eq!(denied[0]["key"], "rl:{user:1}");
    let near = &operator.json("top --near -n 11")["near"];
    assert_eq!(
        column(near, "used"),
        json!([12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2])
    );
    assert_eq!(
        (&near[0]["rule"], &near[0]["share"]),
        (&json!("20/day"), &json!(0.6))
    );

    let heir = Server::node().following(&nodes[2]);
    heir.meet(&nodes[0]);
    heir.meet(&nodes[1]);
    heir.wait_until_up();
    nodes[2].shut_down("NOSAVE");
    let lost = format!("127.0.0.1:{}", nodes[2].port);
    operator.run("top").warns(&lost).says("rl:{user:");
    let doctor = operator.run("doctor").fails("problem");
    doctor.says(&format!("{lost} (primary) problem server"));
    operator.run("top --near").fails(&lost);

    heir.client().run("CLUSTER FAILOVER TAKEOVER");
    let is_replaced = |node: &Server| {
        let table: String = node.client().call("CLUSTER NODES");
        (table.lines()).any(|line| line.contains(&lost) && line.ends_with("connected"))
    };
    eventually("the lost node has no slots", || is_replaced(&nodes[0]));
    heir.wait_until_up();
    let after = &operator.json("top --near -n 11")["near"];
    assert_eq!(column(after, "used"), column(near, "used"));
}

#[test]
fn near_reads_every_page_under_the_prefix_and_nothing_else() {
    let server = Server::standalone();
    let mut client = server.client();
    let hit = |user| format!("RL.HIT a[1]:{{user:{user}}} 2000/day COST {user}");
    client.pipeline::<redis::Value>((1..=1500).map(hit));
    client.run("RL.HIT a1:{user:1} 1/day");
    client.run("SET a[1]:{other} text");
    client.run("RPUSH a[1]:{list} item");
    client.send::<redis::Value>(redis::cmd("RL.HIT").arg(("a[1]:{user:0}", "1/day shadow")));

    let operator = Operator::of(&server);
    let near = &operator.json("top --near -n 1000 --prefix a[1]:")["near"];
    assert_eq!(column(near, "used"), (501..=1500).rev().collect::<Value>());
    operator.run("top --near").says("No caller");
    operator.run("top").says("Nobody was denied");
}

#[test]
fn watch_repeats_until_nobody_reads() {
    let server = Server::standalone();
    let mut watch = Operator::of(&server).command("top --watch --json");
    let mut watch = Process(watch.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(watch.0.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), r#"{"denied":[]}"#);
    server.client().run("RL.HIT k 0/day");
    let expected = r#"{"denied":[{"key":"k","denials":1}]}"#;
    assert!(lines.take(30).any(|line| line.unwrap() == expected));
    eventually("the watch ends", || watch.0.try_wait().unwrap().is_some());
    assert!(watch.0.wait().unwrap().success());
}

#[test]
fn shadow_lists_whom_shadow_rules_would_have_denied() {
    let server = Server::standalone();
    let operator = Operator::of(&server);
    operator.run("top --shadow").says("No shadow rule");
    for _ in 0..3 {
        server.client().run("RL.HIT rl:{org:acme} '1/day shadow'");
    }
    server.client().run("RL.HIT rl:{org:other} 0/day");
    let expected = json!({"shadow": [{"key": "rl:{org:acme}", "denials": 2}]});
    assert_eq!(operator.json("top --shadow"), expected);
    operator
        .run("top --shadow")
        .says("WOULD BE DENIED rl:{org:acme} 2");
}
