//! The rules file, through `rl serve --check`.

use std::fs;

use tempfile::TempDir;

use crate::support::{in_repository, serve};

/// What it prints, or its error.
fn check(text: &str) -> Result<String, String> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("rl.toml"), text).unwrap();
    let words = ["--check", "rl.toml"];
    let output = serve().args(words).current_dir(&folder).output().unwrap();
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
            "unknown field `trusted_proxy`, expected one of `listen`,",
        ),
        ("[[limits]]", "unknown field `limits`"),
        ("policy = '1/s'", "belongs to the last [table] or [[limit]]"),
        ("limit = '1/s'", "under a [[limit]]"),
        ("\nlisten = ':8080'", "bad listen"),
        ("\nlisten = 70000", "bad listen"),
        ("\nurl = 'localhost:6379'", "bad url"),
        ("\nurl = ['redis://127.0.0.1']", "expected a string"),
        ("\nurl = '${RL_UNSET}'", "the variable RL_UNSET is not set"),
        ("\nurl = '${A:-b}'", "a variable is written ${NAME}"),
        ("\nprefix = '{a}'", "prefix"),
        ("\ndeadline = 250", "bad deadline"),
        ("\ndeadline = '0ms'", "bad deadline"),
        ("\non_error = 'open'", "`on_error` must be"),
        ("\nheaders = 'draft'", "`headers` must be"),
        ("\nipv6_prefix = 129", "`ipv6_prefix`"),
        ("\nipv6_prefix = 56.5", "`ipv6_prefix`"),
        ("\naddress_header = 'X Real'", "`address_header`"),
        (
            "exempt = '/a'\nallow = ['10.0.0.0/8',\n'10.0.0.1/8']",
            "bad network, \"10.0.0.1/8\"",
        ),
        ("allow = '::1'\nexempt = ['/a',\n'b']", "`exempt` must be"),
        ("\nexempt = '/users/{id}/avatar'", "takes no {parameter}"),
        ("trusted_proxies = '10.0.0.1'\ntrusted_hops = 1", "not both"),
        ("\ndeny = 'example.com'", "bad network"),
        ("[identities]\nip = 'header:A'", "bad name"),
        ("[identities]\norg = 'org'", "bad source"),
        ("[identities]\nlimit = 'org'", "bad source"),
        (
            "[identities]\norg = { form = 'header:A' }",
            "unknown field `form`",
        ),
        (
            "\njwt = { keys = 'k', issuer = 'a' }",
            "missing field `audience`",
        ),
        (
            "[jwt]\nissuer = 'a'\naudience = []\nkeys = 'absent'",
            "cannot use the keys in absent",
        ),
        (
            "[jwt]\nissuer = 'a'\naudience = []\nkeys = 'rl.toml'",
            "no JWKS",
        ),
        (
            "jwt = { keys = 'https://a.example', issuer = 'a', audience = 'b' }
             [[limit]]\npolicy = '1/s'\nplans.pro = '2/s'\nplan = 'jwt:plan'",
            "must count by a claim",
        ),
        ("[[limit]]\npolicy = 'unlimited'", "has no rule"),
        (
            "exempt = '/a/*'\n[[limit]]\npolicy = '1/s'\npath = '/a/{id}'",
            "exempt has its path",
        ),
        ("[[limit]]\npolicy = '1/s'\n[[limit]]", "no policy"),
        ("[[limit]]\npolicy = '1/fortnight'", "1/fortnight"),
        (
            "[[limit]]\npolicy = ['1/s',\n'5 concurrent']",
            "can't limit concurrent",
        ),
        ("[[limit]]\npolicy = ['1/s', '1/second']", "twice"),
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
            "unknown field `method`, expected one of `policy`,",
        ),
        (
            "exempt = ['/a']",
            "belongs to the last [table] or [[limit]]",
        ),
        ("path = 'login'", "must start with /"),
        ("path = '/users/:id'", "written like {id}"),
        ("path = '/users/[0-9]+/export'", "no regular expression"),
        ("path = '/v/.*'", "no regular expression"),
        ("methods = ['ANY']", "bad method"),
        ("methods = ['GET', 'PSOT']", "bad method"),
        ("by = 'header:A+B'", "write a list"),
        ("by = 'body:name'", "bad source"),
        ("by = []", "by is empty"),
        ("by = ['ip', 'IP']", "by has ip twice"),
        ("by = 'jwt:sub'", "needs a [jwt] table"),
        (
            "path = '/{a}'\nby = 'param:id'",
            "needs {id} in this limit's path",
        ),
        ("ipv4_prefix = 16", "only with by = \"network\""),
        ("by = 'network'\nipv4_prefix = 33", "bad ipv4_prefix"),
        ("plan = 'header:A'", "plan needs policies"),
        ("plans = { a = '2/s' }", "needs the plan's source"),
        ("plan = 'ip'\n#\nplans.a = 'lots'", "lots"),
        ("host = 'https://a.example'", "bad host"),
        ("methods = []", "methods is empty"),
        ("methods = '*'", "bad method"),
        ("by = 'user'", "bad by"),
        ("by = 'header:'", "bad source"),
        ("by = 'header:Host'", "header:X-Forwarded-Host"),
        (
            "missing = 'skip'",
            "only to an identity that a request can lack",
        ),
        ("by = 'header:A'\nmissing = 'allow'", "`missing` must be"),
    ];
    let in_a_limit =
        in_a_limit.map(|(text, cause)| (format!("[[limit]]\npolicy = '1/s'\n{text}"), cause));
    let mut wrong = Vec::new();
    for (text, cause) in top
        .map(|(text, cause)| (text.into(), cause))
        .into_iter()
        .chain(in_a_limit)
    {
        let error = check(&text).expect_err(&text);
        let start = format!("error: rl.toml, line {}: ", text.lines().count());
        if !error.starts_with(&start) || !error.contains(cause) {
            wrong.push((text, error));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_listen_off_loopback_must_say_whom_to_trust() {
    let with = |lines: &str| check(&format!("{lines}\n[[limit]]\npolicy = '1/s'"));
    for lines in [
        "",
        "trusted_proxies = []",
        "trusted_hops = 0",
        "address_header = 'X-Real-IP'",
    ] {
        let error = with(&format!("listen = '0.0.0.0:80'\n{lines}")).unwrap_err();
        assert!(
            error.contains("line 1: ") && error.contains("set trusted_proxies"),
            "{error}"
        );
    }
    for lines in ["trusted_proxies = '127.0.0.1'", "trusted_hops = 1"] {
        with(&format!("listen = '[::]:80'\n{lines}")).unwrap();
    }
    with("listen = '[::1]:80'").unwrap();
    // An exporter takes no caller's address.
    check("listen = '0.0.0.0:80'\nurl = 'redis://127.0.0.1'").unwrap();
}

#[test]
fn plans_and_identities_are_listed() {
    let text = "identities.Org = 'Header:X-Org'\n[limit]\npath = '/{ID}'\nby = ['ORG', 'param:id']
        policy = 'api=1/s'\nplan = 'query:plan'\nplans = { Pro = 'api=2/s', top = 'unlimited' }";
    let expected = "/{ID} by org and param:id: api=1/second
  if query:plan is pro: api=2/second
  if query:plan is top: unlimited
";
    assert_eq!(check(text).unwrap().split_once('\n').unwrap().1, expected);
}

#[test]
fn a_password_is_never_shown() {
    let shown = [
        check("url = 'redis://app:hunter2@127.0.0.1:1'").unwrap(),
        check("url = 'redis://app:hunter2@127.0.0.1:port'").unwrap_err(),
        check("url = redis://app:hunter2@127.0.0.1").unwrap_err(),
    ];
    assert!(shown[0].contains("127.0.0.1:1"));
    assert!(!shown.concat().contains("hunter2"), "{shown:?}");
}
