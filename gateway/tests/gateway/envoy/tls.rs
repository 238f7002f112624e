//! TLS on the gRPC port, with Envoy as the client.

use std::fs;

use super::setup::{Envoy, Service, edge};
use crate::setup::Request;
use crate::support::{Authority, eventually};

/// Whether an Envoy that trusts `trusted`, and has a certificate from `signer`, gets an answer.
fn is_answered(service: &Service, trusted: Option<&Authority>, signer: Option<&Authority>) -> bool {
    let own = signer.map_or(String::new(), |signer| {
        let [chain, key] = ["client.crt", "client.key"].map(|name| signer.file(name));
        format!("{{certificate_chain: {{filename: {chain}}}, private_key: {{filename: {key}}}}}")
    });
    let socket = trusted.map_or(String::new(), |trusted| {
        let authority = trusted.file("ca.crt");
        format!(
            "
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context:
            tls_certificates: [{own}]
            validation_context: {{trusted_ca: {{filename: {authority}}}}}"
        )
    });
    let add_socket = |file: String| file.replace("- name: rl", &format!("- name: rl{socket}"));
    let envoy = Envoy::edited(&[service], add_socket);
    let is_answered = envoy.send(&Request::new("GET /")).status == 429;
    assert_eq!(envoy.failed_calls(), u64::from(!is_answered));
    is_answered
}

fn refusing_everyone(table: &str) -> Service {
    let file = edge("- {key: remote_address, policy: 0/second}");
    Service::with_files("", table, &[("edge.yaml", &file)])
}

fn table_of(authority: &Authority) -> String {
    let [cert, key] = ["server.crt", "server.key"].map(|name| authority.file(name));
    format!("tls_cert = '{cert}'\ntls_key = '{key}'\n")
}

#[test]
#[ignore = "needs Envoy"]
fn the_port_takes_only_tls_and_its_certificate_can_be_renewed() {
    let [first, second] = [(); 2].map(|()| Authority::for_name_and_address());
    let service = refusing_everyone(&table_of(&first));
    assert!(is_answered(&service, Some(&first), None));
    assert!(!is_answered(&service, None, None));

    let renew = |name| fs::copy(second.file(name), first.file(name)).unwrap();
    let has_logged = |text| eventually(text, || service.gateway.log().contains(text));
    renew("server.key");
    has_logged("tls_key doesn't fit tls_cert");
    assert!(is_answered(&service, Some(&first), None));
    renew("server.crt");
    has_logged("reloaded");
    assert!(is_answered(&service, Some(&second), None));
}

#[test]
#[ignore = "needs Envoy"]
fn a_client_needs_a_certificate_from_the_named_authority() {
    let [ours, other] = [(); 2].map(|()| Authority::for_name_and_address());
    let table = format!(
        "{}tls_client_ca = '{}'",
        table_of(&ours),
        ours.file("ca.crt")
    );
    let service = refusing_everyone(&table);
    assert!(is_answered(&service, Some(&ours), Some(&ours)));
    assert!(!is_answered(&service, Some(&ours), Some(&other)));
    assert!(!is_answered(&service, Some(&ours), None));
}
