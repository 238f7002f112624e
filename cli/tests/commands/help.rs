//! What the program says about itself.

use crate::operator::{Ran, command};

const COMMANDS: [&str; 12] = [
    "usage",
    "override",
    "ban",
    "unban",
    "reset",
    "bans",
    "overrides",
    "log",
    "top",
    "doctor",
    "replay",
    "migrate",
];

fn run(line: &str) -> Ran {
    Ran::of(command(line), b"")
}

#[test]
fn the_version_is_the_workspaces() {
    run("--version").says(concat!("rl ", env!("CARGO_PKG_VERSION")));
}

#[test]
fn every_command_has_examples_that_it_accepts() {
    let folder = tempfile::tempdir().unwrap();
    for name in COMMANDS {
        let help = run(&format!("{name} --help")).ok().out;
        let examples: Vec<_> = help
            .lines()
            .filter_map(|line| line.strip_prefix("  rl "))
            .collect();
        assert!(!examples.is_empty(), "{help}");
        for example in examples {
            assert!(example.starts_with(name), "{example}");
            // With a URL that is none and a log that isn't there, it stops once it has its arguments.
            let line = example
                .split(" < ")
                .next()
                .unwrap()
                .split(" --url")
                .next()
                .unwrap();
            let mut command = command(&line.replace("/var/log/nginx/", ""));
            command.env("RL_URL", "none").current_dir(&folder);
            let cause = if name == "replay" {
                "can't open"
            } else {
                "the URL must"
            };
            Ran::of(command, b"").fails(cause);
        }
    }
}

#[test]
fn help_shows_no_password() {
    let mut help = command("usage --help");
    help.env("RL_URL", "redis://:hunter2@127.0.0.1");
    assert!(!Ran::of(help, b"").says("RL_URL").out.contains("hunter2"));
}

#[test]
fn the_gateway_refuses_options_that_it_would_ignore() {
    assert!(!run("serve --help").ok().out.contains("--prefix"));
    for line in ["--prefix a: serve rl.toml", "serve rl.toml --prefix a:"] {
        run(line).fails("serve takes no --prefix");
    }
}
