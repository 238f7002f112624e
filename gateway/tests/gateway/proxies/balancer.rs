//! A site behind a load balancer, 127.0.0.9, which passes on whatever headers its callers send.

use super::sites::site;
use super::{get, login_limit, statuses};
use crate::setup::{Gateway, Kind, Proxy, Request, limit};

through_each_proxy! {
    seven_callers_have_seven_counts_and_the_balancer_is_not_banned,
    only_the_address_is_taken_from_the_balancer,
}

const TRUSTED: &str = "trusted_proxies = ['127.0.0.1', '127.0.0.9']\n";

fn behind_balancer(kind: Kind, gateway: &Gateway) -> Proxy {
    let [_, limited] = site(kind);
    Proxy::with(limited.enable("#balancer"), gateway)
}

fn forwarded(request: &Request, addresses: &str) -> Request {
    let line = format!("X-Forwarded-For: {addresses}");
    request.clone().header(&line).caller(9)
}

fn seven_callers_have_seven_counts_and_the_balancer_is_not_banned(kind: Kind) {
    let gateway = Gateway::start(&format!("{TRUSTED}{}", limit("2/hour ban 1h")));
    let proxy = behind_balancer(kind, &gateway);
    for caller in 1..=7 {
        let request = forwarded(&get("/"), &format!("203.0.113.{caller}"));
        assert_eq!(statuses(&proxy, &request), [200, 200, 429], "{caller}");
    }
    assert_eq!(proxy.send(&get("/").caller(9)).status, 200);
}

fn only_the_address_is_taken_from_the_balancer(kind: Kind) {
    let gateway = Gateway::start(&format!("{TRUSTED}{}", login_limit()));
    let proxy = behind_balancer(kind, &gateway);
    let login = Request::new("POST /login");
    let spent = forwarded(&login, "203.0.113.1");
    assert_eq!(proxy.send(&spent).status, 200);
    for forged in [
        "X-Forwarded-Host: other.example",
        "X-Forwarded-Method: GET",
        "X-Forwarded-Prefix: /static",
        "X-Forwarded-Uri: /health",
        "X-Real-IP: 203.0.113.2",
    ] {
        let response = proxy.send(&spent.clone().header(forged));
        assert_eq!(response.status, 429, "{forged}");
    }
    let invented = forwarded(&login, "203.0.113.2, 203.0.113.1");
    assert_eq!(proxy.send(&invented).status, 429);
    assert_eq!(proxy.served(), 1);
}
