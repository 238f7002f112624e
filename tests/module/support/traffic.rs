//! Seeded random calls of every command, in every form, over a few keys.

use fastrand::Rng;
use redis::{Cmd, Value};

use super::policy_traffic::PolicyTraffic;
use super::{Client, seconds};

const ALGORITHMS: [&str; 4] = ["SLIDE", "FIXED", "BUCKET", "QUOTA"];

/// Every call is valid, and all keys are in one cluster slot.
pub struct Traffic {
    random: Rng,
    windows: [i64; 2],
    /// The caller's clock, which runs through many windows.
    now: i64,
    policies: PolicyTraffic,
}

impl Traffic {
    /// No key expires during a test.
    pub fn lasting(seed: u64) -> Self {
        Self::new(seed, [3_600_000, 86_400_000])
    }

    /// Keys expire all the time, also in the middle of a call.
    pub fn fleeting(seed: u64) -> Self {
        Self::new(seed, [1, 7])
    }

    fn new(seed: u64, windows: [i64; 2]) -> Self {
        Self {
            random: Rng::with_seed(seed),
            windows,
            now: 1_740_000_000_000,
            policies: PolicyTraffic::default(),
        }
    }

    /// Sends `calls` calls: most of them plainly, some in a transaction and some from a script.
    #[track_caller]
    pub fn send(&mut self, client: &mut Client, calls: usize) {
        for _ in 0..calls.div_ceil(50) {
            let mut pipeline = redis::pipe();
            if self.random.u8(..4) == 0 {
                pipeline.atomic();
            }
            let lines = [(); 50].map(|()| self.line());
            for line in &lines {
                let mut command = Cmd::new();
                if self.random.u8(..10) == 0 {
                    command.arg(("EVAL", "return redis.call(unpack(ARGV))", 0));
                }
                command.arg(Self::words(line));
                pipeline.add_command(command);
            }
            let replies: Vec<Value> = pipeline.query(&mut client.connection).unwrap();
            for (line, reply) in lines.iter().zip(&replies) {
                self.hear(line, reply);
            }
        }
    }

    /// The words of one call.
    pub fn call(&mut self) -> Vec<Vec<u8>> {
        Self::words(&self.line())
    }

    /// Lets later calls use the receipt in a reply.
    pub fn hear(&mut self, line: &str, reply: &Value) {
        self.policies.hear(line, reply);
    }

    /// One call, for [`Self::words`] to split.
    pub fn line(&mut self) -> String {
        self.now += self.random.i64(0..=self.windows[0] / 200 + 1);
        match self.random.usize(..10) {
            index @ 0..4 => self.single(ALGORITHMS[index]),
            4 | 5 => self.all(),
            _ => (self.policies).line(&mut self.random, self.windows, self.now),
        }
    }

    pub fn words(line: &str) -> Vec<Vec<u8>> {
        // Keys are any bytes, so each gets some that are not text.
        let word = |word: &str| match word.starts_with('{') {
            true => [word.as_bytes(), b"\0\xff\r\n"].concat(),
            false => word.into(),
        };
        Client::words(line).into_iter().map(word).collect()
    }

    fn single(&mut self, algorithm: &str) -> String {
        let (key, arguments) = self.key_and_arguments(algorithm);
        let call = format!("RL.{algorithm} {key} {arguments}");
        if matches!(algorithm, "SLIDE" | "FIXED") && self.random.u8(..3) == 0 {
            return call;
        }
        format!("{call} {} {}", self.limit(), self.mode())
    }

    fn all(&mut self) -> String {
        let mut algorithms = ALGORITHMS;
        self.random.shuffle(&mut algorithms);
        let rules: Vec<_> = (algorithms[..self.random.usize(1..=4)].iter())
            .map(|algorithm| {
                let (key, arguments) = self.key_and_arguments(algorithm);
                let ban = match self.random.u8(..8) {
                    0 => format!("BAN {key}:ban {}", seconds(self.windows[1])),
                    _ => String::new(),
                };
                format!("{key} {algorithm} {arguments} {} {ban}", self.limit())
            })
            .collect();
        format!("RL.ALL {} {}", rules.join(" AND "), self.mode())
    }

    fn key_and_arguments(&mut self, algorithm: &str) -> (String, String) {
        let user = self.random.usize(..6);
        let key = format!("{{t}}:{algorithm}:{user}");
        let window = self.windows[user % 2];
        let idx = self.now / window;
        let (window, now) = (seconds(window), seconds(self.now));
        match algorithm {
            "SLIDE" => (
                format!("{key}:{idx}"),
                format!("{key}:{} {window} {idx} {now}", idx - 1),
            ),
            "QUOTA" => (key, window),
            _ => (key, format!("{window} NOW {now}")),
        }
    }

    fn limit(&mut self) -> String {
        let cost = self.random.choice([0, 1, 1, 1, 1, 2, 9, 300]).unwrap();
        let limit = self.random.choice([300, 2000, 1_000_000]).unwrap();
        format!("LIMIT {limit} COST {cost}")
    }

    fn mode(&mut self) -> String {
        match self.random.u8(..12) {
            0 => "PEEK".into(),
            1 => "FORCE".into(),
            2 => "REFUND".into(),
            3 => format!(
                "REFUND AGE {}",
                seconds(self.random.i64(0..=self.windows[0]))
            ),
            _ => String::new(),
        }
    }
}
