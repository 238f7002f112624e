//! While the gateway is down, with and without the files' `#stay-up` lines.

use std::thread;
use std::time::Duration;

use super::sites::{PASSWORD, limited_site, site};
use super::{get, statuses};
use crate::setup::{Files, Gateway, Kind, Proxy, Request, Response, limit};
use crate::support::{eventually, free_port};

through_each_proxy! {
    without_the_gateway_nothing_passes,
    a_site_that_stays_up_keeps_its_passwords,
    a_site_stays_up_while_the_gateway_is_frozen_and_is_limited_afterwards,
    no_request_makes_a_running_gateway_count_as_down,
}

fn staying_up(kind: Kind, gateway: &Gateway) -> Proxy {
    let [_, limited] = site(kind);
    Proxy::with(limited.enable("#stay-up"), gateway)
}

fn without_the_gateway_nothing_passes(kind: Kind) {
    let gateway = Gateway::start(&limit("9/hour"));
    let proxy = limited_site(kind, &gateway);
    drop(gateway);
    let expected = if kind == Kind::Caddy { 502 } else { 500 };
    for path in ["/", "/api/users", "/admin/"] {
        assert_eq!(proxy.send(&get(path).header(PASSWORD)).status, expected);
    }
    // Envoy tells itself of a failed gRPC call with a 200.
    let grpc = Request::new("POST /a.B/C").header("Content-Type: application/grpc");
    proxy.send(&grpc.body("x"));
    assert_eq!(proxy.served(), 0);
}

#[test]
fn caddys_error_routes_get_no_request_that_the_site_has_not_seen() {
    let gateway = Gateway::start(&limit("9/hour"));
    let spare = "@down expression `{http.error.status_code} == 502`
                 reverse_proxy @down 127.0.0.1:3000";
    let [_, limited] = site(Kind::Caddy);
    let files = limited.replace("(site) {", "(site) {\nerror /broken 502");
    let example = r#"respond "Sorry." {http.error.status_code}"#;
    let files = files.enable("#errors").replace(example, spare);
    let proxy = Proxy::with(files, &gateway);
    assert_eq!(proxy.send(&get("/broken")).status, 200);
    assert_eq!(proxy.send(&get("/admin/")).status, 401);
    drop(gateway);
    assert_eq!(proxy.send(&get("/admin/")).status, 502);
    assert_eq!(proxy.served(), 1);
}

#[test]
#[ignore = "needs Envoy"]
fn a_caller_that_envoy_calls_internal_cannot_cut_its_check_short() {
    let gateway = Gateway::start(&limit("1/hour"));
    let internal =
        "internal_address_config: {cidr_ranges: [{address_prefix: 127.0.0.0, prefix_len: 8}]}";
    let files = Files::shipped(Kind::Envoy).insert(internal, "stat_prefix: site");
    let proxy = Proxy::with(files.enable("#stay-up"), &gateway);
    assert_eq!(proxy.send(&get("/")).status, 200);
    for name in ["rq-timeout-ms", "rq-per-try-timeout-ms"] {
        let hasty = get("/").header(&format!("X-Envoy-Upstream-{name}: 100"));
        gateway.process.signal("STOP");
        let stream = hasty.start(proxy.port);
        thread::sleep(Duration::from_millis(500));
        gateway.process.signal("CONT");
        assert_eq!(Response::read(stream).status, 429, "{name}");
    }
}

fn a_site_that_stays_up_keeps_its_passwords(kind: Kind) {
    let gateway = Gateway::start(&format!("trusted_proxies = '127.0.0.1'{}", limit("1/hour")));
    let proxy = staying_up(kind, &gateway);
    for caller in [2, 3] {
        assert_eq!(statuses(&proxy, &get("/").caller(caller)), [200, 429]);
    }
    drop(gateway);
    let form = proxy.send(&Request::new("POST /form").body("a=b").caller(2));
    assert!(form.body.starts_with("post /form "), "{form:?}");
    assert!(form.body.ends_with("a=b"), "{form:?}");
    for path in ["/admin/", "/old-admin", "/account"] {
        assert_eq!(proxy.send(&get(path)).status, 401, "{path}");
    }
    assert_eq!(proxy.send(&get("/admin/").header(PASSWORD)).status, 200);
    assert_eq!(proxy.send(&get("/local").caller(2)).status, 403);
}

fn a_site_stays_up_while_the_gateway_is_frozen_and_is_limited_afterwards(kind: Kind) {
    let gateway = Gateway::start(&limit("1/hour"));
    let proxy = staying_up(kind, &gateway);
    assert_eq!(statuses(&proxy, &get("/")), [200, 429]);
    gateway.process.signal("STOP");
    let mut status = 429;
    eventually("the signal has taken effect", || {
        status = proxy.send(&get("/")).status;
        status != 429
    });
    // Traefik fails a check that was sent before its health check noticed.
    if kind == Kind::Traefik {
        status = proxy.send(&get("/")).status;
    }
    assert_eq!(status, 200);
    gateway.process.signal("CONT");
    eventually("the gateway decides", || {
        proxy.send(&get("/")).status == 429
    });
}

fn no_request_makes_a_running_gateway_count_as_down(kind: Kind) {
    let no_redis = format!("url = 'redis://127.0.0.1:{}'", free_port());
    let strict = limit("9/hour") + "path = '/pay'\non_error = 'deny'";
    let gateway = Gateway::start(&format!("{no_redis}{}{strict}", limit("1/hour")));
    let proxy = staying_up(kind, &gateway);
    assert_eq!(proxy.send(&get("/pay").caller(2)).status, 503);
    assert_eq!(proxy.send(&get("/")).status, 200);

    let padded = |lines: usize, size: usize| {
        let line = |number| format!("X-{number}: {}", "x".repeat(size));
        (0..lines).fold(get("/"), |request, number| request.header(&line(number)))
    };
    for request in [
        padded(4, 7000),
        padded(8, 7000),
        padded(120, 7000),
        padded(2000, 1),
        get(&"/a".repeat(3500)),
        get("/\u{e9}<`>%00%zz"),
        get("/").header("X-Odd: \u{1}\u{7f}"),
        get("/").header("Connection: close, Upgrade\r\nUpgrade: h2c"),
        Request::new("POST /")
            .header("Expect: 100-continue")
            .body("a"),
        Request::new("HEAD /"),
        get("/"),
    ] {
        // A proxy may hang up on a request before it has all been sent.
        request.try_send(proxy.port);
        assert_eq!(proxy.served(), 1);
    }
}
