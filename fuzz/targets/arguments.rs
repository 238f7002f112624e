//! The arguments of every command. Each call runs twice, so that it also meets its own writes.

#![no_main]

use rl_core::primitive::AllRequest;
use rl_fuzz::store::Store;

const COMMANDS: &str = "SLIDE FIXED BUCKET QUOTA ALL HIT MHIT USAGE OVERRIDE BAN RESET";

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    for command in COMMANDS.split(' ') {
        let name = format!("RL.{command}");
        let mut arguments = vec![name.as_bytes()];
        // A tab stays inside its argument, as the space in a policy.
        arguments.extend(line.split(|&byte| byte == b' '));
        let mut store = Store::default();
        for _ in 0..2 {
            let result = store.call(&arguments);
            assert!(!result.is_err_and(|error| error.code() != "ERR"));
        }
        if command == "ALL" {
            check_keys(&arguments);
        }
    }
});

/// The server is told these even after an error, and trusts them.
fn check_keys(arguments: &[&[u8]]) {
    let mut request = AllRequest::empty();
    let _ = request.parse_all(arguments);
    let mut positions = request.keys.iter().map(|key| key.position);
    assert!(positions.clone().is_sorted_by(|a, b| a < b));
    assert!(positions.all(|at| (1..arguments.len()).contains(&at)));
}
