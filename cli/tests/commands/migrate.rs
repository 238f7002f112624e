//! `rl migrate`, on keys that are written by the commands which the 0.1 clients sent.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::slice;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::json;

use crate::operator::{Operator, column};
use crate::support::{Clients, Cluster, Process, Server, eventually};

const DAY: i64 = 86_400_000;
/// The window of `slide` here is 366 days, so that none ends during a test.
const LONG: i64 = 366 * DAY;

const POLICY: &str = "'100/day; search=50/366d slide; 30/year burst 25; paid=900/month quota' \
    '5/hour ban 2h' '7/day shadow'";

struct Old {
    clients: Clients,
    now: i64,
    /// When the quota's period ends, as a billing date does.
    end: i64,
}

fn seconds(ms: i64) -> String {
    format!("{}.{:03}", ms / 1000, ms % 1000)
}

impl Old {
    fn on(servers: &[Server]) -> Self {
        let now = servers[0].client().now();
        let (clients, end) = (Clients::of(servers), now + 9 * DAY + 123);
        Self { clients, now, end }
    }

    fn send(&mut self, line: &str) {
        self.clients.run(&line.split(' ').collect::<Vec<_>>());
    }

    fn quota_hit(&self, key: &str, cost: u64) -> String {
        let (end, left) = (self.end, seconds(self.end - self.now));
        format!("RL.QUOTA {key}:quota:1mo:name=paid:{end} {left} LIMIT 900000 COST {cost}")
    }

    /// Seven keys: one for each algorithm, a shadow, and a route with its ban.
    fn write_caller(&mut self, key: &str) {
        let (index, now) = (self.now / LONG, seconds(self.now));
        let slide = format!("{key}:slide:{LONG}:name=search");
        let login = format!("{key}:log:3600000:route=POST/v1%3Alogin");
        let login = format!("RL.ALL {login} FIXED 3600 LIMIT 5 COST 5 BAN {login}:ban 7200");
        for line in [
            format!("RL.FIXED {key}:log:{DAY} 86400 LIMIT 100 COST 11"),
            format!("RL.FIXED {key}:log:{DAY} 86400 LIMIT 100"),
            format!("RL.FIXED {key}:log:{DAY}:shadow 86400 LIMIT 7 COST 3"),
            format!(
                "RL.SLIDE {slide}:{index} {slide}:{} 31622400 {index} {now} LIMIT 50 COST 21",
                index - 1
            ),
            format!(
                "RL.BUCKET {key}:bucket:{} 31536000 LIMIT 30 COST 23 BURST 25",
                365 * DAY
            ),
            self.quota_hit(key, 444),
            login.clone(),
            login,
        ] {
            self.send(&line);
        }
    }

    /// For each rule: its use, when that ends, and when its ban ends or else 0.
    fn usage(&mut self, key: &str) -> BTreeMap<String, (i64, i64, i64)> {
        type Row = (String, i64, i64, i64, i64, i64);
        let (_, rows): (i64, Vec<Row>) =
            self.clients
                .call(&["RL.USAGE", key, "NOW", &seconds(self.now)]);
        let row = |(rule, _, used, reset, ban, _): Row| (rule, (used, reset, ban));
        rows.into_iter().map(row).collect()
    }

    fn used(&mut self, key: &str) -> Vec<i64> {
        self.usage(key)
            .into_values()
            .map(|(used, ..)| used)
            .collect()
    }

    /// The tests read the time after this, so that `usage` looks from after every write.
    fn read_clock(&mut self) {
        self.now = self.clients.0[0].now();
    }

    fn expiry(&mut self, key: &str) -> i64 {
        let script = "local t = redis.call('TIME') \
            return t[1] * 1000 + math.floor(t[2] / 1000) + redis.call('PTTL', KEYS[1])";
        self.clients.call(&["EVAL", script, "1", key])
    }
}

