//! `concurrent` rules, by hand and in the layer.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::body::Body;
use axum::routing::get;
use axum::{Extension, Router};
use futures_util::future::join_all;
use futures_util::{poll, stream};
use redis_rl::{Error, Identity, Limiter, RateLimitLayer, Slot};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

use crate::support::server::{Served, Server};
use crate::support::web::{Site, read, send};
use crate::support::{PATIENCE, eventually, on_each_store, policy, remaining, until_limiting};

async fn until_free(limiter: &Limiter, identity: impl Into<Identity>, free: u64) {
    let (identity, rules) = (identity.into(), policy("2 concurrent"));
    let holds = async || remaining(limiter, &identity, &rules).await == [free];
    eventually(&format!("{free} slots are free"), holds).await;
}

#[tokio::test]
async fn no_more_workers_than_slots_run_at_once() {
    on_each_store(async |limiter| {
        let (rules, running) = (
            policy("1000/minute; 2 concurrent lease 1h"),
            AtomicUsize::new(0),
        );
        let work = async |_| {
            let _slot = limiter.acquire("a", &rules, PATIENCE).await.unwrap();
            running.fetch_add(1, SeqCst);
            tokio::time::sleep(Duration::from_millis(5)).await;
            running.fetch_sub(1, SeqCst)
        };
        assert!(
            join_all((0..8).map(work))
                .await
                .iter()
                .all(|at_once| *at_once <= 2)
        );
        until_free(&limiter, "a", 2).await;
        assert_eq!(limiter.usage("a").await.unwrap().rules[0].used, 8);
    })
    .await;
}

#[tokio::test]
async fn a_slot_is_held_until_its_last_clone_goes_or_it_is_released() {
    on_each_store(async |limiter| {
        let rules = policy("2 concurrent lease 1h");
        let first = limiter.acquire("a", &rules, PATIENCE).await.unwrap();
        let by_hand = limiter.hit("a", &rules).await;
        drop(first.clone());
        let brief = limiter
            .acquire("a", &rules, Duration::from_millis(30))
            .await;
        assert!(matches!(brief, Err(Error::TimedOut)));

        first.release().await.unwrap();
        assert_eq!(remaining(&limiter, "a", &rules).await, [1]);
        limiter.release(&by_hand).await.unwrap();
        assert_eq!(remaining(&limiter, "a", &rules).await, [2]);
    })
    .await;
}

#[tokio::test]
async fn a_held_slot_outlasts_its_lease_even_on_a_blocked_runtime() {
    let server = Server::start();
    let (limiter, rules) = (server.limiter(), policy("2 concurrent lease 3s"));
    let _held = limiter.acquire("a", &rules, PATIENCE).await.unwrap();
    assert_eq!(limiter.hit("a", &rules).await.remaining(), Some(0));
    std::thread::sleep(Duration::from_millis(3100));
    assert_eq!(remaining(&limiter, "a", &rules).await, [1]);
}

#[tokio::test]
async fn a_hit_that_is_cancelled_in_flight_leaks_no_slot() {
    let server = Server::start();
    let (limiter, rules) = (server.limiter(), policy("2 concurrent lease 1h"));
    until_free(&limiter, "a", 2).await;
    server.freeze();
    assert!(poll!(Box::pin(limiter.hit("a", &rules))).is_pending());
    server.thaw();
    eventually("it is taken and freed", async || {
        server.calls("rl.hit") == 3
    })
    .await;
    assert_eq!(remaining(&limiter, "a", &rules).await, [2]);
}

#[tokio::test]
async fn a_hit_that_a_stalled_server_runs_too_late_leaks_no_slot() {
    let server = Server::start();
    let impatient = Limiter::builder().deadline(Duration::from_secs(2));
    let limiter = impatient.open(server.url()).unwrap();
    until_limiting(&limiter, "a").await;

    server.freeze();
    let rules = policy("9/hour; 2 concurrent lease 1h");
    assert!(limiter.hit("a", &rules).await.degraded());
    server.thaw();
    until_limiting(&limiter, "a").await;
    let is_free = async || remaining(&limiter, "a", &rules).await == [8, 2];
    eventually("the hit counts, but its slot is free", is_free).await;
}

