pub mod logs;
pub mod relay;
pub mod server;
pub mod web;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use redis_rl::{Algorithm, Identity, Limiter, LimiterBuilder, Rule, Rules};

/// Longer than any wait on a busy machine, so that only a fault runs into it.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub const HOUR: Duration = Duration::from_secs(3600);

pub const ALGORITHMS: [Algorithm; 4] = [
    Algorithm::Log,
    Algorithm::Slide,
    Algorithm::Bucket,
    Algorithm::Quota,
];

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

/// Settings under which a busy machine can't pass for an outage.
pub fn patient() -> LimiterBuilder {
    Limiter::builder().deadline(PATIENCE)
}

pub fn rule(rate: &str) -> Rule {
    Rule::new(rate).unwrap()
}

pub fn only(rule: Rule) -> Rules {
    Rules::new([rule]).unwrap()
}

pub fn policy(text: &str) -> Rules {
    text.parse().unwrap()
}

/// Runs the same test on Redis and on `memory://`.
pub async fn on_each_store(test: impl AsyncFn(Limiter)) {
    let server = server::Server::start();
    for url in [&server.url(), "memory://"] {
        println!("on {url}");
        test(patient().open(url).unwrap()).await;
    }
}

/// What each rule has left.
pub async fn remaining(
    limiter: &Limiter,
    identity: impl Into<Identity>,
    rules: &Rules,
) -> Vec<u64> {
    let decision = limiter.peek(identity, rules).await;
    let parts = decision.rules().iter();
    parts
        .map(|part| part.verdict().unwrap().remaining)
        .collect()
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub async fn until_limiting(limiter: &Limiter, identity: &str) {
    let rules = only(rule("1/ms"));
    let limiting = async || !limiter.peek(identity, &rules).await.degraded();
    eventually("Redis decides", limiting).await;
}

/// How many of `attempts` hits are allowed. Redis must decide every one.
pub async fn admitted(limiter: &Limiter, identity: &str, rules: &Rules, attempts: usize) -> usize {
    let mut allowed = 0;
    for _ in 0..attempts {
        let decision = limiter.hit(identity, rules).await;
        assert!(!decision.degraded(), "{decision:?}");
        allowed += usize::from(decision.allowed());
    }
    allowed
}
