//! Which node of a file a descriptor reaches, and whose count it draws on.

use bytes::Bytes;
use rl_gateway::envoy::messages::{Code, Descriptor, OwnLimit, Request, Unit};

use super::setup::{Service, descriptor, edge, request};

/// Each node has a limit of its own, which shows that it was reached.
const TREE: &str = "
- {key: path, rate_limit: {unit: year, requests_per_unit: 10}}
- {key: path, value: /api/*/items/*, rate_limit: {unit: year, requests_per_unit: 11}}
- {key: path, value: /api/*, rate_limit: {unit: year, requests_per_unit: 12}}
- {key: path, value: /api/v1/items/1, rate_limit: {unit: year, requests_per_unit: 13}}
- {key: path, value: /api/v2/*, rate_limit: {unit: year, requests_per_unit: 14}}
- {key: path, value: 'a?*aa*a', rate_limit: {unit: year, requests_per_unit: 15}}
- {key: path, value: /free}
- key: plan
  value: pro
  rate_limit: {unit: year, requests_per_unit: 20}
  descriptors:
  - {key: user, value: 42, rate_limit: {unit: year, requests_per_unit: 21}}
- key: plan
  descriptors:
  - {key: user, rate_limit: {unit: year, requests_per_unit: 22}}
- {key: a_b, value: c, rate_limit: {unit: year, requests_per_unit: 30}}
- {key: any, value: '*', rate_limit: {unit: year, requests_per_unit: 31}}
- {key: any, rate_limit: {unit: year, requests_per_unit: 32}}
";

#[test]
fn a_descriptor_reaches_the_exact_value_then_the_first_pattern_then_the_bare_key() {
    let service = Service::start("", TREE);
    for (entries, limit) in [
        ("path=/", Some(10)),
        ("path=", Some(10)),
        ("path=/API/x", Some(10)),
        ("path=/api/v1/items/1", Some(13)),
        ("path=/api/v1/items/2", Some(11)),
        ("path=/api//items/", Some(11)),
        ("path=/api/v2/users", Some(12)),
        ("path=/api/", Some(12)),
        ("path=a?aaa", Some(15)),
        ("path=a?aa", Some(10)),
        ("path=axaaa", Some(10)),
        ("path=/free", None),
        ("PATH=/", None),
        ("path=/,user=42", None),
        ("plan=pro", Some(20)),
        ("plan=pro,user=42", Some(21)),
        // The walk never goes back to the bare `plan`.
        ("plan=pro,user=43", None),
        ("plan=free,user=43", Some(22)),
        ("plan=free", None),
        ("user=42,plan=pro", None),
        ("a=b_c", None),
        ("any=", Some(31)),
    ] {
        let answer = service.call(&[entries]);
        assert_eq!(answer.limits(), [limit], "{entries}");
        assert!(answer.allowed());
    }
}

#[test]
fn each_value_and_each_domain_counts_apart() {
    let nodes = "- {key: a, policy: 9/hour, descriptors: [{key: b, policy: 9/hour}]}";
    let other = edge(nodes).replace("edge", "Edge");
    let service = Service::with_files("", "", &[("a.yaml", &edge(nodes)), ("b.yml", &other)]);
    let long = format!("a={}", "x".repeat(60_000));
    for entries in [
        "a=x",
        "a=X",
        "a=x:y",
        "a=x,b=y",
        "a=x:y,b=z",
        "a=x,b=y:z",
        "a=x%3Ay,b=z",
        "a=}{ \r\n",
        &long,
    ] {
        assert_eq!(service.call(&[entries]).remaining(), [8], "{entries}");
        assert_eq!(service.call(&[entries]).remaining(), [7], "{entries}");
    }
    let call = |domain: &str| {
        let (domain, rest) = (domain.into(), request([descriptor("a=x")]));
        service.client().call(&Request { domain, ..rest }).unwrap()
    };
    assert_eq!(call("Edge").remaining(), [8]);
    assert_eq!(call("unknown").limits(), [None]);
}

#[test]
fn a_value_that_is_no_utf_8_is_limited_too() {
    let service = Service::start("", "- {key: a, policy: 1/hour}");
    let mut sent = descriptor("a=");
    sent.entries[0].value = Bytes::from_static(b"key\xff");
    assert!(service.send([sent.clone()]).allowed());
    assert!(!service.send([sent]).allowed());
}

#[test]
fn share_threshold_joins_the_values_of_its_own_level() {
    let nodes = "
- key: file
  value: docs/*
  share_threshold: true
  policy: 9/hour
  descriptors: [{key: user, policy: 9/hour}]
- {key: file, value: logs/*, policy: 9/hour}";
    let service = Service::start("", nodes);
    for (entries, remaining) in [
        ("file=docs/a", 8),
        ("file=docs/b", 7),
        ("file=docs/a,user=ada", 8),
        ("file=docs/b,user=ada", 7),
        ("file=docs/b,user=bob", 8),
        ("file=logs/a", 8),
        ("file=logs/b", 8),
    ] {
        assert_eq!(
            service.call(&[entries]).remaining(),
            [remaining],
            "{entries}"
        );
    }
}

#[test]
fn a_replaced_limit_is_neither_judged_nor_charged() {
    let nodes = "
- {key: user, rate_limit: {name: usual, unit: year, requests_per_unit: 1}}
- {key: export, rate_limit: {name: export, unit: year, requests_per_unit: 5, replaces: [{name: usual}]}}
- {key: staff, rate_limit: {unlimited: true, replaces: [{name: export}]}}";
    let service = Service::start("", nodes);
    for remaining in [4, 3] {
        let answer = service.call(&["user=ada", "export=ada"]);
        assert_eq!(answer.limits(), [None, Some(5)]);
        assert_eq!(answer.remaining(), [0, remaining]);
    }
    // A limit that is itself replaced still replaces.
    let answer = service.call(&["export=ada", "staff=ada", "user=ada"]);
    assert_eq!(answer.limits(), [None; 3]);
    assert_eq!(answer.remaining(), [0, u32::MAX, 0]);
    assert!(service.call(&["user=ada"]).allowed());
    assert!(!service.call(&["user=ada"]).allowed());
}

#[test]
fn a_descriptors_own_limit_skips_the_tree_of_a_known_domain() {
    let nodes = "- {key: a, shadow_mode: true, rate_limit: {unit: year, requests_per_unit: 9}}";
    let service = Service::start("", nodes);
    let limited = |entries, unit| Descriptor {
        limit: Some(OwnLimit {
            requests_per_unit: 1,
            unit,
        }),
        ..descriptor(entries)
    };
    let year = Unit::Year as i32;
    let both = [limited("a=x", year), limited("unlisted=x", year)];
    assert_eq!(service.send(both.clone()).limits(), [Some(1); 2]);
    assert_eq!(service.send(both.clone()).codes(), [Code::OverLimit; 2]);
    assert_eq!(service.decisions("(own limit)", "denied"), 2);

    let mut elsewhere = request(both);
    elsewhere.domain = "unknown".into();
    assert!(service.client().call(&elsewhere).unwrap().allowed());
    let error = service.client().call(&request([limited("a=x", 0)]));
    assert!(error.unwrap_err().message().contains("unit"));
}

#[test]
fn a_shadow_reports_and_never_refuses() {
    let nodes = "
- {key: a, shadow_mode: true, rate_limit: {unit: year, requests_per_unit: 1}}
- {key: b, shadow_mode: true, policy: 1/hour; 1 concurrent}
- {key: c, policy: 9/hour; 1/hour shadow}";
    let service = Service::start("", nodes);
    assert_eq!(service.call(&["a=x", "b=x", "c=x"]).remaining(), [0, 0, 8]);
    let answer = service.call(&["a=x", "b=x", "c=x"]);
    assert_eq!(answer.codes(), [Code::Ok; 3]);
    assert_eq!(answer.limits(), [Some(1), Some(1), Some(9)]);
    assert_eq!(answer.header("x-ratelimit-limit"), Some("9"));
    for node in ["a", "b", "c"] {
        assert_eq!(service.decisions(node, "allowed"), 1);
        assert_eq!(service.decisions(node, "shadow_denied"), 1);
    }

    let file = edge("- {key: a, rate_limit: {unit: year}}");
    let service = Service::with_files("", "shadow_mode = true", &[("edge.yaml", &file)]);
    assert!(service.call(&["a=x"]).allowed());
    assert_eq!(service.decisions("a", "shadow_denied"), 1);
}
