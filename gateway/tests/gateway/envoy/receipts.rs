//! Settling a call's cost and freeing its slots.

use std::time::{Duration, Instant};

use prost::Message;
use rl_gateway::envoy::messages::{Descriptor, SHOULD_RATE_LIMIT};

use super::setup::{Answer, Service, costing, descriptor, edge, request};
use crate::setup::on;
use crate::support::{Cluster, Server, eventually};

const NODES: &str = "
- {key: fixed, rate_limit: {unit: year, requests_per_unit: 100}}
- {key: plain, policy: 100/hour}
- {key: named, policy: tokens=100/hour}
- {key: model, policy: 200/hour; tokens=100/hour}
- {key: slot, policy: 1 concurrent lease 1h}
";

fn settling(answer: &Answer, cost: u64) -> Descriptor {
    costing(&format!("rl_settle={}", answer.receipt().unwrap()), cost)
}

fn releasing(answer: &Answer) -> Descriptor {
    descriptor(&format!("rl_release={}", answer.receipt().unwrap()))
}

#[test]
fn another_gateway_takes_a_receipt_whatever_its_own_file_says() {
    let (server, cluster) = (Server::start(), Cluster::start());
    for (one, other) in [(&server, &server), (&cluster.nodes[0], &cluster.nodes[1])] {
        let first = Service::start(&on(one), NODES);
        let second = Service::start(&on(other), "- key: z");
        let estimates = [costing("model=a", 40), costing("named=b", 40)];
        let answer = first.send(estimates.into_iter().chain([descriptor("slot=a")]));
        assert!(second.send([settling(&answer, 15)]).allowed());
        assert_eq!([first.left("model=a"), first.left("named=b")], [85, 85]);
        let refusal = first.call(&["slot=a"]);
        assert_eq!((refusal.allowed(), refusal.receipt()), (false, None));
        second.send([releasing(&answer)]);
        assert!(first.call(&["slot=a"]).allowed());
        // A repeated release frees nobody else's slot.
        second.send([releasing(&answer)]);
        assert!(!first.call(&["slot=a"]).allowed());

        let answer = first.send([costing("model=c", 40)]);
        second.send([settling(&answer, u64::MAX), releasing(&answer)]);
        assert!(!first.send([costing("model=c", 0)]).allowed());
    }
}

#[test]
fn a_settlement_leaves_the_rules_that_count_requests_alone() {
    let service = Service::start("", NODES);
    let left_after = |caller: &str, keys: &[&str], estimated: &str| {
        let answer = service.send(keys.iter().map(|key| Descriptor {
            hits_addend: (*key == estimated).then_some(5),
            ..descriptor(&format!("{key}={caller}"))
        }));
        service.send([settling(&answer, 30)]);
        let left = keys
            .iter()
            .map(|key| service.left(&format!("{key}={caller}")));
        left.collect::<Vec<_>>()
    };
    let all = ["fixed", "plain", "named", "model"];
    assert_eq!(left_after("a", &all, "model"), [99, 99, 99, 70]);
    assert_eq!(left_after("b", &all, "fixed"), [70, 99, 99, 99]);
    assert_eq!(left_after("c", &all, ""), [99, 99, 70, 70]);
    assert_eq!(left_after("d", &all[..2], ""), [99, 70]);
    assert_eq!(service.call(&["fixed=e"]).receipt(), None);
}

#[test]
fn a_receipt_outlasts_a_reload() {
    let service = Service::start("", NODES);
    let answer = service.send([costing("named=a", 40)]);
    service.reload(&edge("- {key: named, policy: 9999/day; tokens=500/hour}"));
    service.send([settling(&answer, 10)]);
    assert_eq!(service.left("named=a"), 490);
}