fn every_algorithm_a_route_a_name_and_a_ban(servers: &[Server]) {
    let operator = Operator::with_least_acl("migrator", servers);
    let mut old = Old::on(servers);
    let keys: Vec<_> = (0..9).map(|n| format!("rl:{{user:{n}}}")).collect();
    keys.iter().for_each(|key| old.write_caller(key));
    let ban_end = old.expiry("rl:{user:0}:log:3600000:route=POST/v1%3Alogin:ban");
    assert!(
        old.clients
            .0
            .iter_mut()
            .all(|server| server.int("DBSIZE") > 0)
    );

    let before = old.clients.keys("*");
    operator
        .run(&format!("migrate --dry-run {POLICY}"))
        .quiet()
        .says("Would move 63 keys.");
    assert_eq!(old.clients.keys("*"), before);
    let report = operator.json(&format!("migrate {POLICY}"));
    assert_eq!(column(&report["rules"], "keys"), json!([9, 9, 9, 9, 18, 9]));
    assert_eq!(report["moved"], 63);
    // Only the log that could be Sanic's stays, with its note.
    let mut left = old.clients.keys("*");
    left.retain(|key| !key.ends_with(&format!(":log:{DAY}")));
    assert_eq!(left, keys);
    operator
        .run(&format!("migrate --dry-run {POLICY}"))
        .says("Would move 0 keys.");
    operator
        .run(&format!("migrate {POLICY}"))
        .quiet()
        .says("Moved 0 keys.");

    old.read_clock();
    for key in &keys {
        let usage = old.usage(key);
        let used: Vec<_> = usage
            .iter()
            .map(|(rule, row)| format!("{rule}: {}", row.0))
            .collect();
        let expected = [
            "100/day: 12",
            "30/365d bucket: 23",
            "5/hour on POST/v1:login: 5",
            "7/day shadow: 3",
            "paid=900/month quota: 444",
            "search=50/366d slide: 21",
        ];
        assert_eq!(used, expected);
        assert_eq!(old.now + usage["paid=900/month quota"].1, old.end);
        assert_eq!(usage.values().filter(|(.., ban)| *ban > 0).count(), 1);
    }
    // Before Redis 7.2 the clock moves on between two commands of a script.
    let ban_left = old.usage(&keys[0])["5/hour on POST/v1:login"].2;
    let slack = if servers[0].is_at_least(7, 2) {
        1
    } else {
        1000
    };
    assert!((old.now + ban_left - ban_end).abs() <= slack);
    let login = [
        "RL.HIT",
        &keys[0],
        "5/hour ban 2h on POST/v1:login",
        "COST",
        "0",
    ];
    assert_eq!(old.clients.call::<Vec<i64>>(&login)[0], 0);
}

#[test]
fn on_one_server() {
    every_algorithm_a_route_a_name_and_a_ban(&[Server::standalone()]);
}

#[test]
fn on_a_cluster() {
    let Cluster { nodes } = Cluster::start();
    every_algorithm_a_route_a_name_and_a_ban(&nodes);
    spellings_in_other_slots_add_up_once(&nodes);
}

fn spellings_in_other_slots_add_up_once(nodes: &[Server]) {
    let operator = Operator::with_least_acl("migrator", nodes);
    let (mut old, migrate) = (Old::on(nodes), format!("migrate {POLICY}"));
    for key in ["rl:{path:/a/}", "rl:{path://a}"] {
        old.write_caller(key);
    }
    operator.run(&migrate).quiet().says("Moved 14 keys.");
    operator.run(&migrate).quiet().says("Moved 0 keys.");
    old.read_clock();
    assert_eq!(old.used("rl:{path:/a}"), [24, 46, 10, 6, 888, 42]);
    assert!(old.usage("rl:{path:/a}")["5/hour on POST/v1:login"].2 > 7_000_000);

    // An old worker was still running.
    old.send(&old.quota_hit("rl:{path:/a/}", 8));
    old.send(&format!("RL.FIXED rl:{{path:/a/}}:log:{DAY} 86400"));
    old.clients
        .run(&["RL.RESET", "rl:{path:/a}", "5/hour on POST/v1:login"]);
    operator.run(&migrate).quiet().says("Moved 2 keys.");
    old.read_clock();
    assert_eq!(old.used("rl:{path:/a}"), [25, 46, 6, 896, 42]);
    assert_eq!(old.clients.keys("*:snapshot:*"), [""; 0]);
}

