//! What a caller sees through each proxy.

use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::{env, fs, thread};

use crate::setup::{Frozen, Gateway, Kind, Proxy, Request, Response, limit, on};
use crate::support::{Server, eventually, in_repository, rl, url};

macro_rules! through_each_proxy {
    ($($(#[$attribute:meta])* $test:ident,)*) => {$(
        mod $test {
            use super::Kind;

            #[test]
            $(#[$attribute])*
            fn nginx() {
                super::$test(Kind::Nginx);
            }

            #[test]
            $(#[$attribute])*
            fn caddy() {
                super::$test(Kind::Caddy);
            }

            #[test]
            #[ignore = "needs Traefik"]
            fn traefik() {
                super::$test(Kind::Traefik);
            }

            #[test]
            #[ignore = "needs Envoy"]
            fn envoy() {
                super::$test(Kind::Envoy);
            }
        }
    )*};
}

mod balancer;
mod envoy;
mod nginx;
mod outage;
mod plans;
mod sites;

through_each_proxy! {
    a_refusal_is_the_clients_own,
    an_allowed_response_has_the_headers_once,
    a_caller_cannot_describe_its_own_request,
    no_spelling_of_a_request_escapes,
    a_second_key_does_not_hide_a_spent_one,
    two_gateways_admit_exactly_the_limit,
    a_frozen_redis_fails_no_request,
    reloads_and_bad_files_fail_no_request,
    a_denied_network_gets_the_gateways_403,
    a_ban_stops_a_caller,
    #[ignore = "needs the Python client"]
    a_python_service_draws_on_the_same_quota,
}

fn get(path: &str) -> Request {
    Request::new(&format!("GET {path}"))
}

fn statuses<const N: usize>(proxy: &Proxy, request: &Request) -> [u16; N] {
    [(); N].map(|()| proxy.send(request).status)
}

fn a_refusal_is_the_clients_own(kind: Kind) {
    let gateway = Gateway::start(&limit("1/hour"));
    let proxy = Proxy::start(kind, &gateway);
    assert_eq!(proxy.send(&get("/")).status, 200);

    let grpc = Request::new("POST /a.B/C").header("Content-Type: application/grpc");
    let mut requests = vec![get("/"), get("/a.html?deny=403"), get("/?x")];
    match kind {
        Kind::Envoy => assert_eq!(proxy.send(&grpc).number("grpc-status"), Some(14)),
        _ => requests.push(grpc.body("x")),
    }
    for request in requests {
        let refusal = proxy.send(&request);
        assert_eq!(refusal.status, 429, "{refusal:?}");
        let wait = refusal.number("Retry-After").unwrap();
        assert!((3400..=3600).contains(&wait), "{wait}");
        assert_eq!(refusal.remaining(), Some(0));
        assert_eq!(refusal.header("Content-Type"), Some("application/json"));
        let body =
            format!(r#"{{"detail":"Too many requests","retry_after":{wait},"rule":"1/hour"}}"#);
        assert_eq!(refusal.body, body);
    }
    assert_eq!(proxy.served(), 1);
}

fn an_allowed_response_has_the_headers_once(kind: Kind) {
    let gateway = Gateway::start(&format!("exempt = '/health'{}", limit("9/hour")));
    let proxy = Proxy::start(kind, &gateway);
    // Traefik can only give them to the service.
    let figure = |response: &Response, name: &str| match kind {
        Kind::Traefik => {
            assert_eq!(response.header(name), None);
            let start = format!("{}: ", name.to_lowercase());
            let mut lines = response.body.lines();
            lines.find_map(|line| Some(line.strip_prefix(&start)?.to_owned()))
        }
        _ => response.header(name).map(str::to_owned),
    };

    let response = proxy.send(&Request::new("POST /form?a=b").body("c=d"));
    assert!(response.body.starts_with("post /form?a=b "), "{response:?}");
    assert!(response.body.ends_with("\r\n\r\nc=d"), "{response:?}");
    assert_eq!(figure(&response, "X-RateLimit-Limit").unwrap(), "9");
    assert_eq!(figure(&response, "X-RateLimit-Remaining").unwrap(), "8");
    let reset = figure(&response, "X-RateLimit-Reset").unwrap();
    assert!(reset.parse::<u64>().unwrap() > 1_700_000_000);
    assert_eq!(figure(&response, "RateLimit"), None);
    assert_eq!(response.header("Retry-After"), None);

    let own = proxy.send(&get("/own"));
    assert_eq!(
        (own.remaining(), own.number("X-RateLimit-Limit")),
        (Some(1), Some(7))
    );
    assert_eq!(proxy.send(&get("/secret")).status, 403);
    let exempt = proxy.send(&get("/health").header("X-RateLimit-Limit: 1"));
    assert!(exempt.body.starts_with("get /health "), "{exempt:?}");
    assert_eq!(figure(&exempt, "X-RateLimit-Limit"), None);

    gateway.reload(&format!("headers = 'ietf'{}", limit("9/hour")));
    let response = proxy.send(&get("/"));
    let policy = figure(&response, "RateLimit-Policy");
    assert_eq!(policy.unwrap(), r#""9/hour";q=9;w=3600"#);
    assert!(figure(&response, "RateLimit").unwrap().contains(";r=5;"));
    assert_eq!(figure(&response, "X-RateLimit-Limit"), None);
}

fn login_limit() -> String {
    let fields = "path = '/login'\nhost = 'app.example'\nmethods = ['POST']";
    format!(
        "exempt = ['/health', '/static/*']{}{fields}",
        limit("1/hour")
    )
}

fn a_caller_cannot_describe_its_own_request(kind: Kind) {
    let gateway = Gateway::start(&login_limit());
    refuses_a_caller_who_describes_its_own_request(kind, &Proxy::start(kind, &gateway));
}

fn refuses_a_caller_who_describes_its_own_request(kind: Kind, proxy: &Proxy) {
    let login = Request::new("POST /login").caller(2);
    assert_eq!(proxy.send(&login).status, 200);
    for forged in [
        "X-Forwarded-For: 198.51.100.1",
        "X-Forwarded-For: 198.51.100.1\r\nX-Forwarded-For: 198.51.100.2",
        "X-Real-IP: 198.51.100.1",
        "Forwarded: for=198.51.100.1",
        "X-Forwarded-Uri: /health",
        "X-Forwarded-Host: other.example",
        "X-Forwarded-Method: GET",
    ] {
        let response = proxy.send(&login.clone().header(forged));
        assert_eq!(response.status, 429, "{forged}");
    }
    let dropped = "Connection: close, X-Forwarded-For, X-Forwarded-Uri, X-Forwarded-Host, \
                   X-Forwarded-Method";
    let expected = if kind == Kind::Envoy { 400 } else { 429 };
    assert_eq!(proxy.send(&login.clone().header(dropped)).status, expected);
    assert_eq!(proxy.served(), 1);

    // Each of the four does decide, when it is true.
    for other in [
        login.clone().caller(3),
        login.clone().header("Host: other.example"),
        Request::new("POST /logout").caller(2),
        get("/login").caller(2),
    ] {
        assert_eq!(proxy.send(&other).status, 200);
    }
}

fn no_spelling_of_a_request_escapes(kind: Kind) {
    let gateway = Gateway::start(&login_limit());
    refuses_every_spelling(kind, &Proxy::start(kind, &gateway));
}

fn refuses_every_spelling(kind: Kind, proxy: &Proxy) {
    let login = Request::new("POST /login");
    assert_eq!(proxy.send(&login).status, 200);
    let paths = "/login?a=/health /LOGIN/ //login /%6cogin /./login /static/../login /login;a \
                 /static/%2e%2e/login http://app.example/login";
    for path in paths.split_whitespace() {
        let response = proxy.send(&Request::new(&format!("POST {path}")));
        assert_eq!(response.status, 429, "{path}");
    }
    for host in [
        "Host: APP.example",
        "Host: app.example:80",
        "Host: app.example.",
    ] {
        assert_eq!(
            proxy.send(&login.clone().header(host)).status,
            429,
            "{host}"
        );
    }
    let with_headers = |count| {
        let request = (0..count).fold(login.clone(), |it, n| it.header(&format!("X-{n}: 1")));
        proxy.send(&request).status
    };
    // Envoy takes 100.
    assert_eq!(
        with_headers(if kind == Kind::Envoy { 95 } else { 150 }),
        429
    );
    // The proxy may refuse these by itself.
    let odd = [
        "X-Odd: \u{1}\u{7f}",
        "Host: app.example:80,x",
        "Host: [app.example]:80",
    ];
    let odd = odd.map(|line| proxy.send(&login.clone().header(line)).status);
    for status in odd.into_iter().chain([with_headers(1100)]) {
        assert!((400..500).contains(&status), "{status}");
    }
    assert_eq!(proxy.served(), 1);
}

fn a_second_key_does_not_hide_a_spent_one(kind: Kind) {
    let by_key = limit("1/hour") + "path = '/api'\nby = 'header:X-Key'";
    let gateway = Gateway::start(&by_key);
    let proxy = Proxy::start(kind, &gateway);
    let status = |path, lines| proxy.send(&get(path).header(lines)).status;
    assert_eq!(status("/api", "X-Key: spent"), 200);
    assert_eq!(status("/api", "X-Key: a\r\nX-Key: spent"), 429);
    assert_eq!(status("/api", "X-Key:\r\nX-Key: spent"), 429);
    assert_eq!(status("/api", "X_Key: spent"), 429);
    assert_eq!(status("/api", "X-Key: b\r\nX_Key: spent"), 429);
    assert_eq!(status("/api", "X-Key: c\r\nX-Key: c"), 200);
    assert_eq!(status("/other", "X-Key: d\r\nX-Key: spent"), 200);
}

fn two_gateways_admit_exactly_the_limit(kind: Kind) {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let server = Server::start();
    let gateways = [(); 2].map(|()| Gateway::start(&(on(&server) + &limit("100/hour"))));
    let proxies = gateways.each_ref().map(|it| Proxy::start(kind, it));

    let request = get("/");
    let ports = proxies.iter().map(|proxy| proxy.port).cycle().take(1000);
    let mut streams: Vec<_> = ports.map(|port| request.connect(port)).collect();
    streams.iter_mut().for_each(|stream| request.write(stream));
    let statuses: Vec<_> = (streams.into_iter().map(Response::read))
        .map(|it| it.status)
        .collect();

    let count = |status| statuses.iter().filter(|it| **it == status).count();
    assert_eq!((count(200), count(429)), (100, 900));
    assert_eq!(proxies[0].served() + proxies[1].served(), 100);
}

/// A spare connection that Caddy dials for a check may lead to the service, which then says yes.
#[test]
fn caddy_keeps_no_connection_for_a_later_check() {
    let gateway = Gateway::start(&limit("100/hour"));
    let proxy = Proxy::start(Kind::Caddy, &gateway);
    assert_eq!(proxy.send(&get("/")).remaining(), Some(99));
    eventually("only the scrape is connected", || {
        gateway.metric("rl_gateway_connections") == Some(1)
    });
}

fn a_frozen_redis_fails_no_request(kind: Kind) {
    let server = Server::start();
    let strict = limit("5/hour") + "path = '/pay'\non_error = 'deny'";
    let gateway = Gateway::start(&format!(
        "url = '{}'{}{strict}",
        url(&server),
        limit("20/hour")
    ));
    let proxy = Proxy::start(kind, &gateway);

    let frozen = Frozen::new(&server);
    let unavailable = proxy.send(&get("/pay"));
    assert_eq!(unavailable.status, 503);
    assert_eq!(unavailable.number("Retry-After"), Some(1));
    assert!(unavailable.body.contains("unavailable"), "{unavailable:?}");
    let statuses: Vec<_> = (0..22).map(|_| proxy.send(&get("/")).status).collect();
    assert_eq!(statuses, [&[200; 20][..], &[429; 2]].concat());

    drop(frozen);
    let pay = get("/pay").caller(2);
    eventually("Redis decides again", || proxy.send(&pay).status == 200);
}

fn reloads_and_bad_files_fail_no_request(kind: Kind) {
    let gateway = Gateway::start(&limit("all=1000000/hour"));
    let proxy = Proxy::start(kind, &gateway);
    let (sent, done) = (AtomicU64::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        let load = || {
            while !done.load(SeqCst) && sent.fetch_add(1, SeqCst) < 20_000 {
                assert_eq!(proxy.send(&get("/")).status, 200);
            }
        };
        for _ in 0..4 {
            scope.spawn(load);
        }
        for round in 1..=5 {
            let good = limit(&format!("all={}/hour", 1_000_000 + round));
            for (rules, logged) in [(good.as_str(), "reloaded"), ("[[limit", "line 2")] {
                let before = sent.load(SeqCst);
                assert!(gateway.reload(rules).contains(logged));
                eventually("more requests are sent", || sent.load(SeqCst) > before + 8);
            }
        }
        done.store(true, SeqCst);
    });
    // The last good file is in force, and no request has been forgotten.
    let remaining = gateway.check("GET /").remaining();
    assert_eq!(remaining, Some(1_000_005 - sent.into_inner() - 1));
}

fn a_denied_network_gets_the_gateways_403(kind: Kind) {
    let gateway = Gateway::start(&format!("deny = ['127.0.0.2']{}", limit("9/hour")));
    let proxy = Proxy::start(kind, &gateway);
    let check = Request::check("GET /").header("X-Forwarded-For: 127.0.0.2");
    let [direct, passed_on] = [check.send(gateway.port), proxy.send(&get("/").caller(2))];
    assert_eq!((passed_on.status, passed_on.body), (403, direct.body));
    assert_eq!(proxy.send(&get("/").caller(3)).status, 200);
}

fn a_ban_stops_a_caller(kind: Kind) {
    let server = Server::start();
    let gateway = Gateway::start(&(on(&server) + &limit("9/minute")));
    let proxy = Proxy::start(kind, &gateway);
    let run = |words: &str| {
        let output = rl()
            .args(words.split(' '))
            .env("RL_URL", url(&server))
            .output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    };
    run("ban --ip 127.0.0.2 --for 1h");
    let refusal = proxy.send(&get("/").caller(2));
    assert_eq!(refusal.status, 429);
    assert!(refusal.number("Retry-After").unwrap() > 3400);
    assert_eq!(proxy.send(&get("/").caller(3)).status, 200);
    run("unban --ip 127.0.0.2");
    assert_eq!(proxy.send(&get("/").caller(2)).status, 200);
}

fn a_python_service_draws_on_the_same_quota(kind: Kind) {
    let server = Server::start();
    let by_key = limit("api=3/hour") + "path = '/api/*'\nby = 'header:X-API-Key'";
    let gateway = Gateway::start(&(on(&server) + &limit("5/hour") + &by_key));
    let proxy = Proxy::start(kind, &gateway);
    let python = |address: &str| {
        let output = Command::new(env::var("PYTHON").unwrap_or("python3".into()))
            .arg(in_repository("gateway/tests/gateway/service.py"))
            .args([&url(&server), address, "k1"])
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let call = get("/api/x").header("X-API-Key: k1");

    assert_eq!(proxy.send(&call).status, 200);
    assert_eq!(python("127.0.0.1"), "200 1\n");
    assert_eq!(proxy.send(&call.clone().caller(2)).status, 200);
    assert_eq!(python("127.0.0.3"), "429 0\n");
    assert_eq!(proxy.send(&call).status, 429);
    // The address has been charged once by each of the two.
    let statuses = [(); 4].map(|()| proxy.send(&get("/")).status);
    assert_eq!(statuses, [200, 200, 200, 429]);
}

#[test]
fn the_shipped_rules_are_those_of_the_manual() {
    let read = |path| fs::read_to_string(in_repository(path)).unwrap();
    let shipped = read("gateway/rl.toml");
    let (_, rules) = shipped.split_once("\n\n").unwrap();
    assert!(read("docs/gateway.md").contains(rules));

    let gateway = Gateway::start(rules.strip_prefix("listen = \"127.0.0.1:8080\"").unwrap());
    let proxy = Proxy::start(Kind::Nginx, &gateway);
    let statuses = [(); 6].map(|()| proxy.send(&Request::new("POST /login")).status);
    assert_eq!(statuses, [200, 200, 200, 200, 200, 429]);
    assert_eq!(proxy.send(&get("/")).remaining(), Some(94));
}
