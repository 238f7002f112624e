//! The examples that a reader meets first, with only their addresses changed.

use std::fs;
use std::process::Command;

use crate::setup::{Gateway, Request};
use crate::support::{Server, in_repository, url};

fn read(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap()
}

pub fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// The example on the gateway's page that has this text.
pub fn example_with(text: &str) -> String {
    let page = read("docs/gateway.md");
    let mut examples = blocks(&page, "toml").chain(blocks(&page, "python"));
    examples.find(|it| it.contains(text)).unwrap().into()
}

#[test]
fn the_pages_example_limits_the_exports_of_each_user() {
    let gateway = Gateway::start(&example_with("param:id"));
    let export = |id| {
        let check = Request::check(&format!("GET /users/{id}/export"));
        check.header("X-API-Key: k").send(gateway.port).status
    };
    assert_eq!([1, 1, 1, 2].map(export), [200, 200, 429, 200]);
}

#[test]
fn the_pages_opening_example_refuses_the_sixth_login() {
    let page = read("docs/gateway.md");
    let example = blocks(&page, "sh").next().unwrap();
    let ["make cli", serve, curl] = example.lines().collect::<Vec<_>>()[..] else {
        panic!("{example}");
    };
    let file = serve.strip_prefix("./rl serve ").unwrap();
    let rules = read(file.strip_suffix(" &").unwrap());
    let gateway = Gateway::start(&rules.replace("listen = \"127.0.0.1:8080\"", ""));
    assert!(curl.contains(" 127.0.0.1:8080/"));
    let curl = curl.replace(":8080", &format!(":{}", gateway.port));
    for status in [200, 200, 200, 200, 200, 429] {
        let mut shell = Command::new("sh");
        let output = shell.args(["-c", &curl]).env("no_proxy", "*").output();
        let shown = String::from_utf8(output.unwrap().stdout).unwrap();
        assert!(shown.starts_with(&format!("HTTP/1.1 {status}")), "{shown}");
    }
}

#[test]
fn the_readmes_file_limits_on_redis() {
    let (page, server) = (read("README.md"), Server::start());
    let rules = blocks(&page, "toml").find(|block| block.contains("[[limit]]"));
    let (before, after) = rules.unwrap().split_once("redis://localhost").unwrap();
    // A busy machine must not pass for an outage.
    let rules = format!("deadline = '60s'\n{before}{}{after}", url(&server));
    assert_eq!(Gateway::start(&rules).check("GET /").remaining(), Some(99));
    assert_eq!(Gateway::start(&rules).check("GET /").remaining(), Some(98));
}
