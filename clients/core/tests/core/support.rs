//! A Redis that can fail, and processes that use it.

use rl_client_core::guard::{Path, Peer, Request};
use rl_client_core::{
    Charges, Command, Decision, Headers, Identity, Job, Limiter, Now, OnError, Outcome, Record,
    Reply, Rules, Settings, Step,
};
use rl_core::memory::MemoryStore;

/// Noon on 15 January 2027.
pub const NOON: u64 = 1_800_014_400_000;
pub const HOUR: u64 = 3_600_000;
pub const DAY: u64 = 24 * HOUR;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Up,
    Stopped,
    /// It runs what it is sent, but no reply comes in time.
    Frozen,
    /// It answers every command with this error.
    Failing(&'static str),
}

pub struct Redis {
    store: MemoryStore,
    pub elapsed_ms: u64,
    /// How far the server's clock is ahead of the processes'.
    pub skew_ms: u64,
    pub health: Health,
    /// The health changes to this once so many more commands have been run.
    pub fails_after: Option<(usize, Health)>,
    pub is_cluster: bool,
    /// The node of this key is down.
    pub dead_key: Option<&'static str>,
    pub ban_list: Result<Vec<u8>, &'static str>,
    /// What it has run.
    pub commands: Vec<String>,
    /// The sum of every `REFUSED`.
    pub refused: u64,
    pub late: Vec<(Command, Reply<'static>)>,
}

/// A limiter and the background jobs that its client runs, each with the time to step it.
pub struct Process {
    pub limiter: Limiter,
    workers: Vec<(u64, Job)>,
}

impl Redis {
    pub fn new() -> Self {
        Self {
            store: MemoryStore::with_seed(64 << 20, 1),
            elapsed_ms: 0,
            skew_ms: 0,
            health: Health::Up,
            fails_after: None,
            is_cluster: false,
            dead_key: None,
            ban_list: Ok(Vec::new()),
            commands: Vec::new(),
            refused: 0,
            late: Vec::new(),
        }
    }

    pub fn now(&self) -> Now {
        Now {
            unix_ms: NOON + self.elapsed_ms,
            steady_ms: self.elapsed_ms,
        }
    }

    pub fn send(&mut self, command: &Command) -> Reply<'static> {
        let words: Vec<_> = command.words().map(String::from_utf8_lossy).collect();
        match self.health {
            Health::Stopped => return Reply::NotRun("connection refused".into()),
            Health::Failing(error) => return Reply::Error(error.into()),
            _ if self.is_cluster && words[0] == "RL.MHIT" => {
                return Reply::Error("CROSSSLOT Keys don't hash to the same slot".into());
            }
            _ if self.dead_key == Some(&words[1]) => return Reply::NotRun("node is down".into()),
            _ => {}
        }
        let line = words.join(" ");
        if let Some((_, refused)) = line.split_once(" REFUSED ") {
            self.refused += refused.parse::<u64>().unwrap();
        }
        self.commands.push(line);
        let reply = match (&*words[0], &self.ban_list) {
            ("GETRANGE", Ok(list)) => {
                let length = list.len().min(words[3].parse::<usize>().unwrap() + 1);
                Reply::Bytes(list[..length].to_vec().into())
            }
            ("GETRANGE", Err(error)) => Reply::Error((*error).into()),
            _ => self.call(&command.words().collect::<Vec<_>>()),
        };
        let is_frozen = self.health == Health::Frozen;
        self.fails_after = match self.fails_after {
            Some((1, health)) => {
                self.health = health;
                None
            }
            other => other.map(|(commands, health)| (commands - 1, health)),
        };
        if !is_frozen {
            return reply;
        }
        if command.wants_late_reply {
            self.late.push((Command::from_resp(command.resp()), reply));
        }
        Reply::Lost("no answer in time".into())
    }

    /// A command of someone else's.
    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Reply<'static> {
        let reply = self
            .store
            .call(words, NOON + self.elapsed_ms + self.skew_ms);
        Ok(reply.unwrap()).into()
    }

    /// What is in use of the rule whose text starts with `rule`.
    pub fn used(&mut self, identity: &str, rule: &str) -> i64 {
        let Reply::Array(usage) = self.call(&["RL.USAGE", &format!("rl:{{id:{identity}}}")]) else {
            panic!("no array");
        };
        let Reply::Array(rows) = &usage[1] else {
            panic!("no rows")
        };
        let used = |row: &Reply| match row {
            Reply::Array(fields) => match (&fields[0], &fields[2]) {
                (Reply::Bytes(text), Reply::Integer(used)) if text.starts_with(rule.as_bytes()) => {
                    *used
                }
                _ => 0,
            },
            _ => panic!("no row"),
        };
        rows.iter().map(used).sum()
    }
}

impl Process {
    pub fn new(seed: u64) -> Self {
        Self::with(seed, OnError::Local)
    }

