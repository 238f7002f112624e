//! The limiter on a real cluster.

use std::time::Duration;

use redis_rl::layer::Key;
use redis_rl::{Limiter, OnError, Outcome, RateLimitLayer, Rules, command};

use crate::support::server::{Served, Server};
use crate::support::web::Site;
use crate::support::{
    ALGORITHMS, HOUR, admitted, eventually, only, patient, policy, rule, until_limiting,
};

const SLOTS: usize = 16_384;
const NODE: &str =
    "cluster-enabled yes\ncluster-require-full-coverage no\ncluster-node-timeout 120000";

struct Cluster {
    nodes: Vec<Server>,
    primaries: usize,
}

impl Cluster {
    /// The nodes past the first `primaries` own no slot.
    async fn start(primaries: usize, nodes: usize) -> Self {
        let nodes: Vec<_> = (0..nodes).map(|_| Server::with(NODE)).collect();
        for (index, node) in nodes.iter().enumerate() {
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            if index < primaries {
                let slots = (0..SLOTS).filter(|slot| slot * primaries / SLOTS == index);
                let slots: Vec<_> = slots.map(|slot| slot.to_string()).collect();
                node.run(&format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
            }
            for earlier in &nodes[..index] {
                node.run(&format!("CLUSTER MEET 127.0.0.1 {}", earlier.port));
            }
        }
        let ready = [
            "cluster_state:ok".into(),
            format!("cluster_slots_ok:{SLOTS}"),
            format!("cluster_known_nodes:{}", nodes.len()),
        ];
        let is_ready = |node: &Server| {
            let info: String = node.query("CLUSTER INFO");
            ready.iter().all(|line| info.contains(line))
                && !node.query::<String>("CLUSTER NODES").contains("handshake")
        };
        eventually("the cluster forms", async || nodes.iter().all(is_ready)).await;
        Self { nodes, primaries }
    }

    fn limiter(&self) -> Limiter {
        patient().open_cluster([self.nodes[0].url()]).unwrap()
    }

    fn slot(&self, id: &str) -> usize {
        self.nodes[0].query(&format!("CLUSTER KEYSLOT id:{id}"))
    }

    /// An id whose keys are on the given primary.
    fn id_on(&self, primary: usize) -> String {
        let mut ids = (0..).map(|number: u32| number.to_string());
        ids.find(|id| self.slot(id) * self.primaries / SLOTS == primary)
            .unwrap()
    }
}

#[tokio::test]
async fn every_identity_goes_straight_to_its_node() {
    let cluster = Cluster::start(3, 3).await;
    let limiter = cluster.limiter();
    let each = ALGORITHMS.map(|algorithm| {
        rule("2/year")
            .algorithm(algorithm)
            .ban(Duration::from_secs(60))
    });
    let rules = Rules::new(each.map(|rule| rule.name("{x}"))).unwrap();
    let ids = [0, 1, 2].map(|primary| cluster.id_on(primary));
    for id in ids.iter().map(String::as_str).chain(["", "{}", "a}b"]) {
        assert_eq!(admitted(&limiter, id, &rules, 3).await, 2, "{id}");
        limiter.reset(id, &rules).await.unwrap();
    }
    for node in &cluster.nodes {
        assert!(node.calls("rl.hit") > 0 && node.keys().is_empty());
        assert!(!node.query::<String>("INFO errorstats").contains("MOVED"));
    }
}

#[tokio::test]
async fn one_nodes_url_leads_to_the_whole_cluster() {
    let cluster = Cluster::start(2, 3).await;
    let primary_id: String = cluster.nodes[0].query("CLUSTER MYID");
    cluster.nodes[2].run(&format!("CLUSTER REPLICATE {primary_id}"));
    let (ids, rules) = (
        [0, 1].map(|primary| cluster.id_on(primary)),
        policy("3/hour"),
    );

    let redirected = cluster.nodes[0].limiter();
    assert_eq!(admitted(&redirected, &ids[1], &rules, 1).await, 1);
    let told_of_slots = cluster.nodes[0].limiter();
    let both = told_of_slots
        .hit_all(ids.iter().map(|id| (id, &rules)))
        .await;
    assert_eq!((both.degraded(), both.remaining()), (false, Some(1)));

    let through_a_replica = cluster.nodes[2].limiter();
    let is_known = async || through_a_replica.connection_infos().await.unwrap().len() == 3;
    eventually("the primaries are known", is_known).await;
    for key in ["plain", "{}x", "a{b}{c}"] {
        through_a_replica
            .query(key, command::ban(key, HOUR))
            .await
            .unwrap();
    }
    assert!(
        !cluster.nodes[2]
            .query::<String>("INFO errorstats")
            .contains("MOVED")
    );
    assert!(through_a_replica.is_up());
}

#[tokio::test]
async fn a_denial_in_one_slot_refunds_the_earlier_and_skips_the_later() {
    let cluster = Cluster::start(3, 3).await;
    let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
    let limiter = patient().on_decision(move |decision| report.send(decision.clone()).unwrap());
    let limiter = limiter.open_cluster([cluster.nodes[2].url()]).unwrap();
    let ids = [0, 1, 2].map(|primary| cluster.id_on(primary));
    let by = |index: usize| {
        let id = ids[index].clone();
        Key::id(move |_| Some(id.clone()))
    };
    let rules = [(0, "10/hour"), (1, "1/day"), (2, "10/week"), (0, "10/year")];
    let layer = RateLimitLayer::builder(limiter.clone());
    let site = Site::behind(
        rules
            .iter()
            .fold(layer, |layer, (id, rate)| layer.rule_by(by(*id), rate)),
    );

    assert_eq!(site.statuses(["GET /"; 2]).await, [200, 429]);
    assert!(reports.recv().await.unwrap().allowed());
    let denied = reports.recv().await.unwrap();
    let outcomes: Vec<_> = denied.rules().iter().map(|part| part.outcome()).collect();
    assert_eq!(
        outcomes,
        [
            Outcome::Allowed,
            Outcome::Denied,
            Outcome::Skipped,
            Outcome::Allowed
        ]
    );
    assert_eq!(cluster.nodes[0].calls("rl.hit"), 3);
    assert_eq!(cluster.nodes[2].calls("rl.hit"), 1);

    let assert_charged_once = async || {
        for (id, rate) in rules {
            let left = limiter.peek(&ids[id], &only(rule(rate))).await.remaining();
            assert_eq!(left, Some(rule(rate).rate().limit() - 1), "{rate}");
        }
    };
    assert_charged_once().await;
    limiter.refund(&denied).await.unwrap();
    assert_charged_once().await;
}

#[tokio::test]
async fn a_slot_that_moves_keeps_its_counts() {
    let cluster = Cluster::start(2, 2).await;
    let (limiter, id) = (cluster.limiter(), cluster.id_on(0));
    let (slot, source, target) = (cluster.slot(&id), &cluster.nodes[0], &cluster.nodes[1]);
    let [source_id, target_id]: [String; 2] = [source, target].map(|n| n.query("CLUSTER MYID"));
    let log = only(rule("4/hour"));
    assert_eq!(admitted(&limiter, &id, &log, 1).await, 1);

    target.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}"));
    source.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}"));
    assert_eq!(admitted(&limiter, &id, &log, 1).await, 1);
    for key in source.keys() {
        source.run(&format!("MIGRATE 127.0.0.1 {} {key} 0 60000", target.port));
    }
    assert_eq!(admitted(&limiter, &id, &log, 1).await, 1);
    assert_eq!(target.calls("rl.hit"), 1);

    for node in [target, source] {
        node.run(&format!("CLUSTER SETSLOT {slot} NODE {target_id}"));
    }
    assert_eq!(admitted(&limiter, &id, &log, 3).await, 1);
}

