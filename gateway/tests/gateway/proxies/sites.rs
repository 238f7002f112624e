//! Adding rl to a site that already does things. The site runs twice, with rl and without: each
//! request must get the same from both, and be counted once.

use std::io::{BufRead, BufReader, Write};

use super::{get, statuses};
use crate::setup::{Files, Gateway, Kind, Proxy, Request, Response, limit};

pub const PASSWORD: &str = "Authorization: Basic YW5uOnNlY3JldA==";
const WRONG_PASSWORD: &str = "Authorization: Basic YW5uOndyb25n";

through_each_proxy! {
    a_site_answers_as_it_did_and_counts_each_request_once,
    wrong_passwords_are_limited,
    a_limit_goes_by_the_path_that_the_caller_sent,
    websockets_and_events_flow_and_are_limited,
}

/// The site alone, and the site with the shipped files added as the manual says.
pub fn site(kind: Kind) -> [Files; 2] {
    let shipped = Files::shipped(kind);
    match kind {
        Kind::Nginx => {
            let http = include_str!("sites/nginx-http.conf");
            let server = include_str!("sites/nginx-server.conf");
            let shipped = shipped.set("passwords", "ann:{PLAIN}secret");
            let alone = format!("{http} server {{ listen 80; {server} }}");
            let example = "    location / {\n        proxy_pass http://127";
            let limited = (shipped.clone().insert(http, "upstream rl {"))
                .replace(example, &example.replace("/ {", "/example {"))
                .insert(server, "location /example");
            [shipped.set("nginx.conf", &alone), limited]
        }
        Kind::Caddy => {
            let site = include_str!("sites/Caddyfile");
            let alone = format!(":80 {{\n{site}}}");
            let limited = shipped
                .clone()
                .replace("\treverse_proxy 127.0.0.1:3000\n", site);
            [shipped.set("Caddyfile", &alone), limited]
        }
        Kind::Traefik => {
            let limited = shipped
                .replace(
                    "PathPrefix(`/`)\n      service",
                    "Path(`/example`)\n      service",
                )
                .replace("filename: traefik-dynamic.yml", "directory: dynamic")
                .rename("traefik-dynamic.yml", "dynamic/rl.yml")
                .set("dynamic/site.yml", include_str!("sites/traefik.yml"));
            [limited.clone().replace("[rl@file]", "[]"), limited]
        }
        Kind::Envoy => {
            let limited = shipped
                .insert(
                    include_str!("sites/envoy-routes.yaml"),
                    "- match: {prefix: /}",
                )
                .insert(include_str!("sites/envoy-filters.yaml"), "- name: router");
            [
                limited.clone().cut("- name: rl\n", "# A site's filters"),
                limited,
            ]
        }
    }
}

pub fn limited_site(kind: Kind, gateway: &Gateway) -> Proxy {
    let [_, limited] = site(kind);
    Proxy::with(limited, gateway)
}

/// Requests, with the status that the site gives each.
fn visits(kind: Kind) -> Vec<(Request, u16)> {
    let forged = "X-Forwarded-For: 127.0.0.1\r\nX-Real-IP: 127.0.0.1\r\nX-Forwarded-Proto: https";
    let mut visits = vec![
        (get("/?a=%20&b=marker"), 200),
        (get("/").header("Host: app.example:4443"), 200),
        (get("/").caller(2).header(forged), 200),
        (get("/").header("Api_Key: 1\r\nAccept-Encoding: br"), 200),
        (get("/").header("Connection: close, X-Hop\r\nX-Hop: 1"), 200),
        (
            get("/").header("X-RateLimit-Key: 1\r\nRateLimit-Key: 1"),
            200,
        ),
        (get("/files/a%2Fb"), 200),
        (get("/a<b>?c=\"`d`\""), 200),
        (get("/healthz"), 200),
        (get("/check?deny=403"), 200),
        (get("/cookie"), 200),
        (get("/secret"), 403),
        (Request::new("HEAD /"), 200),
        (Request::new("PUT /form").body("a=b"), 200),
        (Request::new("POST /upload").body(&"x".repeat(2 << 20)), 200),
        (get("/api/users?page=2"), 200),
        (get("/moved"), 301),
        (get("/local"), 200),
        (get("/local").caller(2), 403),
        (get("/local").caller(2).header(forged), 403),
    ];
    for path in ["/admin/", "/old-admin"] {
        visits.push((get(path), 401));
        visits.push((get(path).header(WRONG_PASSWORD), 401));
        visits.push((get(path).header(PASSWORD), 200));
    }
    for path in ["/account", "/old-account"] {
        visits.push((get(path), 401));
        visits.push((get(path).header("Cookie: session=ann"), 200));
    }
    if kind == Kind::Nginx {
        let too_large = Request::new("POST /").header("Content-Length: 2000000");
        visits.extend([
            (get("/office"), 401),
            (get("/office").caller(7), 200),
            (get("/office").header(PASSWORD), 200),
            (get("/office").header("RlAddress: 127.0.0.7"), 401),
            (get("/").caller(66), 403),
            (get("/.session"), 404),
            (get("/not-found"), 404),
            (get("/app"), 200),
            (too_large, 413),
        ]);
    }
    visits
}

