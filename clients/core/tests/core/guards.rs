//! Which requests a guard limits, and by what.

use rl_client_core::guard::{Request, Source, Treatment};
use rl_client_core::{Charges, Guard, Identity, Origin, Rule, Setting, Target, Value};

use crate::support::{Health, NOON, Process, Redis, request};

fn guard(rules: &[(&str, &str, Source)], options: &[(&str, &str)]) -> Guard {
    let rule = |(text, missing, source): &(&str, &str, Source)| {
        (
            Rule::new(text).unwrap().missing(missing.parse().unwrap()),
            source.clone(),
        )
    };
    Guard::new(rules.iter().map(rule).collect(), options, NOON).unwrap()
}

fn user() -> Source {
    Source::Given {
        kind: "user".into(),
        index: 0,
    }
}

fn charges(guard: &Guard, request: &Request, user: Option<&str>, values: &[Value]) -> Charges {
    let (visit, given) = (guard.visit(request, None), [user.map(Identity::user)]);
    guard
        .charges(request, &visit, Some("GET/a"), &given, values, NOON)
        .unwrap()
}

#[test]
fn each_request_gets_its_treatment() {
    let options = [
        ("allow", "10.0.0.0/8"),
        ("exempt", "/static/*"),
        ("methods", "get"),
    ];
    let by_ip = guard(&[("5/minute", "address", Source::Ip)], &options);
    let by_user = guard(&[("5/minute", "address", user())], &options);
    let preflight: &[(&[u8], &[u8])] = &[
        (b"Origin", b"a"),
        (b"Access-Control-Request-Method", b"PUT"),
    ];
    let with_body = [preflight, &[(b"Content-Length", b"2")]].concat();
    for (guard, method, peer, path, headers, treatment) in [
        (
            &by_ip,
            "HEAD",
            "192.0.2.1",
            "/",
            &[][..],
            Treatment::Limited,
        ),
        (&by_ip, "POST", "192.0.2.1", "/", &[], Treatment::Unlimited),
        (
            &by_ip,
            "GET",
            "192.0.2.1",
            "/static/a..b",
            &[],
            Treatment::Open,
        ),
        (
            &by_ip,
            "GET",
            "192.0.2.1",
            "/static/%2e%2e%2flogin",
            &[],
            Treatment::Limited,
        ),
        (
            &by_ip,
            "GET",
            "192.0.2.1",
            "/static/a\\..\\..\\login",
            &[],
            Treatment::Limited,
        ),
        (
            &by_ip,
            "OPTIONS",
            "192.0.2.1",
            "/",
            preflight,
            Treatment::Open,
        ),
        (
            &by_ip,
            "OPTIONS",
            "192.0.2.1",
            "/",
            &with_body,
            Treatment::Unlimited,
        ),
        (&by_ip, "GET", "::ffff:10.1.1.1", "/", &[], Treatment::Open),
        (&by_user, "GET", "10.1.1.1", "/", &[], Treatment::Allowed),
        (&by_user, "POST", "10.1.1.1", "/", &[], Treatment::Open),
    ] {
        let request = Request {
            method,
            ..request(peer, path, headers)
        };
        assert_eq!(
            guard.visit(&request, None).treatment,
            treatment,
            "{method} {path} from {peer}"
        );
    }
}

#[test]
fn a_bad_option_is_an_error_that_names_it() {
    let cases: [&[(&str, &str)]; 9] = [
        &[("allow", "10.1.2.3/8")],
        &[("exempt", "health")],
        &[("exempt", "/a/*/b")],
        &[("methods", "")],
        &[("methods", "any")],
        &[("headers", "draft")],
        &[("ipv6_prefix", "129")],
        &[("address_header", "X Real")],
        &[("trusted_hops", "1"), ("trustedProxies", "10.0.0.0/8")],
    ];
    for options in cases {
        let error = Guard::new(Vec::new(), options, NOON)
            .unwrap_err()
            .to_string();
        assert!(error.contains(options[0].0), "{error}");
    }
}

