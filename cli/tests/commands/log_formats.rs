//! `rl replay` finds the caller in each format, or says that it may not have.

use serde_json::{Value, json};

use crate::operator::{Ran, column, command};
use crate::replay::replay;

const COMBINED: &str = r#"- - [03/Mar/2026:10:00:00 +0100] "POST /login HTTP/1.1" 200 12 "-" "a""#;

/// Three callers make 6, 1 and 1 requests. `@` is the number of each.
fn log(line: &str) -> String {
    let line = line.replace("COMBINED", COMBINED) + "\n";
    let callers = ["1", "1", "2", "1", "1", "3", "1", "1"];
    callers.map(|caller| line.replace('@', caller)).concat()
}

fn run(line: &str, options: &[&str]) -> Ran {
    let mut command = command("replay --json -p 0/s --path /login --method POST");
    command.args(options);
    Ran::of(command, log(line).as_bytes())
}

/// Returns the name of the busiest.
#[track_caller]
fn assert_has_three_callers(ran: &Ran) -> Value {
    let report = ran.json();
    let worst = &report["policies"][0]["worst"];
    assert_eq!(column(worst, "requests"), json!([6, 1, 1]), "{ran:?}");
    assert_eq!(report["first"], "2026-03-03T09:00:00Z");
    worst[0]["caller"].clone()
}

#[test]
fn the_known_formats_need_no_option() {
    for line in [
        "shop.example:443 203.0.113.@ COMBINED",
        "Mar  3 10:00:00 web nginx: 203.0.113.@ COMBINED",
        "2026-03-03T09:00:00.1Z stdout F 203.0.113.@ COMBINED",
        "2026-03-03T09:00:00.1Z stdout P 203.0.\n2026-03-03T09:00:00.1Z stderr F \n\
            2026-03-03T09:00:00.1Z stdout F 113.@ COMBINED",
        r#"203.0.113.@ COMBINED "-""#,
        r#"203.0.113.@ COMBINED 7 "web" "http://10.0.0.1:80" 0ms"#,
        r#"{"ts":1772528400.1,"request":{"remote_addr":"203.0.113.@:4431","method":"POST","uri":"/login"}}"#,
        "1.7725284001e+09\tinfo\thttp.log.access\thandled request\t\
            {\"request\": {\"remote_addr\": \"203.0.113.@:1\", \"method\": \"POST\", \"uri\": \"/login\"}}",
        "2026/03/03 09:00:00.803\t\x1b[34mINFO\x1b[0m\thttp.log.access.log0\thandled request\t\
            {\"request\": {\"remote_ip\": \"203.0.113.@\", \"method\": \"POST\", \"uri\": \"/login\"}}",
    ] {
        let busiest = assert_has_three_callers(&run(line, &[]).quiet());
        assert_eq!(busiest, "ip:203.0.113.1");
    }
}

#[test]
fn a_container_that_stops_within_a_line_loses_it_with_a_warning() {
    let log = log("::@ COMBINED") + "2026-03-03T09:00:00.1Z stdout P 203.0.\n";
    replay(log, "").warns("1 line could not be read");
}

#[test]
fn a_site_that_is_named_by_its_address_is_no_caller() {
    let ran = run("192.0.2.10 203.0.113.@ COMBINED", &[]).warns("begins with two addresses");
    assert_has_three_callers(&ran);
}

#[test]
fn forwarded_addresses_are_pointed_out_and_can_be_used() {
    for line in [
        r#"10.0.0.5 COMBINED "203.0.113.@, 198.51.100.200""#,
        r#"10.0.0.5 COMBINED "192.0.2.66, 203.0.113.@, 198.51.100.200""#,
        "203.0.113.@, 198.51.100.200 COMBINED",
        "203.0.113.@,198.51.100.200 COMBINED",
        r#"[2026-03-03T09:00:00.703Z] "POST /login HTTP/1.1" 200 - 0 0 2 - "203.0.113.@, 198.51.100.200,10.0.0.5" "a" "id" "b" "-""#,
        r#"{"ts":1772528400,"request":{"remote_ip":"10.0.0.5","method":"POST","uri":"/login","headers":{"X-Forwarded-For":["203.0.113.@","198.51.100.200"]}}}"#,
    ] {
        let report = run(line, &[]).warns("--trusted-hops").json();
        assert_eq!([&report["callers"], &report["doubtful"]], [1, 8]);
        let busiest = assert_has_three_callers(&run(line, &["--trusted-hops=2"]).quiet());
        assert_eq!(busiest, "ip:203.0.113.1");
        run(line, &["--trusted-hops=0"]).quiet();
        run(line, &["--trusted-hops=4"]).warns("fewer addresses");
    }
}

