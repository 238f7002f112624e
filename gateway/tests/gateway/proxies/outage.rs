//! While the gateway is down, with and without the files' `#stay-up` lines.

use super::sites::{PASSWORD, limited_site, site};
use super::{get, statuses};
use crate::setup::{Gateway, Kind, Proxy, Request, limit};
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
    assert_eq!(proxy.served(), 0);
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
