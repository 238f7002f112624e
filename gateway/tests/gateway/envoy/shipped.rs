//! The shipped files behind a real Envoy, on one server and on a cluster.

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{SystemTime, UNIX_EPOCH};

use rl_core::policy::parse_duration;

use super::setup::{Envoy, Service, edge};
use crate::manual::blocks;
use crate::setup::{Frozen, Request, on};
use crate::support::{Clients, Cluster, Server, eventually, in_repository, rl, serve, url};

fn shipped(name: &str) -> String {
    fs::read_to_string(in_repository("gateway/ratelimit").join(name)).unwrap()
}

/// A minute's use would lapse during a test on a busy machine.
fn limits() -> String {
    (shipped("limits/edge.yaml").replace("/minute", "/hour")).replace("unit: minute", "unit: year")
}

fn gateway(server: &Server, limits: &str) -> Service {
    Service::with_files(&on(server), "", &[("edge.yaml", limits)])
}

fn on_a_server_and_a_cluster(test: impl Fn(&[Server])) {
    test(&[Server::start()]);
    test(&Cluster::start().nodes);
}

fn get(path: &str, key: &str) -> Request {
    Request::new(&format!("GET {path}")).header(&format!("x-api-key: {key}"))
}

fn released(gateways: &[Service]) -> u64 {
    gateways.iter().map(|it| it.receipts("released")).sum()
}

