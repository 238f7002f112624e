//! Envoy's `ext_authz` with `path_prefix`, which asks for `/check` and the caller's path.

use super::{
    get, login_limit, refuses_a_caller_who_describes_its_own_request, refuses_every_spelling,
};
use crate::setup::{Files, Gateway, Kind, Proxy, limit};

/// Only the line that sets `x-forwarded-for` is kept, so the caller's other headers get through.
fn with_prefix(gateway: &Gateway) -> Proxy {
    let files = Files::shipped(Kind::Envoy)
        .replace("path_override: /check?deny=403", "path_prefix: /check")
        .cut(
            "- {key: x-forwarded-host",
            "\n                        authorization_response",
        );
    Proxy::with(files, gateway)
}

#[test]
#[ignore = "needs Envoy"]
fn a_caller_cannot_describe_its_own_request() {
    let gateway = Gateway::start(&login_limit());
    refuses_a_caller_who_describes_its_own_request(Kind::Envoy, &with_prefix(&gateway));
}

#[test]
#[ignore = "needs Envoy"]
fn no_spelling_of_a_request_escapes() {
    let gateway = Gateway::start(&login_limit());
    refuses_every_spelling(Kind::Envoy, &with_prefix(&gateway));
}

#[test]
#[ignore = "needs Envoy"]
fn a_callers_query_is_not_the_checks() {
    let gateway = Gateway::start(&limit("3/hour"));
    let proxy = with_prefix(&gateway);
    for path in ["/?deny=403", "/../healthz?a=b", "/a[b]|?c=`{d}`^|"] {
        let response = proxy.send(&get(path));
        assert!(
            response.body.starts_with(&format!("get {path} ")),
            "{response:?}"
        );
    }
    // No browser sends these unescaped.
    assert_eq!(proxy.send(&get("/a<b>")).status, 400);
    let refusal = proxy.send(&get("/?deny=403"));
    assert_eq!((refusal.status, refusal.remaining()), (429, Some(0)));
    assert_eq!(refusal.header("Content-Type"), Some("application/json"));
}
