//! Each way to name a caller reaches the key that the clients use.

use crate::operator::Operator;
use crate::support::Server;

#[test]
fn a_caller_is_spelt_as_a_request_would_be() {
    let server = Server::standalone();
    let operator = Operator::of(&server);
    // The first half of the SHA-256 of "abc".
    let hashed = "#ba7816bf8f01cfea414140de5dae2223";
    for (caller, identity) in [
        ("--user 42", "user:42"),
        ("--user -1", "user:-1"),
        ("--id team:7", "id:team:7"),
        ("--ip ' 198.51.100.9:443'", "ip:198.51.100.9"),
        ("--ip ::ffff:198.51.100.9", "ip:198.51.100.9"),
        ("--ip 2001:DB8::1", "ip:2001:db8::/56"),
        ("--ip 2001:db8:0:1::1/64", "ip:2001:db8:0:1::/64"),
        ("--path //a/../b/", "path:/b"),
        ("--as ' Org = acme'", "org:acme"),
        ("--as org+param.id=acme:42", "org+param.id:acme:42"),
        ("--as network=203.0.113.0/24", "network:203.0.113.0/24"),
        ("--as ip=2001:DB8::1", "ip:2001:db8::/56"),
        ("--ip ::ffff:203.0.113.0/120", "ip:203.0.113.0/24"),
        (
            "--as cookie.session=abc",
            &format!("cookie.session:{hashed}"),
        ),
        ("--as secret:key=-", &format!("key:{hashed}")),
        (
            "--descriptor edge,route=checkout,user=ada",
            "envoy:edge/route/user:checkout:ada",
        ),
        ("--secret abc", &format!("secret:{hashed}")),
        ("--secret -", &format!("secret:{hashed}")),
        (
            "--header X-API-Key=abc",
            &format!("header.x-api-key:{hashed}"),
        ),
        (
            "--header 'X-API-KEY: abc '",
            &format!("header.x-api-key:{hashed}"),
        ),
        (
            "--header X-API-Key=-",
            &format!("header.x-api-key:{hashed}"),
        ),
    ] {
        let usage = operator
            .pipe("abc\r\n", &format!("usage --json {caller}"))
            .ok();
        assert_eq!(
            usage.json()["key"],
            format!("rl:{{{identity}}}"),
            "{caller}"
        );
    }
    for line in [
        "--prefix app: usage --user 1",
        "usage --user 1 --prefix app:",
    ] {
        assert_eq!(operator.json(line)["key"], "app:{user:1}");
    }
}

#[test]
fn a_key_with_control_characters_is_shown_escaped_and_can_be_pasted() {
    let server = Server::standalone();
    let operator = Operator::of(&server);
    let hit = (b"rl:{a\x1b[2J\xff\\x41}", "1/day on \u{202e}x");
    for _ in 0..2 {
        server
            .client()
            .send::<redis::Value>(redis::cmd("RL.HIT").arg(hit));
    }
    let shown = r"rl:{a\x1b[2J\xff\x5cx41}";
    operator.run("top").says(&format!("{shown} 1"));
    operator.run("top --near").says(shown);
    operator
        .run(&format!("reset --key {shown}"))
        .says(r"1/day on \xe2\x80\xaex 1 1");
    operator.run("log").says(&format!("{shown} reset"));
    assert_eq!(server.client().call::<Vec<String>>("KEYS *"), ["rl:{log}"]);
}

#[test]
fn a_rule_can_be_pasted_too_and_errors_escape_text_once() {
    let server = Server::standalone();
    let operator = Operator::of(&server);
    server.client().run("RL.HIT rl:{id:a} n\x1bc=1/day");
    operator
        .run("override --id a other 5 --for 1h")
        .fails(r"'n\x1bc=1/day'");
    operator.run(r"override --id a n\x1bc 5 --for 1h").quiet();
    operator
        .run(r"reset --id a n\x1bc=1/day")
        .quiet()
        .says("Forgot");
    let ran = operator.run("usage --\x1bc\x07").fails(r"--\x1bc\x07");
    assert_eq!(ran.code, Some(2));
}
