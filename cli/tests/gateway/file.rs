//! The rules file, through `rl serve --check`.

use std::fs;

use tempfile::TempDir;

use crate::support::{in_repository, rl};

/// What it prints, or its error.
fn check(text: &str) -> Result<String, String> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("rl.toml"), text).unwrap();
    let words = ["serve", "--check", "rl.toml"];
    let output = rl().args(words).current_dir(&folder).output().unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

#[test]
fn the_shipped_file_reads_the_same_as_people_type_it() {
    let expected = "listens on 127.0.0.1:8080, and counts in memory
every request by ip: 100/minute
POST/login by ip: 5/minute ban 15m on POST/login
/api/* by header:x-api-key: api=1000/day
";
    let shipped = fs::read_to_string(in_repository("gateway/rl.toml")).unwrap();
    let typed =
        "\u{feff}Listen = 8080\r\nIPv6-Prefix = 56.0\r\ntrusted_hops = '0'\r\nheaders = true\r
        [[Limit]]\r\npolicy = [' 100/minute ']\r\nby = 'IP'\r
        [[Limit]]\r\npath = ' /login'\r\nMETHODS = 'post'\r\npolicy = '5/minute BAN 15m'\r
        [[Limit]]\r\npath = '/api/*'\r\nby = 'Header: x-api-key'\r\npolicy = 'api = 1000/day'";
    assert_eq!(check(&shipped).unwrap(), expected);
    assert_eq!(check(typed).unwrap(), expected);
}

#[test]
fn the_defaults_are_loopback_and_memory() {
    let expected = "listens on 127.0.0.1:8080, and counts in memory\n";
    let shown = check("[[limit]]\npolicy = '1/s'").unwrap();
    assert!(shown.starts_with(expected));
}

#[test]
fn a_file_with_nothing_to_do_is_refused() {
    for text in ["", "# Rules\nlisten = 8080"] {
        assert!(check(text).unwrap_err().contains("has no [[limit]]"));
    }
}

#[test]
fn a_fault_is_refused_with_its_line_and_cause() {
    // The fault is on the last line of each.
    let top = [
        ("listen = \"127.0.0.1", "bad TOML"),
        ("prefix = 'a'\nprefix = 'b'", "duplicate key"),
        ("prefix = 'a'\nPrefix = 'b'", "prefix is set twice"),
        (
            "\n\ntrusted_proxy = []",
            "unknown field \"trusted_proxy\": expected listen,",
        ),
        ("[[limits]]", "unknown field \"limits\""),
        ("policy = '1/s'", "policy belongs under a [[limit]]"),
        ("limit = '1/s'", "under [[limit]]"),
        ("\nlisten = ':8080'", "bad listen"),
        ("\nlisten = 70000", "bad listen"),
        ("\nurl = 'localhost:6379'", "bad url"),
        ("\nurl = ['redis://127.0.0.1']", "url takes one value"),
        ("\nprefix = '{a}'", "bad prefix"),
        ("\ndeadline = 250", "bad deadline"),
        ("\ndeadline = '0ms'", "bad deadline"),
        ("\non_error = 'open'", "bad on_error"),
        ("\nheaders = 'draft'", "bad headers"),
        ("\nipv6_prefix = 129", "bad ipv6_prefix"),
        ("\nipv6_prefix = 56.5", "bad ipv6_prefix"),
        ("\naddress_header = 'X Real'", "bad address_header"),
        (
            "exempt = '/a'\nallow = ['10.0.0.0/8',\n'10.0.0.1/8']",
            "bad network \"10.0.0.1/8\"",
        ),
        (
            "allow = '::1'\nexempt = ['/a',\n'b']",
            "bad exempt path \"b\"",
        ),
        ("trusted_proxies = '10.0.0.1'\ntrusted_hops = 1", "not both"),
        ("[[limit]]\npolicy = '1/s'\n[[limit]]", "no policy"),
        ("[[limit]]\npolicy = '1/fortnight'", "1/fortnight"),
        (
            "[[limit]]\npolicy = ['1/s',\n'5 concurrent']",
            "can't limit concurrent",
        ),
        ("[[limit]]\npolicy = ['1/s', '1/second']", "share a count"),
        (
            "[[limit]]\npolicy = 'a=9/s'\n[[limit]]\npath = '/a'\npolicy = 'a=9/s ban 1m'",
            "put this limit first",
        ),
        (
            "[[limit]]\npolicy = 'a=9/s'\n[[limit]]\npath = '/a'\npolicy = 'a=99/s'",
            "a=99/second would never apply",
        ),
        (
            "[[limit]]\npath = '/a'\npolicy = 'a=99/s'\n[[limit]]\npolicy = 'a=9/s'",
            "a=99/second would never apply",
        ),
        (
            "[[limit]]\npath = '/a'\npolicy = 'a=9/s'\n[[limit]]\npolicy = 'a=9/s cost 2'",
            "the higher cost",
        ),
    ];
    let in_a_limit = [
        (
            "method = 'GET'",
            "unknown field \"method\": expected policy,",
        ),
        (
            "exempt = ['/a']",
            "exempt belongs above the first [[limit]]",
        ),
        ("path = 'login'", "must start with /"),
        ("path = '/users/{id}'", "variables"),
        ("host = 'https://a.example'", "bad host"),
        ("methods = []", "methods is empty"),
        ("methods = '*'", "bad method"),
        ("by = 'user'", "bad by"),
        ("by = 'header:'", "bad by"),
        ("by = 'header:Host'", "header:X-Forwarded-Host"),
        ("missing = 'skip'", "only to a limit by a header"),
        ("by = 'header:A'\nmissing = 'allow'", "bad missing"),
    ];
    let in_a_limit =
        in_a_limit.map(|(text, cause)| (format!("[[limit]]\npolicy = '1/s'\n{text}"), cause));
    for (text, cause) in top
        .map(|(text, cause)| (text.into(), cause))
        .into_iter()
        .chain(in_a_limit)
    {
        let error = check(&text).expect_err(&text);
        let start = format!("error: rl.toml, line {}: ", text.lines().count());
        assert!(
            error.starts_with(&start) && error.contains(cause),
            "{text}\n{error}"
        );
    }
}

#[test]
fn a_password_is_never_shown() {
    let shown = [
        check("url = 'redis://app:hunter2@127.0.0.1:1'").unwrap(),
        check("url = 'redis://app:hunter2@127.0.0.1:port'").unwrap_err(),
        check("url = redis://app:hunter2@127.0.0.1").unwrap_err(),
    ];
    assert!(shown[0].contains("counts at 127.0.0.1:1\n"));
    assert!(!shown.concat().contains("hunter2"), "{shown:?}");
}
