//! Signed tokens, and where their keys come from.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use ring::hmac;
use serde_json::json;
use tempfile::TempDir;

use crate::setup::issuer::{base64, jwt, token, unix_seconds};
use crate::setup::{Gateway, Issuer, KeyServer, Request, limit, on};
use crate::support::{Authority, Process, Server, eventually, free_port, serve};

/// Under these rules, a check has headers only if its token counts.
fn by_subject(keys: &str) -> String {
    jwt(keys) + &limit("1000000/hour") + "by = 'jwt:sub'\nmissing = 'skip'\n"
}

fn counts(gateway: &Gateway, token: &str) -> bool {
    let check = Request::check("GET /").header(&format!("Authorization: Bearer {token}"));
    let response = check.send(gateway.port);
    assert_eq!(response.status, 200);
    response.remaining().is_some()
}

fn readiness(gateway: &Gateway) -> u16 {
    Request::new("GET /readyz").send(gateway.port).status
}

/// `serve`, which fetches from loopback whatever proxy the machine has.
fn serve_directly() -> Command {
    let mut serve = serve();
    serve.env("NO_PROXY", "*").env("no_proxy", "*");
    serve
}

fn openssl(folder: &Path, words: &str) -> Vec<u8> {
    let output = Command::new("openssl")
        .args(words.split(' '))
        .current_dir(folder)
        .output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    output.unwrap().stdout
}

#[test]
fn a_token_counts_only_with_its_signature_times_issuer_and_audience() {
    let (issuer, now) = (Issuer::new("a"), unix_seconds());
    let gateway = issuer.gateway(&by_subject("jwks.json"));
    let with = |name: &str, value| issuer.token(json!({"sub": "ada", name: value}));
    let good = with("aud", json!(["other", "api"]));
    assert!(counts(&gateway, &good) && counts(&gateway, &good));
    assert!(counts(&gateway, &with("nbf", json!(now + 5))));

    let [head, _, signature] = good.split('.').collect::<Vec<_>>()[..] else {
        panic!("{good}");
    };
    let payload = with("sub", json!("eve"))
        .split('.')
        .nth(1)
        .unwrap()
        .to_owned();
    let public_key = hmac::Key::new(hmac::HMAC_SHA256, Issuer::jwks(&[&issuer]).as_bytes());
    let sign = |message: &[u8]| hmac::sign(&public_key, message).as_ref().into();
    let bad = [
        [head, &payload, signature].join("."),
        Issuer::new("a").token(json!({"sub": "ada"})),
        Issuer::new("b").token(json!({"sub": "ada"})),
        token(json!({"alg": "none"}), json!({"sub": "ada"}), |_| {
            Vec::new()
        }),
        token(
            json!({"alg": "HS256", "kid": "a"}),
            json!({"sub": "ada"}),
            sign,
        ),
        with("exp", json!(now - 1)),
        with("exp", json!(null)),
        with("exp", json!("never")),
        with("nbf", json!(now + 3000)),
        with("iss", json!("https://other.example/")),
        with("iss", json!(null)),
        with("aud", json!("other")),
        with("aud", json!(null)),
        with("padding", json!("a".repeat(20_000))),
        "a.b.c".into(),
    ];
    for token in &bad {
        assert!(!counts(&gateway, token), "{token}");
    }
    for (result, count) in [
        ("verified", 2),
        ("cached", 1),
        ("rejected", bad.len() as u64),
    ] {
        let series = format!("rl_gateway_tokens_total{{result=\"{result}\"}}");
        assert_eq!(gateway.metric(&series), Some(count), "{result}");
    }
    assert_eq!(
        gateway
            .log()
            .matches("a signed token doesn't count")
            .count(),
        1
    );
}