#[tokio::test]
async fn one_nodes_outage_leaves_the_others_limiting_and_its_replica_takes_over() {
    let mut cluster = Cluster::start(2, 3).await;
    let (lost, safe) = (cluster.id_on(0), cluster.id_on(1));
    let primary_id: String = cluster.nodes[0].query("CLUSTER MYID");
    cluster.nodes[2].run(&format!("CLUSTER REPLICATE {primary_id}"));
    let limiter = patient().on_error(OnError::Deny);
    let limiter = limiter.open_cluster([cluster.nodes[0].url()]).unwrap();
    let rules = only(rule("3/hour"));
    assert_eq!(admitted(&limiter, &lost, &rules, 1).await, 1);
    eventually("the replica has the hit", async || {
        cluster.nodes[2].keys().len() == 1
    })
    .await;

    cluster.nodes[0].kill();
    assert!(limiter.hit(&lost, &rules).await.refused_by_outage());
    eventually("the loss is known", async || !limiter.is_up()).await;
    assert_eq!(admitted(&limiter, &safe, &rules, 5).await, 3);

    cluster.nodes[2].run("CLUSTER FAILOVER TAKEOVER");
    until_limiting(&limiter, &lost).await;
    assert_eq!(admitted(&limiter, &lost, &rules, 5).await, 2);
    assert!(limiter.is_up());
}

#[tokio::test]
async fn an_only_seed_may_be_dead_at_the_start_and_be_lost_once_it_has_answered() {
    let mut cluster = Cluster::start(2, 2).await;
    let ids = [0, 1].map(|primary| cluster.id_on(primary));
    cluster.nodes[0].kill();
    let (limiter, rules) = (cluster.nodes[0].limiter(), policy("1/hour"));
    assert!(limiter.hit(&ids[1], &rules).await.degraded());

    cluster.nodes[0].revive(NODE);
    let is_known = async || limiter.connection_infos().await.unwrap().len() == 2;
    eventually("the other node is known without a hit", is_known).await;
    cluster.nodes[0].kill();
    assert_eq!(admitted(&limiter, &ids[1], &rules, 2).await, 1);
}
