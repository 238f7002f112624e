//! `rl replay`, on logs that are made up to have known answers.

use std::fs;
use std::io::Write;

use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::operator::{Ran, column, command};

/// A line in the combined format, `second`s after midnight of 1 March 2026.
fn line(second: i64, address: &str, user: &str, request: &str) -> String {
    let time = Timestamp::from_second(1_772_323_200 + second).unwrap();
    let time = time.strftime("%d/%b/%Y:%H:%M:%S %z");
    format!("{address} - {user} [{time}] \"{request} HTTP/1.1\" 200 5 \"-\" \"curl\"\n")
}

fn at(seconds: impl IntoIterator<Item = i64>) -> String {
    let line = |second| line(second, "192.0.2.1", "-", "GET /");
    seconds.into_iter().map(line).collect()
}

pub fn replay(log: impl AsRef<[u8]>, options: &str) -> Ran {
    Ran::of(command(&format!("replay {options}")), log.as_ref())
}

fn report(log: &str, options: &str) -> Value {
    replay(log, &format!("--json {options}")).ok().json()
}

#[test]
fn each_policy_has_its_refusals_its_callers_and_the_worst_of_them() {
    let mut log = at(0..10);
    log.extend((0..4).map(|n| line(9, &format!("2001:db8:0:{n}::1"), "-", "GET /")));
    log += &line(9, "::ffff:192.0.2.1", "-", "GET /");
    log += &line(9, "192.0.2.2", "-", "GET /");
    let options = "--policy '3 per minute' --policy 1/s --policy 99/s";
    assert_eq!(
        report(&log, options),
        json!({
            "requests": 16, "unread": 0, "late": 0, "doubtful": 0, "callers": 3,
            "first": "2026-03-01T00:00:00Z", "last": "2026-03-01T00:00:09Z",
            "policies": [
                {"policy": "3 per minute", "refused": 9, "callers": 2, "worst": [
                    {"caller": "ip:192.0.2.1", "refused": 8, "requests": 11},
                    {"caller": "ip:2001:db8::/56", "refused": 1, "requests": 4}]},
                {"policy": "1/s", "refused": 4, "callers": 2, "worst": [
                    {"caller": "ip:2001:db8::/56", "refused": 3, "requests": 4},
                    {"caller": "ip:192.0.2.1", "refused": 1, "requests": 11}]},
                {"policy": "99/s", "refused": 0, "callers": 0, "worst": []}]
        })
    );
    let table = replay(&log, options)
        .quiet()
        .says("16 requests by 3 callers");
    table
        .says("3 per minute 9 56.25% 2 66.67%")
        .says("ip:192.0.2.1 8 11");
    assert_eq!(report(&log, "--ipv6-prefix 64")["callers"], 6);
}

#[test]
fn peaks_are_of_sliding_windows_and_are_the_limits_that_refuse_nobody() {
    // Caller n sends n requests in a row, across the turn of a minute and an hour.
    let mut log = String::new();
    for second in 0..100 {
        let line = |n| line(3570 + second, &format!("10.0.0.{n}"), "-", "GET /");
        log.extend((second + 1..=100).map(line));
    }
    let peaks = &report(&log, "")["peaks"];
    assert_eq!(column(peaks, "per"), json!(["second", "minute", "hour"]));
    assert_eq!(column(peaks, "p50"), json!([1, 50, 50]));
    assert_eq!(column(peaks, "p99"), json!([1, 60, 99]));
    assert_eq!(column(peaks, "max"), json!([1, 60, 100]));
    assert_eq!(
        column(&peaks[2]["histogram"], "callers"),
        json!([1, 1, 3, 5, 10, 30, 50])
    );
    replay(&log, "")
        .says("hour 50 90 99 100 100 ip:10.0.0.100")
        .says("51 to 100 50 ███");

    let policies = &report(&log, "-p '1/s; 60/m; 100/h' -p 59/m -p 99/h")["policies"];
    assert_eq!(column(policies, "callers"), json!([0, 41, 1]));
}

#[test]
fn a_long_log_is_judged_whole() {
    let report = report(&at(0..10_000), "-p 1/4s");
    assert_eq!(report["requests"], 10_000);
    assert_eq!(report["policies"][0]["refused"], 7500);
}

#[test]
fn a_caller_who_returns_after_hours_keeps_their_peak() {
    let peaks = &report(&at([0, 0, 0, 3500, 3700, 3701, 3702, 3703, 20_000]), "")["peaks"];
    assert_eq!(column(peaks, "max"), json!([3, 4, 5]));
}

#[test]
fn lines_up_to_a_minute_out_of_order_are_sorted() {
    let sorted = report(&at((0..61).chain(100..161)), "-p 1/2s");
    assert_eq!(sorted["policies"][0]["refused"], 60);
    assert_eq!(
        report(&at((0..61).rev().chain((100..161).rev())), "-p 1/2s"),
        sorted
    );
    let a_minute_late = at((0..=120).filter(|&second| second != 60).chain([60]));
    assert_eq!(
        report(&a_minute_late, "-p 1/2s"),
        report(&at(0..=120), "-p 1/2s")
    );
}

