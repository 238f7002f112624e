//! Routes commands to the nodes of a cluster.
//!
//! The cluster connection of the `redis` crate won't do: one retry count covers both redirects and
//! commands whose reply was lost, so it either follows no redirect or charges some hits twice.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{Cmd, RedisResult};
use rl_client_core::url::Host;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::bad_setting;
use super::batch::{Failure, Fate, Reply, Routing};
use super::dial::Role;
use super::endpoint::Endpoint;
use super::health::is_outage;
use super::node::Node;
use super::topology::{SLOTS, primaries, redirect};

/// The least time between two readings of the slot map.
const REFRESH_PAUSE: Duration = Duration::from_millis(250);
/// The most time between them, so that a failover in a quiet hour doesn't cost the next hit.
const IDLE_REFRESH: Duration = Duration::from_secs(10);
/// How many of the known primaries are asked for the map, besides the seeds.
const PRIMARIES_ASKED: usize = 2;
/// Redirects that are followed at once. More mean that the nodes disagree, which takes time to end.
const PROMPT_REDIRECTS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(5);

pub(super) struct Cluster {
    shared: Arc<Shared>,
    first_refresh_done: watch::Receiver<bool>,
}

struct Shared {
    runtime: Handle,
    deadline: Duration,
    /// The credentials and TLS settings for every node.
    settings: Endpoint,
    seeds: Vec<Arc<Member>>,
    map: Mutex<Map>,
    stale: Notify,
}

struct Member {
    address: Host,
    node: Arc<Node>,
}

struct Map {
    members: HashMap<Host, Arc<Member>>,
    owners: Vec<Option<Arc<Member>>>,
}

/// The nodes that the application named.
pub(super) struct Seeds {
    members: Vec<Arc<Member>>,
    settings: Endpoint,
}

impl Seeds {
    pub fn new(nodes: &[Arc<Node>]) -> RedisResult<Self> {
        let settings = nodes.first().and_then(|node| node.dialer.known_server());
        let settings = settings.ok_or(bad_setting("a cluster needs at least one node's URL"))?;
        let member = |node: &Arc<Node>| {
            let address = node.dialer.known_server()?.host()?;
            let node = Arc::clone(node);
            Some(Arc::new(Member { address, node }))
        };
        let members = nodes.iter().map(member).collect::<Option<_>>();
        let members = members.ok_or(bad_setting("a cluster can't be reached by a Unix socket"))?;
        Ok(Self { members, settings })
    }
}

impl Cluster {
    pub fn start(runtime: Handle, seeds: Seeds, deadline: Duration) -> Self {
        let (settings, seeds) = (seeds.settings, seeds.members);
        let members = seeds
            .iter()
            .map(|seed| (seed.address.clone(), Arc::clone(seed)))
            .collect();
        let shared = Arc::new(Shared {
            runtime,
            deadline,
            settings,
            seeds,
            map: Mutex::new(Map {
                members,
                owners: vec![None; SLOTS.into()],
            }),
            stale: Notify::new(),
        });
        let (done, first_refresh_done) = watch::channel(false);
        shared.runtime.spawn(Arc::clone(&shared).keep_fresh(done));
        Self {
            shared,
            first_refresh_done,
        }
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        let map = self.shared.map();
        let members = map.members.values();
        members.map(|member| Arc::clone(&member.node)).collect()
    }

    /// Whether no primary is known to be down.
    pub fn is_up(&self) -> bool {
        let is_served =
            |owner: &Option<Arc<Member>>| owner.iter().all(|one| one.node.health.is_up());
        let is_up = {
            let map = self.shared.map();
            map.owners.iter().all(is_served)
                && map.members.values().any(|one| one.node.health.is_up())
        };
        if !is_up {
            self.shared.stale.notify_one();
        }
        is_up
    }

