//! What a call is told, and the metrics of it.

use std::net::TcpStream;
use std::thread;

use rl_gateway::envoy::messages::{Code, Request, SHOULD_RATE_LIMIT, Unit};
use tonic::Code::{InvalidArgument, NotFound, OutOfRange, Unimplemented};

use super::setup::{Service, costing, descriptor, request};
use crate::setup::on;
use crate::support::{Cluster, Server, eventually};

#[test]
fn each_descriptor_has_the_status_of_its_tightest_rule() {
    let nodes = "
- {key: named, rate_limit: {name: gold, unit: WEEK, requests_per_unit: 7}}
- {key: open, rate_limit: {unlimited: true}}
- {key: odd, policy: 100/hour; 3/5m}
- {key: month, policy: 100/hour; 5/month quota}
- {key: huge, policy: 9000000000/hour}
- {key: slots, policy: 2 concurrent}";
    let service = Service::start("", nodes);
    let keys = ["named", "none", "open", "odd", "month", "huge", "slots"];
    let answer = service.send(keys.map(|key| descriptor(&format!("{key}=x"))));
    assert_eq!(answer.codes(), [Code::Ok; 7]);
    assert_eq!(answer.remaining(), [6, 0, u32::MAX, 2, 4, u32::MAX, 1]);
    let limits = answer.statuses.iter().map(|status| {
        let limit = status.current_limit.as_ref()?;
        Some((limit.requests_per_unit, limit.unit(), limit.name.as_str()))
    });
    let expected = [
        Some((7, Unit::Week, "gold")),
        None,
        None,
        Some((3, Unit::Unknown, "")),
        Some((5, Unit::Month, "")),
        Some((u32::MAX, Unit::Hour, "")),
        Some((2, Unit::Unknown, "")),
    ];
    assert_eq!(limits.collect::<Vec<_>>(), expected);
    assert_eq!(answer.header("x-ratelimit-remaining"), Some("1"));
    assert!(answer.raw_body.is_empty());
}

#[test]
fn a_refusal_gives_the_wait_for_a_retry_rounded_up() {
    let nodes = "
- {key: a, policy: 1/100s burst 30}
- {key: brief, policy: 1/100.5s}
- {key: never, rate_limit: {unit: day}}";
    let service = Service::start("", nodes);
    assert_eq!(service.call(&["brief=x"]).seconds(), Some(101));
    assert_eq!(service.send([costing("a=x", 30)]).seconds(), Some(3000));
    let refusal = service.call(&["a=x"]);
    assert_eq!(refusal.codes(), [Code::OverLimit]);
    assert_eq!(refusal.remaining(), [0]);
    let wait = refusal.seconds().unwrap();
    assert!((40..=100).contains(&wait), "{wait}");
    assert_eq!(refusal.header("retry-after"), Some(&*wait.to_string()));
    assert_eq!(refusal.header("content-type"), Some("application/json"));
    assert_eq!(refusal.body()["retry_after"], wait);

    let refusal = service.call(&["never=x"]);
    assert!(!refusal.allowed());
    assert_eq!(
        (refusal.seconds(), refusal.header("retry-after")),
        (None, None)
    );
}

