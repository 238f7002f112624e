//! What the gateway has from the clients' core, once each: floods, the ban list and outages.

use rl_client_core::ban_list::{self, BanList};

use crate::setup::{Gateway, Request, limit, on};
use crate::support::{Server, eventually};

#[test]
fn a_flood_is_refused_without_asking_redis_each_time() {
    let server = Server::start();
    let gateway = Gateway::start(&(on(&server) + &limit("5/hour")));
    let allowed = (0..400).filter(|_| gateway.check("GET /").status == 200);
    assert_eq!(allowed.count(), 5);
    let commands = server.calls("rl.hit");
    assert!((6..200).contains(&commands), "{commands}");
}

#[test]
fn a_listed_network_is_refused_at_every_route_from_the_first_check() {
    let server = Server::start();
    let mut list = BanList::default();
    list.ban("203.0.113.0/24".parse().unwrap(), ban_list::FOREVER, 0)
        .unwrap();
    let mut set = redis::cmd("SET");
    server
        .client()
        .send::<()>(set.arg(ban_list::key("rl:")).arg(list.to_bytes()));
    let settings = "exempt = '/health'\nallow = '203.0.113.9'";
    let by_key = limit("9/hour") + "path = '/api'\nby = 'header:X-Key'";
    let gateway = Gateway::start(&(on(&server) + settings + &by_key));
    eventually("an idle gateway has read the list", || {
        server.calls("getrange") > 2
    });
    let status = |(path, last)| {
        let check = Request::check(&format!("GET {path}")).header("X-Key: k");
        check
            .header(&format!("X-Forwarded-For: 203.0.113.{last}"))
            .send(gateway.port)
            .status
    };
    let requests = [("/api", 1), ("/other", 2), ("/health", 1), ("/api", 9)];
    assert_eq!(requests.map(status), [429, 429, 200, 200]);
}

#[test]
fn an_outage_goes_on_from_what_was_used_and_is_paid_back() {
    let mut server = Server::standalone();
    let gateway = Gateway::start(&(on(&server) + &limit("api=5/year quota")));
    let statuses = || [(); 3].map(|()| gateway.check("GET /").status);
    assert_eq!(statuses(), [200; 3]);
    server.shut_down("SAVE");
    eventually("the gateway has noticed", || {
        gateway.metric("rl_redis_up") == Some(0)
    });
    assert_eq!(statuses(), [200, 200, 429]);

    server.revive("");
    let mut peek = redis::cmd("RL.HIT");
    peek.arg(&["rl:{ip:127.0.0.1}", "api=5/year quota", "PEEK"]);
    eventually("Redis has all five", || {
        server.client().send::<Vec<i64>>(&peek)[0] != 0
    });
}