    /// Sends `cmd` again only after a reply which says that it was not run.
    pub async fn send(&self, slot: u16, mut cmd: Cmd, mut routing: Routing) -> Reply {
        let shared = &self.shared;
        if !*self.first_refresh_done.borrow() {
            _ = self.first_refresh_done.clone().wait_for(|done| *done).await;
        }
        let mut member = shared.owner(slot);
        let (mut attempts, mut first_pause) = (0, None);
        loop {
            let failure = match member.node.send(cmd, routing).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            if is_outage(&failure.error) {
                shared.stale.notify_one();
            }
            let Failure {
                error,
                fate: Fate::Refused(not_run),
            } = failure
            else {
                return Err(failure);
            };
            cmd = *not_run;
            attempts += 1;
            let target = error.redirect_node();
            let target = target.and_then(|(target, _)| redirect(&member.address, target));
            let must_pause = target.is_none() || attempts > PROMPT_REDIRECTS;
            (member, routing) = match (error.code(), target) {
                (Some("MOVED"), Some(target)) => (shared.moved(slot, target), Routing::Direct),
                (Some("ASK"), Some(target)) => {
                    (shared.member(&mut shared.map(), target), Routing::Asking)
                }
                (Some("TRYAGAIN"), _) => (shared.owner(slot), Routing::Direct),
                _ => return Err(Failure::refused(error, cmd)),
            };
            if must_pause {
                // Timed from here, so that a caller who was slow to be polled still gets its turn.
                if first_pause.get_or_insert_with(Instant::now).elapsed() >= shared.deadline {
                    return Err(Failure::refused(error, cmd));
                }
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

impl Shared {
    fn map(&self) -> MutexGuard<'_, Map> {
        self.map.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The slot's primary or, if none is known, a seed that is up, which will redirect.
    fn owner(&self, slot: u16) -> Arc<Member> {
        let known = self.map().owners[usize::from(slot)].clone();
        known.unwrap_or_else(|| {
            let seed = self.seeds.iter().find(|seed| seed.node.health.is_up());
            Arc::clone(seed.unwrap_or(&self.seeds[0]))
        })
    }

    fn moved(&self, slot: u16, target: Host) -> Arc<Member> {
        self.stale.notify_one();
        let mut map = self.map();
        let member = self.member(&mut map, target);
        map.owners[usize::from(slot)] = Some(Arc::clone(&member));
        member
    }

    fn member(&self, map: &mut Map, address: Host) -> Arc<Member> {
        if let Some(member) = map.members.get(&address) {
            return Arc::clone(member);
        }
        let server = self.settings.at(&address);
        let node = Arc::new(Node::start(
            &self.runtime,
            server,
            Role::Node,
            self.deadline,
        ));
        let member = Arc::new(Member { address, node });
        map.members
            .insert(member.address.clone(), Arc::clone(&member));
        member
    }

    async fn keep_fresh(self: Arc<Self>, first_refresh_done: watch::Sender<bool>) {
        loop {
            self.refresh().await;
            first_refresh_done.send_replace(true);
            sleep(REFRESH_PAUSE).await;
            _ = timeout(IDLE_REFRESH, self.stale.notified()).await;
        }
    }

    /// Takes the map from whichever node gives it first, so that a silent one delays nothing.
    async fn refresh(&self) {
        let known = self.map().members.values().cloned().collect::<Vec<_>>();
        let mut asked = fastrand::choose_multiple(known, PRIMARIES_ASKED);
        asked.extend(self.seeds.iter().cloned());
        let mut answers = FuturesUnordered::new();
        for member in asked {
            answers.push(async move {
                let cmd = redis::cmd("CLUSTER").arg("SLOTS").take();
                let reply = member.node.send(cmd, Routing::Direct).await;
                reply.map(|reply| primaries(&member.address, &reply))
            });
        }
        while let Some(answer) = answers.next().await {
            let Some(primaries) = answer.ok().filter(|primaries| !primaries.is_empty()) else {
                continue;
            };
            let mut map = self.map();
            map.owners.fill(None);
            for (slots, address) in primaries {
                let member = Some(self.member(&mut map, address));
                for slot in slots {
                    map.owners[usize::from(slot)].clone_from(&member);
                }
            }
            // A node that is no seed, owns no slot and has no command under way is disconnected.
            map.members
                .retain(|_, member| Arc::strong_count(member) > 1);
            return;
        }
    }
}