#[test]
fn a_damaged_receipt_changes_nothing_and_a_settlement_needs_a_cost() {
    let server = Server::start();
    let service = Service::start(&on(&server), NODES);
    let answer = service.send([costing("named=a", 40), descriptor("slot=a")]);
    let (receipt, client) = (answer.receipt().unwrap(), service.client());
    let mut damaged = vec!["-".to_owned(), format!("{receipt}A"), "é".repeat(9)];
    for at in 0..receipt.len() {
        let other = if &receipt[at..=at] == "A" { "B" } else { "A" };
        damaged.push([&receipt[..at], other, &receipt[at + 1..]].concat());
        damaged.push(receipt[..at].into());
    }
    for text in &damaged {
        let settle = costing(&format!("rl_settle={text}"), 0);
        let call = request([settle, descriptor(&format!("rl_release={text}"))]);
        assert!(client.call(&call).unwrap().allowed());
    }
    service.call(&[&format!("rl_settle={receipt}")]);
    assert_eq!(service.left("named=a"), 60);
    assert!(!service.call(&["slot=a"]).allowed());
    assert_eq!(service.receipts("invalid"), 2 * damaged.len() as u64 + 1);
}

#[test]
fn a_receipt_from_another_gateways_memory_changes_nothing() {
    let (first, second) = (Service::start("", NODES), Service::start("", NODES));
    let call = || [costing("named=a", 40), descriptor("slot=a")];
    let answer = first.send(call());
    second.send(call());
    second.send([settling(&answer, 0), releasing(&answer)]);
    assert_eq!(second.left("named=a"), 60);
    assert!(!second.call(&["slot=a"]).allowed());
}

#[test]
fn a_call_that_is_cancelled_frees_its_slot_and_stays_charged() {
    let server = Server::start();
    let service = Service::start(&on(&server), NODES);
    assert_eq!(service.left("named=a"), 100);
    let client = service.client();
    let call = request([costing("named=a", 40), descriptor("slot=a")]);
    let mut redis = server.client();
    redis.run("CLIENT PAUSE 600000 WRITE");
    let pending = client.begin(SHOULD_RATE_LIMIT, &call.encode_to_vec());
    eventually("the hit waits in Redis", || {
        redis.info("clients", "blocked_clients") != "0"
    });
    drop(pending);
    // The gateway reads a connection in order, so it has then seen the cancellation.
    for _ in 0..3 {
        client.call(&request([descriptor("unmatched=x")])).unwrap();
    }
    redis.run("CLIENT UNPAUSE");
    eventually("the slot is freed", || service.receipts("abandoned") == 1);
    assert!(service.call(&["slot=a"]).allowed());
    assert_eq!(service.left("named=a"), 60);
}

#[test]
fn a_settlement_that_is_meant_for_no_limit_charges_no_other() {
    let more = "
- {key: vip, rate_limit: {unlimited: true}}
- {key: remote_address, policy: 100/hour}
";
    let service = Service::start("", &format!("{NODES}{more}"));
    for (other, estimate) in [
        ("plain=a", Some("vip=a")),
        ("named=a", Some("unmatched=a")),
        // Envoy drops the descriptor of a header that the request lacks.
        ("remote_address=192.0.2.1", None),
    ] {
        let estimate = estimate.map(|it| costing(it, 40));
        let others = [descriptor(other), descriptor(&format!("slot={other}"))];
        let answer = service.send(others.into_iter().chain(estimate));
        service.send([settling(&answer, 30)]);
        assert_eq!(service.left(other), 99, "{other}");
    }
}

#[test]
fn an_outage_holds_no_slot_that_another_gateway_could_not_free() {
    let mut cluster = Cluster::start();
    let [first, second] = [(); 2].map(|()| Service::start(&on(&cluster.nodes[0]), NODES));
    let callers: Vec<_> = (0..20).map(|it| format!("slot={it}")).collect();
    let all = || callers.iter().map(|it| descriptor(it));
    second.send([releasing(&first.send(all()))]);

    cluster.nodes[1].kill();
    for _ in 0..3 {
        let answer = first.send(all());
        assert!(answer.allowed());
        // The slots on the other nodes are held as ever.
        assert!(!first.send(all()).allowed());
        second.send([releasing(&answer)]);
    }
    assert!(first.decisions("slot", "degraded") > 0);
}

#[test]
fn an_answer_with_a_slot_leaves_envoy_a_moment_to_cancel_its_call() {
    let service = Service::start("", NODES);
    let client = service.client();
    for caller in 0..50 {
        let (call, start) = (
            request([descriptor(&format!("slot={caller}"))]),
            Instant::now(),
        );
        assert!(client.call(&call).unwrap().allowed());
        assert!(start.elapsed() >= Duration::from_millis(2));
    }
}
