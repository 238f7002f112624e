//! The argument parser, under every command. What it accepts is then run.

#![no_main]

use rl_core::parse::{AllRequest, Request, SingleRequest};
use rl_core::{ALGORITHMS, MAX_COUNT, MAX_DURATION, Result};
use rl_fuzz::keys::{self, Key};

const NOW: u64 = 1_740_000_000_000;

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    let mut arguments = vec![&b"name"[..]];
    arguments.extend(line.split(|&byte| byte == b' '));
    for algorithm in ALGORITHMS {
        let mut request = SingleRequest::empty();
        let parsed = request.parse_single(algorithm, &arguments);
        check(&request, parsed, arguments.len());
    }
    let mut request = AllRequest::empty();
    let parsed = request.parse_all(&arguments);
    check(&request, parsed, arguments.len());
});

fn check<const RULES: usize, const KEYS: usize>(
    request: &Request<RULES, KEYS>,
    parsed: Result<()>,
    arguments: usize,
) {
    // The server is told these even after an error, and trusts them.
    let positions = request.keys.iter().map(|key| key.position);
    assert!(positions.clone().is_sorted_by(|a, b| a < b));
    assert!(positions.clone().all(|at| (1..arguments).contains(&at)));

    if let Err(error) = parsed.and_then(|()| run(request)) {
        let line = error.to_string();
        assert!(line.starts_with("ERR ") && line.len() < 400);
        assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
    }
}

fn run<const RULES: usize, const KEYS: usize>(request: &Request<RULES, KEYS>) -> Result<()> {
    for rule in &request.rules {
        assert!((1..=MAX_DURATION).contains(&rule.window));
        assert!(rule.limit.max(rule.cost).max(rule.burst).max(rule.idx) <= MAX_COUNT);
        assert!(!request.keys[rule.key].read_only);
    }
    let mut keys = vec![Key::default(); request.keys.len()];
    keys::run(&request.rules, request.mode, &mut keys, NOW)?;
    keys::run(&request.rules, request.mode, &mut keys, NOW + 1)
}
