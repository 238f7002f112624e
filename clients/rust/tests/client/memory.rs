//! What `memory://` has that Redis lacks: a clock to move, and a bound.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use redis_rl::OnError;

use crate::support::{HOUR, admitted, only, patient, policy, rule};

#[tokio::test]
async fn a_test_moves_the_clock() {
    // 31 January 2025, 12:00 in Tokyo.
    let now = Arc::new(Mutex::new(
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_738_292_400),
    ));
    let clock = Arc::clone(&now);
    let limiter = patient()
        .clock(move || *clock.lock().unwrap())
        .open("memory://")
        .unwrap();
    let rules = policy("2/month quota in Asia/Tokyo");
    assert_eq!(admitted(&limiter, "a", &rules, 3).await, 2);
    let wait = limiter.hit("a", &rules).await.retry_after().unwrap();
    assert_eq!(wait, Duration::from_secs(12 * 3600));

    *now.lock().unwrap() += wait;
    let february = limiter.hit("a", &rules).await;
    assert_eq!(
        february.reset_after(),
        Some(Duration::from_secs(28 * 86_400))
    );
}

#[tokio::test]
async fn a_full_store_forgets_others_before_a_caller_who_is_banned() {
    let small = patient().memory_bytes(1 << 16).open("memory://");
    for limiter in [small, patient().open("memory://?max_keys=200")] {
        let (limiter, rules) = (limiter.unwrap(), policy("1/hour"));
        limiter.ban("banned", HOUR).await.unwrap();
        assert_eq!(admitted(&limiter, "quiet", &rules, 1).await, 1);
        for number in 0..2000 {
            let (caller, attempts) = (number.to_string(), 1 + number % 2);
            assert_eq!(admitted(&limiter, &caller, &rules, attempts).await, 1);
        }
        assert_eq!(admitted(&limiter, "banned", &rules, 1).await, 0);
        assert_eq!(admitted(&limiter, "quiet", &rules, 1).await, 1);
    }
}

#[tokio::test]
async fn a_hit_that_the_store_rejects_does_not_pass() {
    let long_ago = patient().clock(|| SystemTime::UNIX_EPOCH + HOUR);
    let limiter = long_ago.on_error(OnError::Allow).open("memory://").unwrap();
    let rules = only(rule("9/month quota").period_end(SystemTime::now()));
    assert!(!limiter.hit("a", &rules).await.allowed());
}