fn one_server() -> (Server, Operator, Old) {
    let server = Server::standalone();
    let (operator, old) = (Operator::of(&server), Old::on(slice::from_ref(&server)));
    (server, operator, old)
}

#[test]
fn use_is_added_to_each_matching_rule_once() {
    let (_server, operator, mut old) = one_server();
    old.send("RL.FIXED rl:{id:a}:log:86400000:route=GET/a 86400 LIMIT 9 COST 4");
    old.send("RL.FIXED rl:{id:a}:log:86400000:route=GET/a:again 86400 LIMIT 9 COST 6");
    old.clients.run(&["RL.HIT", "rl:{id:a}", "9/day on GET/a"]);
    let policies = "'9/day; 5/day cost 2' '9 per 24h' '9/day on GET/a' '3/day on GET/b'";
    operator
        .run(&format!("migrate {policies}"))
        .says("Moved 2 keys.");
    old.read_clock();
    assert_eq!(old.used("rl:{id:a}"), [6, 7]);
}

#[test]
fn use_that_has_faded_or_ended_arrives_as_it_stands() {
    let (_server, operator, mut old) = one_server();
    let (now, index) = (old.now, old.now / LONG);
    for (age, count) in [(0, 5), (1, 1000), (2, 9000)] {
        old.send(&format!(
            "SET rl:{{id:s}}:slide:{LONG}:{} {count}",
            index - age
        ));
    }
    old.send(&format!("SET rl:{{id:q}}:quota:{DAY}:{} 7", now - 1));
    old.send(&format!(
        "RL.FIXED rl:{{id:l}}:log:{DAY} 86400 LIMIT 9 COST 2 NOW {}",
        seconds(now - DAY)
    ));
    old.send(&format!(
        "RL.FIXED rl:{{id:l}}:log:{DAY} 86400 LIMIT 9 COST 3 NOW {}",
        seconds(now - DAY / 2)
    ));
    // It was forced to 25 a day ago, and has regained 10 since.
    old.send(&format!(
        "RL.BUCKET rl:{{id:b}}:bucket:{DAY} 86400 LIMIT 10 COST 25 FORCE NOW {}",
        seconds(now - DAY)
    ));
    let overlap = |now| 5 + (1000 * (LONG - now % LONG) + LONG - 1) / LONG;
    operator
        .run("migrate '9/366d slide; 9/day quota; 9/day; 10/day bucket'")
        .says("Moved 6 keys.");
    old.read_clock();
    assert!((overlap(old.now)..=overlap(now)).contains(&old.used("rl:{id:s}")[0]));
    assert_eq!([old.used("rl:{id:l}"), old.used("rl:{id:b}")], [[3], [15]]);
    assert_eq!(
        old.clients.keys("*}"),
        ["rl:{id:b}", "rl:{id:l}", "rl:{id:s}"]
    );
}

#[test]
fn the_largest_count_arrives_exactly() {
    let (_server, operator, mut old) = one_server();
    old.send(&format!(
        "SET rl:{{id:a}}:quota:1mo:{} 9007199254740991",
        old.end
    ));
    operator.run("migrate '9/month quota'").quiet();
    old.read_clock();
    assert_eq!(old.used("rl:{id:a}"), [(1 << 53) - 1]);
}

