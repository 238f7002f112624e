//! The manual's examples give the replies that it prints.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::support::Server;

/// What redis-cli prints for a line that is typed at its prompt, quotes and all.
fn as_typed(server: &Server, line: &str) -> String {
    let mut cli = Command::new("redis-cli");
    cli.args(["--csv", "-h", "127.0.0.1", "-p", &server.port.to_string()]);
    let mut cli = cli
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    writeln!(cli.stdin.take().unwrap(), "{line}").unwrap();
    let printed = String::from_utf8(cli.wait_with_output().unwrap().stdout);
    printed.unwrap().trim().to_owned()
}

/// Runs the page's `console` blocks in order on one server, and returns the number of commands.
fn run_examples(page: &str) -> usize {
    let text = fs::read_to_string(format!("{}/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let (mut commands, mut receipt) = (0, String::new());
    let (server, started) = (Server::standalone(), Instant::now());
    // The tests of `rl` run the blocks that are typed at a shell.
    let blocks = text.split("```console\n").skip(1);
    for block in blocks.filter(|block| !block.starts_with("$ ")) {
        let lines: Vec<_> = block.lines().take_while(|&line| line != "```").collect();
        for example in lines.chunks(2) {
            let command = example[0].strip_prefix("> ").unwrap();
            let mut reply = as_typed(&server, &command.replace("<receipt>", &receipt));
            if example[1].starts_with("\"<receipt>\"") {
                receipt = reply.split('"').nth(1).unwrap().to_owned();
                reply = reply.replace(&receipt, "<receipt>");
            }
            let slack = started.elapsed().as_millis() as i64 + 2;
            let agrees = |(field, printed): (&str, &str)| match printed.strip_prefix('~') {
                Some(wait) => (field.parse::<i64>())
                    .is_ok_and(|ms| (wait.parse::<i64>().unwrap() - ms).abs() <= slack),
                None => field == printed,
            };
            let (fields, printed) = (reply.split(','), example[1].split(','));
            assert!(
                fields.clone().count() == printed.clone().count()
                    && fields.zip(printed).all(agrees),
                "{page}: {command} gives {reply}"
            );
            commands += 1;
        }
    }
    commands
}

#[test]
fn the_command_reference() {
    assert!(run_examples("docs/commands.md") > 10);
}

#[test]
fn the_pages_on_policies() {
    assert!(run_examples("docs/policies.md") > 10);
    assert_eq!(run_examples("docs/migration.md"), 1);
    assert!(run_examples("docs/other-languages.md") > 3);
}

#[test]
fn the_readme() {
    assert!(run_examples("README.md") > 3);
}

#[test]
fn the_pages_that_open_with_an_example() {
    for page in ["algorithms", "architecture", "operations"] {
        assert!(run_examples(&format!("docs/{page}.md")) > 0, "{page}");
    }
}

#[test]
fn the_recipes() {
    assert!(run_examples("docs/recipes.md") > 5);
}
