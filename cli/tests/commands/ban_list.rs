//! `rl ban` and `rl unban` of addresses and networks.

use std::thread;

use rl_client_core::ban_list::{BanList, MAX_ENTRIES};
use serde_json::json;

use crate::operator::{Operator, column};
use crate::services::Services;
use crate::support::{Clients, Cluster, Server};

/// The minutes for which a guard that reads the list now would refuse each address.
fn minutes<const N: usize>(servers: &[Server], addresses: [&str; N]) -> [u64; N] {
    let bytes: Vec<u8> = Clients::of(servers).call(&["GETRANGE", "rl:{bans}", "0", "-1"]);
    let (list, now) = (
        BanList::read(&bytes).unwrap(),
        servers[0].client().now() as u64,
    );
    let end = |address: &str| list.end_of(address.parse().unwrap(), now);
    addresses.map(|address| end(address).map_or(0, |end| (end - now).div_ceil(600_000) * 10))
}

fn networks_and_addresses(servers: &[Server]) {
    let operator = Operator::with_least_acl("operator", servers);
    let run = |line: &str| operator.run(line).quiet();
    let addresses = [
        "203.0.7.7",
        "203.0.113.9",
        "203.1.0.0",
        "2001:db8:5:ff00::1",
        "2001:db8:6::1",
    ];
    run("ban --ip 203.0.0.0/16 --for 1h").says("Exempt paths and `allow` networks stay open");
    run("ban --key rl:{ip:203.0.113.9} --for 3h");
    run("ban --ip 2001:db8:5::/48 --for 5h");
    run("ban --ip 2001:db8:5::/48 --for 2h").says("for 2h, in place of ");
    assert_eq!(minutes(servers, addresses), [60, 180, 0, 120, 0]);
    run("usage --ip 203.0.7.7").says("203.0.0.0/16 is on the ban list for ");
    run("usage --ip 203.0.113.9").says("rl:{ip:203.0.113.9} is banned for ");
    let bans = &operator.json("bans")["bans"];
    let keys =
        ["2001:db8:5::/48", "203.0.0.0/16", "203.0.113.9"].map(|ip| format!("rl:{{ip:{ip}}}"));
    assert_eq!(
        [column(bans, "key"), column(bans, "is_listed")],
        [json!(keys), json!([true, true, true])]
    );

    let ran = operator
        .run("unban --ip 203.0.113.9")
        .says("Lifted the ban");
    ran.warns("rl unban --ip 203.0.0.0/16");
    assert_eq!(minutes(servers, addresses), [60, 60, 0, 120, 0]);
    run("unban --key rl:{ip:203.0.0.0/16}").says("Lifted the ban");
    run("reset --ip 2001:db8:5::/48").says("Lifted the ban");
    run("unban --ip 203.0.0.0/16").says("had no ban");
    run("bans").says("Nobody is banned");
    assert_eq!(Clients::of(servers).keys("*"), ["rl:{log}"]);
}

#[test]
fn on_one_server() {
    networks_and_addresses(&[Server::standalone()]);
}

#[test]
fn on_a_cluster() {
    networks_and_addresses(&Cluster::start().nodes);
}

#[test]
fn a_banned_network_is_refused_by_services_that_count_by_api_key() {
    let server = Server::standalone();
    let (operator, services) = (
        Operator::of(&server),
        Services::start(&server, "1000000/day"),
    );
    assert_eq!(services.request("acme-secret"), [200, 200]);
    operator.run("ban --ip 127.0.0.0/8 --for 1h").quiet();
    services.request_until("acme-secret", 429);
    assert_eq!(services.request("another"), [429, 429]);
    operator.run("unban --ip 127.0.0.0/8").quiet();
    services.request_until("acme-secret", 200);
}

#[test]
fn operators_who_ban_at_once_lose_no_ban() {
    let server = Server::standalone();
    let operator = &Operator::of(&server);
    // Writes wait, and reads don't. So all read the list before any has written it.
    server.client().run("CLIENT PAUSE 1000 WRITE");
    thread::scope(|scope| {
        for number in 0..8 {
            scope.spawn(move || {
                operator
                    .run(&format!("ban --ip 10.{number}.0.0/16 --for 1h"))
                    .quiet()
            });
        }
    });
    assert_eq!(operator.json("bans")["bans"].as_array().unwrap().len(), 8);
}

#[test]
fn a_full_or_damaged_list_is_an_error_that_changes_nothing() {
    let server = Server::standalone();
    let (operator, mut client) = (Operator::of(&server), server.client());
    let (mut list, now) = (BanList::default(), client.now() as u64);
    for number in 0..MAX_ENTRIES {
        let network = format!("10.{}.{}.0/24", number / 256, number % 256);
        list.ban(network.parse().unwrap(), now + 3_600_000, now)
            .unwrap();
    }
    for (bytes, cause) in [(b"junk".to_vec(), "damaged"), (list.to_bytes(), "is full")] {
        client.send::<()>(redis::cmd("SET").arg("rl:{bans}").arg(bytes));
        let before = client.values();
        operator.run("ban --ip 192.0.2.1 --for 1h").fails(cause);
        assert_eq!(client.values(), before);
        assert_eq!(
            operator.run("doctor").out.contains("damaged"),
            cause == "damaged"
        );
    }
    operator.run("ban --ip 10.0.0.0/24 --for 2h").quiet();
}

#[test]
fn the_acl_of_0_2_still_bans_one_caller_and_says_what_it_lacks() {
    let server = Server::standalone();
    let operator = Operator::with_least_acl("operator", [&server]);
    (server.client()).run("ACL SETUSER operator -@transaction -@string -@stream -time -del");
    let ran = operator.run("ban --ip 192.0.2.1 --for 1h");
    let ran = ran
        .warns("only the rules that count by address")
        .warns("`rl log` won't show it");
    assert!(!ran.out.contains("every guard"));
    operator
        .run("usage --ip 192.0.2.1")
        .warns("left out")
        .says("is banned for");
    operator
        .run("reset --ip 192.0.2.1")
        .ok()
        .says("Lifted the ban");
    for network in ["192.0.2.0/24", "2001:db8::/48"] {
        operator
            .run(&format!("ban --ip {network} --for 1h"))
            .fails("has the ACL");
    }
    assert_eq!(server.client().int("DBSIZE"), 0);
}