#[test]
fn names_routes_and_identities_become_what_the_clients_now_send() {
    let (_server, operator, mut old) = one_server();
    let key = "rl:{path:/a//b/}:log:86400000:name=my rule:route=GET/é;x";
    old.clients.run(&["RL.FIXED", key, "86400", "LIMIT", "9"]);
    old.send("RL.FIXED rl:{ip:2001:db8::1}:log:86400000 86400 LIMIT 9");
    old.send("RL.FIXED rl:{ip:unknown}:log:86400000 86400 LIMIT 9");

    let report = operator.json("migrate 9/day");
    let shape = report["unmatched"][0]["label"].as_str().unwrap();
    operator
        .run(&format!("migrate {}", shape.replace('N', "9")))
        .says("Moved 1 key.");
    let keys = ["rl:{ip:2001:db8::/56}", "rl:{ip:unknown}", "rl:{path:/a/b}"];
    assert_eq!(old.clients.keys("*}"), keys);
    let rule = redis_rl::Rule::new("9/day")
        .unwrap()
        .name("my rule")
        .route("GET", "/é;x");
    assert_eq!(
        old.clients
            .call::<Vec<i64>>(&["RL.HIT", keys[2], &rule.text()])[1],
        7
    );
}

#[test]
fn keys_that_match_no_rule_are_left_and_listed_by_shape() {
    let (server, operator, mut old) = one_server();
    for key in ["rl:{user:1}", "rl:{user:2}", "other:{user:1}"] {
        old.write_caller(key);
    }
    old.send("SET rl:{user:1}:session text");
    let before = server.client().values();
    let ran = operator
        .run("migrate '100/week; 5 concurrent'")
        .quiet()
        .says("Moved 0 keys.");
    ran.says("N/hour 4 rl:{user:")
        .says("paid=N/month quota 2")
        .says("not a rule's key) 1");
    assert_eq!(server.client().values(), before);
    operator
        .run(&format!("migrate --prefix other: {POLICY}"))
        .says("Moved 7 keys.");
}

#[test]
fn a_key_that_cannot_be_moved_is_kept_and_stops_no_other() {
    let (server, operator, mut old) = one_server();
    old.send("SET rl:{id:damaged}:log:86400000 text");
    old.send("RL.FIXED rl:{id:sound}:log:86400000 86400 LIMIT 9");
    old.send("RL.FIXED rl:{id:taken}:log:86400000 86400 LIMIT 9");
    old.send("SET rl:{id:taken} text");
    old.send("RL.FIXED rl:{id:full}:log:86400000 86400 LIMIT 9");
    let rules = (100..1124).map(|limit| format!("RL.HIT rl:{{id:full}} {limit}/day"));
    server.client().pipeline::<redis::Value>(rules);
    let ran = operator
        .run("migrate 9/day")
        .fails("left 3 keys that a rule matches");
    ran.says("Moved 1 key.")
        .says("WRONGTYPE")
        .says("no room for more rules");
    assert_eq!(old.clients.keys("*:taken:{*").len(), 1);
}

#[test]
fn a_ban_is_never_shortened_or_turned_into_use() {
    let (_server, operator, mut old) = one_server();
    for id in ["endless", "longer", "raised", "shorter", "unlimited"] {
        old.send(&format!("SET rl:{{id:{id}}}:log:86400000:ban 1 EX 7200"));
    }
    old.send("PERSIST rl:{id:endless}:log:86400000:ban");
    old.clients
        .run(&["RL.HIT", "rl:{id:longer}", "9/day limit 0 ban 3h"]);
    old.clients
        .run(&["RL.HIT", "rl:{id:shorter}", "9/day limit 0 ban 1h"]);
    old.send("RL.OVERRIDE rl:{id:raised} 9/day 50 3600");
    old.send("RL.OVERRIDE rl:{id:unlimited} 9/day 9007199254740991 3600");
    operator
        .run("migrate '9/day ban 2h'")
        .fails("left 1 key")
        .says("in the way of the ban");

    old.read_clock();
    let left = ["rl:{id:unlimited}:log:86400000:ban"];
    assert_eq!(old.clients.keys("*:ban"), left);
    for (id, hours) in [
        ("endless", 366 * 24),
        ("longer", 3),
        ("raised", 2),
        ("shorter", 2),
        ("unlimited", 0),
    ] {
        let (used, _, ban) = old.usage(&format!("rl:{{id:{id}}}"))["9/day"];
        assert_eq!((used, (ban + 3_599_999) / 3_600_000), (0, hours), "{id}");
    }
}

