//! Grafana's dashboard. Each query runs in a real Prometheus, which reads two real gateways.

use std::fs::{self, File};
use std::process::Command;
use std::thread;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::envoy::setup::Service;
use crate::setup::issuer::jwt;
use crate::setup::{Issuer, KeyServer, Request, limit, on};
use crate::support::{Process, Server, eventually, free_port, in_repository};

struct Prometheus {
    port: u16,
    _process: Process,
    _folder: TempDir,
}

impl Prometheus {
    fn reading(ports: [u16; 2]) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let targets = ports.map(|port| format!("127.0.0.1:{port}"));
        let job = json!({"job_name": "rl", "static_configs": [{"targets": targets}]});
        let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
        fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
        let log = folder.path().join("log");
        let process = Command::new("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address=127.0.0.1:{port}"))
            .current_dir(&folder)
            .stderr(File::create(&log).unwrap())
            .spawn();
        let process = Process(process.expect("Prometheus is missing"));
        eventually("Prometheus is ready", || {
            fs::read_to_string(&log)
                .unwrap()
                .contains("Server is ready")
        });
        Self {
            port,
            _process: process,
            _folder: folder,
        }
    }

    fn get(&self, path: &str, parameter: &str) -> Value {
        let parameter = utf8_percent_encode(parameter, NON_ALPHANUMERIC);
        let response = Request::new(&format!("GET /api/v1/{path}={parameter}")).send(self.port);
        assert_eq!(response.status, 200, "{}", response.body);
        serde_json::from_str::<Value>(&response.body).unwrap()["data"].take()
    }

    /// The values of a panel's query, with the variables filled in as Grafana would.
    fn values(&self, target: &Value) -> Vec<f64> {
        let query = target["expr"].as_str().unwrap().replace("$job", "rl");
        let answer = self.get("query?query", &query.replace("$__rate_interval", "10m"));
        let legend = target["legendFormat"].as_str().unwrap_or_default();
        let series = list(&answer["result"]);
        for (label, _) in legend.split("{{").filter_map(|it| it.split_once("}}")) {
            let is_there = series.iter().any(|it| it["metric"][label].is_string());
            assert!(is_there || series.is_empty(), "{query} has no {label}");
        }
        let values = series.iter().map(|it| it["value"][1].as_str().unwrap());
        values.map(|value| value.parse().unwrap()).collect()
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
#[ignore = "needs Prometheus"]
fn each_query_shows_what_happened() {
    let dashboard = fs::read_to_string(in_repository("gateway/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let panels = list(&dashboard["panels"]);

    let (server, issuer) = (Server::standalone(), Issuer::new("a"));
    let keys = KeyServer::start(&Issuer::jwks(&[&issuer]));
    let settings = [
        on(&server),
        jwt(&keys.url),
        limit("2/hour ban 1h") + "path = '/a'\nby = 'jwt:sub'",
        limit("1/hour shadow") + "path = '/a'\nby = 'all'",
    ];
    let start = || Service::start(&settings.concat(), "- {key: route, policy: 1/hour}");
    let services = [start(), start()];
    let prometheus = Prometheus::reading(services.each_ref().map(|it| it.gateway.port));
    let mut users = 0..;
    let mut traffic = || {
        let token = issuer.header(json!({"sub": users.next().unwrap().to_string()}));
        for service in &services {
            for _ in 0..3 {
                Request::check("GET /a")
                    .header(&token)
                    .send(service.gateway.port);
            }
            service.gateway.check("GET /a");
            service.call(&["route=checkout"]);
        }
        // Prometheus reads only once a second.
        thread::sleep(Duration::from_millis(250));
    };
    let figures = || {
        let stats = panels.iter().filter(|panel| panel["type"] == "stat");
        Vec::from_iter(stats.flat_map(|panel| prometheus.values(&panel["targets"][0])))
    };
    let flat_graphs = || {
        let is_flat = |target| !prometheus.values(target).iter().any(|value| *value > 0.0);
        let graphs = panels.iter().filter(|panel| panel["type"] != "stat");
        let flat = graphs.filter(|panel| list(&panel["targets"]).iter().any(is_flat));
        Vec::from_iter(flat.map(|panel| panel["title"].as_str().unwrap()))
    };

    let of_trouble = [
        "Decisions by the outage policy",
        "Redis: evicted keys, which may reset limits",
    ];
    eventually("all is well", || {
        traffic();
        flat_graphs() == of_trouble && figures() == [2.0, 0.0, 0.0, 0.0]
    });
    let variable = dashboard["templating"]["list"][1]["query"]
        .as_str()
        .unwrap();
    let arguments = variable
        .trim_start_matches("label_values(")
        .trim_end_matches(')');
    let (metric, label) = arguments.split_once(", ").unwrap();
    let jobs = prometheus.get(&format!("label/{label}/values?match[]"), metric);
    assert_eq!(jobs, json!(["rl"]));

    services[0].reload("not a domain");
    server
        .client()
        .run("CONFIG SET maxmemory-policy allkeys-random");
    server.client().run("CONFIG SET maxmemory 1");
    eventually("a full server and a bad file show", || {
        traffic();
        flat_graphs().is_empty() && figures() == [2.0, 2.0, 1.0, 0.0]
    });
    drop(server);
    eventually("the node counts once", || figures()[3] == 1.0);
}