/// Runs `rl`, and returns what it shows.
#[track_caller]
fn operate(server: &Server, line: &str) -> String {
    let output = rl()
        .env("RL_URL", url(server))
        .args(line.split(' '))
        .output();
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_manual_shows_the_shipped_files_which_pass_the_check() {
    let page = fs::read_to_string(in_repository("docs/envoy.md")).unwrap();
    for (language, file) in [("toml", "rl.toml"), ("yaml", "limits/edge.yaml")] {
        let shown: Vec<_> = blocks(&page, language).flat_map(str::lines).collect();
        let file = shipped(file);
        assert!(shown.len() > 3);
        assert_eq!(shown.iter().find(|line| !file.contains(*line)), None);
    }
    let rules = in_repository("gateway/ratelimit/rl.toml");
    let output = serve().arg("--check").arg(rules).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn envoys_time_out_leaves_room_for_three_deadlines() {
    let setting = |file: &str, start: &str| {
        let file = shipped(file);
        let rest = file
            .lines()
            .find_map(|line| line.trim().strip_prefix(start));
        parse_duration(rest.unwrap().split('"').next().unwrap()).unwrap()
    };
    assert!(setting("envoy.yaml", "timeout: ") > 3 * setting("rl.toml", "deadline = \""));
}

#[test]
#[ignore = "needs Envoy"]
fn a_folder_of_the_usual_services_files_works_unchanged() {
    let nodes = "
- {key: remote_address, rate_limit: {name: anonymous, unit: year, requests_per_unit: 2}}
- key: api_key
  value: staff-*
  rate_limit: {unlimited: true, replaces: [{name: anonymous}]}
- key: api_key
  value: trial-*
  share_threshold: true
  rate_limit: {unit: year, requests_per_unit: 3, replaces: [{name: anonymous}]}
- key: api_key
  descriptors:
  - {key: PATH, value: /*/export, rate_limit: {unit: year, requests_per_unit: 1}}
  - {key: PATH, shadow_mode: true, rate_limit: {unit: year, requests_per_unit: 1}}
";
    let by_key = "- actions: [request_headers: {header_name: x-api-key, descriptor_key: api_key}";
    let by_path = ", request_headers: {header_name: ':path', descriptor_key: PATH}";
    let both = format!("{by_key}]\n{:30}{by_key}{by_path}", "");
    on_a_server_and_a_cluster(|servers| {
        let files = [
            ("edge.yaml", &*edge(nodes)),
            ("other.yaml", "domain: other"),
        ];
        let service = Service::with_files(&on(&servers[0]), "", &files);
        let envoy = Envoy::edited(&[&service], |file| file.replace(by_key, &both));
        for (caller, path, key, status) in [
            (2, "/a/export", "ada", 200),
            (2, "/a/export", "ada", 429),
            (2, "/b/export", "ada", 200),
            (2, "/", "ada", 429),
            (2, "/", "staff-1", 200),
            (2, "/", "trial-1", 200),
            (2, "/", "trial-2", 200),
            (2, "/", "trial-3", 200),
            (2, "/", "trial-4", 429),
            (3, "/", "bob", 200),
            (3, "/", "bob", 200),
        ] {
            let request = get(path, key).header("X-Forwarded-For: 203.0.113.7");
            let response = envoy.send(&request.caller(caller));
            assert_eq!(response.status, status, "{path} {key}");
        }
        assert_eq!(service.decisions("api_key,PATH", "shadow_denied"), 1);
    });
}

#[test]
#[ignore = "needs Envoy"]
fn a_policy_of_three_windows_gives_the_headers_of_the_tightest() {
    on_a_server_and_a_cluster(|servers| {
        let service = gateway(
            &servers[0],
            &limits().replace("per_unit: 100}", "per_unit: 9999}"),
        );
        let envoy = Envoy::start(&[&service]);
        let first = envoy.send(&get("/", "ada"));
        assert_eq!(first.number("X-RateLimit-Limit"), Some(10));
        assert_eq!((first.status, first.remaining()), (200, Some(9)));

        // Charges more than a second's limit to one window.
        let use_up = |key: &str, rule, cost| {
            let caller = rl_gateway::envoy::identity("edge", &[("api_key", key)]);
            let key = format!("rl:{{{caller}}}");
            Clients::of(servers).run(&["RL.HIT", &key, rule, "COST", cost]);
        };
        let now = || {
            SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap()
                .as_secs()
        };
        use_up("bob", "100/5m", "99");
        assert_eq!(envoy.send(&get("/", "bob")).remaining(), Some(0));
        let refusal = envoy.send(&get("/", "bob"));
        let wait = refusal.number("Retry-After").unwrap();
        assert!((240..=300).contains(&wait), "{refusal:?}");
        assert_eq!(refusal.status, 429);
        assert_eq!(refusal.number("X-RateLimit-Limit"), Some(100));
        assert!(
            refusal
                .number("X-RateLimit-Reset")
                .unwrap()
                .abs_diff(now() + 300)
                < 60
        );
        assert_eq!(refusal.header("Content-Type"), Some("application/json"));
        let body: serde_json::Value = serde_json::from_str(&refusal.body).unwrap();
        assert_eq!(
            (&body["rule"], &body["retry_after"]),
            (&"100/5m".into(), &wait.into())
        );

        use_up("eve", "10000/month quota", "10000");
        let refusal = envoy.send(&get("/", "eve"));
        let month: rl_core::policy::Rule = "1/month quota".parse().unwrap();
        let end = month.period_end(1000 * now()).unwrap() / 1000;
        assert!(refusal.number("Retry-After").unwrap().abs_diff(end - now()) < 60);
        assert_eq!(refusal.number("X-RateLimit-Reset"), Some(end));
    });
}

#[test]
#[ignore = "needs Envoy"]
fn envoy_can_make_the_headers_from_the_statuses() {
    let file = edge("- {key: api_key, policy: 1/hour}");
    let service = Service::with_files("headers = false", "", &[("edge.yaml", &file)]);
    let options = "enable_x_ratelimit_headers: DRAFT_VERSION_03";
    let options = format!(
        "domain: edge\n{0:22}{options}\n{0:22}enable_retry_after_header: true",
        ""
    );
    let envoy = Envoy::edited(&[&service], |file| file.replace("domain: edge", &options));
    let first = envoy.send(&get("/", "ada"));
    assert_eq!(first.header("X-RateLimit-Limit"), Some("1, 1;w=3600"));
    assert_eq!(first.number("X-RateLimit-Reset"), Some(3600));
    let wait = envoy.send(&get("/", "ada")).number("Retry-After").unwrap();
    assert!((3500..=3600).contains(&wait));
}

#[test]
#[ignore = "needs Envoy"]
fn an_estimate_is_settled_from_the_response_by_either_gateway() {
    on_a_server_and_a_cluster(|servers| {
        let gateways = [(); 2].map(|()| gateway(&servers[0], &limits()));
        // Envoy asks them in turn, so a request's second call goes to the other.
        let envoy = Envoy::start(&[&gateways[0], &gateways[1]]);
        let chat = |used: &str| {
            let (request, before) = (get("/v1/chat", "ada"), released(&gateways));
            let response = envoy.send(&request.header(used));
            eventually("the stream's end is reported", || {
                released(&gateways) > before
            });
            response
        };
        let has_used = |tokens: &str| {
            let usage = operate(&servers[0], "usage --descriptor edge,chat_key=ada");
            let row = usage.lines().find(|line| line.contains("tokens="));
            assert!(row.unwrap().replace(',', "").contains(tokens), "{usage}");
        };
        chat("x-use: 1500");
        has_used("1500");
        chat("x-use: 6000");
        has_used("7500");
        // Without a header, or with one that is no number, the estimate stands.
        chat("x-other: 1");
        chat("x-use: many");
        has_used("15500");
        // The address has counted requests, and no tokens.
        assert_eq!(gateways[0].left("remote_address=127.0.0.1"), 96);
        let response = chat("x-use: 71000");
        assert!(!format!("{response:?}").contains("receipt"));
        let refusal = envoy.send(&get("/v1/chat", "ada"));
        assert!(refusal.body.contains("tokens"), "{refusal:?}");
        for gateway in &gateways {
            let judged = gateway.decisions("chat_key", "allowed");
            assert_eq!(gateway.receipts("released"), 5 - judged);
        }
    });
}

#[test]
#[ignore = "needs Envoy"]
fn a_slot_is_freed_when_its_stream_ends_fails_or_is_left_and_never_by_a_refusal() {
    on_a_server_and_a_cluster(|servers| {
        let gateways = [(); 2].map(|()| gateway(&servers[0], &limits()));
        let envoy = Envoy::start(&[&gateways[0], &gateways[1]]);
        let chat = get("/v1/chat", "ada");
        let mut streams: Vec<_> = (0..3).map(|_| envoy.hold(&chat)).collect();
        for (count, how) in (1..).zip(["ends", "fails", "is left"]) {
            for path in ["/v1/chat", "//v1/./Chat"] {
                assert_eq!(envoy.send(&get(path, "ada")).status, 429);
            }
            let (caller, stream) = streams.remove(0);
            match how {
                "ends" => stream.end(),
                "fails" => drop(stream),
                _ => drop(caller),
            }
            eventually(&format!("the slot is freed when the stream {how}"), || {
                released(&gateways) == count
            });
            streams.push(envoy.hold(&chat));
        }
        assert_eq!(envoy.send(&chat).status, 429);
        assert_eq!(released(&gateways), 3);
    });
}

#[test]
#[ignore = "needs Envoy"]
fn use_is_metered_when_the_stream_ends_and_refuses_the_next_request() {
    on_a_server_and_a_cluster(|servers| {
        let service = gateway(&servers[0], &limits().replace("unit: day", "unit: year"));
        let envoy = Envoy::start(&[&service]);
        let request = get("/v1/embeddings", "ada").header("x-use: 600000");
        assert_eq!(envoy.send(&request).status, 200);
        eventually("the use is charged", || {
            service.left("embeddings_key=ada") == 400_000
        });
        assert_eq!(envoy.send(&request).status, 200);
        eventually("the use is charged", || {
            service.left("embeddings_key=ada") == 0
        });
        assert_eq!(envoy.send(&request).status, 429);
        assert_eq!(envoy.send(&get("/v1/embeddings", "bob")).status, 200);
    });
}

#[test]
#[ignore = "needs Envoy"]
fn an_operator_sees_and_changes_a_descriptors_caller() {
    on_a_server_and_a_cluster(|servers| {
        let nodes = "- {key: api_key, rate_limit: {unit: year, requests_per_unit: 2}}";
        let service = gateway(&servers[0], &edge(nodes));
        let envoy = Envoy::start(&[&service]);
        let status = |key| envoy.send(&get("/", key)).status;
        let on_ada = |command: &str, rest: &str| {
            let line = format!("{command} --descriptor edge,api_key=ada {rest}");
            operate(&servers[0], line.trim())
        };
        assert_eq!(
            [status("ada"), status("ada"), status("ada")],
            [200, 200, 429]
        );
        assert!(on_ada("usage", "").contains("requests=2/year quota"));
        let caller = rl_gateway::envoy::identity("edge", &[("api_key", "ada")]);
        assert!(operate(&servers[0], "top").contains(caller.as_str()));

        on_ada("override", "requests 3 --for 1h");
        assert_eq!([status("ada"), status("ada")], [200, 429]);
        on_ada("reset", "");
        eventually("the reset is seen", || status("ada") == 200);
        on_ada("ban", "--for 1h");
        assert_eq!([status("ada"), status("bob")], [429, 200]);
        assert_eq!(service.decisions("api_key", "allowed"), 5);
        assert!(service.decisions("api_key", "denied") >= 3);
    });
}

#[test]
#[ignore = "needs Envoy"]
fn every_call_is_answered_while_redis_freezes_and_stops_and_the_files_change() {
    let roomy = |limit: u32| {
        let node =
            |key| format!("- {{key: {key}, policy: tokens={limit}000000/hour; 999 concurrent}}\n");
        edge(
            &["remote_address", "chat_key", "embeddings_key"]
                .map(node)
                .concat(),
        )
    };
    let single = vec![Server::start()];
    for servers in [single, Cluster::start().nodes.into()] {
        let settings = format!("url = '{}'\ndeadline = '250ms'", url(&servers[0]));
        let service = Service::with_files(&settings, "", &[("edge.yaml", &roomy(1000))]);
        let envoy = Envoy::start(&[&service]);
        let (done, sent) = (AtomicBool::new(false), AtomicU64::new(0));
        let load = |caller: u8| {
            let request = get("/v1/chat", &format!("key-{caller}")).header("x-use: 10");
            while !done.load(SeqCst) && sent.fetch_add(1, SeqCst) < 100_000 {
                assert_eq!(envoy.send(&request).status, 200);
            }
        };
        let reload_under_load = |limit| {
            assert!(service.reload(&roomy(limit)).contains("reloaded"));
            assert!(service.reload("domain: [").contains("keeping"));
            let target = sent.load(SeqCst) + 40;
            eventually("requests are answered", || sent.load(SeqCst) > target);
        };
        let count = |outcome| service.decisions("chat_key", outcome);
        let grows = |outcome| {
            let before = count(outcome);
            eventually(outcome, || count(outcome) > before);
        };
        thread::scope(|scope| {
            let _finish = SetOnDrop(&done);
            (0..4).for_each(|caller| drop(scope.spawn(move || load(caller))));
            reload_under_load(1001);
            let frozen: Vec<_> = servers.iter().map(Frozen::new).collect();
            grows("degraded");
            reload_under_load(1002);
            drop(frozen);
            grows("allowed");
            drop(servers);
            grows("degraded");
            reload_under_load(1003);
        });
        assert_eq!(envoy.failed_calls(), 0);
    }
}

/// Ends the load even if the test fails.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