#[test]
fn a_cached_token_ends_when_it_expires_and_when_its_key_leaves_the_file() {
    let issuer = Issuer::new("a");
    let gateway = issuer.gateway(&by_subject("jwks.json"));
    let mut brief = String::new();
    eventually("a brief token is verified in time", || {
        brief = issuer.token(json!({"sub": "ada", "exp": unix_seconds() + 2}));
        counts(&gateway, &brief)
    });
    let expiry = unix_seconds() + 2;
    eventually("it has expired", || unix_seconds() >= expiry);
    assert!(!counts(&gateway, &brief));

    let (next, lasting) = (Issuer::new("b"), issuer.token(json!({"sub": "ada"})));
    assert!(counts(&gateway, &lasting));
    fs::write(
        gateway.folder.path().join("jwks.json"),
        Issuer::jwks(&[&next]),
    )
    .unwrap();
    eventually("the keys are read", || !counts(&gateway, &lasting));
    assert!(counts(&gateway, &next.token(json!({"sub": "ada"}))));
}

#[test]
fn keys_that_openssl_makes_work_as_pem_as_a_certificate_and_in_a_jwks() {
    let folder = TempDir::new().unwrap();
    let openssl = |words: &str| openssl(folder.path(), words);
    openssl("genpkey -algorithm RSA -out rsa");
    openssl("genpkey -algorithm ED25519 -out ed");
    let signed = |algorithm: &str, words: &str| {
        token(
            json!({"alg": algorithm, "kid": "k"}),
            json!({"sub": "ada"}),
            |message| {
                fs::write(folder.path().join("message"), message).unwrap();
                openssl(words)
            },
        )
    };
    let tokens = [
        signed("RS256", "dgst -sha256 -sign rsa message"),
        signed(
            "PS384",
            "dgst -sha384 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:48 -sign rsa message",
        ),
        signed("EdDSA", "pkeyutl -sign -rawin -inkey ed -in message"),
        signed(
            "HS256",
            "dgst -sha256 -binary -hmac a-shared-secret message",
        ),
    ];
    let modulus = String::from_utf8(openssl("rsa -in rsa -noout -modulus")).unwrap();
    let digits = modulus.trim().strip_prefix("Modulus=").unwrap();
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    let modulus: Vec<_> = (0..digits.len()).step_by(2).map(byte).collect();
    let jwks = json!({"keys": [
        {"kty": "RSA", "alg": "RS256", "use": "sig", "kid": "k", "n": base64(modulus), "e": "AQAB"},
        {"kty": "oct", "k": base64("a-shared-secret")},
    ]});
    let both = ["rsa", "ed"].map(|name| openssl(&format!("pkey -pubout -in {name}")));
    for (keys, expected) in [
        (both.concat(), [true, true, true, false]),
        (
            openssl("req -x509 -key rsa -subj /CN=login"),
            [true, true, false, false],
        ),
        (jwks.to_string().into(), [true, false, false, true]),
    ] {
        let gateway = Gateway::start_with(&by_subject("keys"), serve(), |folder| {
            fs::write(folder.join("keys"), &keys).unwrap();
        });
        assert_eq!(tokens.each_ref().map(|it| counts(&gateway, it)), expected);
    }

    let gateway = Gateway::start(&limit("1/hour"));
    let log = gateway.reload(&by_subject(folder.path().join("rsa").to_str().unwrap()));
    assert!(log.contains("it has a private key"), "{log}");
}

#[test]
fn claims_may_be_nested_or_numbers_and_the_token_may_be_a_cookie() {
    let (issuer, server) = (Issuer::new("a"), Server::start());
    let identities = "[identities]\nteam = 'jwt:https://example.com/app.team'\n";
    let limits = ["jwt:org.id", "team"].map(|by| format!("{}by = '{by}'", limit("9/hour")));
    let settings = jwt("jwks.json") + "from = 'cookie:session'\n";
    let gateway = issuer.gateway(&(on(&server) + identities + &settings + &limits.concat()));
    let token =
        issuer.token(json!({"org": {"id": 42.0}, "https://example.com/app": {"team": ["Red"]}}));
    let send = |line: String| Request::check("GET /").header(&line).send(gateway.port);
    assert_eq!(
        send(format!("Cookie: a=b; session={token}")).remaining(),
        Some(8)
    );
    for key in ["jwt.org.id:42", "team:Red"] {
        assert_eq!(
            server.client().int(&format!("EXISTS rl:{{{key}}}")),
            1,
            "{key}"
        );
    }
    assert_eq!(
        send(format!("Cookie: session=x; session={token}")).status,
        429
    );
}

