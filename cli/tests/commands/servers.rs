//! Reaching a server, and what is said when that fails.

use std::process::Command;

use crate::operator::{Operator, Ran};
use crate::support::{Server, free_port};

#[test]
fn an_error_names_the_server_and_the_cause_but_no_password() {
    let mut stopped = Server::standalone();
    let bare = Server::without_module("");
    let locked = Server::with("requirepass right\nuser guest on >hunter2 ~* +ping +info +dbsize");
    stopped.shut_down("NOSAVE");
    for (login, port, cause) in [
        (":hunter2@", stopped.port, "refused"),
        ("", bare.port, "module is not loaded"),
        ("", locked.port, "a password is needed"),
        (":hunter2@", locked.port, "user or password is wrong"),
        ("guest:hunter2@", locked.port, "has the ACL"),
    ] {
        let operator = Operator(format!("redis://{login}127.0.0.1:{port}"));
        for line in ["usage --user 1", "top", "top --watch"] {
            let ran = operator
                .run(line)
                .fails(cause)
                .fails(&format!("127.0.0.1:{port}"));
            assert!(
                ran.out.is_empty() && !ran.err.contains("hunter2"),
                "{ran:?}"
            );
        }
    }
    let ran = Operator("http://:hunter2@127.0.0.1".into()).run("top");
    assert!(!ran.fails("the URL must look like").err.contains("hunter2"));
}

#[test]
fn a_write_goes_from_a_replica_to_its_primary() {
    let primary = Server::standalone();
    let replica = Server::with(&format!("replicaof 127.0.0.1 {}", primary.port));
    primary.wait_for_link(&replica);
    Operator::of(&replica).run("ban --user 42 --for 1h").ok();
    Operator::of(&primary)
        .run("usage --user 42")
        .says("is banned");
}

#[test]
fn the_url_chooses_the_database() {
    let server = Server::standalone();
    let third = Operator::with_least_acl("operator", [&server]).0 + "/3";
    let operator = Operator::of(&server);
    operator
        .run(&format!("--url {third} ban --user 42 --for 1h"))
        .ok();
    operator
        .run(&format!("usage --user 42 --url {third}"))
        .says("is banned");
    operator.run("usage --user 42").says("has no use");
}

#[test]
fn tls_needs_a_certificate_that_is_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let [certificate, key] = ["cert.pem", "key.pem"].map(|name| folder.path().join(name));
    let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=rl \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let made = Command::new("openssl")
        .args(request.split_whitespace())
        .args(["-out".as_ref(), &*certificate, "-keyout".as_ref(), &*key])
        .output();
    assert!(made.expect("openssl must be installed").status.success());
    let port = free_port();
    let _server = Server::with(&format!(
        "tls-port {port}\ntls-cert-file {certificate:?}\ntls-key-file {key:?}\ntls-auth-clients no"
    ));

    let operator = Operator(format!("rediss://127.0.0.1:{port}"));
    operator.run("usage --user 1").fails("certificate");
    for line in ["usage --user 1", "top"] {
        let mut trusting = operator.command(line);
        trusting.env("SSL_CERT_FILE", &certificate);
        Ran::of(trusting, b"").quiet();
    }
}
