//! Whom a limit counts, and under which plan.

use rl_client_core::Identity;

use crate::setup::{Gateway, Request, limit, on};
use crate::support::{Server, rl, url};

fn by(by: &str) -> String {
    format!("{}by = {by}\n", limit("9/hour"))
}

fn remaining(gateway: &Gateway, target: &str, lines: &str) -> Result<Option<u64>, u16> {
    let check = Request::check(&format!("GET {target}"));
    let response = lines
        .lines()
        .fold(check, Request::header)
        .send(gateway.port);
    (response.status == 200)
        .then(|| response.remaining())
        .ok_or(response.status)
}

#[test]
fn each_kind_of_identity_has_the_key_that_the_manual_gives() {
    let server = Server::start();
    let named = "[identities]\nOrg = 'header:X-Org'\nkey = { from = 'query:key', secret = true }\n";
    let all = [
        "'org'",
        "'key'",
        "'cookie:Sid'",
        "'query:key'",
        "'network'",
        "'all'",
        "'header:X-None'",
    ];
    let with_path = ["'param:id'", "['org', 'param:id']"].map(|it| by(it) + "path = '/u/{id}'");
    let gateway =
        Gateway::start(&(on(&server) + named + &all.map(by).concat() + &with_path.concat()));
    let lines = "X-Org: Acme\nCookie: Sid=s1\nX-Forwarded-For: 203.0.113.7";
    assert_eq!(remaining(&gateway, "/u/42?key=k1", lines), Ok(Some(8)));

    let hidden = [("key", "k1"), ("cookie.sid", "s1"), ("query.key", "k1")];
    let hidden = hidden.map(|(kind, value)| Identity::hidden(kind, value).unwrap().to_string());
    let plain = "org:Acme network:203.0.113.0/24 all:all no-header.x-none:203.0.113.7 param.id:42 org+param.id:Acme:42";
    let identities = plain.split(' ').chain(hidden.iter().map(String::as_str));
    let mut expected: Vec<_> = identities.map(|it| format!("rl:{{{it}}}")).collect();
    let mut keys: Vec<String> = server.client().call("KEYS *");
    expected.sort();
    keys.sort();
    assert_eq!(keys, expected);
}

#[test]
fn a_value_has_one_count_however_it_is_spelt_and_two_values_are_refused() {
    for (source, spellings, two_values) in [
        (
            "'query:key'",
            &[
                ("/?key=a+b", ""),
                ("/?x&K%65y=a%20b%20", ""),
                ("/?x=#&key=a+b;y&key=%61+b#z", ""),
            ][..],
            ("/?key=a+b&key=c", ""),
        ),
        (
            "'cookie:sid'",
            &[
                ("/", "Cookie: sid=a"),
                ("/", "Cookie: x=1\nCookie: y; SID = \"%61\""),
            ],
            ("/", "Cookie: sid=a\nCookie: sid=b"),
        ),
        (
            "'key'",
            &[
                ("/", "Authorization: Bearer t"),
                ("/", "Authorization: bEARER   t"),
            ],
            ("/", "Authorization: Bearer t\nAuthorization: Bearer u"),
        ),
        (
            "['ip', 'param:id']\npath = '/u/{id}'",
            &[("/u/ada", ""), ("/U//%41da;x/", "")],
            ("/u/bob/../ada", ""),
        ),
    ] {
        let named = "identities.key = 'header:Authorization'";
        let gateway = Gateway::start(&(named.to_owned() + &by(source)));
        for (used, (target, lines)) in (1..).zip(spellings) {
            assert_eq!(
                remaining(&gateway, target, lines),
                Ok(Some(9 - used)),
                "{target} {lines}"
            );
        }
        assert_eq!(
            remaining(&gateway, two_values.0, two_values.1),
            Err(429),
            "{source}"
        );
    }
}

#[test]
fn the_values_of_several_parts_cannot_pass_for_each_other() {
    let gateway = Gateway::start(&by("['param:a', 'param:b']\npath = '/{a}/{b}'"));
    let left = ["/x:y/z", "/x/y:z", "/x/z", "/x/z"].map(|it| remaining(&gateway, it, ""));
    assert_eq!(left, [8, 8, 8, 7].map(|it| Ok(Some(it))));
}

