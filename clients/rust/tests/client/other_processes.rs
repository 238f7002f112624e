//! Other languages on the same quota, and the examples as a user runs them.

use std::fmt::Debug;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures_util::future::join_all;
use rl_harness::Process;

use crate::support::server::{Served, Server};
use crate::support::web::{Site, send};
use crate::support::{admitted, in_repository, only, rule};

/// The most that an example may open.
const DESCRIPTORS: usize = 48;

fn spawn(command: &mut Command) -> (Process, impl FnMut() -> String + use<>) {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut process = Process(child.unwrap_or_else(|error| panic!("{command:?}: {error}")));
    let mut lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
    (process, move || {
        lines.next().expect("a line of output").unwrap()
    })
}

/// Starts an example, which `cargo test` has built beside this binary.
fn example(name: &str, args: &[&str]) -> (Process, Site) {
    let tests = std::env::current_exe().unwrap();
    let folder = tests.parent().unwrap().with_file_name("examples");
    let limited = format!(r#"ulimit -n {DESCRIPTORS} && exec "$0" "$@""#);
    let mut command = Command::new("sh");
    command
        .args(["-c", &limited])
        .arg(folder.join(name))
        .args(args);
    let (process, mut read_line) = spawn(&mut command);
    let address = read_line().replace("listening on ", "");
    (process, Site(address.parse().unwrap()))
}

#[tokio::test]
async fn python_and_rust_draw_on_one_quota() {
    let server = Server::start();
    let limiter = server.limiter();
    let venv = in_repository("clients/python/.venv/bin/python");
    let python = std::env::var_os("RL_PYTHON").map_or(venv, PathBuf::from);
    for (identity, algorithm) in [
        ("user:42", "log"),
        ("a}b", "slide"),
        ("用户", "bucket"),
        ("", "quota"),
    ] {
        let rules = only(
            rule("100/year")
                .algorithm(algorithm.parse().unwrap())
                .name("a:b"),
        );
        let (mut process, mut read_line) = spawn(
            Command::new(&python)
                .arg(in_repository("clients/rust/tests/client/draw.py"))
                .args([&server.url(), identity, "100/year", algorithm]),
        );
        let mut input = process.0.stdin.take().unwrap();

        writeln!(input, "10").unwrap();
        assert_eq!(read_line(), "10");
        assert_eq!(
            limiter.hit(identity, &rules).await.remaining(),
            Some(89),
            "{algorithm}"
        );

        writeln!(input, "100").unwrap();
        let in_rust = admitted(&limiter, identity, &rules, 100).await;
        assert_eq!(
            in_rust + read_line().parse::<usize>().unwrap(),
            89,
            "{algorithm}"
        );
    }
}

/// The examples keep the default deadline, which a busy machine can miss: so a wrong result counts
/// only if it persists.
async fn assert_in_some_run<T: Debug + PartialEq>(expected: T, run: impl AsyncFn(&Server) -> T) {
    let mut results = Vec::new();
    for _ in 0..10 {
        let result = run(&Server::start()).await;
        if result == expected {
            return;
        }
        results.push(result);
    }
    panic!("expected {expected:?}, got {results:?}");
}

#[tokio::test]
async fn the_axum_example_counts_failed_logins() {
    let (right, wrong) = ("POST /login open sesame", "POST /login guess");
    let expected = (
        [401, 200, 200, 401, 401, 429, 429],
        [200, 200, 200, 200, 200, 429],
        200,
    );
    assert_in_some_run(expected, async |server| {
        let (_process, site) = example("axum", &[&server.url(), "0"]);
        (
            site.statuses([wrong, right, right, wrong, wrong, wrong, right])
                .await,
            site.statuses(["GET /"; 6]).await,
            site.status("GET /health", &[]).await,
        )
    })
    .await;
}

#[tokio::test]
async fn a_process_out_of_descriptors_keeps_its_idle_connection() {
    assert_in_some_run(Some((true, String::from("8"))), async |server| {
        let (_process, site) = example("axum", &[&server.url(), "0"]);
        let other = [("x-forwarded-for", "192.0.2.1")];
        assert_eq!(site.status("GET /", &other).await, 200);
        let oldest_client = || {
            server
                .query::<String>("CLIENT LIST")
                .split(' ')
                .next()
                .map(String::from)
        };
        let before = oldest_client();
        server.run("CONFIG SET timeout 1");
        let accepted = site.connect().await;
        let _crowd = join_all((0..2 * DESCRIPTORS).map(|_| site.connect())).await;
        // Redis counts idleness in whole seconds, and only its own clock can end this wait.
        tokio::time::sleep(Duration::from_millis(3500)).await;
        let response = send(accepted, "GET /", &other).await;
        let left = response.headers().get("x-ratelimit-remaining")?;
        Some((oldest_client() == before, left.to_str().unwrap().into()))
    })
    .await;
}

#[tokio::test]
async fn the_benchmark_server_does_the_check_of_its_mode() {
    for (mode, hits, scripts) in [("bare", 0, 0), ("layer", 1, 0), ("script", 0, 1)] {
        let headers = (mode != "bare").then_some(("1000000000", "999999999"));
        assert_in_some_run((200, true, [hits, scripts]), async |server| {
            let (_process, site) = example("bench_server", &[mode, "0", &server.url()]);
            let reply = site.request("GET /", &[]).await;
            let calls = ["rl.hit", "evalsha"].map(|command| server.calls(command));
            (reply.status, reply.limit_and_remaining() == headers, calls)
        })
        .await;
    }
}