/// The lines of a response, and so of the request that the service got, without what rl is meant
/// to add and what differs from run to run.
fn essence(response: &Response, proxy: &Proxy) -> Vec<String> {
    let ignored = "date: expires: content-length: x-ratelimit- rladdress: rlport: x-request-id: x-envoy-upstream-";
    let text = format!("{}\r\n{}", response.head, response.body).to_lowercase();
    let text = text.replace(&proxy.service.port.to_string(), "3000");
    let text = text.replace(&proxy.port.to_string(), "80");
    let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
    lines.retain(|line| !ignored.split(' ').any(|start| line.starts_with(start)));
    lines.sort();
    lines
}

fn a_site_answers_as_it_did_and_counts_each_request_once(kind: Kind) {
    let gateway = Gateway::start(&limit("1000/hour"));
    let [alone, limited] = site(kind).map(|files| Proxy::with(files, &gateway));
    let counted = || gateway.metric(r#"rl_gateway_checks_total{result="allowed"}"#);
    for (number, (request, status)) in visits(kind).into_iter().enumerate() {
        let before = counted().unwrap();
        let (expected, response) = (alone.send(&request), limited.send(&request));
        assert_eq!(expected.status, status, "{number}: {expected:?}");
        let expected = essence(&expected, &alone);
        assert_eq!(essence(&response, &limited), expected, "{number}");
        assert_eq!(counted(), Some(before + 1), "{number}");
    }
    assert_eq!(limited.served(), alone.served());
}

fn wrong_passwords_are_limited(kind: Kind) {
    let gateway = Gateway::start(&limit("2/hour"));
    let proxy = limited_site(kind, &gateway);
    for (caller, path) in [(2, "/admin/"), (3, "/old-admin"), (4, "/account")] {
        let guess = get(path).header(WRONG_PASSWORD).caller(caller);
        assert_eq!(statuses(&proxy, &guess), [401, 401, 429], "{path}");
    }
}

fn a_limit_goes_by_the_path_that_the_caller_sent(kind: Kind) {
    let on = |path| format!("{}path = '{path}'", limit("1/hour"));
    let gateway = Gateway::start(&(on("/api/users") + &on("/old-login")));
    let proxy = limited_site(kind, &gateway);
    for (sent, rewritten) in [("/api/users", "/users"), ("/old-login", "/login")] {
        let first = proxy.send(&get(sent));
        assert!(first.body.starts_with(&format!("get {rewritten} ")));
        assert_eq!(proxy.send(&get(sent)).status, 429, "{sent}");
    }
}

fn websockets_and_events_flow_and_are_limited(kind: Kind) {
    let gateway = Gateway::start(&limit("2/hour"));
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket";
    let proxies = [limited_site(kind, &gateway), Proxy::start(kind, &gateway)];
    for (caller, proxy) in (2..).zip(proxies) {
        let mut socket = get("/chat")
            .header(upgrade)
            .caller(caller)
            .start(proxy.port);
        let reader = BufReader::new(socket.try_clone().unwrap());
        let mut lines = reader.lines().map(Result::unwrap);
        assert!(lines.next().unwrap().starts_with("HTTP/1.1 101"));
        assert!(lines.any(|line| line.is_empty()));
        socket.write_all(b"hello\n").unwrap();
        assert_eq!(lines.next().unwrap(), "hello");

        let events = BufReader::new(get("/events").caller(caller).start(proxy.port));
        assert!(events.lines().any(|line| line.unwrap() == "data: first"));

        let socket = get("/chat")
            .header(upgrade)
            .caller(caller)
            .start(proxy.port);
        let status = BufReader::new(socket).lines().next().unwrap().unwrap();
        assert!(status.starts_with("HTTP/1.1 429"), "{status}");
    }
}
