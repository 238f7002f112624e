pub mod logs;
pub mod relay;
pub mod server;
pub mod web;

use std::time::{Duration, Instant};

use redis_rl::{Algorithm, Identity, Limiter, LimiterBuilder, Rule, Rules};
pub use rl_harness::in_repository;

/// Longer than any wait on a busy machine, so that only a fault runs into it.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub const HOUR: Duration = Duration::from_secs(3600);

pub const ALGORITHMS: [Algorithm; 4] = [
    Algorithm::Log,
    Algorithm::Slide,
    Algorithm::Bucket,
    Algorithm::Quota,
];

/// Settings under which a busy machine can't pass for an outage.
pub fn patient() -> LimiterBuilder {
    logs::capture();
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

/// Waits until the last of what an outage left owing is on its way, ahead of any later command.
pub async fn until_paid(limiter: &Limiter) {
    let is_paid = async || limiter.with_core(|core, _| core.owed()) == 0;
    eventually("nothing is owed", is_paid).await;
    // The limiter's thread takes a payment and queues it without a pause, so a reply comes later.
    _ = limiter.usage("anyone").await;
}

/// Waits until the limiter's calls fail for this cause. Its hits then have the outage policy.
pub async fn fails_with(limiter: &Limiter, cause: &str) {
    let start = Instant::now();
    loop {
        let reply = format!(
            "{:?}",
            limiter.usage("a").await.map_err(|it| it.to_string())
        );
        if reply.contains(cause) {
            return assert!(limiter.hit("a", &policy("1/hour")).await.degraded());
        }
        assert!(start.elapsed() < PATIENCE, "{reply} lacks {cause:?}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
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