#[test]
fn two_limits_by_one_parameter_each_find_it_in_their_own_path() {
    let limits = ["/{id}/*", "/a/{id}"].map(|path| format!("{}path = '{path}'", by("'param:id'")));
    let gateway = Gateway::start(&limits.concat().replacen("9/hour", "90/hour", 1));
    let left = ["/a/1", "/a/2", "/a/1"].map(|it| remaining(&gateway, it, ""));
    assert_eq!(left, [8, 8, 7].map(|it| Ok(Some(it))));
}

#[test]
fn a_network_has_the_usual_length_or_its_limits_own() {
    let addresses = [
        "203.0.113.1",
        "203.0.113.200",
        "203.0.7.1",
        "2001:db8:1:1::",
        "2001:db8:1:ff00::",
        "2001:db8:2::",
    ];
    for (lengths, expected) in [
        ("", [8, 7, 8, 8, 7, 8]),
        ("ipv4_prefix = 16\nipv6_prefix = 32", [8, 7, 6, 8, 7, 6]),
    ] {
        let gateway = Gateway::start(&(by("'network'") + lengths));
        let from = |it| remaining(&gateway, "/", &format!("X-Forwarded-For: {it}"));
        assert_eq!(addresses.map(from), expected.map(|it| Ok(Some(it))));
    }
}

#[test]
fn a_plan_has_any_letter_case_and_keeps_the_count_of_a_named_rule() {
    let plans = "plan = 'header:X-Plan'\nplans = { Pro-Plus = 'api=90/hour', top = 'Unlimited' }";
    let gateway = Gateway::start(&(limit("api=9/hour") + plans));
    let lines = [
        "",
        "X-Plan: PRO-plus",
        "X-Plan: top",
        "X-Plan: pro_plus",
        "X-Plan: top\nX_Plan: a",
    ];
    let expected = [Ok(Some(8)), Ok(Some(88)), Ok(None), Ok(Some(6)), Err(429)];
    assert_eq!(lines.map(|it| remaining(&gateway, "/", it)), expected);
}

#[test]
fn a_preflight_to_a_route_with_a_parameter_has_a_count_of_its_own() {
    let gateway = Gateway::start(&(by("'param:id'") + "path = '/u/{id}'"));
    let preflight = Request::check("OPTIONS /u/1")
        .header("Origin: https://a.example\r\nAccess-Control-Request-Method: POST");
    assert_eq!(preflight.send(gateway.port).remaining(), Some(8));
    assert_eq!(remaining(&gateway, "/u/1", ""), Ok(Some(8)));
}

#[test]
fn deny_comes_before_exempt_and_allow() {
    let settings = "deny = ['192.0.2.0/25']\nallow = ['192.0.2.0/24']\nexempt = '/health'";
    let gateway = Gateway::start(&(settings.to_owned() + &limit("9/hour") + "path = '/a'"));
    for target in ["/a", "/b", "/health"] {
        let from = |it| remaining(&gateway, target, &format!("X-Forwarded-For: {it}"));
        assert_eq!(
            ["192.0.2.1", "::ffff:192.0.2.1", "192.0.2.200"].map(from),
            [Err(403), Err(403), Ok(None)]
        );
    }
    let check = Request::check("GET /").header("X-Forwarded-For: 192.0.2.1");
    let refusal = check.target("/check?deny=401").send(gateway.port);
    assert_eq!(
        (refusal.status, refusal.number("X-Refusal-Status")),
        (401, Some(403))
    );
    assert_eq!(
        gateway.metric("rl_gateway_checks_total{result=\"forbidden\"}"),
        Some(7)
    );
}

#[test]
fn neither_an_allow_network_nor_an_unlimited_plan_lifts_the_ban_of_a_key() {
    let server = Server::start();
    let by_key = by("'header:X-Key'") + "plan = 'header:X-Plan'\nplans.top = 'unlimited'";
    let gateway = Gateway::start(&(on(&server) + "allow = '192.0.2.0/24'" + &by_key + &by("'ip'")));
    for identity in [Identity::header("X-Key", "bad"), Identity::ip("192.0.2.1")] {
        server
            .client()
            .run(&format!("RL.BAN rl:{{{identity}}} 600"));
    }
    let allowed = |lines| {
        remaining(
            &gateway,
            "/",
            &format!("X-Forwarded-For: 192.0.2.1\n{lines}"),
        )
    };
    let lines = ["X-Key: bad", "X-Key: new\nX-Key: bad", "X-Key: good", ""];
    assert_eq!(lines.map(allowed), [Err(429), Err(429), Ok(None), Ok(None)]);
    assert_eq!(server.client().int("DBSIZE"), 2);

    let on_top = |key| remaining(&gateway, "/", &format!("X-Plan: top\nX-Key: {key}"));
    assert_eq!(["bad", "good"].map(on_top), [Err(429), Ok(Some(8))]);
}

