//! Values that released versions wrote. Every later version must read them, so a fixture is never
//! changed or removed: a new format gets a new one.

use std::fs;

use crate::support::{Client, Decision, Server};

/// Sets `k` to the bytes of a file in `tests/fixtures`.
fn restore(client: &mut Client, fixture: &str) {
    let root = env!("CARGO_MANIFEST_DIR");
    let text = fs::read_to_string(format!("{root}/tests/fixtures/{fixture}.hex")).unwrap();
    let bytes: Vec<_> = (text.lines())
        .flat_map(|line| line.split('#').next().unwrap().split_whitespace())
        .map(|byte| u8::from_str_radix(byte, 16).unwrap())
        .collect();
    client.send::<()>(redis::cmd("SET").arg("k").arg(bytes));
}

#[track_caller]
fn assert_replies(fixture: &str, calls: &[(&str, [i64; 4])]) {
    let server = Server::start();
    let mut client = server.client();
    restore(&mut client, fixture);
    for (call, reply) in calls {
        assert_eq!(client.decide(call), *reply, "{call}");
    }
}

#[test]
fn a_list_of_format_1() {
    assert_replies(
        "list-1",
        &[
            (
                "RL.FIXED k 60 NOW 1740000031 LIMIT 4",
                [0, 0, 29_000, 59_000],
            ),
            (
                "RL.FIXED k 60 NOW 1740000031 LIMIT 2",
                [0, 0, 29_250, 59_000],
            ),
            ("RL.FIXED k 60 NOW 1740000060 LIMIT 9", [1, 5, 0, 60_000]),
            ("RL.FIXED k 60 NOW 1740000061 LIMIT 9", [1, 6, 0, 60_000]),
        ],
    );
}

#[test]
fn a_list_of_format_1_with_the_widest_slots() {
    let call = "RL.FIXED k 31622400 NOW 1750000000 LIMIT 4000000000000010";
    assert_replies(
        "list-1-wide",
        &[
            (
                &format!("{call} COST 4"),
                [0, 3, 21_622_400_000, 31_622_400_000],
            ),
            (call, [1, 2, 0, 31_622_400_000]),
        ],
    );
}

#[test]
fn a_list_of_format_2() {
    let call = |cost| format!("RL.FIXED k 60 NOW 1740000030 LIMIT 592 COST {cost}");
    assert_replies(
        "list-2",
        &[
            (&call(19), [0, 0, 30_900, 59_900]),
            (&call(20), [0, 0, 31_100, 59_900]),
            (&call(195), [0, 0, 40_100, 59_900]),
            (&call(592), [0, 0, 59_900, 59_900]),
            (
                "RL.FIXED k 60 NOW 1740000070 LIMIT 500",
                [1, 101, 0, 60_000],
            ),
        ],
    );
}

#[test]
fn a_policy_value_of_format_1_and_the_receipt_of_its_hit() {
    const POLICY: &str = "9/minute; 8/minute slide shadow; b=10/minute bucket; \
        q=70/month quota in Asia/Tokyo on GET/a; 2 concurrent";
    const RECEIPT: &str =
        "AQXaZ5y0gPDTgNIyAAXbZ5y0gPDTgNIyAAXcZ5y0BAAF3WectAAAAt5nnLQAvp_jyRaALHFv";
    let server = Server::start();
    let mut client = server.client();
    restore(&mut client, "policy-1");
    type Row = (String, i64, i64, i64, i64, i64);
    let (ban, rows): (i64, Vec<Row>) = client.call("RL.USAGE k NOW 1740000003");
    let expected = [
        ("0/hour", 0, 0, 0, 3_598_000, 0),
        ("2 concurrent", 2, 1, 57_000, 0, 0),
        ("8/minute slide shadow", 8, 4, 117_000, 0, 0),
        ("9/minute", 300, 4, 57_000, 0, 599_000),
        ("b=10/minute bucket", 10, 10, 63_000, 0, 0),
        (
            "q=70/month quota in Asia/Tokyo on GET/a",
            70,
            4,
            754_797_000,
            0,
            0,
        ),
    ];
    let expected = expected.map(|(rule, a, b, c, d, e)| (rule.to_owned(), a, b, c, d, e));
    assert_eq!((ban, rows), (2000, expected.into()));

    let mut remaining_after = |mode| {
        let mut call = redis::cmd("RL.HIT");
        call.arg((
            "k",
            POLICY,
            mode,
            RECEIPT,
            "COST",
            1,
            "NOW",
            1_740_000_006,
            "EACH",
        ));
        let reply: Vec<redis::Value> = client.send(&call);
        let remaining = |row| redis::from_redis_value_ref::<[i64; 5]>(row).unwrap()[1];
        reply[1..].iter().map(remaining).collect::<Vec<_>>()
    };
    assert_eq!(remaining_after("SETTLE"), [299, 7, 3, 69, 1]);
    assert_eq!(remaining_after("RELEASE"), [299, 7, 3, 69, 2]);
}

