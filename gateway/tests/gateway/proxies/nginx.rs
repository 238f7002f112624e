//! What only nginx's two servers could get wrong.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use super::sites::{PASSWORD, limited_site};
use super::{get, statuses};
use crate::setup::{Files, Gateway, Kind, Proxy, Request, Response, limit};
use crate::support::eventually;

const SITE: &str = "include snippets/rl-site.conf;";

/// The shipped files, with `lines` after the line `after`.
fn adding(after: &str, lines: &str) -> Files {
    Files::shipped(Kind::Nginx).replace(after, &format!("{after}\n{lines}"))
}

fn in_http_block(lines: &str) -> Files {
    Files::shipped(Kind::Nginx).insert(lines, "upstream rl {")
}

#[test]
fn satisfy_any_still_wants_a_password_and_an_allowed_address_is_limited() {
    let in_http = "satisfy any; allow 127.0.0.7; deny all;
                   auth_basic office; auth_basic_user_file passwords;";
    let in_http = in_http_block(in_http).set("passwords", "ann:{PLAIN}secret");
    let gateways = [(); 2].map(|()| Gateway::start(&limit("2/hour")));
    for proxy in [
        limited_site(Kind::Nginx, &gateways[0]),
        Proxy::with(in_http, &gateways[1]),
    ] {
        let office = |caller| get("/office").caller(caller);
        assert_eq!(statuses(&proxy, &office(2)), [401, 401, 429]);
        assert_eq!(statuses(&proxy, &office(7)), [200, 200, 429]);
        let with_password = office(3).header(PASSWORD);
        assert_eq!(statuses(&proxy, &with_password), [200, 200, 429]);
    }
}

#[test]
fn the_front_repeats_nothing_of_the_http_block() {
    for setting in [
        "proxy_cache_path cache keys_zone=pages:1m; proxy_cache pages; proxy_cache_valid 1h;",
        "proxy_intercept_errors on; error_page 403 /;",
        "limit_req_zone $binary_remote_addr zone=own:1m rate=1r/m; limit_req zone=own burst=1 nodelay;",
        "limit_conn_zone $binary_remote_addr zone=own:1m; limit_conn own 1;",
        "auth_request /yes;",
    ] {
        let gateway = Gateway::start(&limit("2/hour"));
        let files = in_http_block(setting);
        let files = files.replace(SITE, &format!("{SITE} location /yes {{ return 204; }}"));
        let proxy = Proxy::with(files, &gateway);
        assert_eq!(statuses(&proxy, &get("/")), [200, 200, 429], "{setting}");
    }
}

#[test]
fn each_request_is_logged_once_with_its_callers_address() {
    let gateway = Gateway::start(&limit("1/hour"));
    let proxy = Proxy::start(Kind::Nginx, &gateway);
    assert_eq!(statuses(&proxy, &get("/a").caller(2)), [200, 429]);
    let log = || fs::read_to_string(proxy.path("access")).unwrap();
    eventually("the refusal is logged", || log().contains("\" 429 "));
    let log = log();
    let lines = log.lines().filter(|line| line.contains("GET /a "));
    let callers: Vec<_> = lines.map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(callers, ["127.0.0.2"; 2]);
}

#[test]
fn a_header_with_an_underscore_has_a_count_for_each_value() {
    let gateway = Gateway::start(&(limit("1/hour") + "by = 'header:api_key'"));
    let proxy = Proxy::start(Kind::Nginx, &gateway);
    let status = |key| proxy.send(&get("/").header(&format!("api_key: {key}")));
    assert_eq!(["a", "b", "a"].map(|it| status(it).status), [200, 200, 429]);
}

#[test]
fn the_gateway_and_the_site_see_the_same_host() {
    let gateway = Gateway::start(&limit("9/hour"));
    let proxy = Proxy::start(Kind::Nginx, &gateway);
    let response = proxy.send(&get("http://other.example/").header("Host: app.example:81"));
    assert!(response.body.contains("\nhost: other.example:81\r"));
}

