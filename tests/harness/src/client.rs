//! A connection that takes commands as they are typed.

use std::collections::BTreeMap;
use std::time::Duration;

use redis::{Cmd, Connection, FromRedisValue, RedisResult, Value};

/// `allowed`, `remaining`, `retry_after_ms` and `reset_after_ms`.
pub type Fields = [i64; 4];

/// The same and `limit`, as `RL.HIT` replies.
pub type Decision = [i64; 5];

/// The reply of `RL.USAGE`.
pub type Usage = (i64, Vec<(String, i64, i64, i64, i64, i64)>);

/// All that the server holds for a key.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// A string's bytes, or the `DUMP` of another type.
    pub value: Vec<u8>,
    /// In Unix milliseconds. Before Redis 7.0 it is worked out from `PTTL`, so it wavers.
    pub expires_at: Option<i64>,
}

pub struct Client {
    pub connection: Connection,
}

impl Client {
    pub fn connect(url: &str) -> RedisResult<Self> {
        let connection = redis::Client::open(url)?.get_connection()?;
        connection.set_read_timeout(Some(Duration::from_secs(120)))?;
        Ok(Self { connection })
    }

    /// Splits `line` at spaces. A word that begins with a single quote runs to the next one.
    pub fn words(line: &str) -> Vec<&str> {
        let (mut words, mut rest) = (Vec::new(), line.trim());
        while !rest.is_empty() {
            let (word, after) = match rest.strip_prefix('\'') {
                Some(quoted) => quoted.split_once('\'').expect("a closing quote"),
                None => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
            };
            words.push(word);
            rest = after.trim_start();
        }
        words
    }

    pub fn command(line: &str) -> Cmd {
        let mut command = Cmd::new();
        command.arg(Self::words(line));
        command
    }

    pub fn try_call<T: FromRedisValue>(&mut self, line: &str) -> RedisResult<T> {
        Self::command(line).query(&mut self.connection)
    }

    #[track_caller]
    pub fn call<T: FromRedisValue>(&mut self, line: &str) -> T {
        self.send(&Self::command(line))
    }

    #[track_caller]
    pub fn send<T: FromRedisValue>(&mut self, command: &Cmd) -> T {
        match command.query(&mut self.connection) {
            Ok(reply) => reply,
            Err(error) => {
                let sent = command.get_packed_command();
                panic!("{}: {error}", sent[..sent.len().min(400)].escape_ascii())
            }
        }
    }

    #[track_caller]
    pub fn run(&mut self, line: &str) {
        self.call::<Value>(line);
    }

    #[track_caller]
    pub fn int(&mut self, line: &str) -> i64 {
        self.call(line)
    }

    #[track_caller]
    pub fn decide(&mut self, line: &str) -> Fields {
        self.call(line)
    }

    /// The reply of `RL.ALL`.
    #[track_caller]
    pub fn decide_all(&mut self, line: &str) -> (i64, i64, Vec<Fields>) {
        self.call(line)
    }

    /// The error's line, starting with its code.
    #[track_caller]
    pub fn error(&mut self, line: &str) -> String {
        self.error_of(&Self::command(line))
    }

    #[track_caller]
    pub fn error_of(&mut self, command: &Cmd) -> String {
        let error = (command.query::<Value>(&mut self.connection)).expect_err("must be refused");
        let code = error.code().expect("the server must reply");
        format!("{code} {}", error.detail().unwrap_or_default())
    }

    /// Sends the lines in pipelines, and returns a reply for each.
    #[track_caller]
    pub fn pipeline<T: FromRedisValue>(
        &mut self,
        lines: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<T> {
        let mut lines = lines.into_iter().peekable();
        let mut replies = Vec::new();
        while lines.peek().is_some() {
            let mut pipeline = redis::pipe();
            for line in lines.by_ref().take(1000) {
                pipeline.add_command(Self::command(line.as_ref()));
            }
            replies.extend(pipeline.query::<Vec<T>>(&mut self.connection).unwrap());
        }
        replies
    }

    #[track_caller]
    pub fn info(&mut self, section: &str, field: &str) -> String {
        let text: String = self.call(&format!("INFO {section}"));
        let value = (text.lines()).find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.expect("INFO must have the field").to_owned()
    }

    #[track_caller]
    pub fn info_number(&mut self, section: &str, field: &str) -> i64 {
        self.info(section, field).parse().unwrap()
    }

    /// The server's clock, in Unix milliseconds.
    pub fn now(&mut self) -> i64 {
        let (seconds, microseconds): (i64, i64) = self.call("TIME");
        seconds * 1000 + microseconds / 1000
    }

    /// Every key of the database. The caller sees to it that none expires meanwhile.
    pub fn snapshot(&mut self) -> BTreeMap<Vec<u8>, Entry> {
        let keys: Vec<Vec<u8>> = self.call("KEYS *");
        (keys.into_iter())
            .map(|key| {
                let entry = self.entry(&key);
                (key, entry)
            })
            .collect()
    }

    /// The values of [`Self::snapshot`] alone.
    pub fn values(&mut self) -> BTreeMap<Vec<u8>, Vec<u8>> {
        let snapshot = self.snapshot().into_iter();
        snapshot.map(|(key, entry)| (key, entry.value)).collect()
    }

    fn entry(&mut self, key: &[u8]) -> Entry {
        let kind: String = self.send(redis::cmd("TYPE").arg(key));
        let read = if kind == "string" { "GET" } else { "DUMP" };
        let expires_at = (redis::cmd("PEXPIRETIME").arg(key))
            .query(&mut self.connection)
            .unwrap_or_else(|_| self.expiry_from_ttl(key));
        Entry {
            value: self.send(redis::cmd(read).arg(key)),
            expires_at: (expires_at >= 0).then_some(expires_at),
        }
    }

    /// Repeats until `PTTL` has run within one millisecond of the clock.
    fn expiry_from_ttl(&mut self, key: &[u8]) -> i64 {
        loop {
            let mut pipeline = redis::pipe();
            pipeline.cmd("TIME").cmd("PTTL").arg(key).cmd("TIME");
            let (before, ttl, after): ((i64, i64), i64, (i64, i64)) =
                pipeline.query(&mut self.connection).unwrap();
            let ms = |(seconds, microseconds)| seconds * 1000 + microseconds / 1000;
            if ttl < 0 {
                return ttl;
            } else if ms(before) == ms(after) {
                return ms(after) + ttl;
            }
        }
    }
}