#[test]
fn an_address_in_another_field_is_pointed_out_and_can_be_used() {
    for (line, format) in [
        (
            r#"10.0.0.5 COMBINED "shop.example" "2001:db8:@::1""#,
            r#"$remote_addr - $remote_user [$time_local] "$request" $status $size "$a" "$b" "$host" "$http_x_real_ip""#,
        ),
        (
            r#"::1:4431 [03/Mar/2026:09:00:00.662] web app/a 0/0/1/2/3 200 49 - - ---- 1/1/0/0/0 0/0 {2001:db8:@::1} "POST /login HTTP/1.1""#,
            r#"$remote_addr:$remote_port [$time_local] $details {$http_x_real_ip} "$request""#,
        ),
    ] {
        run(line, &[]).warns("another field has addresses");
        let ran = run(line, &["--format", format, "--by", "$http_x_real_ip"]).quiet();
        assert_eq!(assert_has_three_callers(&ran), "ip:2001:db8:1::/56");
    }
}

#[test]
fn a_forwarded_address_with_a_port_is_pointed_out_and_an_upstream_is_not() {
    let ending = |field| run(&format!("10.0.0.5 COMBINED {field}"), &[]);
    for client in [
        "203.0.113.@:4431",
        "xff=10.1.0.@:51234",
        "[2001:db8:@::1]:4431",
        "[203.0.113.@:4431, -]",
        r#""-" "203.0.113.@:4431""#,
    ] {
        ending(client).warns("another field has addresses");
    }
    for upstream in [
        "up=10.1.0.@:8080",
        "127.0.0.1:49153",
        r#""-" "[fd00::@]:80""#,
    ] {
        ending(upstream).quiet();
    }
}

#[test]
fn a_format_describes_any_other_log() {
    let manager = r#"[03/Mar/2026:10:00:00 +0100] - 502, 200 200 - POST https shop.example "/login" [Client 203.0.113.@] [Length 12] [Gzip -] [Sent-to app] "a \x22 [Client 192.0.2.66] b" "-""#;
    run(manager, &[]).fails("describe it with --format");
    for (line, format) in [
        (
            manager,
            r#"[$time_local] $upstream_cache_status $upstream_status $status - $request_method $scheme $host "$request_uri" [Client $remote_addr] [Length $body_bytes_sent] [Gzip $gzip_ratio] [Sent-to $server] "$http_user_agent" "$http_referer""#,
        ),
        (
            "1772528400.250\t203.0.113.@ — POST https://shop.example/login?a=b",
            "log_format mine '${msec}\\t$REMOTE_ADDR — '\n  '$request_method $scheme://$host$uri$is_args$args';",
        ),
        (
            r#"{"ip":"203.0.113.@","t":"2026-03-03T10:00:00+01:00","s":200,"r":"POST /login?\"\\"}"#,
            r#"{"ip":"$remote_addr","t":"$time_iso8601","s":$status,"r":"$request_method $request_uri"}"#,
        ),
        (
            r#"{"more":1,"http":{"line":"POST /login"},"peer":"203.0.113.@:4431","at":1772528400}"#,
            r#"{"at": "$msec", "peer": "$remote_addr", "http": {"line": "$request"}}"#,
        ),
    ] {
        let busiest = assert_has_three_callers(&run(line, &["--format", format]).quiet());
        assert_eq!(busiest, "ip:203.0.113.1");
    }
}

