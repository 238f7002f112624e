//! `/metrics`, and the alerts on it.

use std::fs::{self, File};
use std::process::Command;

use tempfile::NamedTempFile;

use crate::setup::{Frozen, Gateway, Request, limit, on};
use crate::support::{Authority, Cluster, Server, eventually, in_repository, url};

fn of_node(gateway: &Gateway, server: &Server, name: &str) -> Option<u64> {
    gateway.metric(&format!(
        "rl_node_{name}{{node=\"127.0.0.1:{}\"}}",
        server.port
    ))
}

fn decisions(gateway: &Gateway, labels: &str) -> [u64; 3] {
    ["allowed", "denied", "degraded"].map(|outcome| {
        let series = format!("rl_gateway_decisions_total{{outcome=\"{outcome}\",{labels}}}");
        gateway.metric(&series).expect(&series)
    })
}

#[test]
fn decisions_are_counted_by_rule_and_go_on_over_a_reload() {
    let rules = format!(
        "exempt = '/health'{}{}path = '/a'",
        limit(r#"a"\=1/hour shadow"#),
        limit("2/hour")
    );
    let gateway = Gateway::start(&rules);
    for line in ["GET /a", "GET /a", "GET /a", "GET /health", "GET "] {
        gateway.check(line);
    }
    gateway.reload(&rules);
    assert_eq!(
        decisions(&gateway, r#"rule="2/hour",scope="/a",shadow="false""#),
        [2, 1, 0]
    );
    assert_eq!(
        decisions(&gateway, r#"rule="a\"\\",scope="",shadow="true""#),
        [1, 2, 0]
    );
    for (result, count) in [
        ("allowed", 2),
        ("denied", 1),
        ("unlimited", 1),
        ("invalid", 1),
        ("unavailable", 0),
    ] {
        let series = format!("rl_gateway_checks_total{{result=\"{result}\"}}");
        assert_eq!(gateway.metric(&series), Some(count), "{result}");
    }
    for part in ["count", "bucket{le=\"+Inf\"}"] {
        let series = format!("rl_gateway_check_duration_seconds_{part}");
        assert_eq!(gateway.metric(&series), Some(5));
    }
    assert_eq!(gateway.metric("rl_redis_up"), None);
}

#[test]
fn no_request_adds_a_series() {
    let rules = limit("9/hour") + "path = '/*'\nhost = '*.example'\nby = 'header:X-Key'";
    let gateway = Gateway::start(&rules);
    let series = || -> Vec<String> {
        let page = gateway.metrics();
        page.lines()
            .map(|line| line.rsplit_once(' ').unwrap().0.into())
            .collect()
    };
    let before = series();
    for n in 0..20 {
        let request = Request::check(&format!("M{n} /{n}"))
            .header(&format!("X-Forwarded-Host: {n}.example\r\nX-Key: {n}"))
            .header(&format!("X-Forwarded-For: 203.0.113.{n}"));
        assert_eq!(request.send(gateway.port).remaining(), Some(8));
    }
    assert_eq!(series(), before);
}

#[test]
fn without_limits_it_exports_all_of_info_rl_and_shows_a_replica_without_the_module() {
    let server = Server::start();
    let replica = server.replica();
    let gateway = Gateway::start(&on(&server));
    let mut client = server.client();
    for _ in 0..3 {
        client.run("RL.HIT k 1/hour");
    }
    assert_eq!(gateway.check("GET /").status, 200);

    let info: String = client.call("INFO rl");
    for (field, value) in info
        .lines()
        .filter_map(|line| line.strip_prefix("rl_")?.split_once(':'))
    {
        let exported = of_node(&gateway, &server, &format!("{field}_total"));
        assert_eq!(exported, Some(value.parse().unwrap()), "{field}");
    }
    let names = [
        "up",
        "primary",
        "module_loaded",
        "denied_total",
        "evicted_keys_total",
    ];
    let figures = |node| names.map(|name| of_node(&gateway, node, name));
    assert_eq!(figures(&server), [1, 1, 1, 2, 0].map(Some));
    assert_eq!(
        figures(&replica),
        [Some(1), Some(0), Some(0), None, Some(0)]
    );
    assert_eq!(gateway.metric("rl_redis_up"), Some(1));
}

#[test]
fn a_replica_whose_certificate_has_only_a_name_is_read() {
    let authority = Authority::for_name_only();
    let primary = Server::with(&authority.config());
    let following = format!(
        "{}\nreplicaof 127.0.0.1 {}",
        authority.config(),
        primary.tls_port
    );
    let replica = Server::with(&following);
    primary.wait_for_link(&replica);
    let gateway = Gateway::start(&format!("url = '{}'", authority.url([&primary])));
    let series = format!("rl_node_up{{node=\"127.0.0.1:{}\"}}", replica.tls_port);
    eventually("the replica is read", || gateway.metric(&series) == Some(1));
}

#[test]
fn the_manuals_acl_is_enough_and_a_lack_of_info_shows() {
    let server = Server::with("user app on >secret ~rl:* +rl.hit +rl.mhit +ping");
    let store = on(&server).replace("//", "//app:secret@");
    let gateway = Gateway::start(&(store + &limit("9/hour")));
    assert_eq!(gateway.check("GET /").status, 200);
    assert_eq!(of_node(&gateway, &server, "up"), Some(0));
    assert!(gateway.log().contains("cannot list the nodes"));

    assert_eq!(gateway.check("GET /").status, 200);
    server.client().run("ACL SETUSER app +info");
    assert_eq!(of_node(&gateway, &server, "allowed_total"), Some(2));
    assert!(!(gateway.metrics() + &gateway.log()).contains("secret"));
}

#[test]
fn every_node_of_a_cluster_is_limited_on_and_exported() {
    let cluster = Cluster::start();
    let gateway = Gateway::start(&(on(&cluster.nodes[0]) + &limit("9/hour")));
    for n in 0..30 {
        let request = Request::check("GET /").header(&format!("X-Forwarded-For: 203.0.113.{n}"));
        assert_eq!(request.send(gateway.port).remaining(), Some(8));
    }
    let allowed = cluster
        .nodes
        .iter()
        .map(|node| of_node(&gateway, node, "allowed_total"));
    assert_eq!(allowed.sum::<Option<u64>>(), Some(30));
}

#[test]
fn a_primary_without_the_module_shows_as_that() {
    let server = Server::without_module("");
    let gateway = Gateway::start(&(on(&server) + &limit("9/hour")));
    assert_eq!(gateway.check("GET /").remaining(), Some(8));
    assert_eq!(
        decisions(&gateway, r#"rule="9/hour",scope="",shadow="false""#),
        [0, 0, 1]
    );
    assert_eq!(of_node(&gateway, &server, "module_loaded"), Some(0));
    assert_eq!(gateway.metric("rl_redis_up"), Some(0));
}

#[test]
fn an_idle_gateway_notices_that_redis_goes_and_returns() {
    let server = Server::start();
    let gateway = Gateway::start(&format!("url = '{}'", url(&server)));
    let wait_for = |up: u64| {
        eventually("the metrics show it", || {
            let page = gateway.metrics();
            let node = format!("\nrl_node_up{{node=\"127.0.0.1:{}\"}} {up}\n", server.port);
            page.contains(&format!("\nrl_redis_up {up}\n")) && page.contains(&node)
        });
    };
    let frozen = Frozen::new(&server);
    wait_for(0);
    drop(frozen);
    wait_for(1);
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_and_passes_the_alerts() {
    let server = Server::start();
    let gateway = Gateway::start(&(on(&server) + &limit(r#"a"\=9/hour; a"\=99/day"#)));
    let (page, file) = (gateway.metrics(), NamedTempFile::new().unwrap());
    fs::write(&file, &page).unwrap();
    let alert_tests = in_repository("gateway/tests/gateway/alerts.yml");
    for words in [
        &["check", "metrics"][..],
        &["test", "rules", alert_tests.to_str().unwrap()],
    ] {
        let output = Command::new("promtool")
            .args(words)
            .stdin(File::open(&file).unwrap())
            .output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    }
}

#[test]
fn the_alerts_and_the_manual_name_the_metrics_that_exist() {
    let server = Server::start();
    let page = Gateway::start(&(on(&server) + &limit("1/hour"))).metrics();
    let names = page
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let names: Vec<_> = names.collect();
    let read = |path| fs::read_to_string(in_repository(path)).unwrap();

    let alerts = read("gateway/alerts.yml");
    let words = alerts.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for word in words.filter(|word| word.starts_with("rl_")) {
        assert!(names.contains(&word), "{word}");
    }
    let manual = read("docs/gateway.md");
    for name in names {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}
