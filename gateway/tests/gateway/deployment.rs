//! The Dockerfile and the Kubernetes manifest, as far as they run without a container.

use std::env;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::setup::{Gateway, Request};
use crate::support::{
    Client, Process, Server, eventually, free_port, in_repository, module_path, serve,
};

/// Ends as the official image's entry point does, which doubles the slash too.
const ENTRY_POINT: &str = r#"
set -- "$@" --loadmodule "$PWD/lib/redis/modules//librl.so"
exec "$@"
"#;

fn read(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap()
}

/// The text between `start` and the next `end`.
#[track_caller]
fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let (_, rest) = text.split_once(start).expect(start);
    rest.split_once(end).map_or(rest, |(part, _)| part)
}

/// Follows the last stage of the Dockerfile, with a folder in place of `/usr/local`.
fn build_redis_image(entry_point: &str) -> Option<TempDir> {
    let image = TempDir::new().unwrap();
    for folder in ["bin", "lib/redis/modules"] {
        fs::create_dir_all(image.path().join(folder)).unwrap();
    }
    fs::write(image.path().join("bin/docker-entrypoint.sh"), entry_point).unwrap();
    let steps = between(&read("Dockerfile"), " AS redis\n", "\nFROM")
        .replace("/usr/local", image.path().to_str().unwrap())
        .replace("--from=module /rl/librl.so", &module_path())
        .replace("COPY ", "cp ")
        .replace("RUN ", "");
    let mut shell = Command::new("sh");
    shell.args(["-ec", &steps]).current_dir(in_repository("."));
    shell.status().unwrap().success().then_some(image)
}

fn run_redis_image(image: &Path, arguments: &[&str]) -> (Process, Client) {
    let port = free_port();
    let server = env::var("RL_SERVER").unwrap_or("redis-server".into());
    let path = format!("{}/bin:{}", image.display(), env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    (shell
        .args(["bin/docker-entrypoint.sh", &server])
        .args(arguments))
    .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
    .env("PATH", path)
    .current_dir(image)
    .stdout(File::create(image.join("log")).unwrap());
    let mut process = Process(shell.spawn().unwrap());
    let log = || fs::read_to_string(image.join("log")).unwrap();
    eventually("the server is ready", || {
        assert_eq!(process.0.try_wait().unwrap(), None, "{}", log());
        log().contains("Ready to accept")
    });
    let client = Client::connect(&format!("redis://127.0.0.1:{port}"));
    (process, client.unwrap())
}

#[test]
fn the_redis_image_starts_again_after_config_rewrite() {
    let image = build_redis_image(ENTRY_POINT).unwrap();
    let own_line = format!(
        "LoadModule \"{}/lib/redis/modules/librl.so\"\r\n",
        image.path().display()
    );
    for config in ["# loadmodule librl.so\n", &own_line] {
        fs::write(image.path().join("my redis.conf"), config).unwrap();
        let with_file = ["my redis.conf", "--save", "", "--maxclients", "77"];
        for _ in 0..3 {
            let (_server, mut client) = run_redis_image(image.path(), &with_file);
            client.run("RL.HIT a 1/second");
            let setting: Vec<String> = client.call("CONFIG GET maxclients");
            assert_eq!(setting[1], "77");
            client.run("CONFIG REWRITE");
        }
    }
    let (_server, mut client) = run_redis_image(image.path(), &[]);
    client.run("RL.HIT a 1/second");
}

#[test]
fn the_build_fails_on_an_entry_point_that_ends_otherwise() {
    assert!(build_redis_image("exec gosu redis \"$@\"\n").is_none());
}

#[test]
fn the_manifests_gateways_share_the_secrets_redis_and_pass_their_probes_without_it() {
    let manifest = read("gateway/kubernetes.yaml");
    let mounted = between(&manifest, "mountPath: ", ",");
    assert!(read("Dockerfile").contains(&format!(r#"["serve", "{mounted}/rl.toml"]"#)));
    let port = between(&manifest, "containerPort: ", "}");
    let rules = between(&manifest, "rl.toml: |\n", "---");
    let (listen, rules) = rules.split_once('\n').unwrap();
    assert_eq!(listen.trim(), format!(r#"listen = "0.0.0.0:{port}""#));

    let server = Server::with("user app on >a-long-password ~rl:* +@all");
    let secret = between(&manifest, "stringData:\n  ", "\n");
    let (name, url) = secret.split_once(": ").unwrap();
    let gateways = [(); 2].map(|()| {
        let mut serve = serve();
        serve.env(
            name,
            url.replace("redis:6379", &format!("127.0.0.1:{}", server.port)),
        );
        // A busy machine must not pass for an outage.
        Gateway::start_with(&format!("deadline = '60s'\n{rules}"), serve, |_| {})
    });
    let remaining = |gateway: &Gateway, addresses| {
        let check = Request::check("GET /").header(&format!("X-Forwarded-For: {addresses}"));
        check.send(gateway.port).remaining()
    };
    assert_eq!(remaining(&gateways[0], "10.0.0.1"), Some(99));
    assert_eq!(remaining(&gateways[1], "10.0.0.2, 10.0.0.1"), Some(98));
    assert_eq!(remaining(&gateways[1], "10.0.0.2"), Some(99));

    drop(server);
    for probe in ["readinessProbe:", "livenessProbe:"] {
        let path = between(between(&manifest, probe, "}"), "path: ", ",");
        let response = Request::new(&format!("GET {path}")).send(gateways[0].port);
        assert_eq!(response.status, 200, "{probe}");
    }
}
