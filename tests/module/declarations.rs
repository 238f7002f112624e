//! What the server knows about the commands: their keys, flags, ACL categories and docs.

use redis::Value;

use crate::support::{Client, Server};

pub fn log_in(server: &Server, rules: &str) -> Client {
    let setup = format!("ACL SETUSER guest reset on >secret {rules}");
    server.client().run(&setup);
    let mut client = server.client();
    client.run("AUTH guest secret");
    client
}

/// The last two are where the module checks the keys of `RL.ALL` by itself, on newer servers.
pub fn each_kind_of_server(test: fn(&Server)) {
    let node = Server::node().with_every_slot();
    test(&Server::with("io-threads 1"));
    test(&Server::with("io-threads 2"));
    node.wait_until_up();
    test(&node);
}

#[test]
fn acl_patterns_see_every_key() {
    each_kind_of_server(|server| {
        let mut client = log_in(server, "+@all ~{t}rl:*");
        let all = "RL.ALL {t}rl:a FIXED 60 LIMIT 9 AND";
        for template in [
            "RL.FIXED ? 60".to_owned(),
            "RL.BUCKET ? 60 LIMIT 9".to_owned(),
            "RL.QUOTA ? 60 LIMIT 9".to_owned(),
            "RL.SLIDE ? {t}rl:p 60 0 0".to_owned(),
            "RL.SLIDE {t}rl:s ? 60 0 0".to_owned(),
            "RL.ALL ? QUOTA 60 LIMIT 9".to_owned(),
            format!("{all} ? QUOTA 60 LIMIT 9"),
            format!("{all} {{t}}rl:s SLIDE ? 60 0 0 LIMIT 9"),
            format!("{all} {{t}}rl:q QUOTA 60 LIMIT 9 BAN ? 60 PEEK"),
        ] {
            client.run("FLUSHALL");
            for foreign in ["{t}theirs", "AND", "LIMIT"] {
                let line = template.replace('?', foreign);
                assert!(client.error(&line).starts_with("NOPERM"), "{line}");
                let script = format!("EVAL return(redis.call(unpack(ARGV))) 0 {line}");
                let error = client.error(&script);
                assert!(error.contains("access"), "{line}: {error}");
            }
            assert_eq!(client.int("DBSIZE"), 0);
            client.run(&template.replace('?', "{t}rl:mine"));
        }
        assert!(server.cli("ACL LOG").contains("{t}theirs"));
        if server.is_at_least(7, 0) {
            a_read_pattern_is_enough_for_prevkey_alone(server);
            a_selector_for_another_command_opens_no_key(server);
        }
    });
}

fn a_read_pattern_is_enough_for_prevkey_alone(server: &Server) {
    let mut client = log_in(server, "+rl.slide +rl.all ~{t}own %R~{t}shared");
    server.client().run("ACL LOG RESET");
    client.run("RL.SLIDE {t}own {t}shared 60 0 0");
    client.run("RL.ALL {t}own SLIDE {t}shared 60 0 0 LIMIT 9");
    assert_eq!(server.cli("ACL LOG"), "");
    let banning = "RL.ALL {t}own QUOTA 60 LIMIT 9 BAN {t}shared 60";
    assert!(client.error(banning).starts_with("NOPERM"));
}

fn a_selector_for_another_command_opens_no_key(server: &Server) {
    let mut client = log_in(server, "(+rl.all ~{t}own*) (+set ~{t}other)");
    client.run("RL.ALL {t}own1 SLIDE {t}own2 60 0 0 LIMIT 9 BAN {t}own3 60");
    for call in [
        "RL.ALL {t}own1 SLIDE {t}other 60 0 0 LIMIT 9",
        "RL.ALL {t}own1 QUOTA 60 LIMIT 9 AND {t}other QUOTA 60 LIMIT 9",
    ] {
        assert!(client.error(call).starts_with("NOPERM"), "{call}");
    }
}

#[test]
fn a_user_needs_only_the_command_itself() {
    let server = Server::start();
    let mut client = log_in(&server, "+rl.fixed ~*");
    assert_eq!(client.int("RL.FIXED k 60"), 1);
    assert!(client.error("RL.TOP").starts_with("NOPERM"));
}

#[test]
fn the_documented_user_can_limit_and_nothing_else() {
    let manual = include_str!("../../docs/operations.md");
    let server = Server::start();
    let setup = manual
        .lines()
        .filter(|line| line.starts_with("ACL SETUSER"));
    server.client().pipeline::<Value>(setup);

    let mut app = server.client();
    app.run("AUTH app a-long-password");
    assert_eq!(app.int("RL.FIXED rl:k 3600"), 1);
    assert_eq!(app.int("DEL rl:k"), 1);
    app.run("RL.ALL rl:{k} QUOTA 60 LIMIT 1 BAN rl:{k}:ban 60");
    for call in ["RL.FIXED other 3600", "RL.TOP", "SET rl:k 0"] {
        assert!(app.error(call).starts_with("NOPERM"), "{call}");
    }
}

#[test]
fn flags_and_categories_tell_writes_from_administration() {
    let server = Server::start();
    let mut client = server.client();
    let limiting = ["rl.slide", "rl.fixed", "rl.bucket", "rl.quota", "rl.all"];
    let mut flags = |name| {
        let [info]: [Vec<Value>; 1] = client.call(&format!("COMMAND INFO {name}"));
        redis::from_redis_value_ref::<Vec<String>>(&info[2]).unwrap()
    };
    for name in limiting {
        assert_eq!(flags(name)[..2], ["write", "denyoom"]);
    }
    assert!(flags("rl.top").contains(&"admin".into()));

    if server.is_at_least(7, 2) {
        assert_eq!(log_in(&server, "+@write ~*").int("RL.FIXED k 60"), 1);
        let mut client = log_in(&server, "+@all -@admin ~*");
        assert!(client.error("RL.TOP").starts_with("NOPERM"));
    }
}

#[test]
fn redis_cli_has_hints_where_the_server_keeps_docs() {
    let server = Server::start();
    let keys = server.cli("--csv COMMAND GETKEYS RL.SLIDE a b 60 0 0");
    assert_eq!(keys, r#""a","b""#);
    if server.is_at_least(7, 0) {
        let docs = server.cli("COMMAND DOCS RL.BUCKET");
        for word in ["token bucket", "window", "BURST", "NOW", "REFUND", "AGE"] {
            assert!(docs.contains(word), "{word}");
        }
        assert!(server.cli("COMMAND DOCS RL.ALL").contains("bankey"));
    }
}