#[test]
fn a_line_that_is_later_still_is_counted_apart_and_a_wrong_date_spoils_no_other() {
    let ran = replay(
        at([0, 100, 200, 50, 201, 99_999_999, 202, 300]),
        "--json -p 1/s",
    );
    let report = ran
        .warns("1 line came too late to count. The first is line 4")
        .json();
    assert_eq!(
        (&report["requests"], &report["late"]),
        (&json!(7), &json!(1))
    );
}

#[test]
fn files_are_merged_by_time_in_any_order_and_may_be_compressed() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    let mut packed = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed
        .write_all(at((0..300).step_by(2)).as_bytes())
        .unwrap();
    let packed = packed.finish().unwrap();
    write("a.log.1.gz", &packed);
    write("cut.gz", &packed[..packed.len() / 2]);
    write("a.log", at(300..600).as_bytes());
    write("empty.log", b"");
    write("a.log.2.gz", b"");
    write("error.log", b"2026/03/01 00:00:00 [error] no such file\n");
    let run = |files: &str| {
        let mut command = command(&format!("replay --json -p 7/10s {files}"));
        command.current_dir(&folder);
        Ran::of(command, at((1..300).step_by(2)).as_bytes())
    };
    assert_eq!(
        run("a.log empty.log a.log.2.gz a.log.1.gz -")
            .quiet()
            .json(),
        report(&at(0..600), "-p 7/10s")
    );
    run("a.log error.log").fails("no line of error.log can be read");
    run("a.log missing.log").fails("can't open missing.log");
    run("cut.gz").fails("can't read cut.gz");
    run("empty.log").fails("the log is empty");
}

#[test]
fn unreadable_lines_are_counted_and_the_first_is_shown_safely() {
    let long = "x".repeat(3 << 20);
    let log = format!(
        "\u{feff}{}\n\x1b[2Jjunk\n{long}\n{}",
        at([0]),
        at([1]).trim_end()
    );
    let ran = replay(log.replace('\n', "\r\n"), "--json");
    let ran = ran
        .warns("2 lines could not be read. The first is line 3")
        .warns(r"\x1b[2Jjunk");
    assert_eq!(
        (&ran.json()["requests"], &ran.json()["unread"]),
        (&json!(2), &json!(2))
    );
}

#[test]
fn by_user_falls_back_on_the_address() {
    let callers = [
        ("192.0.2.1", "a\x1b"),
        ("192.0.2.2", r"a\x1B"),
        ("192.0.2.1", "-"),
    ];
    let log = callers
        .map(|(address, user)| line(0, address, user, "GET /"))
        .concat();
    let worst = &report(&log, "--by USER -p 0/s")["policies"][0]["worst"];
    assert_eq!(
        column(worst, "caller"),
        json!([r"user:a\x1b", "ip:192.0.2.1"])
    );
    replay(at([0]), "--by user").warns("no request has a user");
}

#[test]
fn the_filter_takes_every_spelling_of_a_path() {
    let requests = [
        "POST /login",
        "POST /login?next=/a",
        "POST //x/../%6Cogin/",
        "POST /LOGIN",
        "POST http://a.example/login",
        "HEAD /login",
        "GET /login/help",
        "GET /logins",
        "GET /",
    ];
    let log = requests
        .map(|request| line(0, "192.0.2.1", "-", request))
        .concat();
    for (filter, requests) in [
        ("--path /login", 6),
        ("--path /login --method post", 5),
        ("--path /login/*", 7),
        ("--path /login*", 8),
        ("--path /logins --path /login/help", 2),
        ("--method GET", 4),
    ] {
        assert_eq!(report(&log, filter)["requests"], requests, "{filter}");
    }
    replay(&log, "--path /nowhere").fails("no request has that path");
    replay(&log, "--path login").fails("start with /");
}

#[test]
fn a_policy_that_cannot_be_tried_is_refused() {
    let far_off = "-p '5/day quota until 1900000000'";
    replay(at(0..30_000), far_off).fails("can't replay");
    replay(at([0]), "-p 5r/s").fails("5r/s");
    replay(at([0]), "-p '5 concurrent'").fails("can't be replayed");
    replay(at([0]), "-p '5/s shadow'").fails("take 'shadow' out");
}

#[test]
fn an_unread_line_is_shown_without_its_query_and_headers() {
    for line in [
        r#"{"logger":"http.log.error","request":{"uri":"/a","headers":{"X-Api-Key":["hidden"]}}}"#,
        r#"{"RequestPath":"/a","request_X-Api-Key":"hidden"}"#,
        r#"example.com - - [14/Nov/2023:22:13:21 +0000] "GET /a?token=hidden HTTP/1.1" 200 5"#,
    ] {
        let ran = replay(at([0]) + line, "").warns("/a");
        assert!(!ran.err.contains("hidden"), "{}", ran.err);
    }
}

#[test]
fn a_file_that_is_named_twice_counts_once() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("log"), at(0..3)).unwrap();
    let folder = folder.path().display();
    assert_eq!(
        report("", &format!("{folder}/log {folder}/./log"))["requests"],
        3
    );
}
