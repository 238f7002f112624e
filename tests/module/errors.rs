//! Bad calls get an error that names the cause, and change nothing.

use crate::support::{Client, Server};

/// Expects each call to fail with the code and a mention of the text, then the data unchanged.
pub fn refuses(client: &mut Client, code: &str, calls: &[(String, &str)]) {
    let before = client.values();
    let changes = client.info_number("persistence", "rdb_changes_since_last_save");
    for (line, mention) in calls {
        let error = client.error(line);
        assert!(
            error.starts_with(code) && error.contains(mention),
            "{line}: {error}"
        );
    }
    assert_eq!(client.values(), before);
    assert_eq!(
        client.info_number("persistence", "rdb_changes_since_last_save"),
        changes
    );
}

pub fn each<'a>(templates: &[(&str, &'a str)], values: &str) -> Vec<(String, &'a str)> {
    let mut calls = Vec::new();
    for &(template, mention) in templates {
        let filled = |value| (template.replace('?', value), mention);
        calls.extend(values.split_whitespace().map(filled));
    }
    calls
}

#[test]
fn bad_numbers() {
    let server = Server::start();
    let mut client = server.client();
    client.run("RL.QUOTA used 600 LIMIT 5");
    let never = format!(
        "-1 nan inf -inf 1e999 abc 1x 0x10 1,5 . e 1e -- ６ 9223372036854775807 {}",
        "0".repeat(200)
    );
    let durations = [
        ("RL.FIXED k ?", "window"),
        ("RL.SLIDE k {k}p ? 0 0", "window"),
        ("RL.BUCKET k ? LIMIT 1", "window"),
        ("RL.QUOTA k ? LIMIT 1", "window"),
        ("RL.ALL k QUOTA 1 LIMIT 0 BAN {k}b ?", "BAN"),
    ];
    let counts = [
        ("RL.FIXED k 1 LIMIT ?", "LIMIT"),
        ("RL.QUOTA used 1 LIMIT 5 COST ?", "COST"),
        ("RL.BUCKET k 1 LIMIT 1 BURST ?", "BURST"),
        ("RL.SLIDE k {k}p 1 ? 0", "idx"),
        ("RL.TOP ?", "count"),
        (
            "RL.ALL used QUOTA 1 LIMIT 5 AND {used}k FIXED 1 LIMIT ?",
            "rule 2",
        ),
    ];
    let times = [
        ("RL.FIXED k 1 NOW ?", "NOW"),
        ("RL.SLIDE k {k}p 1 0 ?", "now"),
    ];
    let ages = [("RL.QUOTA used 1 LIMIT 5 REFUND AGE ?", "AGE")];
    let fractions = "1.5 1e-1 1e-400 9007199254740990.5 1.00000000000000000001 9007199254740992";
    let calls = [
        each(&durations, &format!("{never} 0 0.0009 31622400.001")),
        each(&counts, &format!("{never} {fractions}")),
        each(&times, &never),
        each(&ages, &format!("{never} 31622401")),
        each(&times.map(|t| (t.0, "milliseconds")), "1e11 1740000030250"),
        each(
            &[("RL.SLIDE k {k}p ? 0 0", "milliseconds")],
            "0.0015 60.0001",
        ),
    ];
    refuses(&mut client, "ERR ", &calls.concat());

    for text in ["", " 1", "1\0", "1\r\n"] {
        let error = client.error_of(redis::cmd("RL.FIXED").arg("k").arg(text));
        assert!(error.starts_with("ERR window must be"));
    }
}

#[test]
fn numbers_and_options_as_clients_print_them() {
    let server = Server::start();
    let mut client = server.client();
    for arguments in [
        "600 NOW 1740000030.25 LIMIT 2500 COST 10",
        "600.0 cost 10.0 Limit 2.5e3 now 1.74000003025E9",
        "6e2 LIMIT 2500.000 NOW 1740000030.2496 COST 1000E-2",
        "599.9996 force limit 02500 NOW 1740000030.2504 COST +10",
    ] {
        client.run("DEL k");
        let reply = client.decide(&format!("RL.FIXED k {arguments}"));
        assert_eq!(reply, [1, 2490, 0, 600_000], "{arguments}");
        let later = client.decide("RL.FIXED k 600 NOW 1740000031 PEEK LIMIT 2500");
        assert_eq!(later[3], 599_250, "{arguments}");
    }
    let reply = client.decide("RL.FIXED k 600 age 0 NOW 1740000031 refund LIMIT 2500");
    assert_eq!(reply[1], 2491);
}

