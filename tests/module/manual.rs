//! The manual's examples give the replies that it prints.

use std::fs;
use std::time::Instant;

use crate::support::Server;

/// Runs the page's `console` blocks in order on one server, and returns the number of commands.
fn run_examples(page: &str) -> usize {
    let text = fs::read_to_string(format!("{}/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let mut commands = 0;
    let (server, started) = (Server::start(), Instant::now());
    for block in text.split("```console\n").skip(1) {
        let lines: Vec<_> = block.lines().take_while(|&line| line != "```").collect();
        for example in lines.chunks(2) {
            let command = example[0].strip_prefix("> ").unwrap();
            let reply = server.cli(&format!("--csv {command}"));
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
fn the_recipes() {
    assert!(run_examples("docs/recipes.md") > 10);
}
