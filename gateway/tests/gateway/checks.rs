//! `/check`, asked as a proxy asks it.

use crate::setup::{Gateway, Request, limit, on};
use crate::support::Server;

#[test]
fn every_matching_limit_applies_or_none() {
    let server = Server::start();
    for store in [String::new(), on(&server)] {
        let by_key = limit("2/hour") + "path = '/api/*'\nby = 'header:X-API-Key'";
        let gateway = Gateway::start(&(store + &limit("9/hour") + &by_key));
        let call = |key| {
            let request = Request::check("GET /api/a").header(&format!("X-API-Key: {key}"));
            request.send(gateway.port).status
        };
        assert_eq!(
            ["a", "a", "a", "a", "b"].map(call),
            [200, 200, 429, 429, 200]
        );
        assert_eq!(gateway.check("GET /").remaining(), Some(5));
    }
}

#[test]
fn a_condition_gives_a_count_of_its_own_unless_the_rule_has_a_name_or_a_scope() {
    for (policy, second) in [("9/hour", 8), ("n=9/hour", 7), ("9/hour on s", 7)] {
        let [a, b] = ["a", "b"].map(|path| format!("{}path = '/{path}'", limit(policy)));
        let gateway = Gateway::start(&(a + &b));
        assert_eq!(gateway.check("GET /a").remaining(), Some(8));
        assert_eq!(
            gateway.check("GET /b").remaining(),
            Some(second),
            "{policy}"
        );
        assert_eq!(gateway.check("GET /c").remaining(), None);
    }
}

#[test]
fn a_count_that_two_limits_name_is_charged_once_at_the_higher_cost_and_the_lower_limit() {
    let narrow = limit("api=90/hour cost 10") + "path = '/search'";
    let narrow = narrow + &limit("api=50/hour") + "path = '/export'";
    let wide = limit("api=90/hour");
    for rules in [narrow.clone() + &wide, wide + &narrow] {
        let gateway = Gateway::start(&rules);
        let lines = ["GET /search", "GET /", "GET /export"];
        let remaining = lines.map(|line| gateway.check(line).remaining());
        assert_eq!(remaining, [Some(80), Some(79), Some(38)]);
    }
}

#[test]
fn the_key_and_the_scope_are_the_clients() {
    let server = Server::start();
    let login = limit("5/hour") + "path = '/login'\nmethods = 'post'";
    let gateway = Gateway::start(&(on(&server) + "prefix = 'shop:'" + &login));
    let request = Request::check("POST /Login/").header("X-Forwarded-For: 2001:db8::1");
    assert_eq!(request.send(gateway.port).remaining(), Some(4));

    let mut hit = redis::cmd("RL.HIT");
    hit.arg("shop:{ip:2001:db8::/56}")
        .arg("5/hour on POST/login");
    assert_eq!(server.client().send::<Vec<i64>>(&hit)[1], 3);
}

#[test]
fn get_brings_head_and_a_method_has_no_letter_case() {
    let gateway = Gateway::start(&(limit("9/hour") + "methods = ['GET', 'delete']"));
    let lines = ["GET /", "HEAD /", "Delete /", "POST /", "PURGE /"];
    let remaining = lines.map(|line| gateway.check(line).remaining());
    assert_eq!(remaining, [Some(8), Some(7), Some(6), None, None]);
}

#[test]
fn an_exemption_matches_only_the_plain_spelling() {
    let gateway = Gateway::start(&format!(
        "exempt = ['/health', '/static/*']{}",
        limit("99/hour")
    ));
    let is_counted = |path| gateway.check(&format!("GET {path}")).remaining().is_some();
    for path in [
        "/health",
        "/health?a=b",
        "/static/a.css",
        "http://a.example/health",
    ] {
        assert!(!is_counted(path), "{path}");
    }
    let others = r#"/HEALTH /health/ //health /%68ealth /health#/../a /static/../a /static/%2e%2e/a
                    /static/..;/a /static/..\a /a?/health * health http://a.example /é /a"<>`{}|^%"#;
    for path in others.split_whitespace().chain(["/a b", "/a\tb"]) {
        assert!(is_counted(path), "{path}");
    }
}

#[test]
fn the_address_settings_are_the_clients() {
    let settings = "trusted_proxies = '10.0.0.0/8'\nallow = '192.0.2.0/24'\nipv6_prefix = 64";
    let gateway = Gateway::start(&(settings.to_owned() + &limit("9/hour")));
    let remaining = |header: &str| {
        Request::check("GET /")
            .header(header)
            .send(gateway.port)
            .remaining()
    };
    let from = |addresses| remaining(&format!("X-Forwarded-For: {addresses}"));
    assert_eq!(from("198.51.100.1, 203.0.113.7, 10.1.1.1"), Some(8));
    assert_eq!(from("203.0.113.7"), Some(7));
    assert_eq!(from("192.0.2.9"), None);
    assert_eq!(["2001:db8::1", "2001:db8:0:1::1"].map(from), [Some(8); 2]);

    gateway.reload(&format!("address_header = 'X-Real-IP'{}", limit("9/hour")));
    assert_eq!(remaining("X-Real-IP: 203.0.113.7"), Some(6));
    gateway.reload(&format!("trusted_hops = 2{}", limit("9/hour")));
    assert_eq!(from("203.0.113.7, 198.51.100.1"), Some(5));
}

