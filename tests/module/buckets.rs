//! `RL.BUCKET`: exactness, its bounds, and its expiry.

use crate::support::Server;

const MAX: i64 = (1 << 53) - 1;
const YEAR_MS: i64 = 31_622_400_000;

/// At 7 per 60 s, token k is due at k * 60000 / 7 ms. A loop in the server spares the round trips.
#[test]
fn a_million_hits_do_not_drift() {
    let script = "
        for k = tonumber(ARGV[1]), tonumber(ARGV[1]) + 49999 do
            local due = math.ceil(k * 60000 / 7)
            if k % 1000 == 0 then
                local early = redis.call('RL.BUCKET', KEYS[1], 60, 'LIMIT', 7, 'NOW', (due - 1) .. 'e-3')
                if early[3] ~= 1 then return k end
            end
            local reply = redis.call('RL.BUCKET', KEYS[1], '60', 'LIMIT', '7', 'NOW', due .. 'e-3')
            if reply[1] ~= 1 or reply[2] ~= 0 then return k end
        end
        return 0";
    let server = Server::start();
    let mut client = server.client();
    client.run("RL.BUCKET k 60 LIMIT 7 COST 7 NOW 0");
    for first in (1..1_000_000).step_by(50_000) {
        let wrong_at: i64 = client.send(redis::cmd("EVAL").arg(script).arg(1).arg("k").arg(first));
        assert_eq!(wrong_at, 0);
    }
    assert_eq!(client.int("STRLEN k"), 26);
}

#[test]
fn the_largest_numbers_are_exact_in_every_algorithm() {
    let server = Server::start();
    let mut client = server.client();
    for (command, key) in [
        ("RL.BUCKET b 31622400 NOW 99999999999.999", "b"),
        ("RL.FIXED f 31622400 NOW 99999999999.999", "f"),
        ("RL.SLIDE s {s}p 31622400 3162 99999999999.999", "s"),
        ("RL.QUOTA q 31622400", "q"),
    ] {
        let mut hit = |cost| client.decide(&format!("{command} LIMIT {MAX} COST {cost}"));
        assert_eq!(hit(MAX - 1)[..3], [1, 1, 0], "{command}");
        assert_eq!(hit(2)[..2], [0, 1], "{command}");
        assert_eq!(hit(1)[..3], [1, 0, 0], "{command}");
        assert!(hit(MAX)[2] > YEAR_MS - 60_000, "{command}");
        let error = client.error(&format!("{command} LIMIT {MAX} FORCE"));
        assert_eq!(error, "ERR COST would take the key's use past 2^53 - 1");
        assert!(client.int(&format!("PTTL {key}")) > YEAR_MS - 60_000);
    }
}

#[test]
fn force_runs_into_debt_for_at_most_366_days() {
    let server = Server::start();
    let mut client = server.client();
    let bucket = "RL.BUCKET k 86400 NOW 0 LIMIT 1";
    let reply = client.decide(&format!("{bucket} COST 367 FORCE"));
    assert_eq!(reply, [1, 0, 0, YEAR_MS + 86_400_000]);
    assert!(client.int("PTTL k") >= reply[3]);
    assert!(client.error(&format!("{bucket} FORCE")).contains("debt"));
    assert_eq!(client.decide(bucket)[2], reply[3]);
}

#[test]
fn a_new_limit_drains_the_stored_use_and_sets_the_expiry() {
    let server = Server::start();
    let mut client = server.client();
    client.run("RL.BUCKET k 600 NOW 0 LIMIT 100 COST 100");
    assert_eq!(
        client.decide("RL.BUCKET k 600 NOW 60 LIMIT 10"),
        [0, 0, 5_400_000, 5_940_000]
    );
    assert_eq!(
        client.decide("RL.BUCKET k 600 NOW 60 LIMIT 10 BURST 100"),
        [1, 0, 0, 6_000_000]
    );
    assert!(client.int("PTTL k") >= 6_000_000);
    assert_eq!(client.decide("RL.BUCKET k 600 NOW 60 LIMIT 1000")[1], 899);
    assert!((600_000..=900_000).contains(&client.int("PTTL k")));
}

#[test]
fn a_changed_window_keeps_the_tokens_in_use() {
    let server = Server::start();
    let mut client = server.client();
    client.run("RL.BUCKET k 6000 NOW 0 LIMIT 10 COST 4");
    assert_eq!(client.decide("RL.BUCKET k 600 NOW 0 LIMIT 10")[1], 5);
}

#[test]
fn limit_zero_denies_and_never_refills() {
    let server = Server::start();
    let mut client = server.client();
    let closed = "RL.BUCKET k 600 NOW 9000 LIMIT 0 BURST 5";
    assert_eq!(client.decide(closed), [0, 0, -1, 0]);
    client.run("RL.BUCKET k 600 NOW 0 LIMIT 5 COST 2");
    assert_eq!(client.decide(closed), [0, 0, -1, -1]);
    assert_eq!(client.decide(&format!("{closed} REFUND")), [1, 0, 0, -1]);
    assert!((600_000..=900_000).contains(&client.int("PTTL k")));
    assert_eq!(client.decide(&format!("{closed} REFUND")), [1, 0, 0, 0]);
}

#[test]
fn a_clock_that_steps_back_earns_no_tokens() {
    let server = Server::start();
    let mut client = server.client();
    client.run("RL.BUCKET k 600 NOW 5000 LIMIT 2");
    let stepped_back = "RL.BUCKET k 600 NOW 1000 LIMIT 2";
    assert_eq!(client.decide(stepped_back), [1, 0, 0, 4_600_000]);
    assert_eq!(
        client.decide("RL.BUCKET k 600 NOW 5000 LIMIT 2")[2],
        300_000
    );
}

#[test]
fn one_time_far_ahead_does_not_keep_the_key() {
    let server = Server::start();
    let mut client = server.client();
    let tomorrow = client.now() / 1000 + 86_400;
    client.run(&format!("RL.BUCKET k 100 LIMIT 3 NOW {tomorrow}"));
    for allowed in [1, 1, 0] {
        assert_eq!(client.decide("RL.BUCKET k 100 LIMIT 3")[0], allowed);
        assert!((1..=250_000).contains(&client.int("PTTL k")));
    }
}

#[test]
fn a_late_refund_gives_back_only_what_has_not_been_regained() {
    let server = Server::start();
    let mut client = server.client();
    let mut call = |rest: &str| client.decide(&format!("RL.BUCKET k 1000 LIMIT 1000 {rest}"));
    for now in [0, 1000, 2000, 3000] {
        assert_eq!(call(&format!("COST 1000 NOW {now}"))[0], 1);
    }
    for age in [3000, 2000, 1000] {
        assert_eq!(call(&format!("COST 1000 NOW 3000 REFUND AGE {age}"))[1], 0);
        assert_eq!(call("COST 1000 NOW 3000")[0], 0);
    }
    assert_eq!(call("COST 500 NOW 3300 REFUND AGE 300")[1], 300 + 200);
}