#[test]
fn a_shorter_ban_gives_way_and_the_use_under_it_stays() {
    let (_server, operator, mut old) = one_server();
    let quota = format!("paid=9/month quota until {}", seconds(old.end));
    let rules = [
        ("9/day on quota", "log:86400000:route=quota"),
        ("9/366d slide", "slide:31622400000"),
        ("9/year burst 8", "bucket:31536000000"),
        (&quota, "quota:1mo:name=paid"),
    ];
    let key = "rl:{id:a}";
    old.clients.run(&["RL.HIT", key, "50/day", "COST", "3"]);
    for (rule, stem) in rules {
        old.send(&format!("SET {key}:{stem}:ban 1 EX 7200"));
        let rule = format!("{rule} ban 1h cost 7");
        (0..2).for_each(|_| old.clients.run(&["RL.HIT", key, &rule]));
    }
    operator
        .run("migrate '9/day; 9/366d slide; 9/year burst 8; paid=9/month quota'")
        .quiet();
    old.read_clock();
    let usage = old.usage(key);
    let state = |&(used, _, ban): &(i64, i64, i64)| (used, (ban + 3_599_999) / 3_600_000);
    let states: Vec<_> = usage.values().map(state).collect();
    assert_eq!(states, [(3, 0), (7, 2), (7, 2), (7, 2), (7, 2)]);
    assert_eq!(old.now + usage["paid=9/month quota"].1, old.end);
}

#[test]
fn an_operators_ban_stays_and_hides_no_old_one() {
    let (_server, operator, mut old) = one_server();
    for hours in [1, 3] {
        old.send(&format!("SET rl:{{id:{hours}}}:log:{DAY}:ban 1 EX 7200"));
        old.send(&format!("RL.BAN rl:{{id:{hours}}} {}", hours * 3600));
    }
    operator.run("migrate '9/day ban 2h'").quiet();
    for hours in [1, 3] {
        let report = operator.json(&format!("unban --id {hours}"));
        let left = [
            &report["earlier_ban_ms"],
            &report["banned_rules"][0]["ban_ms"],
        ];
        let left = left.map(|ms| ms.as_u64().unwrap_or(0).div_ceil(3_600_000));
        assert_eq!(left, [hours, 2]);
    }
}

#[test]
fn the_keys_of_sanics_list_and_of_the_starlette_middleware_keep_their_counts() {
    let (server, operator, mut old) = one_server();
    let index = old.now / DAY;
    let sanic = format!("rl:{{ip:192.0.2.1}}:log:{DAY}");
    let named = format!("rl:{{user:7}}:log:{DAY}:name=api");
    for key in [&sanic, &named] {
        old.send(&format!("RL.FIXED {key} 86400 LIMIT 9 COST 4"));
    }
    for address in ["192.0.2.1", "{192.0.2.1}", "{2001:db8::/56}"] {
        old.send(&format!("SET rl:{address}:{index} 5"));
    }
    let before = server.client().snapshot();
    let migrate = "migrate '9/day; api=9/day; 9/day slide'";
    operator.run(migrate).quiet().says("Moved 2 keys.");
    operator
        .run(&format!("{migrate} --dry-run"))
        .says("Would move 0 keys.");
    let after = server.client().snapshot();
    assert!(
        before
            .iter()
            .all(|(key, entry)| after.get(key) == Some(entry))
    );
    assert!(
        after
            .iter()
            .all(|(key, entry)| before.contains_key(key) || entry.expires_at.is_some())
    );
    old.read_clock();
    assert_eq!(
        [old.used("rl:{ip:192.0.2.1}"), old.used("rl:{user:7}")],
        [[4], [4]]
    );
}