#[tokio::test]
async fn the_layer_holds_a_slot_to_the_last_byte_or_the_disconnect() {
    let server = Server::start();
    let (limiter, caller) = (server.limiter(), Identity::ip("127.0.0.1"));
    let (opened, mut streams) = mpsc::unbounded_channel();
    let handler = async move || {
        let (piece, mut pieces) = mpsc::unbounded_channel::<Result<&str, Infallible>>();
        opened.send(piece).unwrap();
        Body::from_stream(stream::poll_fn(move |cx| pieces.poll_recv(cx)))
    };
    let layer = RateLimitLayer::builder(limiter.clone()).rule("2 concurrent lease 1h; 9/hour");
    let layer = layer.refund_if(|_| true).build().unwrap();
    let site = Site::serve(Router::new().route("/", get(handler)).layer(layer));

    let response = send(site.connect().await, "GET /", &[]).await;
    let finishing = streams.recv().await.unwrap();
    let mut leaving = site.connect().await;
    leaving.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    let _endless = streams.recv().await.unwrap();
    assert_eq!(site.status("GET /", &[]).await, 429);

    finishing.send(Ok("all")).unwrap();
    drop(finishing);
    assert_eq!(read(response).await.body, "all");
    until_free(&limiter, &caller, 1).await;
    drop(leaving);
    until_free(&limiter, &caller, 2).await;
}

#[tokio::test]
async fn callers_who_hang_up_do_not_get_more_handlers_running() {
    let limiter = Limiter::open("memory://").unwrap();
    let (entered, mut entries) = mpsc::unbounded_channel();
    let running = Arc::new(());
    let watched = Arc::downgrade(&running);
    let handler = async move || {
        let _running = watched.upgrade();
        entered.send(watched.strong_count() - 1).unwrap();
        std::future::pending::<()>().await;
    };
    let layer = RateLimitLayer::new(limiter.clone(), ["2 concurrent"]).unwrap();
    let site = Site::serve(Router::new().route("/", get(handler)).layer(layer));
    for _ in 0..5 {
        let mut callers = [site.connect().await, site.connect().await];
        for caller in &mut callers {
            caller.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
            assert!(entries.recv().await.unwrap() <= 2);
        }
        assert_eq!(site.status("GET /", &[]).await, 429);
        drop(callers);
        until_free(&limiter, Identity::ip("127.0.0.1"), 2).await;
        assert_eq!(Arc::strong_count(&running), 1);
    }
}

#[tokio::test]
async fn a_handler_keeps_the_slot_for_work_that_outlives_the_response() {
    let limiter = Limiter::open("memory://").unwrap();
    let (hand_over, mut kept) = mpsc::unbounded_channel();
    let handler = async move |Extension(slot): Extension<Slot>| hand_over.send(slot).unwrap();
    let layer = RateLimitLayer::new(limiter.clone(), ["2 concurrent lease 1h"]).unwrap();
    let site = Site::serve(Router::new().route("/", get(handler)).layer(layer));
    assert_eq!(site.statuses(["GET /"; 3]).await, [200, 200, 429]);
    drop(kept.recv().await);
    until_free(&limiter, Identity::ip("127.0.0.1"), 1).await;
}

#[tokio::test]
async fn the_slot_that_a_handler_keeps_holds_those_of_outer_layers_too() {
    let limiter = Limiter::open("memory://").unwrap();
    let (hand_over, mut kept) = mpsc::unbounded_channel();
    let handler = async move |Extension(slot): Extension<Slot>| hand_over.send(slot).unwrap();
    let layer = |rule| RateLimitLayer::new(limiter.clone(), [rule]).unwrap();
    let app = Router::new().route("/", get(handler).layer(layer("9 concurrent")));
    let site = Site::serve(app.layer(layer("2 concurrent lease 1h")));
    assert_eq!(site.statuses(["GET /"; 3]).await, [200, 200, 429]);
    drop(kept.recv().await);
    until_free(&limiter, Identity::ip("127.0.0.1"), 1).await;
}
