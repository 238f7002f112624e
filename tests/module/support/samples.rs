//! One call of each limiting command.

use super::Client;

/// Each takes one of two units, on a key of its own that lasts for an hour or more.
pub const ONE_OF_TWO: [&str; 5] = [
    "RL.SLIDE slide {slide}:previous 3600 1 3600 LIMIT 2",
    "RL.FIXED fixed 3600 LIMIT 2",
    "RL.BUCKET bucket 86400 LIMIT 2",
    "RL.QUOTA quota 3600 LIMIT 2",
    "RL.ALL all FIXED 3600 LIMIT 2",
];

/// Checks that each of [`ONE_OF_TWO`] has been counted exactly once.
#[track_caller]
pub fn assert_one_of_two_is_used(client: &mut Client) {
    for call in ONE_OF_TWO {
        let [allowed, remaining, ..] = match call.starts_with("RL.ALL") {
            true => client.decide_all(call).2[0],
            false => client.decide(call),
        };
        assert_eq!((allowed, remaining), (1, 0), "{call}");
    }
}
