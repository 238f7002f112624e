//! `RL.ALL`: its syntax, its atomicity, and bans.

use crate::support::Server;

#[test]
fn a_request_that_one_rule_denies_costs_the_others_nothing() {
    let server = Server::start();
    let mut client = server.client();
    let both = "RL.ALL {t}minute FIXED 60 LIMIT 10 NOW 0 AND {t}hour FIXED 3600 LIMIT 30 NOW 0";
    client.pipeline::<redis::Value>([both; 30]);
    let decisions = vec![[0, 0, 60_000, 60_000], [1, 20, 0, 3_600_000]];
    assert_eq!(client.decide_all(both), (0, 60_000, decisions));
}

#[test]
fn it_takes_up_to_32_rules() {
    let server = Server::start();
    let mut client = server.client();
    let all = |count| {
        let rule = |n| format!("{{t}}k{n} SLIDE {{t}}p{n} 600 0 0 LIMIT 9 BAN {{t}}b{n} 9");
        let rules: Vec<_> = (0..count).map(rule).collect();
        format!("RL.ALL {}", rules.join(" AND "))
    };
    assert_eq!(client.error(&all(33)), "ERR RL.ALL takes at most 32 rules");
    let decisions = vec![[1, 8, 0, 1_200_000]; 32];
    assert_eq!(client.decide_all(&all(32)), (1, 0, decisions));
    let keys: Vec<String> = client.call(&format!("COMMAND GETKEYS {}", all(32)));
    assert_eq!(keys.len(), if server.hides_keys() { 1 } else { 96 });
}

#[test]
fn keys_may_be_spelt_like_keywords() {
    let server = Server::standalone();
    let mut client = server.client();
    let line = "RL.ALL AND SLIDE LIMIT 600 0 0 LIMIT 1 BAN PEEK 600 \
                and BAN quota 600 ban COST 600 limit 5 AND REFUND FIXED 600 LIMIT 5";
    let keys: Vec<String> = client.call(&format!("COMMAND GETKEYS {line}"));
    let declared = if server.hides_keys() { 1 } else { 6 };
    assert_eq!(
        keys,
        ["AND", "LIMIT", "PEEK", "BAN", "COST", "REFUND"][..declared]
    );
    assert_eq!(client.decide_all(line).0, 1);
    assert_eq!(client.decide_all(line).0, 0);
    let written: Vec<_> = client.values().into_keys().collect();
    assert_eq!(written, [&b"AND"[..], b"BAN", b"PEEK", b"REFUND"]);
    assert_eq!(client.decide("RL.FIXED LIMIT 600 LIMIT 5")[..2], [1, 4]);
}

#[test]
fn a_denial_starts_a_ban_that_attempts_do_not_extend() {
    let server = Server::start();
    let mut client = server.client();
    let rule = |now| format!("RL.ALL k FIXED 600 LIMIT 1 NOW {now} BAN {{k}}ban 900");
    assert_eq!(client.decide_all(&rule(0)).2, [[1, 0, 0, 600_000]]);

    let peek = client.decide_all(&format!("{} PEEK", rule(0)));
    assert_eq!(peek, (0, 900_000, vec![[0, 0, 900_000, 600_000]]));
    assert_eq!(client.int("EXISTS {k}ban"), 0);

    let banned = client.decide_all(&rule(0));
    assert_eq!(banned, (0, 900_000, vec![[0, 0, 900_000, 900_000]]));
    assert!((800_000..=900_000).contains(&client.int("PTTL {k}ban")));

    client.run("PEXPIRE {k}ban 300000");
    assert_eq!(client.decide_all(&rule(0)).2, [[0, 0, 600_000, 600_000]]);
    let (allowed, wait, decisions) = client.decide_all(&rule(700));
    assert_eq!((allowed, decisions), (0, vec![[0, 0, wait, wait]]));
    assert!((client.int("PTTL {k}ban")..=300_000).contains(&wait));

    client.run("DEL {k}ban");
    assert_eq!(client.decide_all(&rule(700)).0, 1);
}

#[test]
fn lifting_a_ban_takes_the_count_too() {
    let server = Server::start();
    let mut client = server.client();
    let hit = "RL.ALL {t}k QUOTA 600 LIMIT 1 BAN {t}ban 900";
    client.pipeline::<redis::Value>([hit, hit, "DEL {t}ban"]);
    assert_eq!(client.decide_all(hit).1, 900_000);
    client.run("DEL {t}ban {t}k");
    assert_eq!(client.decide_all(hit).0, 1);
}

#[test]
fn any_key_bans_by_hand_except_under_force_and_refund() {
    let server = Server::start();
    let mut client = server.client();
    let rule = "RL.ALL k FIXED 600 LIMIT 5 NOW 0 BAN {k}ban 900";
    for ban in ["SET {k}ban anything", "HSET {k}ban by operator"] {
        client.run("FLUSHALL");
        client.run(ban);
        assert_eq!(client.decide_all(rule), (0, -1, vec![[0, 0, -1, -1]]));
        assert_eq!(client.int("EXISTS k"), 0);
        let forced = client.decide_all(&format!("{rule} FORCE"));
        assert_eq!(forced, (1, 0, vec![[1, 4, 0, 600_000]]));
        let refunded = client.decide_all(&format!("{rule} REFUND"));
        assert_eq!(refunded, (1, 0, vec![[1, 5, 0, 0]]));
        assert_eq!(client.int("PTTL {k}ban"), -1);
    }
}

#[test]
fn only_a_rule_without_room_bans_and_never_at_cost_zero() {
    let server = Server::start();
    let mut client = server.client();
    client.run("SET {t}full 9 EX 600");
    client.run("RL.ALL {t}full QUOTA 600 LIMIT 5 COST 0 BAN {t}b0 900");
    client.run("RL.ALL {t}full QUOTA 600 LIMIT 5 BAN {t}b1 900 AND {t}free QUOTA 600 LIMIT 5 BAN {t}b2 900");
    let keys: Vec<_> = client.values().into_keys().collect();
    assert_eq!(keys, [&b"{t}b1"[..], b"{t}full"]);
}
