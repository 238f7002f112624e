//! A seeded, quick counterpart of `fuzz/` on a real server: damaged values and garbled calls.

use fastrand::Rng;
use redis::{Cmd, Value};

use crate::support::{Client, ONE_OF_TWO, Server, Traffic};

const ODD_WORDS: &str = "0 -0 -1 0.0005 1e3 1e400 nan inf 0x10 31622400 99999999999.999 \
    9007199254740991 9007199254740992 18446744073709551616 %s%n \
    AND BAN LIMIT COST BURST NOW PEEK FORCE REFUND AGE SLIDE FIXED BUCKET QUOTA \
    EACH WAIT SETTLE RENEW RELEASE - paid=1 = ; 0/ms 1/366d;2/y";

/// Returns whether the call was carried out. A panic inside the module fails the test.
#[track_caller]
fn survives(client: &mut Client, words: &[Vec<u8>]) -> bool {
    let Err(error) = Cmd::new().arg(words).query::<Value>(&mut client.connection) else {
        return true;
    };
    let call = words.join(&b' ');
    let is_refusal = matches!(error.code(), Some("ERR" | "WRONGTYPE"));
    assert!(
        is_refusal && !error.to_string().contains("internal error"),
        "{}: {error}",
        call.escape_ascii()
    );
    false
}

fn damage(value: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..value.len());
    match random.u8(..6) {
        0 => value.truncate(at),
        1 => value.push(random.u8(..)),
        2 => random.fill(&mut value[at..]),
        3 => value[at..].fill(random.choice([0, 0xff, b'9']).unwrap()),
        _ => value[at] ^= 1 << random.u8(..8),
    }
}

#[test]
fn a_damaged_value_gets_an_answer_or_an_error_that_changes_nothing() {
    let server = Server::start();
    let mut client = server.client();
    let (mut random, mut traffic) = (Rng::with_seed(1), Traffic::lasting(1));
    traffic.send(&mut client, 1000);
    let mut outcomes = [0; 2];
    for _ in 0..2000 {
        let call = traffic.call();
        let key = &call[1];
        let Some(sound) = client.send::<Option<Vec<u8>>>(redis::cmd("GET").arg(key)) else {
            assert!(survives(&mut client, &call));
            continue;
        };
        let mut damaged = sound.clone();
        damage(&mut damaged, &mut random);
        client.send::<()>(redis::cmd("SET").arg((key, &damaged, "KEEPTTL")));
        let answered = survives(&mut client, &call);
        outcomes[usize::from(answered)] += 1;
        let left: Vec<u8> = client.send(redis::cmd("GETSET").arg((key, sound)));
        assert!(answered || left == damaged);
    }
    assert!(outcomes.iter().all(|&count| count > 100), "{outcomes:?}");
}

#[test]
fn every_truncation_of_a_binary_value_is_refused() {
    let server = Server::start();
    let mut client = server.client();
    for call in [
        "RL.FIXED k 3600",
        "RL.BUCKET k 3600 LIMIT 5",
        "RL.HIT k 5/h;9/d",
    ] {
        client.run(call);
        let value: Vec<u8> = client.call("GET k");
        for len in 0..value.len() {
            client.send::<()>(redis::cmd("SET").arg("k").arg(&value[..len]));
            assert!(client.error(call).starts_with("WRONGTYPE"), "{call}: {len}");
        }
        client.run("DEL k");
    }
}

#[test]
fn a_garbled_call_gets_an_answer_or_an_error() {
    let server = Server::standalone();
    let mut client = server.client();
    let (mut random, mut traffic) = (Rng::with_seed(2), Traffic::lasting(2));
    let odd_words: Vec<_> = ODD_WORDS.split(' ').chain([""]).collect();
    let mut outcomes = [0; 2];
    for _ in 0..4000 {
        let mut call = traffic.call();
        let at = random.usize(1..call.len());
        let odd_word = (*random.choice(&odd_words).unwrap()).into();
        match random.u8(..8) {
            0 => call.truncate(at),
            1 => drop(call.remove(at)),
            2 => call.insert(at, odd_word),
            3 => call[at] = random.choice(&call).unwrap().clone(),
            4 => damage(&mut call[at], &mut random),
            _ => call[at] = odd_word,
        }
        outcomes[usize::from(survives(&mut client, &call))] += 1;
        // Finding the keys runs the parser too, and the server trusts what it is told.
        let find_keys = [vec![b"COMMAND".into(), b"GETKEYS".into()], call].concat();
        survives(&mut client, &find_keys);
    }
    assert!(outcomes.iter().all(|&count| count > 100), "{outcomes:?}");
}

/// Redis 8.8 crashes when a module asks for the expiry of a key that does not exist.
#[test]
fn absent_keys_are_safe_in_every_place_and_mode() {
    let server = Server::start();
    let mut client = server.client();
    let with_ban = "RL.ALL k SLIDE {k}previous 3600 1 3600 LIMIT 2 BAN {k}ban 60";
    let is_primitive = |call: &&str| !call.contains("HIT");
    for call in ONE_OF_TWO
        .into_iter()
        .filter(is_primitive)
        .chain([with_ban])
    {
        for (mode, keys) in [("PEEK", 0), ("REFUND", 0), ("FORCE", 1), ("", 1)] {
            client.run(&format!("{call} {mode}"));
            assert_eq!(client.int("DBSIZE"), keys, "{call} {mode}");
            client.run("FLUSHALL");
        }
    }
    for call in [
        "RL.HIT k 2/hour PEEK",
        "RL.HIT k 2/hour COST 0",
        "RL.HIT k 2/hour COST 3",
        "RL.HIT k 2/hour COST 1 SETTLE -",
        "RL.MHIT k 2/hour {k}other 0/hour EACH",
        "RL.USAGE k",
        "RL.OVERRIDE k 2/hour 5 0",
        "RL.BAN k 0",
        "RL.RESET k",
        "RL.RESET k 2/hour",
    ] {
        client.run(call);
        assert_eq!(client.int("DBSIZE"), 0, "{call}");
    }
}
