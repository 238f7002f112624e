//! Reaching a server, and what is said when that fails.

use serde_json::json;

use crate::operator::{Operator, Ran, column};
use crate::support::{Authority, Cluster, Sentinels, Server};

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
fn tls_takes_a_private_authority_and_a_client_certificate() {
    let authority = Authority::for_name_and_address();
    let server = Server::with(&authority.config());
    let url = format!("rediss://127.0.0.1:{}", server.port_for_peers());
    let [ca, certificate, key] =
        ["ca.crt", "client.crt", "client.key"].map(|it| authority.file(it));
    for line in ["usage --user 1", "top", "doctor"] {
        Operator(authority.url([&server])).run(line).quiet();
        Operator(url.clone()).run(line).fails("certificate");
        (Operator(format!("{url}?ssl_ca_certs={ca}")).run(line)).fails("add ssl_certfile");
        let operator = Operator(format!(
            "{url}?ssl_certfile={certificate}&ssl_keyfile={key}"
        ));
        let mut trusting = operator.command(line);
        trusting.env("SSL_CERT_FILE", &ca);
        Ran::of(trusting, b"").quiet();
    }
}

#[test]
fn a_replica_whose_certificate_has_only_a_name_is_healthy() {
    let authority = Authority::for_name_only();
    let primary = Server::with(&authority.config());
    let port = primary.port_for_peers();
    let replica = Server::with(&format!(
        "{}\nreplicaof 127.0.0.1 {port}",
        authority.config()
    ));
    primary.wait_for_link(&replica);
    for server in [&primary, &replica] {
        let operator = Operator(authority.url([server]));
        let report = operator.json("doctor");
        let modules = column(&report["servers"], "checks");
        assert_eq!(
            [&modules[0][1]["level"], &modules[1][1]["level"]],
            ["ok"; 2]
        );
        operator.run("ban --user 42 --for 1h").ok();
    }

    // Under the system's authorities, the password goes to no server whose name is unknown.
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(authority.file("ca.crt"), folder.path().join("ca.pem")).unwrap();
    let url = authority.url([&primary]);
    let mut doctor = Operator(url.replace("ssl_ca_certs=", "unused=")).command("doctor");
    doctor
        .env("SSL_CERT_DIR", folder.path())
        .env_remove("SSL_CERT_FILE");
    Ran::of(doctor, b"")
        .ok()
        .says("warning server not examined");
}

#[test]
fn a_certificate_that_the_hits_address_does_not_match_is_a_problem() {
    let authority = Authority::for_name_only();
    let cluster = format!("{}\ncluster-enabled yes", authority.config());
    if !Server::standalone().is_at_least(7, 0) {
        return; // Nodes have no names before then.
    }
    let named = "cluster-announce-hostname localhost\ncluster-announce-ip 127.0.0.1";
    let node = Server::with(&format!("{cluster}\n{named}")).with_every_slot();
    node.wait_until_up();
    let operator = Operator(authority.url([&node]));
    let ran = operator.run("doctor").fails("problem");
    ran.says("ok module")
        .says("problem hits")
        .says("announce the names");
    (node.client()).run("CONFIG SET cluster-preferred-endpoint-type hostname");
    operator.run("doctor").quiet();
}

#[test]
fn sentinel_is_followed_through_a_failover_over_tls() {
    let authority = Authority::for_name_only();
    let mut sentinels = Sentinels::with_tls(&authority);
    let operator = Operator(sentinels.url());
    operator.run("ban --user 42 --for 1h").ok();
    let roles = column(&operator.json("doctor")["servers"], "role");
    assert_eq!(roles, json!(["primary", "replica"]));
    sentinels.primary.wait_for(&sentinels.replica);
    sentinels.primary.kill();
    sentinels.fail_over();
    operator.run("unban --user 42").says("Lifted the ban");
    operator.run("top --near").quiet();
    operator.run("doctor").quiet();
}

#[test]
fn a_sentinels_address_is_named_as_one() {
    let sentinels = Sentinels::start();
    for login in ["", "operator:secret@"] {
        let operator = Operator(format!(
            "redis://{login}127.0.0.1:{}",
            sentinels.sentinels[1].port
        ));
        for line in ["usage --user 1", "top", "doctor"] {
            operator
                .run(line)
                .fails("is a Sentinel's: write redis+sentinel://");
        }
    }
}

#[test]
fn a_dead_seed_hides_no_other() {
    let (Cluster { nodes }, mut dead) = (Cluster::start(), Server::standalone());
    dead.kill();
    let operator = Operator(format!(
        "redis://127.0.0.1:{},127.0.0.1:{}",
        dead.port, nodes[1].port
    ));
    for line in ["reset --user 1", "top", "doctor"] {
        operator.run(line).quiet();
    }
    Operator("memory://".into()).run("top").fails("own process");
}
