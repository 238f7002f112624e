//! One call of each limiting command.

use super::Client;

/// Each takes one of two units, on a key of its own that lasts for an hour or more.
pub const ONE_OF_TWO: [&str; 7] = [
    "RL.SLIDE slide {slide}:previous 3600 1 3600 LIMIT 2",
    "RL.FIXED fixed 3600 LIMIT 2",
    "RL.BUCKET bucket 86400 LIMIT 2",
    "RL.QUOTA quota 3600 LIMIT 2",
    "RL.ALL all FIXED 3600 LIMIT 2",
    "RL.HIT hit 2/hour",
    "RL.MHIT mhit 2/hour EACH",
];

/// Checks that each of [`ONE_OF_TWO`] has been counted exactly once.
#[track_caller]
pub fn assert_one_of_two_is_used(client: &mut Client) {
    for call in ONE_OF_TWO {
        let decision: Vec<i64> = match call.split(' ').next() {
            Some("RL.ALL") => client.decide_all(call).2[0].into(),
            Some("RL.MHIT") => client.call::<(String, Vec<i64>)>(call).1,
            _ => client.call(call),
        };
        assert_eq!(decision[..2], [1, 0], "{call}");
    }
}
