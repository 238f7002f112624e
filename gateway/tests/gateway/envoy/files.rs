//! Reading the YAML: what is accepted, what is refused, and reloading.

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::setup::{Service, edge};
use crate::support::{eventually, serve};

/// What `--check` shows for these files in the folder `limits`, or its error.
fn check(table: &str, files: &[(&str, &str)]) -> Result<String, String> {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("limits")).unwrap();
    for (name, text) in files {
        fs::write(folder.path().join("limits").join(name), text).unwrap();
    }
    let rules = folder.path().join("rl.toml");
    fs::write(&rules, format!("[envoy]\n{table}")).unwrap();
    let output = serve().arg("--check").arg(rules).output().unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

fn check_file(text: &str) -> Result<String, String> {
    check("config = 'limits'", &[("a.yaml", text)])
}

#[track_caller]
fn assert_refused(outcome: Result<String, String>, cause: &str) {
    let error = outcome.expect_err(cause);
    assert!(error.contains(cause), "expected {cause:?} in {error}");
}

#[test]
fn a_generated_file_with_anchors_and_loose_spellings_is_read() {
    let file = "\u{feff}---\r
name: generated
domain: edge
descriptors:
  - key: a
    value: null
    rate_limit: &usual {unit: ' Minutes ', requests_per_unit: 1_000, unlimited: false, replaces: []}
    descriptors: null
    shadow_mode: no
    quota_mode: false
    metadata: {team: [x, {y: z}]}
  - key: b
    value: 007
    Shadow-Mode: True
    rate_limit: {requests_per_unit: '60.0', <<: *usual}
  - {key: c, rate_limit: {unlimited: yes, unit: UNKNOWN, requests_per_unit: 0}}
  - {key: d, policy: [10/second, 5/hour], descriptors: [{key: e, rate_limit: *usual}]}
---
";
    let shown = check_file(file).unwrap();
    let expected = "\
edge a: requests=1000/minute quota
edge b=007: requests=60/minute quota shadow
edge c: unlimited
edge d: 10/second; 5/hour
edge d,e: requests=1000/minute quota
";
    assert!(shown.ends_with(expected), "{shown}");
    assert!(shown.contains("127.0.0.1:8081"), "{shown}");
}

