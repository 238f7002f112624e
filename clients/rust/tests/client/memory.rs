//! What `memory://` has that Redis lacks: a clock to move, and a bound.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use crate::support::{admitted, patient, policy};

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
async fn a_flood_of_identities_evicts_others_before_a_caller_who_is_denied() {
    let limiter = patient().memory_bytes(1 << 16).open("memory://").unwrap();
    let rules = policy("2/hour");
    assert_eq!(admitted(&limiter, "denied", &rules, 3).await, 2);
    assert_eq!(admitted(&limiter, "quiet", &rules, 1).await, 1);
    for number in 0..5000 {
        assert_eq!(admitted(&limiter, &number.to_string(), &rules, 1).await, 1);
    }
    assert_eq!(admitted(&limiter, "denied", &rules, 3).await, 0);
    assert_eq!(admitted(&limiter, "quiet", &rules, 3).await, 2);
}