#[test]
fn nobody_goes_around_the_front() {
    let gateway = Gateway::start(&limit("9/hour"));
    let proxy = Proxy::with(adding(SITE, "listen 443;"), &gateway);
    let response = get("/").send(proxy.second_port);
    assert_eq!((response.status, proxy.served()), (500, 0));
    assert_eq!(proxy.send(&get("/.rl")).status, 404);
    // Whoever can reach a socket can claim any address.
    let sockets = fs::metadata(proxy.path("nginx-rl")).unwrap();
    assert_eq!(sockets.permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_site_can_still_hang_up_and_its_own_502_is_still_sent() {
    let gateway = Gateway::start(&limit("2/hour"));
    let lines = "location /drop { return 444; } location /down { return 502; }";
    let proxy = Proxy::with(adding(SITE, lines), &gateway);
    assert_eq!(get("/drop").start(proxy.port).read(&mut [0]).unwrap(), 0);
    assert_eq!(statuses(&proxy, &get("/down")), [502, 429]);
}

#[test]
fn no_plain_connection_to_the_site_is_kept_for_a_reload_to_close() {
    let gateway = Gateway::start(&limit("9/hour"));
    let lines = "location /count { return 200 $connection_requests; }";
    let proxy = Proxy::with(adding(SITE, lines), &gateway);
    assert_eq!([(); 2].map(|()| proxy.send(&get("/count")).body), ["1"; 2]);
}

#[test]
fn an_error_page_of_the_http_block_is_no_yes() {
    let gateway = Gateway::start(&limit("9/hour"));
    let proxy = Proxy::with(in_http_block("error_page 500 502 =200 /sorry;"), &gateway);
    drop(gateway);
    assert_eq!((proxy.send(&get("/")).status, proxy.served()), (500, 0));
}

#[test]
fn a_redirect_keeps_the_callers_port() {
    let gateway = Gateway::start(&limit("9/hour"));
    let lines = "rewrite ^/a$ /b redirect; rewrite ^/out$ http://$host/b redirect;";
    let proxy = Proxy::with(adding(SITE, lines), &gateway);
    let host = format!("app.example:{}", proxy.port);
    let response = proxy.send(&get("/a").header(&format!("Host: {host}")));
    assert_eq!(
        response.header("Location"),
        Some(&*format!("http://{host}/b"))
    );
    // A port that isn't the front's own is never added.
    for host in ["Host: app.example", "Host: app.example:81"] {
        let response = proxy.send(&get("/out").header(host));
        assert_eq!(response.header("Location"), Some("http://app.example/b"));
    }
}

#[test]
fn a_redirect_to_a_path_cannot_lead_to_another_site() {
    let gateway = Gateway::start(&limit("9/hour"));
    let lines = "rewrite ^/blog(.*) /$1 permanent; rewrite ^/(.*)/$ /$1 permanent;";
    let proxy = Proxy::with(adding(SITE, lines), &gateway);
    for (path, location) in [
        ("/blog/b.example", "http://app.example//b.example"),
        ("/%5Cb.example/", "http://app.example/\\b.example"),
    ] {
        assert_eq!(proxy.send(&get(path)).header("Location"), Some(location));
    }
}

#[test]
fn the_site_keeps_what_its_server_name_captured() {
    let gateway = Gateway::start(&limit("9/hour"));
    let files = adding(
        SITE,
        "set $tenant $1; location /tenant { return 200 $tenant; }",
    )
    .replace("server_name _;", r"server_name ~^(\w+)\.example$;");
    let proxy = Proxy::with(files, &gateway);
    assert_eq!(proxy.send(&get("/tenant")).body, "app");
}

#[test]
fn a_burst_fits_in_the_sites_socket() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let gateway = Gateway::start(&limit("9999/hour"));
    let files = adding(SITE, "location /fast { return 204; }").enable("#stay-up");
    let proxy = Proxy::with(files, &gateway);
    // The checks wait, and then all end at once.
    gateway.process.signal("STOP");
    let streams: Vec<_> = (0..1500).map(|_| get("/fast").start(proxy.port)).collect();
    assert_eq!(proxy.send(&get("/.rl")).status, 404);
    drop(gateway);
    for stream in streams {
        assert_eq!(Response::read(stream).status, 204);
    }
}

#[test]
fn the_site_decides_how_long_an_upload_may_pause() {
    let gateway = Gateway::start(&limit("9/hour"));
    let lines = "location /slow { client_body_timeout 1h; proxy_pass http://127.0.0.1:3000; }";
    let files = adding(SITE, lines).insert("client_body_timeout 100ms;", "upstream rl {");
    let proxy = Proxy::with(files, &gateway);
    let upload = |path| {
        let request = Request::new(&format!("POST {path}")).header("Content-Length: 1");
        request.start(proxy.port)
    };
    let mut slow = upload("/slow");
    for _ in 0..2 {
        assert_eq!(upload("/").read(&mut [0]).unwrap(), 0);
    }
    slow.write_all(b"a").unwrap();
    assert_eq!(Response::read(slow).status, 200);
}

#[test]
fn the_sites_headers_for_an_outer_nginx_are_passed_on_and_not_obeyed() {
    let headers = [
        ("X-Accel-Buffering", "no"),
        ("X-Accel-Charset", "utf-8"),
        ("X-Accel-Expires", "5"),
        ("X-Accel-Limit-Rate", "9999"),
        ("X-Accel-Redirect", "/secret"),
    ];
    let lines = headers.map(|(name, value)| format!("add_header {name} {value};"));
    let gateway = Gateway::start(&limit("9/hour"));
    let proxy = Proxy::with(adding(SITE, &lines.concat()), &gateway);
    let response = proxy.send(&get("/"));
    assert_eq!((response.status, proxy.served()), (200, 1));
    for (name, value) in headers {
        assert_eq!(response.header(name), Some(value), "{name}");
    }
}

#[test]
fn over_https_the_site_knows_the_scheme_the_port_and_the_clients_certificate() {
    let keys = TempDir::new().unwrap();
    let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ann \
                -out site.pem -keyout site.key";
    let mut openssl = Command::new("openssl");
    let made = openssl.args(make.split(' ')).current_dir(&keys).output();
    assert!(made.unwrap().status.success());

    let show = r#"underscores_in_headers on; location /show {
        return 200 "$scheme $https $rl_server_port $rl_ssl_client_verify $rl_ssl_client_s_dn"; }"#;
    let verify = "ssl_verify_client optional; ssl_client_certificate /etc/ssl/site.pem;";
    let mut files = adding(SITE, show).enable("#https");
    files = files.insert(verify, "upstream rl {");
    for name in ["site.pem", "site.key"] {
        files = files.set(name, &fs::read_to_string(keys.path().join(name)).unwrap());
    }
    let gateway = Gateway::start(&limit("3/hour"));
    let proxy = Proxy::with(files, &gateway);
    let curl = |scheme: &str, port: u16, more: &str| {
        let words = format!("-sk --noproxy * {more} {scheme}://127.0.0.1:{port}/show");
        let mut curl = Command::new("curl");
        let output = curl.args(words.split(' ')).current_dir(&keys).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };

    let (plain, tls) = (proxy.port, proxy.second_port);
    let certificate = "--cert site.pem --key site.key";
    let forged = "-HRlClientVerify:SUCCESS -HRlClientDn:CN=ann -HRlPort:1";
    let shown = curl("https", tls, certificate);
    assert_eq!(shown, format!("https on {tls} SUCCESS CN=ann"));
    assert_eq!(curl("https", tls, forged), format!("https on {tls} NONE "));
    assert_eq!(curl("http", plain, forged), format!("http  {plain}  "));
    assert!(curl("https", tls, certificate).contains("Too many requests"));
}
