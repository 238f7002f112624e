//! The list of banned addresses, and each process's copy.

use std::net::IpAddr;

use rl_client_core::ban_list::{BanList, FOREVER, MAX_ENTRIES};
use rl_client_core::guard::{Request, parse_network};
use rl_client_core::{Guard, Record};

use crate::support::{HOUR, Health, NOON, Process, Redis, request};

fn list(entries: &[(&str, u64)]) -> BanList {
    let mut list = BanList::default();
    for (network, end_ms) in entries {
        list.ban(parse_network(network).unwrap(), *end_ms, NOON)
            .unwrap();
    }
    list
}

/// The wait that a request from this address is refused with.
fn refused(process: &mut Process, redis: &mut Redis, address: &str) -> Option<Option<u64>> {
    let decision = process
        .limiter
        .listed_address(address.parse().unwrap(), redis.now());
    process.work(redis);
    Some(decision?.refusal().unwrap().retry_after)
}

#[test]
fn format_1_opens() {
    let lines = include_str!("../../../../tests/fixtures/ban-list-1.hex").lines();
    let pairs = lines.flat_map(|line| line.split('#').next().unwrap().split_whitespace());
    let sample: &[u8] = &Vec::from_iter(pairs.map(|pair| u8::from_str_radix(pair, 16).unwrap()));
    let expected = list(&[
        ("203.0.0.0/16", NOON + HOUR),
        ("198.51.100.9", FOREVER),
        ("2001:db8:5::/48", NOON + 1),
    ]);
    assert_eq!(BanList::read(sample).unwrap(), expected);
    assert_eq!(expected.to_bytes(), sample);
    for index in 0..sample.len() {
        let mut damaged = sample.to_vec();
        damaged[index] ^= 1;
        assert!(
            BanList::read(&damaged).is_err() && BanList::read(&sample[..=index.min(70)]).is_err()
        );
    }
}

#[test]
fn it_holds_a_thousand_entries_and_ended_ones_make_room() {
    let mut list = BanList::default();
    let network = |number: usize| IpAddr::from((number as u32).to_be_bytes()).into();
    for number in 0..MAX_ENTRIES {
        list.ban(network(number), NOON + 1 + number as u64, NOON)
            .unwrap();
    }
    let mut list = BanList::read(&list.to_bytes()).unwrap();
    assert!(
        list.ban(network(5000), FOREVER, NOON)
            .unwrap_err()
            .to_string()
            .contains("holds 1000")
    );
    list.ban(network(7), FOREVER, NOON).unwrap();
    list.ban(network(5000), FOREVER, NOON + 1).unwrap();
}

#[test]
fn every_address_of_a_listed_network_is_refused_until_its_ban_ends() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    let entries = [
        ("203.0.0.0/16", NOON + 9000),
        ("203.0.113.7", FOREVER),
        ("2001:db8:5::/48", NOON + HOUR),
    ];
    redis.ban_list = Ok(list(&entries).to_bytes());
    assert_eq!(
        refused(&mut process, &mut redis, "203.0.9.9"),
        None,
        "no request waits for the list"
    );
    redis.health = Health::Stopped;
    for (elapsed_ms, address, wait) in [
        (0, "203.0.9.9", Some(Some(9))),
        (0, "::ffff:203.0.9.9", Some(Some(9))),
        (0, "203.0.113.7", Some(None)),
        (0, "203.1.0.1", None),
        (0, "2001:db8:5:ff00::1", Some(Some(3600))),
        (0, "2001:db8:6::1", None),
        (8999, "203.0.9.9", Some(Some(1))),
        (9000, "203.0.9.9", None),
    ] {
        redis.elapsed_ms = elapsed_ms;
        assert_eq!(
            refused(&mut process, &mut redis, address),
            wait,
            "{address} at {elapsed_ms}"
        );
    }
}

#[test]
fn an_entry_ends_by_the_servers_clock() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    redis.skew_ms = HOUR;
    redis.ban_list = Ok(list(&[("192.0.2.1", NOON + HOUR + 5000)]).to_bytes());
    process.hit(&mut redis, "ada", "9/day");
    refused(&mut process, &mut redis, "192.0.2.1");
    assert_eq!(
        refused(&mut process, &mut redis, "192.0.2.1"),
        Some(Some(5))
    );
}

#[test]
fn an_unchanged_list_costs_one_small_reply_a_second_and_a_change_shows_within_two() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    let mut refusals = |redis: &mut Redis, bytes: Vec<u8>| {
        (redis.ban_list, redis.commands) = (Ok(bytes), Vec::new());
        let refusal = |_: &u32| {
            redis.elapsed_ms += 10;
            refused(&mut process, redis, "192.0.2.1").is_some()
        };
        (0..500).filter(refusal).count()
    };
    assert_eq!(refusals(&mut redis, Vec::new()), 0);
    assert_eq!(redis.commands, ["GETRANGE rl:{bans} 0 11"; 5]);
    assert!(refusals(&mut redis, list(&[("192.0.2.0/24", FOREVER)]).to_bytes()) >= 399);
    assert_eq!(redis.commands.len(), 6);
    assert!(refusals(&mut redis, Vec::new()) <= 101, "a flush lifts it");
}

#[test]
fn a_list_that_cannot_be_read_is_logged_once_and_the_copy_stays() {
    for broken in [
        Err("NOPERM this user has no permissions"),
        Ok(b"someone else's".to_vec()),
    ] {
        let (mut redis, mut process) = (Redis::new(), Process::new(1));
        redis.ban_list = Ok(list(&[("192.0.2.1", FOREVER)]).to_bytes());
        refused(&mut process, &mut redis, "192.0.2.1");
        redis.ban_list = broken;
        for _ in 0..60 {
            redis.elapsed_ms += 1000;
            assert!(refused(&mut process, &mut redis, "192.0.2.1").is_some());
        }
        assert_eq!(process.log().matches("ban list can't be read").count(), 1);
        assert!(redis.commands.len() <= 14);
    }
}

#[test]
fn only_exempt_paths_and_allowed_networks_stay_open() {
    let (mut redis, mut process) = (Redis::new(), Process::new(1));
    redis.ban_list = Ok(list(&[("192.0.2.0/24", FOREVER)]).to_bytes());
    refused(&mut process, &mut redis, "192.0.2.1");
    let options = [
        ("allow", "192.0.2.9"),
        ("exempt", "/health"),
        ("methods", "POST"),
    ];
    let guard = Guard::new(Vec::new(), &options, NOON).unwrap();
    let mut listed = |method, peer, path| {
        let visit = guard.visit(
            &Request {
                method,
                ..request(peer, path, &[])
            },
            None,
        );
        process.limiter.listed(&visit, redis.now())
    };
    assert!(
        listed("POST", "192.0.2.9", "/").is_none()
            && listed("POST", "192.0.2.1", "/health").is_none()
    );
    let decision = listed("GET", "192.0.2.1", "/").unwrap();
    let body = r#"{"detail":"Too many requests","retry_after":null,"rule":"banned"}"#;
    assert_eq!(decision.refusal().unwrap().body(), body);
    assert!(Record::from(decision).headers(&[]).lines.is_empty());
}
