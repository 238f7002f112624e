//! The upgrades of docs/operations.md, under traffic, and the unloading that the module refuses.

use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread;

use redis::Value;
use tempfile::TempDir;

use crate::support::{
    Client, ONE_OF_TWO, Server, assert_one_of_two_is_used, eventually, module_path, production,
};

const LIMIT: i64 = 100_000_000;
const HIT: &str =
    "RL.ALL {t}f FIXED 3600 LIMIT 100000000 AND {t}q QUOTA 3600 LIMIT 100000000 BAN {t}ban 1";

/// A copy of the library, at a path that the test may write to.
struct Installation(TempDir);

impl Installation {
    const OLD: &str = "LIMIT is required";
    const NEW: &str = "LIMIT IS REQUIRED";

    fn new() -> Self {
        let installation = Self(TempDir::new().unwrap());
        fs::copy(module_path(), installation.path()).unwrap();
        installation
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("librl.so")
    }

    fn config(&self, more: &str) -> String {
        let (path, production) = (self.path(), production::config());
        format!("loadmodule {path:?}\n{production}\n{more}")
    }

    /// Renames a library over the old one. It differs in the letter case of one error.
    fn upgrade(&self) {
        let mut library = fs::read(self.path()).unwrap();
        let is_old = |bytes| bytes == Self::OLD.as_bytes();
        let at = library.windows(Self::OLD.len()).position(is_old).unwrap();
        library[at..][..Self::NEW.len()].copy_from_slice(Self::NEW.as_bytes());
        // Copying first gives the file the permission to execute, which the server insists on.
        let new = self.0.path().join("new.so");
        fs::copy(self.path(), &new).unwrap();
        fs::write(&new, library).unwrap();
        fs::rename(new, self.path()).unwrap();
    }
}

/// Callers that hit whichever server they were last sent to.
#[derive(Default)]
struct Callers {
    url: Mutex<String>,
    acknowledged: AtomicI64,
    /// A hit whose connection closed may have been counted without its reply.
    in_doubt: AtomicI64,
    done: AtomicBool,
}

impl Callers {
    /// Runs `upgrade` under traffic, and checks the primary that it returns.
    fn during(primary: Server, upgrade: impl FnOnce(Server, &Self) -> Server + Send) {
        let callers = Self::default();
        let primary = thread::scope(|scope| {
            let operator = scope.spawn(|| {
                callers.send_to(&primary);
                let primary = upgrade(primary, &callers);
                callers.send_to(&primary);
                primary
            });
            for _ in 0..3 {
                scope.spawn(|| callers.hit_until_done());
            }
            let outcome = operator.join();
            callers.done.store(true, SeqCst);
            outcome.unwrap()
        });

        let mut client = primary.client();
        assert!(client.error("RL.QUOTA k 1").ends_with(Installation::NEW));
        let (.., rules) = client.decide_all(&format!("{HIT} PEEK"));
        assert_eq!(rules[0][1], rules[1][1]);
        let unacknowledged = LIMIT - rules[0][1] - callers.acknowledged.into_inner();
        let in_doubt = callers.in_doubt.into_inner();
        assert!((0..=in_doubt).contains(&unacknowledged), "{unacknowledged}");
    }

    /// Returns once hits flow.
    fn send_to(&self, server: &Server) {
        *self.url.lock().unwrap() = server.url();
        let enough = self.acknowledged.load(SeqCst) + 100;
        eventually("hits flow", || self.acknowledged.load(SeqCst) >= enough);
    }

    fn hit_until_done(&self) {
        let mut connection = None;
        eventually("the upgrade is over", || {
            if connection.is_none() {
                let url = self.url.lock().unwrap().clone();
                connection = Client::connect(&url).ok();
            }
            while let (Some(client), false) = (&mut connection, self.done.load(SeqCst)) {
                match client.try_call::<Value>(HIT) {
                    Ok(_) => drop(self.acknowledged.fetch_add(1, SeqCst)),
                    Err(error) => {
                        self.in_doubt.fetch_add(error.is_io_error().into(), SeqCst);
                        connection = None;
                    }
                }
            }
            self.done.load(SeqCst)
        });
    }
}

#[test]
fn a_restart_keeps_every_count_with_or_without_persistence() {
    for persistence in ["appendonly yes", "appendonly no"] {
        let installation = Installation::new();
        let config = installation.config(persistence);
        Callers::during(Server::without_module(&config), |mut server, callers| {
            installation.upgrade();
            callers.send_to(&server);
            assert!(server.shut_down("SAVE").success());
            server.restart_without_module(&config)
        });
    }
}

fn wait_for_role(server: &Server, role: &str) {
    eventually("the failover is done", || {
        server.client().info("replication", "role") == role
    });
}

#[test]
fn a_failover_keeps_every_count() {
    let installation = Installation::new();
    let primary = Server::without_module(&installation.config(""));
    let config = installation.config(&format!("replicaof 127.0.0.1 {}", primary.port));
    let replica = Server::without_module(&config);
    Callers::during(primary, |primary, _| {
        installation.upgrade();
        let replica = replica.restart_without_module(&config);
        primary.wait_for_link(&replica);
        (primary.client()).run(&format!("FAILOVER TO 127.0.0.1 {}", replica.port));
        wait_for_role(&replica, "master");
        replica
    });
}

#[test]
fn a_failover_in_a_cluster_keeps_every_count() {
    let installation = Installation::new();
    let config = installation.config(production::CLUSTER);
    let primary = Server::without_module(&config).with_every_slot();
    let replica = Server::without_module(&config).following(&primary);
    primary.wait_until_up();
    Callers::during(primary, |primary, callers| {
        installation.upgrade();
        let replica = replica.restart_without_module(&config);
        primary.wait_for_link(&replica);
        let (mut client, address) = (primary.client(), format!(":{}@", replica.port));
        eventually("the primary knows its replica again", || {
            let nodes: String = client.call("CLUSTER NODES");
            (nodes.lines()).any(|node| node.contains(&address) && node.ends_with(" connected"))
        });
        replica.wait_until_up();
        replica.client().run("CLUSTER FAILOVER");
        wait_for_role(&replica, "master");
        callers.send_to(&replica);
        replica
    });
}

#[test]
fn an_unload_is_refused_and_disturbs_no_connection() {
    let server = Server::start();
    let (mut limited, mut queued, mut admin) = (server.client(), server.client(), server.client());
    limited.pipeline::<Value>(ONE_OF_TWO);
    queued.pipeline::<Value>(["MULTI", "RL.FIXED k 3600"]);
    assert!(admin.error("MODULE UNLOAD rl").starts_with("ERR"));
    assert!(server.log().contains("rl stays loaded"));
    assert_eq!(queued.call::<[i64; 1]>("EXEC"), [1]);
    assert_one_of_two_is_used(&mut limited);
}
