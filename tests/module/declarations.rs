//! What the server knows about the commands: their keys, flags, ACL categories and docs.

use redis::Value;

use crate::support::{Client, Server};

fn log_in(server: &Server, rules: &str) -> Client {
    let setup = format!("ACL SETUSER app reset on >secret {rules}");
    server.client().run(&setup);
    let mut client = server.client();
    client.run("AUTH app secret");
    client
}

#[test]
fn acl_patterns_see_every_key() {
    let server = Server::start();
    let mut client = log_in(&server, "+@all ~rl:*");
    let all = "RL.ALL rl:a FIXED 60 LIMIT 9 AND";
    for template in [
        "RL.FIXED ? 60".to_owned(),
        "RL.BUCKET ? 60 LIMIT 9".to_owned(),
        "RL.QUOTA ? 60 LIMIT 9".to_owned(),
        "RL.SLIDE ? rl:p 60 0 0".to_owned(),
        "RL.SLIDE rl:s ? 60 0 0".to_owned(),
        format!("{all} ? QUOTA 60 LIMIT 9"),
        format!("{all} rl:s SLIDE ? 60 0 0 LIMIT 9"),
        format!("{all} rl:q QUOTA 60 LIMIT 9 BAN ? 60 PEEK"),
    ] {
        client.run("FLUSHALL");
        client.run(&template.replace('?', "rl:mine"));
        for foreign in ["theirs", "AND", "LIMIT"] {
            let line = template.replace('?', foreign);
            assert!(client.error(&line).starts_with("NOPERM"), "{line}");
        }
    }
    if server.is_at_least(7, 0) {
        let mut client = log_in(&server, "+@all ~own %R~shared");
        client.run("RL.SLIDE own shared 60 0 0");
        client.run("RL.ALL own SLIDE shared 60 0 0 LIMIT 9");
        let banning = "RL.ALL own QUOTA 60 LIMIT 9 BAN shared 60";
        assert!(client.error(banning).starts_with("NOPERM"));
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
