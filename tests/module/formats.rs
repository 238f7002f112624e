//! Values that released versions wrote. Every later version must read them, so a fixture is never
//! changed or removed: a new format gets a new one.

use std::fs;

use crate::support::{Client, Server};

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
