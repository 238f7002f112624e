//! Reading and changing a caller's counts.

use std::time::Duration;

use redis_rl::{Error, Identity, Limiter, RateLimitLayer};

use crate::support::server::Server;
use crate::support::web::Site;
use crate::support::{HOUR, PATIENCE, admitted, on_each_store, policy};

#[tokio::test]
async fn an_override_and_a_ban_reach_the_layer() {
    on_each_store(async |limiter| {
        let site = Site::behind(RateLimitLayer::builder(limiter.clone()).rule("1/day"));
        let request = async || {
            site.request("GET /", &[("x-forwarded-for", "2001:db8::7")])
                .await
        };
        let caller = Identity::ip("2001:DB8::1");
        assert_eq!([request().await.status, request().await.status], [200, 429]);

        limiter
            .override_limit(&caller, "1/day", 5, HOUR)
            .await
            .unwrap();
        assert_eq!(request().await.limit_and_remaining(), Some(("5", "3")));
        limiter.ban(&caller, 2 * HOUR).await.unwrap();
        assert_eq!(request().await.status, 429);

        let usage = limiter.usage(&caller).await.unwrap();
        let [used] = &usage.rules[..] else {
            panic!("{usage:?}")
        };
        assert_eq!((used.rule.as_str(), used.limit, used.used), ("1/day", 5, 2));
        assert!(usage.ban > HOUR && (HOUR / 2..=HOUR).contains(&used.override_left));
        assert!(used.reset_after > Some(23 * HOUR) && used.ban.is_zero());

        limiter
            .override_limit(&caller, "1/day", 5, Duration::MAX)
            .await
            .unwrap();
        let usage = limiter.usage(&caller).await.unwrap();
        assert_eq!(usage.rules[0].override_left, Duration::MAX);

        limiter.reset_all(&caller).await.unwrap();
        assert_eq!(request().await.limit_and_remaining(), Some(("5", "4")));
        limiter
            .override_limit(&caller, &used.rule, 0, Duration::ZERO)
            .await
            .unwrap();
        assert_eq!(request().await.limit_and_remaining(), Some(("1", "0")));
        assert!(limiter.ban(&caller, 9000 * HOUR).await.is_err());
    })
    .await;
}

#[tokio::test]
async fn a_call_that_is_not_permitted_fails_and_is_no_outage() {
    let server = Server::start();
    server.run("ACL SETUSER app on >secret ~rl:* +rl.hit +ping");
    let url = format!("redis://app:secret@{}", server.address());
    let limiter = Limiter::builder().deadline(PATIENCE).open(url).unwrap();
    assert!(matches!(limiter.ban("a", HOUR).await, Err(Error::Redis(_))));
    assert!(limiter.is_up());
    assert_eq!(admitted(&limiter, "a", &policy("1/hour"), 2).await, 1);
}
