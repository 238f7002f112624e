//! A `remote_address` is an address as everywhere else.

use rl_gateway::envoy::messages::Code;

use super::setup::{Service, costing, descriptor};
use crate::setup::on;
use crate::support::{Server, eventually, rl, url};

const NODES: &str = "
- {key: remote_address, policy: 9/hour}
- {key: remote_address, value: '2001:DB8::0:7', policy: 5/hour}
- {key: remote_address, value: 192.0.2.1, rate_limit: {unit: year, requests_per_unit: 0}}
- {key: user, rate_limit: {unit: year, requests_per_unit: 9}}
- {key: route, descriptors: [{key: remote_address, policy: 9/hour}]}
";

#[test]
fn an_ipv6_network_has_one_count_however_it_is_spelt() {
    let service = Service::start("ipv6_prefix = 48", NODES);
    for (entries, remaining) in [
        ("remote_address=2001:db8::1", 8),
        ("remote_address=2001:db8:0:ff00::2", 7),
        ("remote_address=2001:db8:1::1", 8),
        ("remote_address=2001:db8::7", 4),
        ("remote_address=203.0.113.7", 8),
        ("remote_address=::ffff:203.0.113.7", 7),
        ("remote_address=::ffff:192.0.2.1", 0),
        ("route=a,remote_address=2001:db8::1", 8),
        ("route=a,remote_address=2001:db8::2", 7),
        ("remote_address=no address", 8),
    ] {
        assert_eq!(
            service.call(&[entries]).remaining(),
            [remaining],
            "{entries}"
        );
    }
}

#[test]
fn a_denied_address_charges_nothing_and_an_allowed_one_has_no_limit() {
    let lists = "deny = ['198.51.100.0/24']\nallow = ['192.0.2.0/24']";
    let service = Service::start(lists, NODES);
    let from = |address: &str| {
        let unmatched = descriptor(&format!("other=x,remote_address={address}"));
        service.send([costing("user=ada", 50), unmatched])
    };
    let refusal = from("198.51.100.9");
    assert_eq!(refusal.codes(), [Code::Ok, Code::OverLimit]);
    assert!(!refusal.allowed());
    assert_eq!(refusal.header("retry-after"), None);
    let answer = from("192.0.2.1");
    assert!(answer.allowed());
    assert_eq!(answer.response_headers_to_add, []);
    assert!(service.call(&["remote_address=192.0.2.1"]).allowed());
    assert_eq!(service.left("user=ada"), 9);
}

#[test]
fn the_ban_list_applies_and_allow_lifts_no_ban_of_a_user() {
    let server = Server::start();
    let service = Service::start(&format!("{}allow = ['192.0.2.0/24']", on(&server)), NODES);
    let ban = |caller: &str| {
        let mut command = rl();
        command.env("RL_URL", url(&server));
        let output = command
            .args(format!("ban {caller} --for 1h").split(' '))
            .output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    };
    ban("--ip 203.0.113.0/24");
    let banned = || descriptor("other=x,remote_address=203.0.113.7");
    eventually("the ban is known", || !service.send([banned()]).allowed());
    let refusal = service.send([banned(), costing("user=ada", 5)]);
    assert!(
        refusal
            .seconds()
            .is_some_and(|it| (3000..=3600).contains(&it))
    );
    assert!(refusal.header("retry-after").is_some());
    assert_eq!(service.left("user=ada"), 9);

    ban("--descriptor edge,user=eve");
    ban("--descriptor edge,remote_address=192.0.2.5");
    let call = |user| service.call(&["remote_address=192.0.2.5", user]);
    assert_eq!(call("user=eve").codes(), [Code::Ok, Code::OverLimit]);
    assert!(call("user=ada").allowed());
}

#[test]
fn a_ban_holds_at_a_limit_that_is_unlimited_or_replaced() {
    let nodes = "
- {key: staff, rate_limit: {unlimited: true}}
- {key: trial, shadow_mode: true, rate_limit: {name: usual, unit: year, requests_per_unit: 9}}
- {key: user, rate_limit: {name: usual, unit: year, requests_per_unit: 9}}
- {key: route, rate_limit: {unit: year, requests_per_unit: 9, replaces: [{name: usual}]}}";
    let server = Server::start();
    let service = Service::start(&on(&server), nodes);
    for key in ["staff", "trial", "user"] {
        let ban = format!("RL.BAN rl:{{envoy:edge/{key}:eve}} 600");
        server.client().run(&ban);
    }
    for banned in ["staff=eve", "user=eve"] {
        let refusal = service.call(&["route=a", banned]);
        assert_eq!(refusal.codes(), [Code::Ok, Code::OverLimit], "{banned}");
        assert!(!refusal.allowed() && refusal.header("retry-after").is_some());
    }
    let others = service.call(&["route=a", "staff=ada", "user=ada", "trial=eve"]);
    assert!(others.allowed());
    assert_eq!(others.remaining(), [8, u32::MAX, 0, 0]);
}