#[test]
fn bad_syntax() {
    let server = Server::standalone();
    let mut client = server.client();
    let calls = [
        ("RL.FIXED", "wrong number of arguments"),
        ("RL.FIXED k", "wrong number of arguments"),
        ("RL.SLIDE k", "wrong number of arguments"),
        ("RL.SLIDE k p 60 0", "wrong number of arguments"),
        ("RL.ALL", "wrong number of arguments"),
        ("RL.TOP 1 2", "wrong number of arguments"),
        ("RL.BUCKET k 60", "LIMIT is required"),
        ("RL.QUOTA k 60 PEEK", "LIMIT is required"),
        ("RL.FIXED k 60 LIMIT", "LIMIT needs a value"),
        ("RL.FIXED k 60 COST 2", "need LIMIT"),
        ("RL.SLIDE k p 60 0 0 PEEK", "need LIMIT"),
        ("RL.FIXED k 60 LIMIT 1 limit 1", "LIMIT is given twice"),
        ("RL.FIXED k 60 NOW 1 NOW 1", "NOW is given twice"),
        ("RL.FIXED k 60 LIMIT 1 PEEK PEEK", "only one of"),
        ("RL.FIXED k 60 LIMIT 1 FORCE REFUND", "only one of"),
        ("RL.FIXED k 60 LIMIT 1 AGE 1", "AGE needs REFUND"),
        ("RL.FIXED k 60 LIMIT 1 BURST 1", "unknown option 'BURST'"),
        ("RL.QUOTA k 60 LIMIT 1 NOW 1", "unknown option 'NOW'"),
        ("RL.SLIDE k p 60 0 0 NOW 1", "unknown option 'NOW'"),
        ("RL.FIXED k 60 LIMIT 1 BAN b 9", "BAN needs RL.ALL"),
        ("RL.FIXED k 60 LIMIT 1 AND", "unknown option 'AND'"),
        ("RL.SLIDE k k 60 0 0", "different"),
        ("RL.BUCKET k 86400 LIMIT 1 BURST 367", "366 days"),
        ("RL.BUCKET k 60 LIMIT 0 FORCE", "FORCE"),
        ("RL.ALL k", "algorithm is missing"),
        ("RL.ALL k LEAKY 60 LIMIT 1", "unknown algorithm 'LEAKY'"),
        ("RL.ALL k FIXED 60", "LIMIT is required"),
        ("RL.ALL k FIXED 60 LIMIT 1 AND", "key is missing (rule 2)"),
        ("RL.ALL k FIXED 60 LIMIT 1 BAN b", "seconds is missing"),
        ("RL.ALL k FIXED 60 LIMIT 1 BAN b 1 BAN c 1", "twice"),
        ("RL.ALL k FIXED 60 PEEK LIMIT 1", "must come last"),
        (
            "RL.ALL k FIXED 6 LIMIT 1 PEEK AND j FIXED 6 LIMIT 1",
            "last",
        ),
        ("RL.ALL k FIXED 60 LIMIT 1 BAN k 9", "different"),
        (
            "RL.ALL k FIXED 6 LIMIT 1 AND j FIXED 6 LIMIT 1 AND i SLIDE k 6 0 0 LIMIT 1",
            "different",
        ),
    ];
    let calls = calls.map(|(line, mention)| (line.to_owned(), mention));
    refuses(&mut client, "ERR ", &calls);
}

