//! How long callers wait for servers of different speeds, on a simulated clock.

use futures_util::future::join_all;
use futures_util::poll;
use redis::RedisConnectionInfo;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex, split};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::*;
use crate::connection::{Routing, dial::untimed, queue::Queue};

const DEADLINE: Duration = Duration::from_millis(250);

/// Works through the commands in turn, and each reply then spends `latency` on its way.
async fn answer(stream: DuplexStream, per_command: Duration, latency: Duration) {
    let (mut reader, mut writer) = split(stream);
    let (replies, mut under_way) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let (mut buffer, mut done) = ([0; 4096], Instant::now());
        while let Ok(length @ 1..) = reader.read(&mut buffer).await {
            for _ in buffer[..length].iter().filter(|byte| **byte == b'*') {
                done = done.max(Instant::now()) + per_command;
                _ = replies.send(done + latency);
            }
        }
    });
    while let Some(due) = under_way.recv().await {
        if due > Instant::now() {
            sleep_until(due).await;
        }
        _ = writer.write_all(b"+OK\r\n").await;
    }
}

async fn queue_to_a_server(per_command: Duration, latency: Duration) -> Queue {
    let (near, far) = duplex(1 << 20);
    tokio::spawn(answer(far, per_command, latency));
    let (settings, config) = (RedisConnectionInfo::default(), untimed());
    let connecting = MultiplexedConnection::new_with_config(&settings, near, config);
    let (connection, driver) = connecting.await.unwrap();
    tokio::spawn(driver);
    let dialer = Dialer::following(tokio::sync::watch::channel(None).1, DEADLINE);
    Queue::spawn(&Handle::current(), async move |inbox| {
        let mut worker = Worker::new(inbox, Arc::default());
        if let Ending::Silent(error, _) = worker.serve(&connection, &dialer).await {
            worker.refuse_until(error, std::future::pending()).await
        }
    })
}

/// How many of `hits` simultaneous commands the server answers, and how long the last one waits.
async fn burst(hits: usize, per_command: Duration, latency: Duration) -> (usize, Duration) {
    let node = queue_to_a_server(per_command, latency).await;
    let start = Instant::now();
    let hit = |_| node.send(redis::cmd("PING"), Routing::Direct);
    let replies = join_all((0..hits).map(hit)).await;
    (replies.iter().flatten().count(), start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_long_round_trip_does_not_cap_the_rate() {
    let (answered, wait) = burst(5000, Duration::ZERO, DEADLINE * 4 / 5).await;
    assert_eq!(answered, 5000);
    assert!(wait < 2 * DEADLINE, "{wait:?}");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_falls_behind_bounds_the_wait() {
    let (answered, wait) = burst(5000, Duration::from_micros(800), Duration::ZERO).await;
    assert!((BATCH_SIZE..5000).contains(&answered), "{answered}");
    assert!(wait < 5 * DEADLINE, "{wait:?}");
}

#[tokio::test(start_paused = true)]
async fn a_busy_server_decides_a_whole_burst_however_long_it_takes() {
    let (answered, wait) = burst(30_000, Duration::from_micros(80), Duration::ZERO).await;
    assert_eq!(answered, 30_000);
    assert!(wait > 8 * DEADLINE, "{wait:?}");
}

#[tokio::test(start_paused = true)]
async fn gathered_hits_wait_for_no_timer_even_if_the_first_is_cancelled() {
    let node = queue_to_a_server(Duration::ZERO, Duration::ZERO).await;
    let hit = || Box::pin(node.send(redis::cmd("PING"), Routing::Gathered));
    for others in [1, 5, 1000] {
        // Lets the worker go to sleep.
        sleep(IDLE / 100).await;
        let (start, mut first) = (Instant::now(), hit());
        let mut rest = join_all((0..others).map(|_| hit()));
        assert!(poll!(&mut first).is_pending() && poll!(&mut rest).is_pending());
        drop(first);
        assert_eq!(rest.await.iter().flatten().count(), others);
        assert!(hit().await.is_ok());
        assert_eq!(start.elapsed(), Duration::ZERO);
    }
}
