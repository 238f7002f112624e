//! What a descriptor costs, and which rules pay it.

use rl_gateway::envoy::messages::{Code, Descriptor, Request};

use super::setup::{Service, costing, descriptor, edge, request};
use crate::setup::on;
use crate::support::{Cluster, Server};

const NODES: &str = "
- {key: fixed, rate_limit: {unit: year, requests_per_unit: 100}}
- {key: plain, policy: 100/hour; 200/day}
- {key: model, policy: 3/hour; tokens=1000/hour}
- {key: dear, policy: 100/hour cost 5}
";

fn on_each_store(test: impl Fn(&Service)) {
    let (server, cluster) = (Server::start(), Cluster::start());
    for store in [String::new(), on(&server), on(&cluster.nodes[0])] {
        test(&Service::start(&store, NODES));
    }
}

fn negative(entries: &str, cost: u64) -> Descriptor {
    Descriptor {
        is_negative_hits: true,
        ..costing(entries, cost)
    }
}

#[test]
fn the_cost_is_the_descriptors_or_else_the_requests() {
    let service = Service::start("", NODES);
    let call = Request {
        hits_addend: 7,
        ..request([
            descriptor("fixed=a"),
            costing("fixed=b", 2),
            costing("fixed=c", 0),
            descriptor("plain=a"),
            descriptor("dear=a"),
        ])
    };
    let answer = service.client().call(&call).unwrap();
    assert_eq!(answer.remaining(), [93, 98, 100, 93, 93]);
    assert_eq!(service.call(&["fixed=d", "dear=d"]).remaining(), [99, 95]);
}

#[test]
fn named_rules_take_the_cost_and_the_others_count_one() {
    let service = Service::start("", NODES);
    assert_eq!(service.send([costing("model=a", 400)]).remaining(), [2]);
    assert_eq!(
        service.send([costing("model=a", 600)]).limits(),
        [Some(1000)]
    );
    assert_eq!(
        service.send([costing("model=a", 1)]).body()["rule"],
        "tokens"
    );
    assert!(service.send([costing("model=a", 0)]).allowed());
    assert_eq!(
        service.send([costing("model=a", 0)]).body()["rule"],
        "3/hour"
    );
}

#[test]
fn equal_descriptors_add_up() {
    let service = Service::start("", NODES);
    let twice = [costing("fixed=a", 10), descriptor("fixed=a")];
    assert_eq!(service.send(twice).remaining(), [89, 89]);
    assert_eq!(service.call(&["model=a", "model=a"]).remaining(), [1, 1]);
    let vast = costing("plain=a", u64::MAX);
    assert!(!service.send([vast.clone(), vast]).allowed());
    assert_eq!(service.left("plain=a"), 100);
}

#[test]
fn a_refusal_charges_only_what_a_rate_limit_was_told_has_been_used() {
    on_each_store(|service| {
        let answer = service.send([
            descriptor("fixed=a"),
            costing("fixed=b", 10),
            descriptor("fixed=b"),
            costing("plain=a", 10),
            costing("plain=b", 101),
        ]);
        assert_eq!(answer.codes()[..4], [Code::Ok; 4]);
        assert!(!answer.allowed());
        let callers = ["fixed=a", "fixed=b", "plain=a", "plain=b"];
        assert_eq!(callers.map(|it| service.left(it)), [100, 90, 100, 100]);
    });
}

#[test]
fn use_that_is_reported_afterwards_can_pass_the_limit_and_then_refuses() {
    on_each_store(|service| {
        let meter = |cost| service.send([costing("fixed=a", cost)]).allowed();
        let answers = [0, 100, 0, 50, 0].map(meter);
        assert_eq!(answers, [true, true, true, false, false]);
        // A flood of the same refusal is charged each time.
        for _ in 0..10 {
            assert!(!meter(1));
        }
        service.send([negative("fixed=a", 70)]);
        assert_eq!(service.left("fixed=a"), 10);
        // The largest cost must not overflow the count, which would switch the limit off.
        for _ in 0..2 {
            assert!(!meter(u64::MAX));
        }
        assert!(!meter(0));
        assert_eq!(service.decisions("fixed", "degraded"), 0);
    });
}

#[test]
fn negative_hits_give_back_to_a_rate_limit_but_never_below_nothing() {
    on_each_store(|service| {
        service.send([costing("fixed=a", 50), costing("plain=a", 50)]);
        let answer = service.send([negative("fixed=a", 20), negative("plain=a", 20)]);
        assert_eq!(answer.codes(), [Code::Ok; 2]);
        assert_eq!(answer.remaining()[0], 70);
        assert_eq!(service.left("plain=a"), 50);
        service.send([negative("fixed=a", u64::MAX), negative("fixed=new", 5)]);
        assert_eq!(
            service.call(&["fixed=a", "fixed=new"]).remaining(),
            [99, 99]
        );
    });
}

#[test]
fn a_rate_limit_keeps_its_count_when_its_number_or_name_is_edited() {
    let service = Service::start("", NODES);
    service.send([costing("fixed=a", 50)]);
    let edited = "- {key: fixed, rate_limit: {name: n, unit: year, requests_per_unit: 500}}";
    service.reload(&edge(edited));
    assert_eq!(service.left("fixed=a"), 450);
    assert_eq!(service.decisions("fixed", "allowed"), 2);
}

#[test]
fn a_limit_of_nothing_refuses_a_check_at_no_cost() {
    let more = "
- {key: shut, rate_limit: {unit: year, requests_per_unit: 0}}
- {key: tried, shadow_mode: true, rate_limit: {unit: year, requests_per_unit: 0}}
- {key: slot, policy: 1 concurrent lease 1h}
";
    let server = Server::start();
    let service = Service::start(&on(&server), &format!("{NODES}{more}"));
    let key = rl_gateway::envoy::identity("edge", &[("fixed", "a")]);
    let rule = "requests=100/year quota";
    (server.client()).run(&format!("RL.OVERRIDE rl:{{{key}}} '{rule}' 0 600"));
    for shut in ["shut=a", "fixed=a"] {
        let answer = service.send([
            costing(shut, 0),
            descriptor("plain=a"),
            descriptor("slot=a"),
        ]);
        assert_eq!(answer.codes(), [Code::OverLimit, Code::Ok, Code::Ok]);
        assert_eq!(service.left("plain=a"), 100);
    }
    assert!(
        service
            .send([costing("tried=a", 0), descriptor("slot=a")])
            .allowed()
    );
    (server.client()).run(&format!("RL.OVERRIDE rl:{{{key}}} '{rule}' 5 600"));
    assert_eq!(service.left("fixed=a"), 5);
}