#[test]
fn a_metric_counts_the_requests_that_lacked_each_limits_identity() {
    let rules = by("'header:X-Key'") + "path = '/a'" + &by("'cookie:s'");
    let gateway = Gateway::start(&rules);
    for (target, lines) in [("/a", ""), ("/a", "X-Key: k"), ("/b", "Cookie: s=")] {
        remaining(&gateway, target, lines).unwrap();
    }
    let lacking = || {
        [
            r#"by="header.x-key",limit="/a""#,
            r#"by="cookie.s",limit="""#,
        ]
        .map(|labels| gateway.metric(&format!("rl_gateway_missing_identity_total{{{labels}}}")))
    };
    assert_eq!(lacking(), [Some(1), Some(3)]);
    gateway.reload(&by("'cookie:s'"));
    assert_eq!(lacking(), [None, Some(3)]);
}

#[test]
fn a_ban_holds_where_its_identity_is_one_of_several_or_its_plan_is_in_shadow() {
    let server = Server::start();
    let limits = [
        by("['header:X-Key', 'param:id']") + "path = '/u/{id}'\n",
        by("['header:X-Key', 'cookie:s']") + "path = '/both'\n",
        by("'header:X-Key'") + "path = '/p'\nplan = 'query:p'\nplans.new = '1/hour shadow'\n",
        limit("1/hour shadow") + "path = '/trial'\nby = ['header:X-Key', 'ip']\n",
    ];
    let gateway = Gateway::start(&(on(&server) + &limits.concat()));
    let bad = Identity::header("X-Key", "bad");
    server.client().run(&format!("RL.BAN rl:{{{bad}}} 600"));
    let all = |key| ["/u/7", "/both", "/p?p=new", "/trial"].map(|it| remaining(&gateway, it, key));
    assert_eq!(all("X-Key: bad"), [Err(429), Err(429), Err(429), Ok(None)]);
    let unbanned = [Ok(Some(8)), Ok(Some(8)), Ok(None), Ok(None)];
    assert_eq!(all("X-Key: good"), unbanned);
}

#[test]
fn the_rl_command_names_every_caller_that_a_limit_counts() {
    let server = Server::start();
    let named = "[identities]\norg = 'header:X-Org'\nkey = { from = 'query:key', secret = true }\n";
    let callers = [
        ("'param:id'", "param:id=Ada"),
        ("'network'", "network=2001:0DB8::1/48"),
        ("['org', 'param:id']", "org=auth0|7 param.id=Ada"),
        ("['org', 'key']", "org=auth0|7 secret:key=k1"),
        (
            "['header:X-Org', 'ip']",
            "header:X-Org=auth0|7 ip=2001:db8::1",
        ),
        (
            "['network', 'query:key']",
            "network=2001:db8::/48 query:key=k1",
        ),
    ];
    let limits = callers.map(|(parts, _)| by(parts) + "path = '/u/{id}'\n");
    let gateway = Gateway::start(&(on(&server) + named + &limits.concat()));
    let lines = "X-Org: auth0|7\nX-Forwarded-For: 2001:db8::1";
    assert_eq!(remaining(&gateway, "/u/Ada?key=k1", lines), Ok(Some(8)));

    let run = |words: Vec<&str>| {
        let output = rl().env("RL_URL", url(&server)).args(words).output();
        let output = output.unwrap();
        [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap())
    };
    for (_, parts) in callers {
        let options = parts.split(' ').flat_map(|part| ["--as", part]);
        let [usage, error] = run(["usage"].into_iter().chain(options).collect());
        assert!(
            usage.contains("9/hour on /u/{id}"),
            "{parts}: {usage}{error}"
        );
    }
    for command in ["usage", "unban", "reset"] {
        let [_, warning] = run(vec![command, "--ip", "2001:db8::1"]);
        assert!(warning.contains("--as network=2001:db8::/48"), "{warning}");
    }
    assert_eq!(run(vec!["usage", "--ip", "2001:db9::1"])[1], "");
}
