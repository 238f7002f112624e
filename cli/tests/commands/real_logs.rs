//! `rl replay` on logs that real servers write: nginx's and Caddy's against the module's replies to the same hits.

use std::collections::BTreeSet;
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use serde_json::{Value, json};

use crate::operator::{Ran, column, command};
use crate::services::http;
use crate::support::{Process, Server, eventually, free_port};

const POLICIES: [&str; 6] = [
    "8/second",
    "3/200ms slide",
    "5/second burst 9",
    "12/2s quota",
    "4/second ban 1500ms",
    "6/second; 15/day quota in Asia/Tokyo",
];

const TARGETS: [&str; 4] = ["/", "/login?next=%22a%22", "//l%6Fgin/", "/caf%C3%A9"];

/// Users with their HTTP Basic credentials. The password is `x`.
const USERS: [(&str, &str); 2] = [("ann", "YW5uOng="), ("bo] \"b", "Ym9dICJiOng=")];

struct Sent {
    address: String,
    user: &'static str,
    is_login: bool,
}

fn start(mut program: Command, port: u16) -> Process {
    let spawned = program.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let mut process = Process(spawned.expect("`make test-cli` installs the web servers"));
    eventually("the web server listens", || {
        assert!(
            process.0.try_wait().unwrap().is_none(),
            "{program:?} has stopped"
        );
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    process
}

/// Sends requests one after another for about two seconds, and waits until `log` has them all.
fn traffic(port: u16, log: &Path) -> Vec<Sent> {
    let mut random = fastrand::Rng::with_seed(13);
    let request = |index| {
        let address = format!("192.0.2.{}", random.u8(0..9).min(random.u8(0..5)));
        let (user, credentials) = USERS[usize::from(random.u8(0..4) == 0)];
        let target = random.usize(..TARGETS.len());
        let headers = format!(
            "X-Forwarded-For: {address}\r\nAuthorization: Basic {credentials}\r\n\
            User-Agent: \"odd\" [agent] \"é\r\n"
        );
        assert_eq!(
            http(port, &format!("GET {}", TARGETS[target]), &headers),
            200
        );
        // The pauses spread the log over several windows. No result depends on their length.
        std::thread::sleep(Duration::from_millis(random.u64(0..20)));
        let lines = || {
            fs::read_to_string(log)
                .unwrap_or_default()
                .matches('\n')
                .count()
        };
        eventually("the request is logged", || lines() > index);
        let is_login = matches!(target, 1 | 2);
        Sent {
            address,
            user,
            is_login,
        }
    };
    (0..150).map(request).collect()
}

/// `hits` has the time in Unix seconds and the caller of each request that `options` select.
fn assert_agrees_with_the_module(log: &Path, options: &str, hits: &[(&str, &str)]) {
    let server = Server::standalone();
    let mut client = server.client();
    let mut replay = command(&format!("replay --json {options}"));
    let (mut refusals, mut callers) = (Vec::new(), Vec::new());
    for policy in POLICIES {
        replay.args(["--policy", policy]);
        // A long rule beside the others keeps the key from expiring on the server's own clock.
        let lasting = format!("{policy}; 9999/day");
        let is_refused = |&&(time, caller): &&(&str, &str)| {
            let hit = redis::cmd("RL.HIT")
                .arg((caller, &lasting, "NOW", time))
                .take();
            client.send::<Vec<i64>>(&hit)[0] == 0
        };
        let refused: Vec<_> = hits.iter().filter(is_refused).map(|hit| hit.1).collect();
        refusals.push(refused.len());
        callers.push(BTreeSet::from_iter(refused).len());
        client.run("FLUSHALL");
    }
    replay.arg(log);
    let report = Ran::of(replay, b"").quiet().json();
    assert_eq!(report["requests"], hits.len());
    assert_eq!(column(&report["policies"], "refused"), json!(refusals));
    assert_eq!(column(&report["policies"], "callers"), json!(callers));
    assert!((1..hits.len()).contains(&refusals[5]));
}

fn hits<'a>(
    times: &'a [String],
    sent: &'a [Sent],
    caller: impl Fn(&'a Sent) -> Option<&'a str>,
) -> Vec<(&'a str, &'a str)> {
    assert_eq!(times.len(), sent.len());
    let both = times.iter().zip(sent);
    (both.filter_map(|(time, sent)| Some((time.as_str(), caller(sent)?)))).collect()
}

#[test]
fn nginx_in_the_combined_and_common_formats() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let path = |name| folder.path().join(name);
    let config = format!(
        r#"daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
            uwsgi_temp_path t; scgi_temp_path t;
            log_format common '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent';
            log_format times $msec;
            access_log combined.log combined; access_log common.log common; access_log times.log times;
            set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For;
            server {{ listen 127.0.0.1:{port}; location / {{ return 200; }} }}
        }}"#
    );
    fs::write(path("nginx.conf"), config).unwrap();
    let mut nginx = Command::new("nginx");
    nginx
        .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
        .arg(folder.path());
    // The log has the local time, here five and a half hours ahead of UTC.
    nginx.env("TZ", "IST-5:30");
    let _nginx = start(nginx, port);

    let sent = traffic(port, &path("times.log"));
    let times = fs::read_to_string(path("times.log")).unwrap();
    let whole_seconds = |time: &str| time.split('.').next().unwrap().to_owned();
    let times: Vec<_> = times.lines().map(whole_seconds).collect();
    let by_address = hits(&times, &sent, |sent| Some(&sent.address));
    assert_agrees_with_the_module(&path("combined.log"), "", &by_address);
    let logins = hits(&times, &sent, |sent| sent.is_login.then_some(sent.user));
    assert_agrees_with_the_module(&path("common.log"), "--by user --path /login", &logins);
}

