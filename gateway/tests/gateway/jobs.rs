//! What a platform team does with the manual, through a real proxy and a real Redis.

use std::process::Command;
use std::{env, thread};

use serde_json::json;

use crate::manual::example_with;
use crate::setup::issuer::unix_seconds;
use crate::setup::{Gateway, Issuer, Kind, Proxy, Request, limit, on};
use crate::support::{Authority, Cluster, Sentinels, Server, eventually, rl, url};

/// Runs `rl` as an operator called Grace. The words are between commas.
fn operate(url: &str, words: &str) -> String {
    let mut rl = rl();
    rl.args(words.split(", "))
        .env("RL_URL", url)
        .env("USER", "grace");
    let output = rl.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The manual's file for plans, with limits that a test can reach.
fn plans(server: &Server, issuer: &Issuer) -> Gateway {
    let rules = example_with("[jwt]").replace("api=100/day", "api=3/year");
    let rules = rules
        .replace("/day", "/year")
        .replace("60/minute", "5/hour");
    issuer.gateway(&(on(server) + &rules))
}

#[test]
fn plans_come_from_a_signed_token_for_an_organisation_and_its_users() {
    let (server, issuer) = (Server::start(), Issuer::new("a"));
    let gateway = plans(&server, &issuer);
    let proxy = Proxy::start(Kind::Nginx, &gateway);
    let call = |line: &str| {
        let response = proxy.send(&Request::new("GET /reports").header(line).caller(2));
        (
            response.status,
            response.number("X-RateLimit-Limit").unwrap(),
        )
    };
    let of = |user, plan| issuer.header(json!({"sub": user, "org": "acme", "plan": plan}));

    let free = ["ada", "bob", "ada", "cy"].map(|user| call(&of(user, "free")));
    assert_eq!(free, [(200, 3), (200, 3), (200, 3), (429, 3)]);
    // After the upgrade only each user's own limit is near, and what was used stays.
    let pro = [(); 4].map(|()| call(&of("ada", "Pro")));
    assert_eq!(pro, [(200, 5), (200, 5), (200, 5), (429, 5)]);
    assert_eq!(call(&of("bob", "enterprise")), (200, 5));
    let mut peek = redis::cmd("RL.HIT");
    peek.arg(&["rl:{org:acme}", "api=10000/year quota", "COST", "0"]);
    assert_eq!(server.client().send::<Vec<i64>>(&peek)[1], 10_000 - 6);

    // These draw on their address's free count, and not on the organisation's.
    let forged = Issuer::new("a").header(json!({"sub": "eve", "org": "acme", "plan": "pro"}));
    let expired = issuer
        .header(json!({"sub": "cy", "org": "acme", "plan": "pro", "exp": unix_seconds() - 1}));
    let statuses = [&forged, &expired, &forged, &expired].map(|it| call(it));
    assert_eq!(statuses, [(200, 3), (200, 3), (200, 3), (429, 3)]);
    assert_eq!(server.client().send::<Vec<i64>>(&peek)[1], 10_000 - 6);
}

#[test]
#[ignore = "needs the Python client"]
fn a_python_service_draws_on_an_organisations_count() {
    let (server, issuer) = (Server::start(), Issuer::new("a"));
    let gateway = plans(&server, &issuer);
    let proxy = Proxy::start(Kind::Caddy, &gateway);
    let call = Request::new("GET /").header(&issuer.header(json!({"sub": "ada", "org": "acme"})));
    assert_eq!(proxy.send(&call).remaining(), Some(2));

    let program = example_with("Identity(\"org\"").replace("api=100/day", "api=3/year");
    let program = program.replace(
        "redis://localhost\"",
        &format!("{}\", deadline=60", url(&server)),
    );
    let mut python = Command::new(env::var("PYTHON").unwrap_or("python3".into()));
    let output = python.args(["-c", &program]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(proxy.send(&call).remaining(), Some(0));
}

#[test]
fn a_limit_is_rolled_out_in_shadow_with_an_override_and_no_request_fails() {
    let server = Server::start();
    let before = on(&server) + "identities.org = 'header:X-Org'" + &limit("all=9000000/hour");
    let with = |policy| before.clone() + &limit(policy) + "path = '/export'\nby = 'org'";
    let gateway = Gateway::start_on_config_map(&before);
    let proxy = Proxy::start(Kind::Caddy, &gateway);
    let swap = |rules: String, reloads| {
        gateway.swap_config_map(&rules);
        eventually("the file is read", || {
            gateway.log().matches("reloaded").count() == reloads
        });
    };
    let export = |org| {
        let request = Request::new("GET /export").header(&format!("X-Org: {org}"));
        [(); 4].map(|()| proxy.send(&request).status)
    };
    let roll_out = || {
        swap(with("export=2/hour shadow"), 1);
        assert_eq!(["acme", "initech"].map(export), [[200; 4]; 2]);
        let top = operate(&url(&server), "top, --shadow");
        assert!(
            top.contains("org:acme") && top.contains("org:initech"),
            "{top}"
        );
        operate(
            &url(&server),
            "override, --as, org=acme, export=2/hour shadow, 50, --forever, --why, contract",
        );
        swap(with("export=2/hour"), 2);
        assert_eq!(
            ["acme", "hooli"].map(export),
            [[200; 4], [200, 200, 429, 429]]
        );
    };
    thread::scope(|scope| {
        let rolling = scope.spawn(roll_out);
        while !rolling.is_finished() {
            assert_eq!(proxy.send(&Request::new("GET /")).status, 200);
        }
    });
}

#[test]
fn logins_from_one_network_are_stopped_and_the_log_says_who_banned_it() {
    let server = Server::start();
    let rules = example_with("by = \"network\"").replace("/minute", "/hour");
    let gateway = Gateway::start(&(on(&server) + &rules));
    let proxy = Proxy::start(Kind::Nginx, &gateway);
    let login = |caller| {
        proxy
            .send(&Request::new("POST /login").caller(caller))
            .status
    };
    let statuses: Vec<_> = (2..202).map(login).collect();
    assert_eq!(statuses, [[200; 100], [429; 100]].concat());
    let elsewhere = Request::check("POST /login").header("X-Forwarded-For: 203.0.113.7");
    assert_eq!(elsewhere.send(gateway.port).status, 200);

    let home = Request::new("GET /").caller(77);
    assert_eq!(proxy.send(&home).status, 200);
    operate(
        &url(&server),
        "ban, --ip, 127.0.0.0/24, --for, 7d, --why, credential stuffing",
    );
    eventually("the ban is on every route", || {
        proxy.send(&home).status == 429
    });
    let log = operate(&url(&server), "log");
    for part in ["grace", "127.0.0.0/24", "credential stuffing"] {
        assert!(log.contains(part), "{log}");
    }
    assert_eq!(server.client().int("TTL rl:{log}"), -1);
}

/// Refuses with 503 unless Redis decides.
fn only_on(url: &str) -> Gateway {
    let settings = format!("url = '{url}'\ndeadline = '2s'\non_error = 'deny'");
    Gateway::start(&(settings + &limit("1000000/hour")))
}

#[test]
fn a_ban_holds_over_a_sentinel_failover_with_a_client_certificate() {
    let authority = Authority::for_name_only();
    let mut set_up = Sentinels::with_tls(&authority);
    let gateway = only_on(&set_up.url());
    let proxy = Proxy::start(Kind::Nginx, &gateway);
    let status = |caller| proxy.send(&Request::new("GET /").caller(caller)).status;
    eventually("Redis decides", || status(2) == 200);

    // The old primary goes on answering for a while, and knows nothing of this ban.
    set_up.fail_over();
    set_up.replica.client().run("RL.BAN rl:{ip:127.0.0.2} 600");
    eventually("the new primary decides", || status(2) == 429);
    set_up.primary.kill();
    eventually("others are served", || status(3) == 200);
    let node = format!(
        "rl_node_primary{{node=\"localhost:{}\"}}",
        set_up.replica.tls_port
    );
    eventually("the metrics follow", || gateway.metric(&node) == Some(1));
}

#[test]
fn a_new_gateway_starts_past_a_dead_seed_with_a_client_certificate() {
    let authority = Authority::for_name_and_address();
    let (cluster, mut dead) = (
        Cluster::with(&authority.config()),
        Server::with(&authority.config()),
    );
    dead.kill();
    let gateway = only_on(&authority.url([&dead, &cluster.nodes[1]]));
    let proxy = Proxy::start(Kind::Caddy, &gateway);
    for caller in 2..30 {
        let request = Request::new("GET /").caller(caller);
        eventually("Redis decides", || proxy.send(&request).status == 200);
    }
    assert!(
        cluster
            .nodes
            .iter()
            .all(|node| node.query::<u64>("DBSIZE") > 0)
    );
}
