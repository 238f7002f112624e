//! The policy parser. What it accepts prints as text that means the same, and can be run.

#![no_main]

use rl_core::memory::Reply;
use rl_core::policy::{Policy, Rule};
use rl_fuzz::store::{Store, check_error};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let policy = match Policy::parse(text) {
        Ok(policy) => policy,
        Err(error) => return check_error(&error),
    };
    let ids = |policy: &Policy| -> Vec<_> { policy.rules().iter().map(Rule::id).collect() };
    let printed = Policy::parse(&policy.to_string()).expect("its own text must parse");
    assert_eq!(ids(&printed), ids(&policy));
    assert_eq!(printed.to_string(), policy.to_string());

    let mut store = Store::default();
    for _ in 0..2 {
        let result = store.call(&["RL.HIT", "k", text, "WAIT", "100"]);
        assert!(!result.is_err_and(|error| !error.cause().contains("366 days ahead")));
    }

    // Each rule that RL.USAGE lists can be reset by that text.
    let Ok(Reply::Array(usage)) = store.call(&["RL.USAGE", "k"]) else {
        panic!("what a command wrote must be readable");
    };
    let Reply::Array(rows) = &usage[1] else {
        panic!("no rules: {usage:?}");
    };
    for row in rows {
        if let Reply::Array(fields) = row
            && let Reply::Bytes(rule) = &fields[0]
        {
            store.call(&[&b"RL.RESET"[..], b"k", rule]).unwrap();
        }
    }
    let nothing = vec![Reply::Integer(0), Reply::Array(Vec::new())];
    assert_eq!(store.call(&["RL.USAGE", "k"]), Ok(Reply::Array(nothing)));
});
