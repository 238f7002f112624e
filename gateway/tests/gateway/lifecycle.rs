//! Starting, reloading and stopping.

use std::fs;
use std::net::TcpStream;

use tempfile::NamedTempFile;

use crate::setup::{Gateway, Request, Response, limit, on};
use crate::support::{Server, eventually, free_port, serve, url};

#[test]
fn a_reload_keeps_the_counts_and_a_refused_one_the_rules() {
    let gateway = Gateway::start(&limit("api=5/hour"));
    assert_eq!(gateway.check("GET /").remaining(), Some(4));
    for (rules, logged) in [
        (String::new(), "has no [[limit]]"),
        (limit("5 concurrent"), "rl.toml, line 4: bad rule"),
        (
            limit("1/hour") + "paths = '/'",
            "rl.toml, line 5: unknown field",
        ),
        (
            "prefix = 'a:'".into(),
            "rl.toml, line 2: a change of prefix needs a restart",
        ),
    ] {
        let log = gateway.reload(&rules);
        assert!(log.contains(logged), "{log}");
    }
    assert_eq!(gateway.metric("rl_gateway_last_reload_successful"), Some(0));
    assert_eq!(gateway.check("GET /").remaining(), Some(3));

    gateway.reload(&limit("api=50/hour"));
    assert_eq!(gateway.metric("rl_gateway_last_reload_successful"), Some(1));
    assert_eq!(gateway.check("GET /").remaining(), Some(47));
}

#[test]
fn sigterm_finishes_the_checks_in_flight() {
    let server = Server::start();
    let mut gateway = Gateway::start(&(on(&server) + &limit("5/hour")));
    assert_eq!(gateway.check("GET /").remaining(), Some(4));
    let _idle = TcpStream::connect(("127.0.0.1", gateway.port)).unwrap();

    let mut client = server.client();
    client.run("CLIENT PAUSE 50000 WRITE");
    let in_flight = Request::check("GET /").start(gateway.port);
    eventually("the hit waits in Redis", || {
        client.info_number("clients", "blocked_clients") == 1
    });
    gateway.process.signal("TERM");
    eventually("the gateway stops", || gateway.log().contains("stopping"));
    client.run("CLIENT UNPAUSE");

    assert_eq!(Response::read(in_flight).remaining(), Some(3));
    assert!(gateway.process.0.wait().unwrap().success());
}

#[test]
fn it_starts_healthy_and_limits_while_redis_is_down() {
    let url = format!("url = 'redis://127.0.0.1:{}'", free_port());
    let gateway = Gateway::start(&(url.clone() + &limit("1/hour")));
    for probe in ["GET /healthz", "GET /readyz"] {
        assert_eq!(Request::new(probe).send(gateway.port).status, 200);
    }
    assert_eq!([(); 2].map(|()| gateway.check("GET /").status), [200, 429]);
    for (on_error, status) in [("allow", 200), ("deny", 503)] {
        gateway.reload(&format!(
            "{url}\non_error = '{on_error}'{}",
            limit("1/hour")
        ));
        assert_eq!(gateway.check("GET /").status, status);
    }
}

#[test]
fn a_taken_port_is_an_error_that_names_it() {
    let first = Gateway::start(&limit("1/hour"));
    let file = NamedTempFile::new().unwrap();
    let rules = format!("listen = {}{}", first.port, limit("1/hour"));
    fs::write(&file, rules).unwrap();
    let output = serve().arg(file.path()).output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success());
    assert!(
        error.contains(&format!("cannot listen on 127.0.0.1:{}", first.port)),
        "{error}"
    );
}

#[test]
fn the_store_is_the_files_or_else_rl_urls_and_the_first_line_of_the_log_names_it() {
    let server = Server::with("requirepass hunter2");
    let url = url(&server).replace("//", "//:hunter2@");
    let start = |line: &str| {
        let mut serve = serve();
        serve.env("RL_URL", &url).env("PASSWORD", "hunter2");
        let rules = format!("{line}\ndeadline = '60s'{}", limit("9/hour"));
        Gateway::start_with(&rules, serve, |_| {})
    };
    let with_variable = format!("url = '{}'", url.replace("hunter2", "${PASSWORD}"));
    let address = format!("127.0.0.1:{}", server.port);
    for (line, named, remaining) in [
        ("", address.as_str(), 8),
        (&with_variable, &address, 7),
        ("url = 'memory://'", "in memory", 8),
    ] {
        let gateway = start(line);
        assert_eq!(gateway.check("GET /").remaining(), Some(remaining));
        let log = gateway.log();
        assert!(log.lines().next().unwrap().contains(named), "{log}");
        assert!(!log.contains("hunter2"), "{log}");
    }
}

#[test]
fn rl_url_does_not_make_an_empty_file_a_good_one() {
    let file = NamedTempFile::new().unwrap();
    let mut serve = serve();
    serve.env("RL_URL", "redis://127.0.0.1:1").arg("--check");
    let output = serve.arg(file.path()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("has no [[limit]]"));
}