    pub fn with(seed: u64, on_error: OnError) -> Self {
        Self::of(Settings {
            location: Some("redis://localhost".into()),
            on_error,
            seed,
            ..Settings::default()
        })
    }

    pub fn of(settings: Settings) -> Self {
        Self {
            limiter: Limiter::new(settings).unwrap(),
            workers: Vec::new(),
        }
    }

    /// Steps a job until it sleeps, or else gives its outcome.
    pub fn advance(&mut self, redis: &mut Redis, job: &mut Job) -> Result<Outcome, u64> {
        let mut reply = None;
        loop {
            match self.limiter.step(job, reply.take(), redis.now()) {
                Step::Send(command) => reply = Some(redis.send(&command)),
                Step::Sleep(ms) => return Err(ms),
                Step::Done(outcome) => return Ok(outcome),
            }
        }
    }

    pub fn run(&mut self, redis: &mut Redis, job: impl FnOnce(&mut Limiter) -> Job) -> Outcome {
        let mut job = job(&mut self.limiter);
        loop {
            match self.advance(redis, &mut job) {
                Ok(outcome) => return outcome,
                Err(ms) => redis.elapsed_ms += ms,
            }
        }
    }

    pub fn decide(&mut self, redis: &mut Redis, job: impl FnOnce(&mut Limiter) -> Job) -> Decision {
        match self.run(redis, job) {
            Outcome::Decided(decision) => decision,
            other => panic!("{other:?}"),
        }
    }

    /// The result of a settlement or the like, which must not fail.
    pub fn done(&mut self, redis: &mut Redis, job: impl FnOnce(&mut Limiter) -> Job) -> bool {
        match self.run(redis, job) {
            Outcome::Done(result) => result,
            other => panic!("{other:?}"),
        }
    }

    pub fn hit(&mut self, redis: &mut Redis, identity: &str, policy: &str) -> Decision {
        self.decide(redis, |limiter| limiter.hit(charges(identity, policy)))
    }

    /// How many of so many hits are allowed.
    pub fn allowed(
        &mut self,
        redis: &mut Redis,
        hits: usize,
        identity: &str,
        policy: &str,
    ) -> usize {
        let charges = charges(identity, policy);
        let mut is_allowed = || self.decide(redis, |it| it.hit(charges.clone())).allowed();
        (0..hits).filter(|_| is_allowed()).count()
    }

    /// What a guard does. Gives whether the request goes on.
    pub fn admit(
        &mut self,
        redis: &mut Redis,
        record: &mut Record,
        identity: &str,
        policy: &str,
    ) -> bool {
        let decision = self.decide(redis, |it| it.admit(record, charges(identity, policy)));
        let is_allowed = decision.allowed();
        record.add(decision, Headers::XRateLimit);
        if !is_allowed {
            self.run(redis, |limiter| limiter.take_back(record));
        }
        is_allowed
    }

    /// Starts the background jobs that are due, and steps those whose sleep is over.
    pub fn work(&mut self, redis: &mut Redis) {
        while let Some(job) = self.limiter.background(redis.now()) {
            self.workers.push((0, job));
        }
        for (mut due_ms, mut job) in std::mem::take(&mut self.workers) {
            if due_ms <= redis.elapsed_ms {
                let Err(ms) = self.advance(redis, &mut job) else {
                    continue;
                };
                due_ms = redis.elapsed_ms + ms;
            }
            self.workers.push((due_ms, job));
        }
    }

    /// Lets time pass, with the background jobs at work.
    pub fn idle(&mut self, redis: &mut Redis, ms: u64) {
        let end_ms = redis.elapsed_ms + ms;
        while redis.elapsed_ms < end_ms {
            self.work(redis);
            let next_ms = self.workers.iter().map(|(due_ms, _)| *due_ms).min();
            redis.elapsed_ms = next_ms.unwrap_or(end_ms).min(end_ms);
        }
    }

    pub fn workers(&self) -> usize {
        self.workers.len()
    }

    pub fn log(&mut self) -> String {
        let lines: Vec<_> = self
            .limiter
            .notices()
            .into_iter()
            .map(|it| it.text)
            .collect();
        lines.join("\n")
    }
}

pub fn charges(identity: &str, policy: &str) -> Charges {
    Charges::of(&Identity::id(identity), &policy.parse::<Rules>().unwrap())
}

/// One hit of several identities.
pub fn charges_of(pairs: &[(&str, &str)]) -> Charges {
    let mut charges = Charges::default();
    for (identity, policy) in pairs {
        for rule in policy.parse::<Rules>().unwrap().iter() {
            charges.add(&Identity::id(identity), rule, None);
        }
    }
    charges
}

pub fn request<'a>(peer: &str, path: &'a str, headers: &'a [(&[u8], &[u8])]) -> Request<'a> {
    Request {
        method: "GET",
        path: Path::Encoded(path.as_bytes()),
        inner_path: None,
        peer: Peer::parse(peer),
        headers,
        has_body: false,
    }
}