#[test]
fn a_log_that_is_kept_gives_each_hit_once() {
    let (server, operator, mut old) = one_server();
    let (mut client, mut hits) = (server.client(), 0);
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let runs = [(); 5].map(|()| operator.run("migrate 9/day"));
            is_done.store(true, Ordering::Relaxed);
            runs.map(|ran| ran.quiet())
        });
        // Past 65,536 milliseconds with hits, a log merges its entries.
        while !is_done.load(Ordering::Relaxed) && hits < 60_000 {
            hits = client.int(&format!("RL.FIXED rl:{{id:a}}:log:{DAY} 86400"));
        }
    });
    operator.run("migrate 9/day").quiet();
    operator.run("migrate 9/day").says("Moved 0 keys.");
    old.read_clock();
    assert_eq!(old.used("rl:{id:a}"), [hits]);
}

#[test]
fn a_user_who_may_not_finish_a_step_adds_nothing() {
    let (server, _, mut old) = one_server();
    old.write_caller("rl:{user:1}");
    let before = server.client().values();
    for command in ["del", "set", "pttl"] {
        let operator = Operator::with_least_acl("migrator", [&server]);
        old.send(&format!("ACL SETUSER migrator -{command}"));
        operator
            .run(&format!("migrate {POLICY}"))
            .fails("left 7 keys");
        assert_eq!(server.client().values(), before);
    }
}

#[test]
fn without_the_module_it_stops_at_once() {
    let server = Server::without_module("");
    server.client().run("SET rl:{id:a}:log:60000:ban 1");
    Operator::of(&server)
        .run("migrate 9/minute")
        .fails("module is not loaded");
}

const CALLERS: usize = 3000;

fn many_quotas(server: &Server, old: &Old) -> Vec<String> {
    let keys: Vec<_> = (0..CALLERS).map(|n| format!("rl:{{user:{n}}}")).collect();
    let hits = keys.iter().map(|key| old.quota_hit(key, 100));
    server.client().pipeline::<redis::Value>(hits);
    keys
}

#[test]
fn killed_and_repeated_it_moves_each_count_once() {
    let (server, operator, mut old) = one_server();
    let keys = many_quotas(&server, &old);
    let mut client = server.client();
    let mut left = CALLERS;
    for _ in 0..3 {
        let mut command = operator.command("migrate 'paid=900/month quota'");
        let _killed = Process(command.stdout(Stdio::null()).spawn().unwrap());
        let before = left;
        eventually("some keys have moved", || {
            left = client.call::<Vec<String>>("KEYS *:quota:*").len();
            left < before || left == 0
        });
    }
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| operator.run("migrate 'paid=900/month quota'").quiet());
        }
    });
    old.read_clock();
    assert_eq!(client.int("DBSIZE"), CALLERS as i64);
    assert!(keys.iter().all(|key| old.used(key) == [100]));
}

#[test]
fn under_traffic_from_old_and_new_workers_no_hit_is_lost_or_doubled() {
    let (server, operator, mut old) = one_server();
    let keys = many_quotas(&server, &old);
    let policy = format!("paid=900000/month quota until {}", seconds(old.end));
    let (mut expected, is_done) = (vec![100; CALLERS], AtomicBool::new(false));
    let mut client = server.client();
    thread::scope(|scope| {
        scope.spawn(|| {
            let ran = operator.run(&format!("migrate '{policy}'"));
            is_done.store(true, Ordering::Relaxed);
            ran.quiet();
        });
        let mut random = fastrand::Rng::with_seed(2);
        while !is_done.load(Ordering::Relaxed) {
            let (one, other) = (random.usize(..CALLERS), random.usize(..CALLERS));
            let hit = redis::cmd("RL.HIT").arg(&keys[one]).arg(&policy).take();
            expected[one] += client.send::<Vec<i64>>(&hit)[0];
            expected[other] += client.decide(&old.quota_hit(&keys[other], 1))[0];
        }
    });
    // The old workers have stopped, and a last run takes what they wrote behind the first.
    operator.run(&format!("migrate '{policy}'")).quiet();
    old.read_clock();
    assert!(expected.iter().any(|&used| used > 100));
    assert_eq!(client.int("DBSIZE"), CALLERS as i64);
    assert_eq!(
        keys.iter()
            .flat_map(|key| old.used(key))
            .collect::<Vec<_>>(),
        expected
    );
}