#[test]
fn an_unknown_option_is_echoed_short_and_escaped() {
    let server = Server::start();
    let mut client = server.client();
    let option = [b"%s\r\n+OK\0".as_slice(), &[b'x'; 100_000]].concat();
    let error = client.error_of(Client::command("RL.FIXED k 60").arg(option));
    assert!(error.starts_with(r"ERR unknown option '%s\r\n+OK\x00xxx"));
    assert!(error.len() < 200);
    assert_eq!(client.call::<String>("PING"), "PONG");
}

#[test]
fn keys_that_hold_something_else() {
    let server = Server::standalone();
    let mut client = server.client();
    client.pipeline::<redis::Value>([
        "RPUSH list a",
        "MSET hello hello number 5 negative -1 fraction 1.5 padded 07 huge 9007199254740992",
        "RL.FIXED fixed 600",
        "RL.BUCKET bucket 600 LIMIT 5",
        "SET future RLF9............",
    ]);
    client.send::<()>(redis::cmd("SET").arg("empty").arg(""));
    let lists = [("RL.FIXED ? 60", ""), ("RL.FIXED ? 60 LIMIT 0 PEEK", "")];
    let buckets = [("RL.BUCKET ? 60 LIMIT 5", "")];
    let counters = [
        ("RL.SLIDE ? p 60 0 0", "key"),
        ("RL.SLIDE k ? 60 0 0", "key"),
        ("RL.QUOTA ? 60 LIMIT 5 REFUND", "key"),
    ];
    let wrong_types = [
        each(&lists, "list hello number empty bucket"),
        each(&buckets, "list hello number empty fixed"),
        each(&counters, "list"),
        each(&[("RL.FIXED ? 60", "format 57")], "future"),
    ];
    refuses(&mut client, "WRONGTYPE ", &wrong_types.concat());
    let not_counters = "hello empty negative fraction padded huge fixed bucket";
    refuses(&mut client, "ERR ", &each(&counters, not_counters));
}

#[test]
fn every_other_type_is_refused_as_a_key_and_serves_as_a_ban() {
    let server = Server::start();
    let mut client = server.client();
    let mut makers = vec![
        "RPUSH k a",
        "SADD k a",
        "HSET k a b",
        "ZADD k 1 a",
        "XADD k * a b",
    ];
    if server.is_at_least(8, 8) {
        // A type that the bindings do not know.
        makers.push("ARSET k 0 a");
    }
    let calls = [
        "RL.SLIDE k {k}p 60 0 0",
        "RL.SLIDE {k}s k 60 0 0 LIMIT 5",
        "RL.FIXED k 60",
        "RL.BUCKET k 60 LIMIT 5 FORCE",
        "RL.QUOTA k 60 LIMIT 5",
    ];
    let calls = calls.map(|line| (line.to_owned(), "wrong kind of value"));
    for maker in makers {
        client.run("DEL k");
        client.run(maker);
        refuses(&mut client, "WRONGTYPE ", &calls);
        let (allowed, wait, _) = client.decide_all("RL.ALL {k}q QUOTA 60 LIMIT 5 BAN k 60");
        assert_eq!((allowed, wait), (0, -1), "{maker}");
    }
}

#[test]
fn an_error_in_the_last_rule_undoes_charges_bans_and_repairs() {
    let server = Server::start();
    let mut client = server.client();
    client.run("MSET {k}hello {k}hello {k}lasting 5 {k}top 9007199254740991");
    let first = "RL.ALL {k}new FIXED 60 LIMIT 5 AND {k}lasting QUOTA 60 LIMIT 5 BAN {k}ban 60";
    let wrong_type = format!("{first} AND {{k}}hello BUCKET 60 LIMIT 5");
    refuses(&mut client, "WRONGTYPE ", &[(wrong_type, "(rule 3)")]);
    let calls = [
        (
            format!("{first} AND {{k}}top QUOTA 60 LIMIT 5 FORCE"),
            "2^53",
        ),
        ("RL.SLIDE {k}top {k}p 60 0 0".into(), "2^53"),
        ("RL.SLIDE k {k}top 60 0 0 LIMIT 5 FORCE".into(), "2^53"),
    ];
    refuses(&mut client, "ERR ", &calls);
    assert_eq!(client.int("PTTL {k}lasting"), -1);
}
