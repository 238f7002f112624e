//! The receipts of Envoy's service. Their checksum is no secret, so any content may come with the
//! right one.

#![no_main]

// The gateway as a whole would bring its network libraries and its allocator.
#[allow(dead_code)]
#[path = "../../gateway/src/envoy/receipt.rs"]
mod receipt;

use arbitrary::Arbitrary;
use base64_simd::URL_SAFE_NO_PAD as BASE64;
use receipt::Receipt;
use rl_client_core::{Charges, Job, Limiter, Now, Outcome, Reply, Rules, Settings, Step};
use rl_core::memory::MemoryStore;
use xxhash_rust::xxh3::xxh3_64;

const POLICY: &str = "9/minute; tokens=900/day quota; 5/s burst 9 ban 1m; 3 concurrent";
const NOW: Now = Now {
    unix_ms: 1_800_000_000_000,
    steady_ms: 0,
};

#[derive(Arbitrary, Debug)]
struct Case {
    /// Whether Redis answers the hit, and whether it answers afterwards.
    is_up: [bool; 2],
    true_cost: u64,
    splices: Vec<Splice>,
}

#[derive(Arbitrary, Debug)]
struct Splice {
    at: u16,
    removed: u8,
    added: Vec<u8>,
}

fn run(limiter: &mut Limiter, mut job: Job, mut redis: Option<&mut MemoryStore>) -> Outcome {
    let mut reply = None;
    loop {
        match limiter.step(&mut job, reply.take(), NOW) {
            Step::Send(command) => {
                let words: Vec<_> = command.words().collect();
                reply = Some(match &mut redis {
                    Some(redis) => redis.call(&words, NOW.unix_ms).into(),
                    None => Reply::NotRun("down".into()),
                });
            }
            Step::Sleep(_) => panic!("a receipt never waits"),
            Step::Done(outcome) => return outcome,
        }
    }
}

libfuzzer_sys::fuzz_target!(|case: Case| {
    let settings = Settings {
        location: Some("redis".into()),
        ..Settings::default()
    };
    let (mut limiter, mut redis) = (Limiter::new(settings).unwrap(), MemoryStore::new(1 << 20));
    let hit = limiter.hit(Charges::of(&"a".into(), &POLICY.parse::<Rules>().unwrap()));
    let outcome = run(&mut limiter, hit, case.is_up[0].then_some(&mut redis));
    let Outcome::Decided(decision) = outcome else {
        panic!("a hit is always decided");
    };
    let (record, estimated) = (decision.into(), vec![0, 1, 2]);
    let whole = BASE64.decode_to_vec(Receipt { record, estimated }.to_text());
    let whole = whole.unwrap();

    let mut bytes = whole.clone();
    for Splice { at, removed, added } in case.splices {
        let from = usize::from(at) % (bytes.len() + 1);
        bytes.splice(from..bytes.len().min(from + usize::from(removed)), added);
    }
    let read = |bytes: &[u8]| Receipt::read(BASE64.encode_to_string(bytes).as_bytes());
    // A fuzzer can copy a checksum that it has seen compared, so that case is left open.
    let (content, checksum) = bytes.split_at(bytes.len().saturating_sub(8));
    let right = xxh3_64(content).to_le_bytes();
    assert!(checksum == right || read(&bytes).is_none());

    let Some(mut receipt) = read(&[content, &right].concat()) else {
        return assert_ne!(bytes, whole);
    };
    limiter.adopt(&mut receipt.record);
    let costs = receipt.costs(case.true_cost);
    let settle = limiter.settle(&mut receipt.record, &costs).ok();
    let release = limiter.release(&mut receipt.record);
    for job in settle.into_iter().chain([release]) {
        run(&mut limiter, job, case.is_up[1].then_some(&mut redis));
    }
});