#[test]
fn a_bad_node_is_refused_with_its_file_and_line() {
    for (node, cause) in [
        ("{key: a, ratelimit: {}}", r#"unknown field "ratelimit""#),
        ("{key: a, unit: day}", r#"unknown field "unit""#),
        ("{key: a, key: b}", "key is set twice"),
        ("{key: ''}", "a descriptor needs a key"),
        ("{value: a}", "a descriptor needs a key"),
        ("{key: [a]}", "key takes one value"),
        ("a", "a descriptor must be a map"),
        ("{key: first}", "first is there twice"),
        ("{key: rl_settle}", "rl_settle is the key of a receipt"),
        ("{key: a, rate_limit: {unit: eon}}", r#"bad unit "eon""#),
        (
            "{key: a, rate_limit: {name: n}}",
            "a rate_limit needs a unit",
        ),
        (
            "{key: a, rate_limit: {unit: day, unlimited: true}}",
            "an unlimited rate_limit takes no unit",
        ),
        (
            "{key: a, rate_limit: {unit: day, requests_per_unit: -1}}",
            "requests_per_unit",
        ),
        (
            "{key: a, rate_limit: {unit: day, requests_per_unit: 1.5}}",
            "requests_per_unit",
        ),
        (
            "{key: a, rate_limit: {unit: day, name: n, replaces: [name: n]}}",
            "n replaces itself",
        ),
        (
            "{key: a, rate_limit: {unit: day, replaces: [name: '']}}",
            "each entry of replaces needs a name",
        ),
        (
            "{key: a, value: b, share_threshold: true}",
            "share_threshold needs a value with a *",
        ),
        ("{key: a, shadow_mode: maybe}", r#"bad shadow_mode "maybe""#),
        ("{key: a, quota_mode: true}", "rl has no quota_mode"),
        ("{key: a, policy: 5/eon}", "bad rule '5/eon'"),
        ("{key: a, policy: 1/s, on_error: panic}", "on_error"),
        (
            "{key: a, policy: 1/s, rate_limit: {unit: day}}",
            "give a rate_limit or a policy",
        ),
        ("{key: a, value: *}", "bad YAML"),
        (
            "&self {key: a, descriptors: [*self]}",
            "an alias stands inside its own anchor",
        ),
    ] {
        let outcome = check_file(&edge(&format!("- key: first\n- {node}")));
        assert_refused(outcome.clone(), "limits/a.yaml, line 4: ");
        assert_refused(outcome, cause);
    }
}

#[test]
fn a_bad_file_or_folder_is_refused() {
    let (file, config) = (edge("- key: a"), "config = 'limits'");
    assert_refused(check_file("# nothing"), "a.yaml, line 1: the file is empty");
    assert_refused(
        check_file("descriptors: []"),
        "line 1: the file needs a domain",
    );
    assert_refused(
        check_file(&format!("{file}\n---\n{file}")),
        "line 5: a second document",
    );
    let twice = check(config, &[("a.yaml", &file), ("b.yaml", &file)]);
    assert_refused(twice.clone(), "b.yaml, line 1: the domain edge is also in ");
    assert_refused(twice, "a.yaml");
    assert_refused(check(config, &[(".hidden", &file)]), "limits has no files");
    assert_refused(
        check("config = 'lost'", &[]),
        "rl.toml, line 2: cannot read",
    );
    assert_refused(check("listen = 1", &[]), "config");
    assert_refused(check("config = ''", &[]), "config must name");
    let half = check(
        "config = 'limits'\ntls_key = 'key.pem'",
        &[("a.yaml", &file)],
    );
    assert_refused(half, "line 3: TLS needs both tls_cert and tls_key");
    assert!(check("config = 'limits/a.yaml'", &[("a.yaml", &file), ("b", "{")]).is_ok());
}

#[test]
fn size_and_nesting_are_limited_with_aliases_written_out() {
    let nested = |levels| {
        let (open, close) = (
            "{key: a, descriptors: [".repeat(levels),
            "]}".repeat(levels),
        );
        edge(&format!("- {open}{close}"))
    };
    assert!(check_file(&nested(16)).is_ok());
    assert_refused(check_file(&nested(17)), "nested 16 deep");
    assert_refused(check_file(&nested(100)), "nested 64 deep");
    assert_refused(check_file(&"- ".repeat(100_000)), "nested 64 deep");

    let aliases = |levels, copies| {
        let level =
            |n: usize| format!("    - &a{} [{}]\n", n + 1, format!("*a{n},").repeat(copies));
        let lists: String = (0..levels).map(level).collect();
        edge(&format!("- key: a\n  metadata:\n    - &a0 x\n{lists}"))
    };
    assert!(check_file(&aliases(3, 10)).is_ok());
    assert_refused(check_file(&aliases(30, 10)), "8 MiB in all");
    assert_refused(check_file(&aliases(100, 1)), "nested 64 deep");
    assert_refused(check_file(&"#".repeat((8 << 20) + 1)), "8 MiB in all");

    let long = edge(&format!("- {{key: a, value: {}}}", "x".repeat(2048)));
    assert_refused(check_file(&long), "2048 bytes");
    let keys = |rest: &str| {
        (0..250)
            .map(|n| format!("{{key: {n}{rest}}},"))
            .collect::<String>()
    };
    let (leaves, branches) = (keys(""), keys(", descriptors: *leaves"));
    let wide = format!(
        "- {{key: a, descriptors: &leaves [{leaves}]}}\n- {{key: b, descriptors: [{branches}]}}"
    );
    assert_refused(check_file(&edge(&wide)), "50000 descriptors");
}

#[test]
fn a_bad_reload_changes_nothing() {
    let service = Service::start("", "- {key: a, policy: 9/hour}");
    let log = service.reload(&edge(
        "- {key: a, policy: 1/hour}\n- {key: b, policy: 1/eon}",
    ));
    assert!(log.contains("edge.yaml, line 4"), "{log}");
    assert_eq!(service.call(&["a=x"]).limits(), [Some(9)]);
}

#[test]
fn a_config_map_is_read_and_its_change_is_picked_up() {
    let limited = |limit: u32| edge(&format!("- {{key: a, policy: {limit}/hour}}"));
    let files = [
        ("..1/edge.yaml", &*limited(1)),
        ("..2/edge.yaml", &limited(2)),
        ("teams/other.yaml", "domain: other"),
    ];
    let service = Service::with_files("", "", &files);
    let limit_becomes = |limit| {
        eventually("the change is read", || {
            service.call(&["a=x"]).limits() == [limit]
        });
    };
    symlink("..1", service.path("..data")).unwrap();
    symlink("..data/edge.yaml", service.path("edge.yaml")).unwrap();
    limit_becomes(Some(1));
    symlink("..2", service.path("..next")).unwrap();
    fs::rename(service.path("..next"), service.path("..data")).unwrap();
    limit_becomes(Some(2));
    fs::remove_file(service.path("edge.yaml")).unwrap();
    limit_becomes(None);
    // The metrics forget a node that has gone.
    assert!(!service.gateway.metrics().contains(r#"node="a""#));
    service.write("teams/other.yaml", &limited(3));
    limit_becomes(Some(3));
}
