//! Runs the program as someone at a shell would.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{Server, in_repository, rl};

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(mut command: Command, input: &[u8]) -> Self {
        let piped = Stdio::piped;
        command.stdin(piped()).stdout(piped()).stderr(piped());
        let mut child = command.spawn().unwrap();
        // The program may end without reading.
        _ = child.stdin.take().unwrap().write_all(input);
        let output = child.wait_with_output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        let is_control = |c: char| c.is_control() && c != '\n';
        assert!(
            !out.contains(is_control) && !err.contains(is_control),
            "{out:?} {err:?}"
        );
        let code = output.status.code();
        Self { code, out, err }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }

    /// The output has this, apart from the spaces that align its columns.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let words: Vec<_> = self.out.split_whitespace().collect();
        assert!(
            words.join(" ").contains(text),
            "no {text:?} in\n{}{}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    pub fn warns(self, text: &str) -> Self {
        assert!(
            self.err.starts_with("warning: ") && self.err.contains(text),
            "{self:?}"
        );
        self.ok()
    }

    #[track_caller]
    pub fn quiet(self) -> Self {
        assert_eq!(self.err, "");
        self.ok()
    }

    #[track_caller]
    pub fn fails(self, cause: &str) -> Self {
        assert!(matches!(self.code, Some(1 | 2)), "{self:?}");
        assert!(
            self.err.contains("error: ") && self.err.contains(cause),
            "{self:?}"
        );
        self
    }
}

/// Splits a line at spaces, except between single quotes.
pub fn command(line: &str) -> Command {
    let mut command = rl();
    for (index, part) in line.split('\'').enumerate() {
        match index % 2 {
            0 => command.args(part.split_whitespace()),
            _ => command.arg(part),
        };
    }
    command
}

/// Someone who has `RL_URL` set.
pub struct Operator(pub String);

impl Operator {
    pub fn of(server: &Server) -> Self {
        Self(server.url())
    }

    /// Logs in as the user that the manual's `ACL SETUSER` lines make on each server.
    pub fn with_least_acl<'a>(user: &str, servers: impl IntoIterator<Item = &'a Server>) -> Self {
        let read = |page| fs::read_to_string(in_repository(page)).unwrap();
        let page = ["docs/runbook.md", "docs/operations.md", "docs/migration.md"]
            .map(read)
            .concat();
        let start = format!("ACL SETUSER {user} ");
        let mut port = 0;
        for server in servers {
            port = server.port;
            for line in page.lines().filter(|line| line.starts_with(&start)) {
                server.client().run(line);
            }
        }
        Self(format!("redis://{user}:a-long-password@127.0.0.1:{port}"))
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = command(line);
        command.env("RL_URL", &self.0);
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        self.pipe("", line)
    }

    pub fn pipe(&self, input: &str, line: &str) -> Ran {
        Ran::of(self.command(line), input.as_bytes())
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).ok().json()
    }
}

/// One field of each object in a list.
pub fn column(list: &Value, field: &str) -> Value {
    let rows = list.as_array().unwrap().iter();
    rows.map(|row| row[field].clone()).collect()
}