#[test]
fn any_field_names_the_caller_and_a_header_is_hashed() {
    let text = r#"$remote_addr $time_iso8601 "$request" $http_x_api_key $tenant"#;
    let text = (r#"::1 2026-03-03T09:00:00Z "POST /login" key@ t@"#, text);
    let caddy = r#"{"ts":1772528400,"org":{"id":@},"request":{"remote_ip":"::1","method":"POST","uri":"/login","headers":{"X-Api-Key":["key@"],"Cookie":["REDACTED"]}}}"#;
    let traefik = r#"{"ClientHost":"::1","StartUTC":"2026-03-03T09:00:00Z","RequestMethod":"POST","RequestPath":"/login","request_X-Api-Key":"key@"}"#;
    let header = redis_rl::Identity::header("X-API-Key", "key1").to_string();
    for (line, options, busiest) in [
        (
            text.0,
            &["--by", "$http_x_api_key", "--format", text.1][..],
            &*header,
        ),
        (
            text.0,
            &["--by", "$tenant", "--format", text.1],
            "tenant:t1",
        ),
        (caddy, &["--by", "$http_x_api_key"], &header),
        (caddy, &["--by", "request.headers.X-API-Key"], &header),
        (caddy, &["--by", "org.id"], "org.id:1"),
        (traefik, &["--by", "request_X-Api-Key"], &header),
    ] {
        assert_eq!(
            assert_has_three_callers(&run(line, options).quiet()),
            busiest
        );
    }
    let format = text.1.replace("$tenant", "$cookie_id");
    let ran = run(text.0, &["--by", "$cookie_id", "--format", &format]);
    assert!(
        assert_has_three_callers(&ran)
            .to_string()
            .contains("cookie.id:#")
    );
    run(caddy, &["--by", "$http_cookie"]).fails("the server has hidden");
    run(caddy, &["--by", "nothing"]).warns("no request has nothing");
    run("::1 COMBINED", &["--by", "$http_x_api_key"]).fails("name them with --format");
}

#[test]
fn a_line_with_two_readings_is_given_to_nobody_and_is_not_shown() {
    let options = "--json --format '$msec $http_user_agent $http_x_api_key' --by $http_x_api_key";
    let ran = replay("1 curl key1\n2 curl key2 hidden\n", options).warns("in two ways");
    assert_eq!([&ran.json()["requests"], &ran.json()["unread"]], [1, 1]);
    assert!(!ran.err.contains("hidden"), "{ran:?}");
}

#[test]
fn a_format_that_lacks_what_is_needed_is_refused() {
    for (options, cause) in [
        ("--format ' - [] '", "Single quotes"),
        ("--format '$msec $host'", "needs $remote_addr"),
        (
            "--format '$msec $remote_addr' --by $http_key",
            "has no $http_key",
        ),
        (
            "--format '$msec $remote_addr' --by user",
            "has no $remote_user",
        ),
        ("--format '$msec $remote_addr' --path /", "--path needs"),
        (
            "--format '$msec $remote_addr' --method GET",
            "--method needs",
        ),
        ("--format '$msec|$remote_addr'", "doesn't match --format"),
        ("--by ''", "single quotes"),
    ] {
        replay("1 ::1\n", options).fails(cause);
    }
}

#[test]
fn another_address_is_pointed_out_wherever_it_stands() {
    let haproxy = "10.0.0.5:1 [03/Mar/2026:09:00:00.662] web app/a 0/0/1/2/3 200 49 - - ----";
    let common = COMBINED.replace(r#" "-" "a""#, "");
    let after_user = &COMBINED["- - ".len()..];
    for line in [
        "10.0.0.5 COMBINED 203.0.113.@",
        "10.0.0.5 COMBINED rt=0.1 xff=2001:db8:@::1",
        "10.0.0.5 COMBINED [2001:db8:@::1] 0.1",
        "203.0.113.@, 198.51.100.200 10.0.0.5 COMBINED",
        "10.0.0.5 203.0.113.@, 198.51.100.200 COMBINED",
        r#""203.0.113.@" 10.0.0.5 COMBINED"#,
        &format!(r#"10.0.0.5 {common} "203.0.113.@""#),
        &format!(r#"10.0.0.5 {common} "203.0.113.@" "-" "a""#),
        &format!("10.0.0.5 - 203.0.113.@ {after_user}"),
        &format!("10.0.0.5 - - [203.0.113.@] {after_user}"),
        &format!("10.0.0.5 (203.0.113.@) - {after_user}"),
        &format!(r#"{haproxy} {{203.0.113.@, 19}} "POST /login HTTP/1.1""#),
        &format!(r#"{haproxy} "POST /login HTTP/1.1" 203.0.113.@"#),
        &format!(r#"{haproxy} "POST /login HTTP/1.1" "203.0.113.@""#),
    ] {
        assert_eq!(run(line, &[]).json()["doubtful"], 8, "{line}");
        run(line, &["--trusted-hops=0"]).quiet();
    }
    for line in [
        "203.0.113.@ COMBINED 12 0.001 [shop-80] [] 10.1.1.1:80, [fd00::1]:80 12 200",
        &format!("203.0.113.@ - [203.0.113.@] {COMBINED}"),
        &format!(r#"203.0.113.@ {common} "http://192.0.2.10/" "App 1.2.3.4 (a, b) C/9.0.0.0""#),
        &format!(r#"{haproxy} {{App 1.2.3.4|b}} "POST /login HTTP/1.1""#)
            .replace("10.0.0.5", "203.0.113.@"),
    ] {
        assert_has_three_callers(&run(line, &[]).quiet());
    }
}

#[test]
fn a_field_that_may_not_be_the_forwarded_one_is_not_trusted_in_silence() {
    for line in [
        r#"203.0.113.@ COMBINED "10.0.0.9:8080""#,
        r#"10.0.0.5 COMBINED "10.0.0.9:8080" "203.0.113.@""#,
        r#"10.0.0.5 COMBINED "192.0.2.10" "203.0.113.@""#,
        r#"10.0.0.5 COMBINED 203.0.113.@ "192.0.2.10""#,
    ] {
        let ran = run(line, &["--trusted-hops=1"]).warns("--format can say where");
        assert_eq!(ran.json()["doubtful"], 8, "{line}");
    }
    let repeated = r#"10.0.0.5 COMBINED "203.0.113.@" "203.0.113.@" 10.0.0.5 "10.0.0.9:80""#;
    assert_has_three_callers(&run(repeated, &["--trusted-hops=1"]).quiet());
}

#[test]
fn a_header_that_the_server_has_followed_is_not_called_short() {
    for line in [
        r#"203.0.113.@ COMBINED 7 "web" "http://10.0.0.1:80" 0ms"#,
        r#"{"ts":1772528400,"request":{"remote_ip":"10.0.0.5","client_ip":"203.0.113.@","method":"POST","uri":"/login","headers":{"X-Forwarded-For":["192.0.2.66, 203.0.113.@"]}}}"#,
    ] {
        assert_has_three_callers(&run(line, &[]).quiet());
        assert_has_three_callers(&run(line, &["--trusted-hops=1"]).quiet());
    }
}

#[test]
fn a_line_that_is_cut_within_its_caller_is_pointed_out() {
    let whole = format!("10.0.0.5 {COMBINED} \"203.0.113.12\"\n");
    for end in ["2\"\n", "/login"] {
        let cut = &whole[..whole.find(end).unwrap()];
        let ran = replay(whole.clone() + cut, "--json --trusted-hops 1").warns("cut short");
        assert_eq!([&ran.json()["callers"], &ran.json()["unread"]], [1, 1]);
    }
    let by_key = "--format '$msec $http_key' --by $http_key";
    for options in ["--format '$msec $remote_addr' --trusted-hops 0", by_key] {
        replay("1 203.0.113.12\n2 203.0.113.1", options).warns("cut short");
        replay("2026-03-03T09:00:00Z stdout P 2 203.0.113.1\n", options).warns("cut short");
        replay("2026-03-03T09:00:00Z stdout F 2 203.0.113.1", options).warns("cut short");
        replay("2026-03-03T09:00:00Z stdout F 2 203.0.113.1\n", options).quiet();
    }
    replay("::1 1", "--format '$remote_addr $msec'").quiet();
    replay("1 <::1>", "--format '$msec <$remote_addr>'").quiet();
}

#[test]
fn a_line_that_follows_a_cut_one_is_not_given_to_its_caller() {
    let haproxy = r#"203.0.113.@:1 [03/Mar/2026:09:00:00.662] web app/a 200 "GET / HTTP/1.1""#;
    let format =
        r#"--format '$remote_addr - $remote_user [$time_local] "$request" $status $b "$r" "$a"'"#;
    let combined = format!("203.0.113.@ {COMBINED}");
    for (line, options) in [(&*combined, ""), (&combined, format), (haproxy, "")] {
        let [first, second] = ["1", "2"].map(|caller| line.replace('@', caller) + "\n");
        let cuts = 1..first.len() - 1;
        let log: String = cuts.map(|cut| [&first[..cut], &second].concat()).collect();
        let report = replay(log + &second, &format!("--json -p 0/s {options}")).json();
        let callers = column(&report["policies"][0]["worst"], "caller");
        assert_eq!(callers, json!(["ip:203.0.113.2"]), "{line} {options}");
    }
}

#[test]
fn two_readings_that_agree_by_chance_do_not_hide_a_third() {
    let options = "--format '$msec $remote_addr $a $key $b' --by $key";
    replay("1 ::1 x - key1 - y\n", options).fails("in two ways");
}

#[test]
fn a_pasted_directive_is_read_as_nginx_reads_it() {
    let line = "1772528400 203.0.113.@ 'POST /login'";
    for format in [
        r#"log_format a "$msec $remote_addr '$request'";"#,
        r#"log_format a escape=none '$msec $remote_addr ' "'$request'";"#,
        r"log_format a '$msec $remote_addr \'$request\' '; # it's ours",
        "log_format a ${msec} # the line's time\n # '$host'\n ' $remote_addr ' \"'$request'\"",
    ] {
        assert_has_three_callers(&run(line, &["--format", format]).quiet());
    }
}

#[test]
fn a_header_is_hashed_also_under_its_name_in_the_json() {
    let line = r#"{"t":1772528400,"r":"POST /login","Key":"key@"}"#;
    let format = r#"{"t":"$msec","r":"$request","Key":"$http_x_api_key"}"#;
    let busiest = assert_has_three_callers(&run(line, &["--format", format, "--by", "Key"]));
    let header = redis_rl::Identity::header("X-API-Key", "key1");
    assert_eq!(busiest, header.to_string());
}

#[test]
fn brackets_around_an_address_and_a_mark_before_a_prefix_are_no_obstacle() {
    let format = "--format '$msec $remote_addr:$remote_port'";
    replay("1 [2001:db8::1]:80\n", format).says("ip:2001:db8::/56");
    replay("\u{feff}2026-03-03T09:00:00Z stdout F 1 ::1:80\n", format).quiet();
}

#[test]
fn input_that_cannot_be_read_is_refused_for_its_real_cause() {
    let json = r#"--format '{"t": "$msec", "ip": "$remote_addr"}'"#;
    let by_key = "--format '$msec $key' --by $key";
    for (log, options, cause) in [
        (&b"BZh91AY&SY"[..], "", "packed by bzip2"),
        (b"\xfd7zXZ\0\0", "", "packed by xz"),
        (b"\x28\xb5\x2f\xfd\x04", "", "packed by zstd"),
        (b"PK\x03\x04\x14", "", "a zip archive"),
        (b"\xff\xfe:\0:\0", "", "in UTF-16"),
        (br#"{"time":1,"ip":"::1"}"#, json, "no time where --format"),
        (br#"{"t":1,"peer":"::1"}"#, json, "client is missing"),
        (br#"{"t":1,"ip":"::1","a":"\x22"}"#, json, "not valid JSON"),
        (b"1 -\n", by_key, "neither the field that --by names"),
    ] {
        replay(log, options).fails(cause);
    }
}

#[test]
fn an_address_in_a_header_that_is_not_counted_by_is_pointed_out() {
    let caddy = |header| {
        let start = r#"{"ts":1772528400,"request":{"remote_ip":"10.0.0.5","method":"POST","uri":"/login","headers":"#;
        [start, header, "}}"].concat()
    };
    let real = caddy(r#"{"X-Real-Ip":["203.0.113.@"]}"#);
    run(&real, &[]).warns("another field has addresses");
    assert_has_three_callers(&run(&real, &["--by", "$http_x_real_ip"]).quiet());
    run(&real.replace("203.0.113.@", "10.0.0.5"), &[]).quiet();
    let list = caddy(r#"{"X-Forwarded-For":["unknown, 203.0.113.@"]}"#);
    run(&list, &["--by", "$http_x_forwarded_for"]).warns("give --trusted-hops instead");
}