#[test]
fn an_inner_guard_inherits_the_client_unless_it_has_settings_of_its_own() {
    let request = request("10.0.0.5", "/", &[(b"x-forwarded-for", b"203.0.113.7")]);
    let outer = guard(&[], &[("trusted_proxies", "10.0.0.0/8")])
        .visit(&request, None)
        .client;
    let inner = |options| guard(&[], options).visit(&request, Some(&outer));
    assert_eq!(
        inner(&[("group", "a")]).client.identity.as_str(),
        "ip:203.0.113.7"
    );
    let own = inner(&[("ipv6_prefix", "64")]);
    assert_eq!(own.client.identity.as_str(), "ip:10.0.0.5");
    assert!(own.notice.unwrap().text.contains("trusted_proxies"));
}

#[test]
fn identities_scopes_and_what_is_missing() {
    let key = || Source::header("X-Key").unwrap();
    let rules = [
        ("1/day", "address", Source::Path),
        ("2/day on own", "address", user()),
        ("3/day", "address", key()),
        ("4/day", "shared", key()),
        ("5/day", "skip", key()),
        ("6/day shadow", "deny", key()),
    ];
    let request = request("203.0.113.7", "/a//%62", &[(b"X-Key", b" ")]);
    let hit = charges(&guard(&rules, &[]), &request, Some("42"), &[]);
    let found: Vec<_> = hit
        .iter()
        .map(|it| (it.identity().as_str(), it.scope().unwrap()))
        .collect();
    let expected = [
        ("path:/a/b", "GET/a"),
        ("user:42", "own"),
        ("no-header.x-key:203.0.113.7", "GET/a"),
        ("no-header.x-key:", "GET/a"),
    ];
    assert_eq!(found, expected);
    let grouped = charges(&guard(&rules, &[("group", "search")]), &request, None, &[]);
    assert_eq!(grouped.iter().next().unwrap().scope(), Some("search"));
}

#[test]
fn a_bad_cost_refuses_the_request_and_a_bad_limit_is_the_applications_error() {
    let guard = guard(
        &[
            ("t=9/day", "address", Source::Ip),
            ("9/hour", "address", Source::Ip),
        ],
        &[],
    );
    let request = request("203.0.113.7", "/", &[]);
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    for (name, text) in [("t", "-1"), ("t", "abc"), ("typo", "1")] {
        let mut values = [Value {
            setting: Setting::Cost,
            target: Target::Name(name.into()),
            text: text.into(),
        }];
        let decision = process.decide(&mut redis, |it| {
            it.hit(charges(&guard, &request, None, &values))
        });
        assert_eq!(decision.tightest().unwrap().origin, Origin::Cost);
        values[0].setting = Setting::Limit;
        assert!(
            guard
                .charges(
                    &request,
                    &guard.visit(&request, None),
                    None,
                    &[],
                    &values,
                    NOON
                )
                .is_err()
        );
    }
    assert!(redis.commands.is_empty());
}

#[test]
fn an_allowed_network_lifts_limits_but_not_the_ban_of_a_user() {
    let rules = [("0/day", "deny", user()), ("0/hour", "address", Source::Ip)];
    let guard = guard(&rules, &[("allow", "10.0.0.0/8")]);
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    redis.call(&["RL.BAN", "rl:{user:eve}", "60"]);
    redis.call(&["RL.BAN", "rl:{ip:10.0.0.1}", "60"]);
    for health in [Health::Up, Health::Stopped] {
        redis.health = health;
        let mut decide = |user| {
            let charges = charges(&guard, &request("10.0.0.1", "/", &[]), user, &[]);
            process.decide(&mut redis, |limiter| limiter.hit(charges))
        };
        for user in [Some("ada"), None] {
            let decision = decide(user);
            assert!(decision.allowed() && decision.verdicts().is_empty());
        }
        assert_eq!(decide(Some("eve")).refusal().unwrap().status, 429);
    }
}
