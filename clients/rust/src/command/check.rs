//! The arguments of the primitives, which take one key for each limit.

use std::time::{Duration, SystemTime};

use redis::Cmd;

use super::seconds::{Seconds, unix_time};
use super::{AllVerdict, Command, Verdict};

/// What a command does with its cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Records it if it fits.
    Hit,
    /// Says whether it would fit, and records nothing.
    Peek,
    /// Records it even past the limit.
    Force,
    /// Gives it back.
    Refund {
        /// The time since the hit's reply, so that a late refund can't cancel newer hits.
        age: Option<Duration>,
    },
}

/// The keys of `RL.SLIDE`: a sliding window estimated from two counters.
#[derive(Clone, Copy, Debug)]
pub struct Slide<'a> {
    key: &'a [u8],
    previous_key: &'a [u8],
    window: Duration,
    now: SystemTime,
}

impl<'a> Slide<'a> {
    /// `key` counts the window whose [index](Self::index) `now` has, `previous_key` the one before.
    pub fn new(
        key: &'a (impl AsRef<[u8]> + ?Sized),
        previous_key: &'a (impl AsRef<[u8]> + ?Sized),
        window: Duration,
        now: SystemTime,
    ) -> Self {
        Self {
            key: key.as_ref(),
            previous_key: previous_key.as_ref(),
            window,
            now,
        }
    }

    /// The number of the window that holds `now`, to put in the keys.
    pub fn index(window: Duration, now: SystemTime) -> u64 {
        // A window of no length is the server's to refuse.
        let index = unix_time(now).as_millis() / window.as_millis().max(1);
        u64::try_from(index).unwrap_or(u64::MAX)
    }

    /// Records a hit whatever the use, and replies with the estimate that includes it.
    pub fn count(self) -> Command<u64> {
        Command::new(State::Slide(self).start_command())
    }

    /// Allows `limit` units per window.
    pub fn limit(self, limit: u64) -> Check<'a> {
        Check::new(State::Slide(self), limit)
    }
}

/// The key of `RL.FIXED`: an exact sliding window.
#[derive(Clone, Copy, Debug)]
pub struct Fixed<'a>(Clocked<'a>);

impl<'a> Fixed<'a> {
    /// A log of hits at `key`, on the server's clock.
    pub fn new(key: &'a (impl AsRef<[u8]> + ?Sized), window: Duration) -> Self {
        Self(Clocked::new(key.as_ref(), window))
    }

    /// Uses `now` in place of the server's clock.
    pub fn at(self, now: SystemTime) -> Self {
        Self(self.0.at(now))
    }

    /// Records a hit whatever the use, and replies with the number in the window.
    pub fn count(self) -> Command<u64> {
        Command::new(State::Fixed(self.0).start_command())
    }

    /// Allows `limit` units per window.
    pub fn limit(self, limit: u64) -> Check<'a> {
        Check::new(State::Fixed(self.0), limit)
    }
}

/// The key of `RL.BUCKET`: a token bucket.
#[derive(Clone, Copy, Debug)]
pub struct Bucket<'a> {
    state: Clocked<'a>,
    burst: Option<u64>,
}

impl<'a> Bucket<'a> {
    /// A bucket at `key`, on the server's clock.
    pub fn new(key: &'a (impl AsRef<[u8]> + ?Sized), window: Duration) -> Self {
        Self {
            state: Clocked::new(key.as_ref(), window),
            burst: None,
        }
    }

    /// Uses `now` in place of the server's clock.
    pub fn at(mut self, now: SystemTime) -> Self {
        self.state = self.state.at(now);
        self
    }

    /// The most tokens that the bucket holds. The default is its limit.
    pub fn burst(mut self, burst: u64) -> Self {
        self.burst = Some(burst);
        self
    }

    /// Refills `limit` tokens per window.
    pub fn limit(self, limit: u64) -> Check<'a> {
        Check::new(State::Bucket(self), limit)
    }
}

/// The key of `RL.QUOTA`: a counter that lasts one window from its first hit.
#[derive(Clone, Copy, Debug)]
pub struct Quota<'a>(Clocked<'a>);

impl<'a> Quota<'a> {
    /// A counter at `key`.
    pub fn new(key: &'a (impl AsRef<[u8]> + ?Sized), window: Duration) -> Self {
        Self(Clocked::new(key.as_ref(), window))
    }

    /// Allows `limit` units per window.
    pub fn limit(self, limit: u64) -> Check<'a> {
        Check::new(State::Quota(self.0), limit)
    }
}

/// One limit and a cost to weigh against it.
#[derive(Clone, Copy, Debug)]
pub struct Check<'a> {
    state: State<'a>,
    limit: u64,
    cost: u64,
}

impl<'a> Check<'a> {
    fn new(state: State<'a>, limit: u64) -> Self {
        Self {
            state,
            limit,
            cost: 1,
        }
    }

    /// The units that the hit takes. The default is 1.
    pub fn cost(mut self, cost: u64) -> Self {
        self.cost = cost;
        self
    }

    /// Records the cost if it fits.
    pub fn hit(self) -> Command<Verdict> {
        self.command(Mode::Hit)
    }