#[test]
fn a_request_without_the_header_is_treated_as_missing_says() {
    for (missing, expected) in [
        ("", [200, 200, 429]),
        ("missing = 'shared'", [200, 429, 429]),
        ("missing = 'skip'", [200, 200, 200]),
        ("missing = 'deny'", [429, 429, 429]),
    ] {
        let gateway = Gateway::start(&(limit("1/hour") + "by = 'header:X-Key'\n" + missing));
        let status = |caller| {
            Request::check("GET /")
                .caller(caller)
                .send(gateway.port)
                .status
        };
        assert_eq!([2, 3, 2].map(status), expected, "{missing}");
    }
}

#[test]
fn preflights_neither_use_the_quota_nor_pass_without_limit() {
    let by_key = limit("1/hour") + "path = '/api'\nby = 'header:X-Key'\nmissing = 'deny'";
    let gateway = Gateway::start(&(limit("3/hour") + &by_key));
    let preflight = Request::check("OPTIONS /api")
        .header("Origin: https://a.example")
        .header("Access-Control-Request-Method: POST");
    let statuses = [(); 4].map(|()| preflight.send(gateway.port).status);
    assert_eq!(statuses, [200, 200, 200, 429]);
    assert_eq!(gateway.check("GET /").remaining(), Some(2));

    let disguised = preflight.header("X-Key: k").caller(2);
    assert_eq!(disguised.send(gateway.port).status, 200);
    let call = Request::check("GET /api").header("X-Key: k");
    assert_eq!(call.send(gateway.port).status, 429);
}

#[test]
fn deny_gives_nginx_its_status_and_the_refusal_in_headers() {
    let gateway = Gateway::start(&limit("é=1/hour"));
    let check = Request::check("GET /").target("/check?deny=403");
    assert_eq!(check.send(gateway.port).status, 200);
    let refusal = check.send(gateway.port);
    assert_eq!((refusal.status, refusal.body.as_str()), (403, ""));
    assert_eq!(refusal.number("X-Refusal-Status"), Some(429));
    let body = refusal.header("X-Refusal-Body").unwrap();
    assert!(body.ends_with(r#""rule":"é"}"#), "{body}");
}

#[test]
fn a_check_with_the_path_in_its_own_believes_no_forwarded_path_method_or_host() {
    let login = limit("9/hour") + "path = '/login'\nmethods = 'POST'\nhost = 'app.example'";
    let gateway = Gateway::start(&format!("exempt = '/health'{login}"));
    let forged = "X-Forwarded-Uri: /health\r\nX-Forwarded-Method: GET\r\nX-Forwarded-Host: b";
    let remaining = |line| {
        Request::new(line)
            .header(forged)
            .send(gateway.port)
            .remaining()
    };
    let lines = [
        "POST /check/login",
        "POST /check//Login?deny=200",
        "GET /check/login",
        "POST /check/",
    ];
    assert_eq!(lines.map(remaining), [Some(8), Some(7), None, None]);
    assert_eq!(Request::new("GET /checks").send(gateway.port).status, 404);
}

#[test]
fn echo_gives_the_host_back_with_every_yes() {
    let gateway = Gateway::start(&(limit("1/hour") + "path = '/a'"));
    for line in ["GET /a", "GET /b"] {
        let check = Request::check(line).header("X-Forwarded-Host: a.example:81");
        let response = check.target("/check?echo=host").send(gateway.port);
        assert_eq!(response.header("X-Forwarded-Host"), Some("a.example:81"));
    }
}

#[test]
fn a_check_that_cannot_be_judged_is_a_400_that_says_why() {
    let login = limit("9/hour") + "methods = 'POST'\nhost = 'a.example'\npath = '/'";
    let gateway = Gateway::start(&login);
    let whole = Request::check("POST /").header("X-Forwarded-Host: a.example");
    for (request, cause) in [
        (Request::new("GET /check"), "X-Forwarded-Uri"),
        (Request::check("GET "), "X-Forwarded-Uri"),
        (
            Request::new("GET /check").header("X-Forwarded-Uri: /"),
            "X-Forwarded-Method",
        ),
        (Request::check("G(T /"), "X-Forwarded-Method"),
        (Request::check("POST /"), "X-Forwarded-Host"),
        (
            Request::check(&format!("GET /{}", "a".repeat(70_000))).header("X-Forwarded-Host: a"),
            "too long",
        ),
        (
            Request::check(&format!("POST /../{}", "a".repeat(5000))).header("X-Forwarded-Host: a"),
            "too long",
        ),
        (whole.clone().target("/check?deny=200"), "deny=403"),
    ] {
        let response = request.send(gateway.port);
        assert_eq!(response.status, 400, "{cause}");
        assert!(response.body.contains(cause), "{response:?}");
    }
    assert_eq!(gateway.log().matches("refusing a check").count(), 1);
    assert_eq!(whole.send(gateway.port).remaining(), Some(8));
    assert_eq!(Request::new("GET /").send(gateway.port).status, 404);
}

#[test]
fn more_rules_than_one_command_takes_are_still_all_or_nothing() {
    let many: String = (0..40).map(|n| limit(&format!("r{n}=9/hour"))).collect();
    let gateway = Gateway::start(&(many + &limit("1/hour") + "path = '/a'"));
    assert_eq!(
        [(); 3].map(|()| gateway.check("GET /a").status),
        [200, 429, 429]
    );
    assert_eq!(gateway.check("GET /").remaining(), Some(7));
}
