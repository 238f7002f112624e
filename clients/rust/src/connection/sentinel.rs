//! Follows the primary that Sentinel names.

use std::sync::Arc;
use std::time::Duration;

use redis::{ErrorKind, FromRedisValue, RedisResult};
use rl_client_core::url::Host;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::sleep;

use super::bad_setting;
use super::batch::Routing;
use super::dial::{Dialer, Role, Whereabouts};
use super::endpoint::Endpoint;
use super::health::Health;
use super::node::Node;

const POLL: Duration = Duration::from_millis(500);
/// The time that a Sentinel has to itself before the next is asked too. Keeping to one avoids going
/// back and forth while they disagree, and a silent one delays the first hit by no more than this.
const HEAD_START: Duration = Duration::from_millis(50);

/// The host of `primary` is the name that the Sentinels know it by.
pub(super) fn follow(
    runtime: &Handle,
    sentinels: Vec<Endpoint>,
    primary: Endpoint,
    deadline: Duration,
) -> RedisResult<Node> {
    if sentinels.is_empty() {
        return Err(bad_setting("at least one Sentinel's URL is needed"));
    }
    let name = primary
        .host()
        .ok_or_else(|| bad_setting("the primary's URL must have its name in Sentinel as the host"))?
        .name;
    let start = |sentinel| {
        let dialer = Dialer::fixed(sentinel, Role::Sentinel, deadline);
        Node::new(runtime, dialer, Health::default())
    };
    let sentinels = sentinels.into_iter().map(start).collect();
    let (announce, whereabouts) = watch::channel(None);
    let dialer = Dialer::following(whereabouts, deadline);
    let node = Node::new(runtime, dialer, Health::logged(name.clone()));
    let watcher = Watcher {
        sentinels,
        name,
        primary,
        health: Arc::clone(&node.health),
    };
    runtime.spawn(watcher.run(announce));
    Ok(node)
}

struct Watcher {
    /// The one that answered last comes first.
    sentinels: Vec<Node>,
    name: String,
    primary: Endpoint,
    health: Arc<Health>,
}

impl Watcher {
    async fn run(mut self, announce: watch::Sender<Whereabouts>) {
        let mut known = None;
        loop {
            match self.ask_any().await {
                Ok(address) if known.as_ref() != Some(&address) => {
                    announce.send_replace(Some(Ok(self.primary.at(&address))));
                    known = Some(address);
                }
                Err(error) if known.is_none() => drop(announce.send_replace(Some(Err(error)))),
                // While no Sentinel answers, the last primary is the best guess.
                _ => {}
            }
            sleep(POLL).await;
            if !self.health.is_up() {
                // A Sentinel that is cut off from the others goes on naming the old primary.
                self.sentinels.rotate_left(1);
            }
        }
    }

    async fn ask_any(&mut self) -> RedisResult<Host> {
        let questions = self.sentinels.iter().enumerate().map(|(index, sentinel)| {
            let (name, head_start) = (&self.name, HEAD_START * index as u32);
            Box::pin(async move {
                sleep(head_start).await;
                Ok::<_, redis::RedisError>((index, ask(sentinel, name).await?))
            })
        });
        let ((index, address), _) = futures_util::future::select_ok(questions).await?;
        self.sentinels.rotate_left(index);
        Ok(address)
    }
}

async fn ask(sentinel: &Node, name: &str) -> RedisResult<Host> {
    let question = ("GET-MASTER-ADDR-BY-NAME", name);
    let cmd = redis::cmd("SENTINEL").arg(question).take();
    let reply = match sentinel.send(cmd, Routing::Direct).await {
        Err(failure) if failure.error.code() == Some("NOAUTH") => {
            return Err(bad_setting(
                "the Sentinels want a password: add ?sentinel_password= to the URL",
            ));
        }
        reply => reply?,
    };
    let unknown = || {
        (
            ErrorKind::Client,
            "Sentinel knows no such primary",
            name.into(),
        )
    };
    let (name, port) = Option::from_redis_value(reply)?.ok_or_else(unknown)?;
    Ok(Host { name, port })
}
