//! The manual's examples, typed at a shell, print what it shows.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use fastrand::Rng;
use tempfile::TempDir;

use crate::operator::Ran;
use crate::support::{Server, in_repository};

/// Each command of a page's `console` blocks, with what it prints.
fn examples(page: &str) -> Vec<(String, String)> {
    let page = fs::read_to_string(in_repository(page)).unwrap();
    let example = |block: &str| {
        let (command, rest) = block.split_once('\n').unwrap();
        (command.into(), rest.split("```").next().unwrap().into())
    };
    page.split("```console\n$ ").skip(1).map(example).collect()
}

/// A line of three dots stands for any output.
#[track_caller]
fn assert_prints((command, shown): &(String, String), directory: &Path, url: &str) {
    let program = Path::new(env!("CARGO_BIN_EXE_rl")).parent().unwrap();
    let path = format!("{}:{}", program.display(), env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).current_dir(directory);
    shell.env_clear().env("PATH", path).env("RL_URL", url);
    let printed = Ran::of(shell, b"").quiet().out;
    let mut rest = printed.as_str();
    for part in shown.split("...\n") {
        let (_, after) =
            (rest.split_once(part)).unwrap_or_else(|| panic!("$ {command}\n{printed}"));
        rest = after;
    }
}

#[test]
fn the_runbook_opens_with_a_throttled_customer() {
    const KEY: &str = "rl:{header.x-api-key:#307c609f87da43c3d563428a4f7efdf9}";
    let (server, directory) = (Server::standalone(), TempDir::new().unwrap());
    fs::write(directory.path().join("acme.key"), "acme-secret\n").unwrap();
    let mut client = server.client();
    let quota = format!("api=1000/day quota until {}", client.now() / 1000 + 3600);
    client.run(&format!("RL.HIT {KEY} 100/minute COST 12"));
    client.run(&format!("RL.HIT {KEY} '{quota}' COST 1000"));
    for (command, shown) in &examples("docs/runbook.md")[..2] {
        // The times to the resets depend on how long this test takes.
        let shown = shown
            .replace("  1m\n", "...\n")
            .replace("  4h 33m\n", "...\n");
        let example = (command.clone(), shown);
        assert_prints(&example, directory.path(), &server.url());
    }
}

/// A day of a small site: visitors who load pages, a scraper, an hourly export and a guesser.
fn made_up_log() -> String {
    let mut rng = Rng::with_seed(1);
    let mut requests = Vec::new();
    for visitor in 0..1000 {
        let address = format!("10.0.{}.{}", visitor / 250, visitor % 250);
        let mut second = rng.u32(..80_000);
        if rng.u8(..3) == 0 {
            requests.push((second, address.clone(), "POST /login"));
        }
        let pages = 1 + rng.u32(..12) * rng.u32(..12) / 8;
        for _ in 0..pages {
            second += rng.u32(2..30);
            requests.extend((0..rng.u32(1..9)).map(|_| (second, address.clone(), "GET /")));
        }
    }
    let mut add = |second, address: &str, request| requests.push((second, address.into(), request));
    (0..6000).for_each(|n| add(7200 + n / 10, "198.51.100.9", "GET /"));
    (0..3600).for_each(|n| add(n / 150 * 3600 + n % 150 / 5, "198.51.100.20", "GET /export"));
    (0..2400).for_each(|n| add(40_000 + n, "198.51.100.77", "POST /login"));
    requests.sort();
    let mut log = String::new();
    for (at, address, request) in requests {
        let time = format!(
            "01/Mar/2026:{:02}:{:02}:{:02} +0000",
            at / 3600,
            at / 60 % 60,
            at % 60
        );
        writeln!(log, "{address} - - [{time}] \"{request} HTTP/1.1\" 200 512").unwrap();
    }
    log
}

#[test]
fn choosing_limits_shows_real_output() {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("access.log"), made_up_log()).unwrap();
    let examples = examples("docs/choosing-limits.md");
    assert_eq!(examples.len(), 2);
    for example in &examples {
        assert_prints(example, directory.path(), "memory://");
    }
}
