use super::json::NOT_A_REQUEST;
use super::values::{BAD_ADDRESS, BAD_TIME};
use super::*;

/// The time after 1,700,000,000 s, the address, the user, the method and the target.
fn read(line: &str) -> Result<String, Cause> {
    let request = Parser::new(None, &By::Ip).unwrap().parse(line.as_bytes())?;
    let texts = [request.name, request.method, request.target].map(crate::text::printable);
    let time = request.time_ms - 1_700_000_000_000;
    Ok(format!(
        "{time}|{}|{}",
        request.peer.unwrap(),
        texts.join("|")
    ))
}

#[test]
fn the_common_and_combined_formats() {
    for (line, expected) in [
        (
            r#"192.0.2.1 - - [14/Nov/2023:22:13:21 +0000] "GET /a?b HTTP/1.1" 200 5"#,
            "1000|192.0.2.1||GET|/a?b",
        ),
        (
            r#"::1 - ann [15/Nov/2023:03:43:20 +0530] "POST /\xC3\xA9 HTTP/2.0" 200 5 "-" "x] "y""#,
            "0|::1|ann|POST|/é",
        ),
        (
            r#"fe80::1%eth0 - a [01/Jan/2020:00:00:00 +0000] \"b [14/Nov/2023:14:13:20 -0800] "GET /" 200 5"#,
            r#"0|fe80::1|a [01/Jan/2020:00:00:00 +0000] \"b|GET|/"#,
        ),
        (
            r#"192.0.2.1 - "" [14/Nov/2023:22:13:20 +0000] "-" 408 0 "/x" "-""#,
            "0|192.0.2.1||-|",
        ),
    ] {
        assert_eq!(read(line).as_deref(), Ok(expected));
    }
}

#[test]
fn the_json_of_caddy_and_traefik() {
    for (line, expected) in [
        (
            r#"{"ts":1700000000.25,"request":{"remote_ip":"10.0.0.1","client_ip":"192.0.2.1","method":"GET","uri":"/a?b\u0026c"},"user_id":"ann"}"#,
            "250|192.0.2.1|ann|GET|/a?b&c",
        ),
        (
            r#"{"ts":"2023-11-14T23:13:20.007+0100","logger":"http.log.access.log0","request":{"remote_ip":"::1"}}"#,
            "7|::1|||",
        ),
        (
            r#"{"ClientHost":"10.9.9.9, 192.0.2.1","ClientUsername":"-","RequestMethod":"PUT","RequestPath":"/a","StartUTC":"2023-11-14T22:13:20.123456789Z"}"#,
            "123|192.0.2.1||PUT|/a",
        ),
    ] {
        assert_eq!(read(line).as_deref(), Ok(expected));
    }
}

#[test]
fn a_line_that_cannot_be_read_gives_its_cause() {
    for (line, cause) in [
        ("hello", UNKNOWN_FORMAT),
        (
            "::1 - - [14/Nov/2023:22:13:20 +0000] \"GET /\"\r::1",
            BARE_RETURN,
        ),
        (
            r#"::2 - - [14/Nov/2023:22:13:20 +0000] "GET /", ::1 - - [14/Nov/2023:22:13:20 +0000] "GET /""#,
            AMBIGUOUS,
        ),
        (r#"] ""#, UNKNOWN_FORMAT),
        (
            r#"192.0.2.9 - a, 192.0.2.1 - - [14/Nov/2023:22:13:20 +0000] "GET /""#,
            AMBIGUOUS,
        ),
        (
            r#"192.0.2.9 192.0.2.1 ann [14/Nov/2023:22:13:20 +0000] "GET /""#,
            BAD_ADDRESS,
        ),
        (r#"{"ts":"NaN","request":{"remote_ip":"::1"}}"#, BAD_TIME),
        (
            r#"a.example - - [14/Nov/2023:22:13:20 +0000] "GET /""#,
            BAD_ADDRESS,
        ),
        (
            r#"192.0.2.1 - - [31/Nov/2023:22:13:20 +0000] "GET /""#,
            BAD_TIME,
        ),
        (
            r#"192.0.2.1 - - [14/Nov/1969:22:13:20 +0000] "GET /""#,
            BAD_TIME,
        ),
        (
            r#"{"ts":1700000000000,"request":{"remote_ip":"::1"}}"#,
            BAD_TIME,
        ),
        (
            r#"{"ts":1,"logger":"http.log.error","request":{"remote_ip":"::1"}}"#,
            NOT_A_REQUEST,
        ),
        (r#"{"ts":1,"request":{"remote_ip":"::1""#, NOT_A_REQUEST),
    ] {
        assert_eq!(read(line), Err(cause), "{line}");
    }
}

#[test]
fn haproxy_and_envoy() {
    for (line, expected) in [
        (
            r#"Nov 14 22:13:20 lb haproxy[7]: 2001:db8::1:4431 [14/Nov/2023:22:13:20.662] web~ app/a 0/0/1/2/3 200 49 - - ---- 1/1/0/0/0 0/0 {x] #22} "GET /a HTTP/1.1" 0/0/0/0/0 a/TLSv1.3/b"#,
            "662|2001:db8::1||GET|/a",
        ),
        (
            r#"[2023-11-14T22:13:20.703Z] "PUT /a HTTP/2" 200 - 0 0 2 - "10.9.9.9,192.0.2.1" "a\" "id" "b" "-""#,
            "703|192.0.2.1||PUT|/a",
        ),
    ] {
        assert_eq!(read(line).as_deref(), Ok(expected));
    }
}

#[test]
fn a_damaged_line_is_read_or_refused_without_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut parser = Parser::new(None, &By::Ip).unwrap();
    let lines = [
        r#"a, 192.0.2.1 - é [14/Nov/2023:22:13:21 +0000] "GET /a" 200 5 "\"" "-" "::1" "::2""#,
        r#"::1:4431 [14/Nov/2023:22:13:20.662] web {::2} "GET /a HTTP/1.1""#,
        "2023/11/14 22:13:20.803\tINFO\thttp.log.access\té\t{\"request\":{\"remote_ip\":\"::1\"}}",
    ];
    let mut readable = 0;
    for _ in 0..20_000 {
        let mut line = random.choice(lines).unwrap().as_bytes().to_vec();
        let start = random.usize(..line.len());
        let end = random.usize(start..line.len().min(start + 30));
        line.splice(start..end, random.choice(b" -\"[]\\,\xff".iter().copied()));
        readable += usize::from(parser.parse(&line).is_ok());
    }
    assert!((1000..19_000).contains(&readable), "{readable}");
}
