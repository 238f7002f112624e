//! `INFO rl` and `RL.TOP`.

use redis::Value;

use crate::support::Server;

#[test]
fn info_counts_each_deciding_command_once() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline::<Value>([
        "RL.FIXED a 600 LIMIT 1",
        "RL.ALL {a}b QUOTA 600 LIMIT 9 AND {a}c QUOTA 600 LIMIT 9",
        "RL.FIXED a 600 LIMIT 1",
        "RL.ALL a FIXED 600 LIMIT 1 BAN {a}ban 600 AND {a}b QUOTA 600 LIMIT 1",
        "RL.ALL a FIXED 600 LIMIT 1 BAN {a}ban 600 AND {a}c QUOTA 600 LIMIT 9",
        "RL.FIXED a 600",
        "RL.FIXED a 600 LIMIT 1 PEEK",
        "RL.FIXED a 600 LIMIT 1 FORCE",
        "RL.FIXED a 600 LIMIT 1 REFUND",
    ]);
    client.error("RL.FIXED {a}b 600 LIMIT 1");
    let counts = ["rl_allowed", "rl_denied", "rl_bans"].map(|name| client.info_number("rl", name));
    assert_eq!(counts, [2, 3, 1]);
    assert_eq!(server.cli("--csv RL.TOP"), r#""a",3,"{a}b",1"#);
    assert_eq!(server.cli("--csv RL.TOP 1"), r#""a",3"#);
}

#[test]
fn top_finds_one_percent_in_a_flood_without_using_memory() {
    let server = Server::start();
    let mut client = server.client();
    let flood = |hits| {
        (0..hits).map(|hit| match hit % 100 {
            0 => "RL.QUOTA heavy 60 LIMIT 0".to_owned(),
            _ => format!("RL.QUOTA light{hit} 60 LIMIT 0"),
        })
    };
    client.pipeline::<Value>(flood(1000));
    let memory = client.info_number("memory", "used_memory");
    client.pipeline::<Value>(flood(100_000));
    assert!(client.info_number("memory", "used_memory") < memory + 500_000);
    assert_eq!(client.int("DBSIZE"), 0);

    let top: Vec<(String, i64)> = client.call("RL.TOP 1");
    assert_eq!(top[0].0, "heavy");
    assert!((900..=1010).contains(&top[0].1));
}

#[test]
fn top_lists_ten_by_default_and_cuts_long_keys_but_counts_them_apart() {
    let server = Server::start();
    let mut client = server.client();
    let start = "x".repeat(256);
    client.pipeline::<Value>((0..12).map(|end| format!("RL.QUOTA {start}{end} 60 LIMIT 0")));
    assert_eq!(
        client.call::<Vec<(String, i64)>>("RL.TOP"),
        vec![(start, 1); 10]
    );
    assert_eq!(client.call::<Vec<Value>>("RL.TOP 1e6").len(), 12);
}

#[test]
fn denials_that_a_client_answered_are_counted_in_any_mode() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline::<Value>([
        "RL.HIT a 1/hour REFUSED 40",
        "RL.HIT a 1/hour PACKED REFUSED 500",
        "RL.HIT a 1/hour PEEK REFUSED 6000",
    ]);
    client.error("RL.HIT a 1/hour REFUSED 70000 COST x");
    client.error("RL.HIT a 1/hour REFUSED 4294967296");
    // With room in both keys, they go to the one that has less.
    client.run("RL.MHIT {a}wide 9/hour {a}tight 2/hour 'REFUSED 7'");
    let counts = ["rl_allowed", "rl_denied"].map(|name| client.info_number("rl", name));
    assert_eq!(counts, [2, 6548]);
    assert_eq!(server.cli("--csv RL.TOP"), r#""a",6541,"{a}tight",7"#);
}

#[test]
fn shadow_denials_have_a_list_of_their_own() {
    let server = Server::start();
    for _ in 0..3 {
        server
            .client()
            .run("RL.HIT a '9/hour; 1/hour shadow; 1/day shadow'");
        server.cli("RL.HIT b 2/hour");
    }
    assert_eq!(server.cli("--csv RL.TOP"), r#""b",1"#);
    assert_eq!(server.cli("--csv RL.TOP shadow"), r#""a",2"#);
    assert_eq!(server.cli("--csv RL.TOP 1 SHADOW"), r#""a",2"#);
}