#[test]
fn caddy() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let log = folder.path().join("access.log");
    // The hash is the bcrypt of `x`, at the least cost.
    let account = |(user, _)| json!({"username": user, "password": "$2b$04$HY9rnzO4u3.MlyzV5RQoKOa4juPgX1SdlyPYsxZ6wY2.vC8ADcHKS"});
    let config = json!({
        "admin": {"disabled": true},
        "logging": {"logs": {"access": {
            "writer": {"output": "file", "filename": log}, "include": ["http.log.access"]}}},
        "apps": {"http": {"servers": {"site": {
            "listen": [format!("127.0.0.1:{port}")],
            "logs": {},
            "routes": [{"handle": [
                {"handler": "authentication",
                    "providers": {"http_basic": {"accounts": USERS.map(account)}}},
                {"handler": "static_response"}]}]}}}}
    });
    fs::write(folder.path().join("caddy.json"), config.to_string()).unwrap();
    let mut caddy = Command::new("caddy");
    caddy
        .args(["run", "--config", "caddy.json"])
        .current_dir(&folder);
    caddy.envs(["XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, folder.path())));
    let _caddy = start(caddy, port);

    let sent = traffic(port, &log);
    let time = |line| serde_json::from_str::<Value>(line).unwrap()["ts"].to_string();
    let text = fs::read_to_string(&log).unwrap();
    let times: Vec<_> = text.lines().map(time).collect();
    let by_address = hits(&times, &sent, |sent| Some(&sent.address));
    assert_agrees_with_the_module(&log, "--trusted-hops 1", &by_address);
    let logins = hits(&times, &sent, |sent| sent.is_login.then_some(sent.user));
    assert_agrees_with_the_module(&log, "--by user --path /login", &logins);
}

/// Runs a server in a folder with `config` as its file `config`, in which `PORT` stands for its
/// port. It must write the file `log`. Three callers behind a proxy make 6, 1 and 1 requests, and
/// a fourth tries to pass for the first. Each list of options must tell the three apart.
fn assert_tells_callers_apart(mut server: Command, config: &str, readings: &[&[&str]]) {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let config = config.replace("PORT", &port.to_string());
    for name in ["config", "config.yaml"] {
        fs::write(folder.path().join(name), &config).unwrap();
    }
    server.current_dir(&folder);
    server.envs(["XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, folder.path())));
    let _server = start(server, port);
    let log = folder.path().join("log");
    let text = || fs::read_to_string(&log).unwrap_or_default();
    // Traefik answers for a moment before it logs.
    eventually("the server logs", || {
        http(port, "GET /ready", "X-Forwarded-For: 192.0.2.9\r\n");
        text().contains("/ready")
    });
    let forged = r#"192.0.2.1" "a" "b - 192.0.2.1 - - | {"#;
    let callers = [1, 1, 2, 1, 1, 3, 1, 1].map(|caller| format!("192.0.2.{caller}"));
    for forwarded in [format!("{forged}, 192.0.2.4")].iter().chain(&callers) {
        http(
            port,
            "GET /login",
            &format!("X-Forwarded-For: {forwarded}\r\n"),
        );
    }
    eventually("all is logged", || text().matches("/login").count() == 9);
    for options in readings {
        let mut replay = command("replay --json -p 0/s --path /login --method GET");
        replay.args(*options).arg(&log);
        let ran = Ran::of(replay, b"").ok();
        let mut report = ran.json();
        let worst = report["policies"][0]["worst"].as_array_mut().unwrap();
        let count = worst.len();
        worst.retain(|each| each["caller"] != "ip:192.0.2.4");
        // Callers with equal counts come in the order of their lines, which a proxy may mix.
        worst.sort_by_key(|each| each["caller"].to_string());
        assert!(
            count == 4 || ran.err.contains("could not be read"),
            "{ran:?}"
        );
        let expected = [(1, 6), (2, 1), (3, 1)].map(|(caller, requests)| {
            json!({"caller": format!("ip:192.0.2.{caller}"), "requests": requests, "refused": requests})
        });
        assert_eq!(*worst, expected, "{ran:?}\n{}", text());
    }
}

fn shell(line: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", line]);
    shell
}

#[test]
fn caddys_console_format() {
    let config =
        "{\nadmin off\n}\nhttp://127.0.0.1:PORT {\nbind 127.0.0.1\nlog {\nformat console\n}\n}";
    let caddy = shell("exec caddy run --adapter caddyfile --config config 2>log");
    assert_tells_callers_apart(caddy, config, &[&["--trusted-hops=1"]]);
}

#[test]
#[ignore = "needs HAProxy: `make test-logs`"]
fn haproxy() {
    let config = |more| {
        format!(
            "frontend web\n mode http\n bind 127.0.0.1:PORT\n timeout client 1m\n {more}\n \
            http-request return status 200\n"
        )
    };
    let haproxy = || shell("exec haproxy -db -f config >log");
    for style in ["httplog", "httpslog", "httplog clf"] {
        for target in ["stdout", "stdout format raw"] {
            let source = "http-request set-src req.hdr_ip(x-forwarded-for,-1)";
            let config = config(format!("log {target} local0\n option {style}\n {source}"));
            assert_tells_callers_apart(haproxy(), &config, &[&[]]);
        }
    }
    let capture = "capture request header X-Forwarded-For len 99";
    let config = config(format!("log stdout local0\n option httplog\n {capture}"));
    let format = r#"$syslog: $remote_addr:$remote_port [$time_local] $details {$http_x_forwarded_for} "$request""#;
    assert_tells_callers_apart(
        haproxy(),
        &config,
        &[&["--trusted-hops=1", "--format", format]],
    );
}

#[test]
#[ignore = "needs Traefik: `make test-logs`"]
fn traefik() {
    for format in ["common", "json"] {
        let mut traefik = Command::new(env::var("TRAEFIK").unwrap());
        traefik.arg("--configfile=config.yaml");
        let config = json!({
            "global": {"checkNewVersion": false, "sendAnonymousUsage": false},
            "accessLog": {"filePath": "log", "format": format},
            "entryPoints": {"web": {
                "address": "127.0.0.1:PORT", "forwardedHeaders": {"trustedIPs": ["127.0.0.1"]}}}
        });
        assert_tells_callers_apart(traefik, &config.to_string(), &[&[], &["--trusted-hops=1"]]);
    }
}

#[test]
#[ignore = "needs Envoy: `make test-logs`"]
fn envoy() {
    let typed = |name: &str, mut config: Value| {
        config["@type"] = format!("type.googleapis.com/envoy.extensions.{name}").into();
        json!({"name": name, "typed_config": config})
    };
    let fields = json!({"json_format": {
        "start": "%START_TIME%", "client": "%DOWNSTREAM_REMOTE_ADDRESS%",
        "method": "%REQ(:METHOD)%", "path": "%REQ(:PATH)%", "code": "%RESPONSE_CODE%"}});
    let format = r#"{"start": "$time_iso8601", "client": "$remote_addr", "method": "$request_method", "path": "$request_uri"}"#;
    for (log, options) in [
        (json!({"path": "log"}), &["--trusted-hops=1"][..]),
        (
            json!({"path": "log", "log_format": fields}),
            &["--format", format],
        ),
    ] {
        let route = json!({"match": {"prefix": "/"}, "direct_response": {"status": 200}});
        let manager = json!({
            "stat_prefix": "web", "use_remote_address": true, "xff_num_trusted_hops": 1,
            "http_protocol_options": {"accept_http_10": true},
            "access_log": [typed("access_loggers.file.v3.FileAccessLog", log)],
            "route_config": {"virtual_hosts": [{"name": "a", "domains": ["*"], "routes": [route]}]},
            "http_filters": [typed("filters.http.router.v3.Router", json!({}))]
        });
        let name = "filters.network.http_connection_manager.v3.HttpConnectionManager";
        let config = json!({"static_resources": {"listeners": [{
            "address": {"socket_address": {"address": "127.0.0.1", "port_value": "PORT"}},
            "filter_chains": [{"filters": [typed(name, manager)]}]}]}});
        let mut envoy = Command::new(env::var("ENVOY").unwrap());
        let arguments =
            "-c config.yaml --concurrency 1 --disable-hot-restart --file-flush-interval-msec 50";
        envoy.args(arguments.split(' '));
        assert_tells_callers_apart(envoy, &config.to_string(), &[options]);
    }
}