#[test]
fn the_headers_follow_the_rules_file() {
    let nodes = "- {key: a, policy: api=1/minute}";
    let answer = Service::start("headers = 'ietf'", nodes).call(&["a=x"]);
    assert_eq!(answer.header("ratelimit-policy"), Some(r#""api";q=1;w=60"#));
    assert_eq!(answer.header("x-ratelimit-limit"), None);
    let answer = Service::start("headers = false", nodes).call(&["a=x"]);
    assert_eq!(answer.response_headers_to_add, []);
}

#[test]
fn a_bad_call_gets_its_cause_and_charges_nothing() {
    let service = Service::start("", "- {key: a, policy: 9/hour}");
    let (client, one) = (service.client(), || descriptor("a=x"));
    let nameless = Request {
        domain: String::new(),
        ..request([one()])
    };
    let huge = descriptor(&format!("a={}", "x".repeat(4 << 20)));
    for (call, code, cause) in [
        (nameless, InvalidArgument, "domain"),
        (request([]), InvalidArgument, "1 to 128 descriptors"),
        (request(vec![one(); 129]), InvalidArgument, "has 129"),
        (request([one(), huge]), OutOfRange, "too large"),
    ] {
        let status = client.call(&call).unwrap_err();
        assert_eq!(status.code(), code);
        assert!(status.message().contains(cause), "{status}");
    }
    let garbled = client.call_method(SHOULD_RATE_LIMIT, b"\x12\xff");
    assert!(garbled.unwrap_err().message().contains("decode"));
    let unknown = client.call_method("/json", b"").unwrap_err();
    assert_eq!(unknown.code(), Unimplemented);
    assert_eq!(service.left("a=x"), 9);
    let invalid = r#"rl_gateway_checks_total{result="invalid"}"#;
    assert_eq!(service.gateway.metric(invalid), Some(3));
}

#[test]
fn the_most_descriptors_are_charged_together_or_not_at_all() {
    let (server, cluster) = (Server::start(), Cluster::start());
    for store in [String::new(), on(&server), on(&cluster.nodes[0])] {
        let service = Service::start(&store, "- {key: a, policy: 2/hour; 9/day}");
        let all = || (0..128).map(|caller| descriptor(&format!("a={caller}")));
        assert_eq!(service.send(all()).remaining(), [1; 128]);
        assert!(service.call(&["a=100"]).allowed());
        let refusal = service.send(all());
        assert_eq!(refusal.codes()[100], Code::OverLimit);
        let refusing = refusal.codes().into_iter().filter(|it| *it != Code::Ok);
        assert_eq!(refusing.count(), 1);
        for caller in ["a=0", "a=99", "a=127"] {
            assert_eq!(service.left(caller), 1);
        }
    }
}

#[test]
fn the_health_service_knows_two_names() {
    let service = Service::start("", "- key: a");
    let client = service.client();
    let check = |message: &[u8]| client.call_method("/grpc.health.v1.Health/Check", message);
    let serving = [0x08, 1];
    assert_eq!(check(b"").unwrap(), serving);
    assert_eq!(check(b"\x0a\x09ratelimit").unwrap(), serving);
    assert_eq!(check(b"\x0a\x05other").unwrap_err().code(), NotFound);
}

#[test]
fn the_metrics_name_nodes_and_nothing_from_a_request() {
    let nodes = r#"
- key: route
  value: 'a"*'
  value_to_metric: true
  descriptors:
  - {key: user, detailed_metric: true, rate_limit: {unit: year, requests_per_unit: 10}}
- {key: open, rate_limit: {unlimited: true}}"#;
    let service = Service::start("", nodes);
    for _ in 0..11 {
        service.call(&[
            r#"route=a"planted,user=planted"#,
            "open=planted",
            "planted=x",
        ]);
    }
    let mut stranger = request([descriptor("open=x")]);
    stranger.domain = "planted".into();
    service.client().call(&stranger).unwrap();

    let node = r#"route=a\"*,user"#;
    assert_eq!(service.decisions(node, "allowed"), 10);
    assert_eq!(service.decisions(node, "denied"), 1);
    assert_eq!(service.decisions("open", "allowed"), 11);
    for (series, count) in [
        (
            &*format!(r#"near_limit_total{{domain="edge",node="{node}"}}"#),
            2,
        ),
        (r#"unmatched_total{domain="edge"}"#, 11),
        (r#"unmatched_total{domain=""}"#, 1),
    ] {
        let series = format!("rl_envoy_{series}");
        assert_eq!(service.gateway.metric(&series), Some(count), "{series}");
    }
    let denied = r#"rl_gateway_checks_total{result="denied"}"#;
    assert_eq!(service.gateway.metric(denied), Some(1));
    assert!(!service.gateway.metrics().contains("planted"));
}

#[test]
fn a_node_can_have_its_own_outage_policy() {
    let nodes = "
- {key: a, policy: 1/hour}
- {key: local, policy: 1/hour, on_error: local}
- {key: paid, policy: 9/hour, on_error: deny}";
    let server = Server::start();
    let service = Service::start(&format!("{}on_error = 'allow'", on(&server)), nodes);
    drop(server);
    for local in [Code::Ok, Code::OverLimit] {
        assert_eq!(service.call(&["a=x", "local=x"]).codes(), [Code::Ok, local]);
    }
    let refusal = service.call(&["paid=x"]);
    assert_eq!(refusal.codes(), [Code::OverLimit]);
    assert_eq!(refusal.seconds(), Some(1));
    assert_eq!(refusal.body()["detail"], "Rate limiting is unavailable");
    assert_eq!(service.decisions("a", "degraded"), 2);
}

#[test]
fn a_call_in_flight_is_answered_before_the_gateway_stops() {
    let server = Server::start();
    let mut service = Service::start(&on(&server), "- {key: a, policy: 9/hour}");
    let (client, mut redis) = (service.client(), server.client());
    redis.run("CLIENT PAUSE 600000 WRITE");
    thread::scope(|scope| {
        let call = scope.spawn(|| client.call(&request([descriptor("a=x")])));
        eventually("the hit waits in Redis", || {
            redis.info("clients", "blocked_clients") != "0"
        });
        service.gateway.process.signal("TERM");
        eventually("the port is closed", || {
            TcpStream::connect(("127.0.0.1", service.port)).is_err()
        });
        redis.run("CLIENT UNPAUSE");
        assert_eq!(call.join().unwrap().unwrap().remaining(), [8]);
    });
    assert!(service.gateway.process.0.wait().unwrap().success());
}