#[track_caller]
fn assert_decisions(fixture: &str, calls: &[(&str, Decision)]) {
    let server = Server::start();
    let mut client = server.client();
    restore(&mut client, fixture);
    for (call, reply) in calls {
        let call = format!("RL.HIT k {call} NOW 1740000060");
        assert_eq!(client.call::<Decision>(&call), *reply, "{call}");
    }
}

#[test]
fn a_policy_value_of_format_1_with_an_overridden_bucket_a_long_log_and_a_sparse_table() {
    assert_decisions(
        "policy-1-busy",
        &[
            ("'10/hour bucket' FORCE", [1, 0, 0, 3_540_000, 10]),
            (
                "t=9000/hour COST 0 SETTLE AQYoY7PggfDTgNIyAPcRgkQ",
                [1, 7655, 0, 3_540_269, 9000],
            ),
            (
                "'30 concurrent' RELEASE AQIpY7PgD_KMm4scEJFSow",
                [1, 29, 0, 1000, 30],
            ),
            (
                "'30 concurrent' RENEW AQIpY7PgEPSMm4scoeH5IA",
                [1, 29, 0, 60_000, 30],
            ),
        ],
    );
}

#[test]
fn a_policy_value_of_format_2() {
    assert_decisions(
        "policy-2",
        &[
            ("5/day", [1, 6, 0, 86_400_000, 7]),
            ("'0/s ban 1m to 1d'", [0, 0, -1, 120_000, 0]),
            ("'b=10/hour bucket'", [0, 0, 1_725_600, 3_540_000, 10]),
        ],
    );
}

#[test]
fn a_bucket_of_format_1() {
    assert_replies(
        "bucket-1",
        &[
            (
                "RL.BUCKET k 60 NOW 1740000001.5 LIMIT 10 COST 6",
                [0, 5, 4500, 28_500],
            ),
            ("RL.BUCKET k 60 NOW 1740000006 LIMIT 10", [1, 5, 0, 30_000]),
        ],
    );
}

#[test]
fn a_counter() {
    assert_replies(
        "counter",
        &[
            ("RL.QUOTA k 60 LIMIT 50 PEEK", [1, 8, 0, 60_000]),
            ("RL.SLIDE {k}next k 60 1 90 LIMIT 50", [1, 28, 0, 90_000]),
            ("RL.SLIDE k {k}previous 60 1 90 LIMIT 50", [1, 7, 0, 90_000]),
        ],
    );
}

#[test]
fn a_later_format_is_refused_by_name_and_left_alone() {
    let server = Server::start();
    let mut client = server.client();
    for (fixture, call) in [
        ("list-1", "RL.FIXED k 60"),
        ("bucket-1", "RL.BUCKET k 60 LIMIT 9"),
        ("policy-1", "RL.HIT k 9/minute"),
    ] {
        restore(&mut client, fixture);
        client.run("SETRANGE k 3 \x07");
        let before = client.values();
        assert!(
            client
                .error(call)
                .starts_with("WRONGTYPE key holds format 7")
        );
        assert_eq!(client.values(), before);
    }
}
