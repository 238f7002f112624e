//! The URLs of a store.

use rl_client_core::url::{RedisUrl, Servers, StoreUrl};

fn redis(url: &str) -> RedisUrl {
    match url.parse() {
        Ok(StoreUrl::Redis(url)) => *url,
        other => panic!("{url}: {other:?}"),
    }
}

#[test]
fn each_spelling_is_read_and_shown_without_its_password() {
    for (url, shown) in [
        (" MEMORY:// ", "memory://"),
        ("redis://", "redis://localhost:6379"),
        ("redis://:6380/", "redis://localhost:6380"),
        ("Valkey://my_host/2\n", "redis://my_host:6379/2"),
        ("redis://h/2?db=3", "redis://h:6379/3"),
        ("valkeys://app:secret@[::1]:7", "rediss://app@[::1]:7"),
        ("redis://app@h?password=secret", "redis://app@h:6379"),
        ("redis://secret@h", "redis://h:6379"),
        ("redis://a:1, b,[::1]", "redis://a:1,b:6379,[::1]:6379"),
        ("unix:/run/r.sock", "unix:///run/r.sock"),
        ("unix://:secret@/a%20b?db=2", "unix:///a b?db=2"),
        ("redis+unix:///r?user=a&pass=secret", "unix://a@/r"),
        (
            "rediss+sentinel://app:secret@a,b:7/main/4?sentinel_password=secret",
            "rediss+sentinel://app@a:26379,b:7/main/4",
        ),
    ] {
        let read: StoreUrl = url.parse().unwrap();
        assert_eq!(read.to_string(), shown);
        assert_eq!(format!("{read:?}"), shown);
    }
    let max_keys = Some(50);
    let read = "memory://?max_keys=50".parse();
    assert_eq!(read, Ok(StoreUrl::Memory { max_keys }));
}

#[test]
fn a_password_keeps_every_character() {
    for (url, password) in [
        ("redis://:p@ss:w,o+rd@h", "p@ss:w,o+rd"),
        ("redis://:%2F%3F%23%25%C3%A9@h", "/?#%é"),
        ("redis://:100%@h?password=other", "100%"),
        ("redis://h?password=a%26b@c", "a&b@c"),
    ] {
        let url = redis(url);
        assert_eq!(url.login.password.as_deref(), Some(password));
        assert_eq!((url.login.username, url.options), (None, vec![]));
    }
}

#[test]
fn sentinels_have_a_login_of_their_own() {
    let url = redis("redis+sentinel://app:a@h/main?sentinel_username=s&sentinel_password=b");
    let Servers::Sentinel { login, .. } = url.servers else {
        panic!("{url}");
    };
    assert_eq!(url.login.password.as_deref(), Some("a"));
    assert_eq!(login.username.as_deref(), Some("s"));
    assert_eq!(login.password.as_deref(), Some("b"));
}

#[test]
fn tls_is_checked_unless_the_url_says_otherwise() {
    for (rest, checks) in [
        ("", (true, true)),
        ("?ssl_check_hostname=False", (true, false)),
        ("?ssl_cert_reqs=CERT_NONE", (false, false)),
        ("/#insecure", (false, false)),
    ] {
        let tls = redis(&format!("rediss://h{rest}")).tls.unwrap();
        assert_eq!((tls.check_certificate, tls.check_hostname), checks);
    }
    let url = redis("rediss://h?ssl_ca_certs=/ca.pem&family=6&ssl_certfile=/both.pem");
    let tls = url.tls.unwrap();
    assert_eq!(tls.ca_certs.as_deref(), Some("/ca.pem"));
    assert_eq!(tls.keyfile.as_deref(), Some("/both.pem"));
    assert_eq!(url.options, [("family".into(), "6".into())]);
}

#[test]
fn an_error_names_the_cause_and_quotes_nothing() {
    for (url, cause) in [
        ("", "must begin"),
        ("localhost:6379", "must begin"),
        ("redis:/secret", "must begin"),
        ("http://secret", "must begin"),
        ("memory://secret", "max_keys"),
        ("memory://?keys=5", "max_keys"),
        ("memory://?max_keys=0", "max_keys"),
        ("redis://h:65536", "port"),
        ("redis://::1", "brackets"),
        ("redis://[secret]", "IPv6"),
        ("redis://a,", "comma"),
        ("redis://a;b", "host"),
        ("redis://h/secret", "database"),
        ("redis://app:secret/x@h", "%2F"),
        ("redis://app:12/secret@h", "%2F"),
        ("redis://app:12?secret@h", "%3F"),
        ("redis://app:12#secret@h", "%23"),
        ("redis+sentinel://app:12/secret@h/main", "%2F"),
        ("redis://:%ff@h", "UTF-8"),
        ("redis+sentinel://h", "name"),
        ("unix://run/r.sock", "whole path"),
        ("redis://h?ssl_ca_certs=/ca.pem", "rediss://"),
        ("rediss://h?ssl_keyfile=/key.pem", "ssl_certfile"),
        ("rediss://h?ssl_cert_reqs=secret", "ssl_cert_reqs"),
    ] {
        let error = url.parse::<StoreUrl>().unwrap_err().to_string();
        assert!(error.contains(cause), "{url}: {error}");
        assert!(!error.contains("secret"), "{url}: {error}");
    }
}
