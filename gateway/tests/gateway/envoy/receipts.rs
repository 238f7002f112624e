//! Settling a call's cost and freeing its slots.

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
