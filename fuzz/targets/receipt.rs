//! Receipts. Their checksum is no secret, so any content may come with the right one.

#![no_main]

use arbitrary::Arbitrary;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use rl_core::policy::Policy;
use rl_fuzz::policies::{Caller, KEY, Step};
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Arbitrary, Debug)]
enum Move {
    Step(Step),
    /// These change the newest receipt.
    Text(String),
    Splice {
        at: u8,
        removed: u8,
        added: Vec<u8>,
    },
}

fn signed(content: &[u8], policy: &str) -> String {
    let policy = Policy::parse(policy).unwrap();
    let digest = (policy.rules().iter()).fold(0, |seed, rule| xxh3_64_with_seed(&rule.id(), seed));
    let checksum = xxh3_64_with_seed(content, xxh3_64_with_seed(KEY.as_bytes(), digest));
    BASE64.encode([content, &checksum.to_le_bytes()[..4]].concat())
}

libfuzzer_sys::fuzz_target!(|moves: Vec<Move>| {
    let mut caller = Caller::default();
    caller.take(&Step::Hit);
    for next in moves {
        let (policy, receipt) = caller.hits.last_mut().unwrap();
        match next {
            Move::Step(step) => caller.take(&step),
            Move::Text(text) => {
                let policy = policy.clone();
                caller.hit(&policy, &["SETTLE", &text]);
            }
            Move::Splice { at, removed, added } => {
                let mut content = BASE64.decode(&receipt).unwrap();
                content.truncate(content.len() - 4);
                assert_eq!(signed(&content, policy), *receipt, "the format has changed");
                let from = usize::from(at) % (content.len() + 1);
                let to = content.len().min(from + usize::from(removed));
                content.splice(from..to, added);
                *receipt = signed(&content, policy);
            }
        }
    }
});
