//! The manual's lines that set a plan's header.

use std::fs;

use super::get;
use crate::setup::{Files, Gateway, Kind, Proxy, limit};
use crate::support::in_repository;

through_each_proxy! {
    a_caller_cannot_choose_its_plan,
}

fn with_the_manuals_lines(kind: Kind) -> Files {
    let page = fs::read_to_string(in_repository("docs/proxies.md")).unwrap();
    let blocks = page.split("```").skip(1).step_by(2);
    let blocks: Vec<_> = blocks.map(|it| it.split_once('\n').unwrap().1).collect();
    let [nginx, caddy, traefik, envoy] = blocks[..] else {
        panic!("{blocks:?}");
    };
    let files = Files::shipped(kind);
    match kind {
        Kind::Nginx => {
            let (map, header) = nginx.split_once('\n').unwrap();
            let files = files.insert(map, "upstream rl {");
            files.insert(header, "proxy_pass http://rl/")
        }
        Kind::Caddy => files.insert(caddy, "import rl"),
        Kind::Traefik => (files.insert(traefik, "rl-check:"))
            .replace("rl-check@file", "plan@file, rl-check@file"),
        Kind::Envoy => files.insert(envoy, "# It stands first"),
    }
}

fn a_caller_cannot_choose_its_plan(kind: Kind) {
    let plans = "plan = 'header:Plan'\nplans = { pro = '50/hour', enterprise = '900/hour' }";
    let gateway = Gateway::start(&(limit("10/hour") + plans));
    let proxy = Proxy::with(with_the_manuals_lines(kind), &gateway);
    let customer = get("/").header("Cookie: session=ann\r\nX-API-Key: 3f9a1c");
    for (caller, own_limit) in [(get("/"), 10), (customer, 50)] {
        for line in [
            "Accept: */*",
            "Plan: enterprise",
            "plan: enterprise\r\nPLAN: enterprise",
            "Connection: close, Plan",
        ] {
            // Traefik gives the figure to the service, which sends its request back.
            let response = proxy.send(&caller.clone().header(line));
            let text = format!("{}\r\n{}", response.head, response.body).to_lowercase();
            let figure = format!("x-ratelimit-limit: {own_limit}\r");
            assert!(text.contains(&figure), "{line}: {response:?}");
        }
    }
}