    /// The algorithm's own command, in any mode.
    pub fn command(self, mode: Mode) -> Command<Verdict> {
        let mut cmd = self.state.start_command();
        self.write_limit(&mut cmd);
        write_mode(&mut cmd, mode);
        Command::new(cmd)
    }

    fn write_limit(&self, cmd: &mut Cmd) {
        cmd.arg("LIMIT").arg(self.limit);
        if self.cost != 1 {
            cmd.arg("COST").arg(self.cost);
        }
    }
}

/// `RL.ALL`: from 1 to 32 limits, all charged or none. On a cluster the keys must share a slot.
#[derive(Clone, Debug, Default)]
pub struct All<'a> {
    checks: Vec<(Check<'a>, Option<Ban<'a>>)>,
}

#[derive(Clone, Copy, Debug)]
struct Ban<'a> {
    key: &'a [u8],
    length: Duration,
}

impl<'a> All<'a> {
    /// A command with no limits yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a limit.
    pub fn and(mut self, check: Check<'a>) -> Self {
        self.checks.push((check, None));
        self
    }

    /// Adds a limit whose denial sets `ban_key` for `length`, and which denies while that key exists.
    pub fn and_with_ban(
        mut self,
        check: Check<'a>,
        ban_key: &'a (impl AsRef<[u8]> + ?Sized),
        length: Duration,
    ) -> Self {
        let key = ban_key.as_ref();
        self.checks.push((check, Some(Ban { key, length })));
        self
    }

    /// Records every cost if all of them fit.
    pub fn hit(&self) -> Command<AllVerdict> {
        self.command(Mode::Hit)
    }

    /// The command in any mode.
    pub fn command(&self, mode: Mode) -> Command<AllVerdict> {
        let mut cmd = sized_command("RL.ALL", self.checks.len());
        for (position, (check, ban)) in self.checks.iter().enumerate() {
            if position > 0 {
                cmd.arg("AND");
            }
            cmd.arg(check.state.key()).arg(check.state.algorithm());
            check.state.write_window(&mut cmd);
            check.write_limit(&mut cmd);
            if let Some(ban) = ban {
                cmd.arg("BAN").arg(ban.key).arg(Seconds(ban.length));
            }
        }
        write_mode(&mut cmd, mode);
        Command::new(cmd)
    }
}

#[derive(Clone, Copy, Debug)]
struct Clocked<'a> {
    key: &'a [u8],
    window: Duration,
    now: Option<SystemTime>,
}

impl<'a> Clocked<'a> {
    fn new(key: &'a [u8], window: Duration) -> Self {
        Self {
            key,
            window,
            now: None,
        }
    }

    fn at(mut self, now: SystemTime) -> Self {
        self.now = Some(now);
        self
    }

    fn write_window(&self, cmd: &mut Cmd) {
        cmd.arg(Seconds(self.window));
        if let Some(now) = self.now {
            cmd.arg("NOW").arg(Seconds::since_epoch(now));
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum State<'a> {
    Slide(Slide<'a>),
    Fixed(Clocked<'a>),
    Bucket(Bucket<'a>),
    Quota(Clocked<'a>),
}

impl State<'_> {
    fn command_name(&self) -> &'static str {
        match self {
            Self::Slide(_) => "RL.SLIDE",
            Self::Fixed(_) => "RL.FIXED",
            Self::Bucket(_) => "RL.BUCKET",
            Self::Quota(_) => "RL.QUOTA",
        }
    }

    fn algorithm(&self) -> &'static str {
        &self.command_name()["RL.".len()..]
    }

    fn key(&self) -> &[u8] {
        match self {
            Self::Slide(slide) => slide.key,
            Self::Bucket(bucket) => bucket.state.key,
            Self::Fixed(state) | Self::Quota(state) => state.key,
        }
    }

    fn start_command(&self) -> Cmd {
        let mut cmd = sized_command(self.command_name(), 1);
        cmd.arg(self.key());
        self.write_window(&mut cmd);
        cmd
    }

    fn write_window(&self, cmd: &mut Cmd) {
        match self {
            Self::Slide(slide) => {
                cmd.arg(slide.previous_key)
                    .arg(Seconds(slide.window))
                    .arg(Slide::index(slide.window, slide.now))
                    .arg(Seconds::since_epoch(slide.now));
            }
            Self::Bucket(bucket) => {
                bucket.state.write_window(cmd);
                if let Some(burst) = bucket.burst {
                    cmd.arg("BURST").arg(burst);
                }
            }
            Self::Fixed(state) | Self::Quota(state) => state.write_window(cmd),
        }
    }
}

/// A command with room for typical rules, so that writing them doesn't reallocate.
fn sized_command(name: &str, rules: usize) -> Cmd {
    let mut cmd = Cmd::with_capacity(10 * rules, 160 * rules);
    cmd.arg(name);
    cmd
}

fn write_mode(cmd: &mut Cmd, mode: Mode) {
    match mode {
        Mode::Hit => cmd,
        Mode::Peek => cmd.arg("PEEK"),
        Mode::Force => cmd.arg("FORCE"),
        Mode::Refund { age: None } => cmd.arg("REFUND"),
        Mode::Refund { age: Some(age) } => cmd.arg("REFUND").arg("AGE").arg(Seconds::down(age)),
    };
}
