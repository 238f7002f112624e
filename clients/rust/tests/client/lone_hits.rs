//! The layer on a multi-threaded runtime, where a lone hit has a connection of its own.

use std::time::Duration;

use futures_util::poll;
use http::Request;
use redis_rl::layer::{Key, Peer};
use redis_rl::{Decision, Limiter, RateLimitLayer};

use crate::support::logs::lines_with;
use crate::support::relay::Relay;
use crate::support::server::{Served, Server};
use crate::support::{eventually, patient};

struct Caller(RateLimitLayer);

impl Caller {
    /// Returns once two connections have carried a hit: the thread's, and then the lane.
    async fn on_the_lane(server: &Server, limiter: &Limiter) -> Self {
        let by_path = RateLimitLayer::builder(limiter.clone()).rule_by(Key::path(), "9/hour");
        let caller = Self(by_path.build().unwrap());
        eventually("a lone hit takes the lane", async || {
            // A ping on the thread's connection would hide the last command that it ran.
            _ = limiter.usage("anyone").await;
            _ = caller.hit("/warm").await;
            let clients: String = server.query("CLIENT LIST");
            clients.contains("cmd=rl.usage") && clients.contains("cmd=rl.hit")
        })
        .await;
        caller
    }

    async fn hit(&self, path: &str) -> Decision {
        let request = Request::get(path).extension(Peer::Unix).body(());
        self.0
            .decide(&request.unwrap().into_parts().0)
            .await
            .unwrap()
    }

    /// What is left after a hit that Redis must decide.
    async fn left(&self, path: &str) -> u64 {
        let decision = self.hit(path).await;
        assert!(!decision.degraded(), "{decision:?}");
        decision.remaining().unwrap()
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_lane_has_the_credentials_and_database_and_ends_with_the_limiter() {
    let server = Server::start();
    server.run("ACL SETUSER app on >secret ~rl:* +select +rl.hit +rl.usage +ping");
    let limiter = patient()
        .open(format!("redis://app:secret@{}/3", server.address()))
        .unwrap();
    let caller = Caller::on_the_lane(&server, &limiter).await;
    assert_eq!([caller.left("/a").await, caller.left("/a").await], [8, 7]);
    let connections = || {
        server
            .query::<String>("CLIENT LIST")
            .matches("user=app")
            .count()
    };
    assert_eq!((connections(), server.keys().len()), (2, 0));

    drop((caller, limiter));
    eventually("both connections close", async || connections() == 0).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_cancelled_hit_hands_its_reply_to_no_other() {
    let server = Server::start();
    let caller = Caller::on_the_lane(&server, &server.limiter()).await;
    assert_eq!(caller.left("/cancelled").await, 8);
    server.freeze();
    assert!(poll!(Box::pin(caller.hit("/cancelled"))).is_pending());
    server.thaw();
    assert_eq!(caller.left("/a").await, 8);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_hit_whose_reply_is_lost_is_not_sent_again() {
    let server = Server::start();
    let relay = Relay::to(&server);
    let caller = Caller::on_the_lane(&server, &patient().open(relay.url()).unwrap()).await;
    relay.lose_next_reply();
    assert!(caller.hit("/a").await.degraded());
    assert_eq!(caller.left("/a").await, 7);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_blocked_task_is_no_outage_and_delays_no_other_hit() {
    const DEADLINE: Duration = Duration::from_secs(2);
    let server = Server::start();
    let limiter = patient().deadline(DEADLINE).open(server.url()).unwrap();
    let caller = Caller::on_the_lane(&server, &limiter).await;
    server.freeze();
    let mut blocked = Box::pin(caller.left("/a"));
    assert!(poll!(&mut blocked).is_pending());
    server.thaw();
    assert_eq!(caller.left("/b").await, 8);
    std::thread::sleep(DEADLINE + DEADLINE / 4);
    assert_eq!(blocked.await, 8);
    // Back to the lane, which the hit after a crowd doesn't take.
    assert_eq!(caller.left("/b").await, 7);

    server.freeze();
    assert!(
        caller.hit("/a").await.degraded(),
        "but a silent server is one"
    );
    server.thaw();
    eventually("limiting resumes", async || {
        !caller.hit("/c").await.degraded()
    })
    .await;
    assert_eq!(lines_with(&[&server.address(), "rate limiting"]), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_error_on_the_lane_is_an_outage_like_any_other() {
    let server = Server::start();
    let limiter = server.limiter();
    let caller = Caller::on_the_lane(&server, &limiter).await;
    server.run("CONFIG SET maxmemory 1");
    assert!(caller.hit("/a").await.degraded() && !limiter.is_up());
    server.run("CONFIG SET maxmemory 0");
    assert_eq!(caller.left("/a").await, 8);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_server_without_room_for_the_lane_loses_no_hit() {
    let server = Server::start();
    let limiter = server.limiter();
    limiter.usage("anyone").await.unwrap();
    let admin = &mut server.connection();
    redis::cmd("CONFIG")
        .arg(("SET", "maxclients", 2))
        .exec(admin)
        .unwrap();
    let caller = Caller(RateLimitLayer::new(limiter, ["1000000/hour"]).unwrap());
    let mut left = 1_000_000;
    eventually("the lane is turned away twice", async || {
        left -= 1;
        assert_eq!(caller.left("/").await, left);
        let stats: String = redis::cmd("INFO").arg("stats").query(admin).unwrap();
        !stats.contains("rejected_connections:0\r") && !stats.contains("rejected_connections:1\r")
    })
    .await;
}