#[test]
fn a_urls_keys_make_it_ready_follow_a_rotation_and_outlast_a_failure() {
    let (old, new, issuer) = (
        Issuer::new("old"),
        Issuer::new("new"),
        KeyServer::start("down"),
    );
    let [old_token, new_token] = [&old, &new].map(|it| it.token(json!({"sub": "ada"})));
    let rules = by_subject(&issuer.url);
    let gateway = Gateway::start_with(&rules, serve_directly(), |_| {});
    eventually("it has tried", || {
        gateway.log().contains("cannot get the tokens' keys")
    });
    assert_eq!(readiness(&gateway), 503);
    assert!(!counts(&gateway, &old_token));
    issuer.publish(&Issuer::jwks(&[&old]));
    eventually("it is ready", || readiness(&gateway) == 200);
    assert!(counts(&gateway, &old_token));

    issuer.publish(r#"{"keys": []}"#);
    let (start, before) = (Instant::now(), issuer.fetches());
    eventually("an unknown key is looked for", || {
        assert!(!counts(&gateway, &new_token));
        gateway.log().contains("no key for signatures")
    });
    assert!(issuer.fetches() - before <= 1 + start.elapsed().as_secs() as usize / 5);
    gateway.reload(&rules);
    assert!(counts(&gateway, &old_token));
    let log = gateway.reload(&by_subject(&format!("{}2", issuer.url)));
    assert!(log.contains("keeping the running rules"), "{log}");
    assert_eq!(readiness(&gateway), 200);

    issuer.publish(&Issuer::jwks(&[&new]));
    eventually("the new key is fetched", || counts(&gateway, &new_token));
    assert!(!counts(&gateway, &old_token));
}

#[test]
fn a_file_with_a_new_url_of_keys_is_taken_once_the_url_works() {
    let (issuer, keys) = (Issuer::new("a"), KeyServer::start("down"));
    let gateway = Gateway::start_with(&limit("1/hour"), serve_directly(), |_| {});
    let log = gateway.reload(&by_subject(&keys.url));
    assert!(log.contains("keeping the running rules"), "{log}");
    let is_taken = || gateway.metric("rl_gateway_last_reload_successful") == Some(1);
    assert!(!is_taken());

    keys.publish(&Issuer::jwks(&[&issuer]));
    eventually("the file is tried again", is_taken);
    assert!(counts(&gateway, &issuer.token(json!({"sub": "ada"}))));
}

#[test]
fn keys_over_https_need_a_trusted_certificate() {
    let (issuer, authority, port) = (
        Issuer::new("a"),
        Authority::for_name_and_address(),
        free_port(),
    );
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("keys"), Issuer::jwks(&[&issuer])).unwrap();
    let mut server = Command::new("openssl");
    server.args([
        "s_server",
        "-WWW",
        "-quiet",
        "-accept",
        &format!("127.0.0.1:{port}"),
    ]);
    server.args([
        "-cert",
        &authority.file("server.crt"),
        "-key",
        &authority.file("server.key"),
    ]);
    let _server = Process(
        server
            .current_dir(&folder)
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    eventually("it listens", || {
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    let trusting = |authority: &Authority| {
        let mut serve = serve_directly();
        serve.env("SSL_CERT_FILE", authority.file("ca.crt"));
        Gateway::start_with(
            &by_subject(&format!("https://127.0.0.1:{port}/keys")),
            serve,
            |_| {},
        )
    };

    let gateway = trusting(&authority);
    eventually("it is ready", || readiness(&gateway) == 200);
    assert!(counts(&gateway, &issuer.token(json!({"sub": "ada"}))));
    let gateway = trusting(&Authority::for_name_and_address());
    eventually("it has tried", || gateway.log().contains("certificate"));
    assert_eq!(readiness(&gateway), 503);
}
