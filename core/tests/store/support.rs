//! A memory store that takes commands as they are typed.

use rl_core::memory::{MemoryStore, Reply};

pub const SECOND: i64 = 1000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// `allowed`, `remaining`, `retry_after_ms`, `reset_after_ms` and `limit`.
pub type Fields = [i64; 5];

/// The key's ban, and each rule's text with `limit`, `used`, `reset_after_ms`, `ban_ms` and
/// `override_ms`.
pub type Usage = (i64, Vec<(String, [i64; 5])>);

pub struct Store {
    pub memory: MemoryStore,
    /// The store's clock, in Unix milliseconds.
    pub now: i64,
}

impl Store {
    /// The clock starts at a whole day.
    pub fn new() -> Self {
        Self::at(20_000 * DAY)
    }

    pub fn at(now: i64) -> Self {
        let memory = MemoryStore::new(usize::MAX);
        Self { memory, now }
    }

    /// Splits `line` at spaces, except between single quotes.
    pub fn try_call(&mut self, line: &str) -> rl_core::Result<Reply> {
        let mut words = Vec::new();
        for (index, part) in line.split('\'').enumerate() {
            match index % 2 {
                0 => words.extend(part.split_ascii_whitespace()),
                _ => words.push(part),
            }
        }
        self.memory.call(&words, self.now as u64)
    }

    #[track_caller]
    pub fn call(&mut self, line: &str) -> Reply {
        match self.try_call(line) {
            Ok(reply) => reply,
            Err(error) => panic!("{line}: {error}"),
        }
    }

    #[track_caller]
    pub fn error(&mut self, line: &str) -> String {
        self.try_call(line).expect_err(line).to_string()
    }

    /// `RL.HIT` on the key `k`.
    #[track_caller]
    pub fn hit(&mut self, policy: &str, words: &str) -> Fields {
        numbers(items(&self.call(&format!("RL.HIT k '{policy}' {words}"))))
    }

    /// The same with `EACH`.
    #[track_caller]
    pub fn each(&mut self, policy: &str, words: &str) -> (String, Vec<Fields>) {
        receipt_and_rows(&self.call(&format!("RL.HIT k '{policy}' EACH {words}")))
    }

    #[track_caller]
    pub fn usage(&mut self, arguments: &str) -> Usage {
        let reply = self.call(&format!("RL.USAGE {arguments}"));
        let [Reply::Integer(ban), rules] = items(&reply) else {
            panic!("not the reply of RL.USAGE: {reply:?}");
        };
        let row = |row| (text(&items(row)[0]), numbers(&items(row)[1..]));
        (*ban, items(rules).iter().map(row).collect())
    }

    /// A key's value, and the last millisecond in which it exists.
    pub fn stored(&self, key: &str) -> Option<(Vec<u8>, i64)> {
        let (value, expiry) = self.memory.get(key.as_bytes())?;
        let expiry = expiry.try_into().unwrap_or(i64::MAX);
        (expiry >= self.now).then(|| (value.to_vec(), expiry))
    }

    /// The length of the value of `k`.
    pub fn size(&self) -> usize {
        self.memory.get(b"k").map_or(0, |(value, _)| value.len())
    }
}

pub fn receipt_and_rows(reply: &Reply) -> (String, Vec<Fields>) {
    let (receipt, rows) = items(reply).split_first().unwrap();
    let rows = rows.iter().map(|row| numbers(items(row)));
    (text(receipt), rows.collect())
}

pub fn items(reply: &Reply) -> &[Reply] {
    match reply {
        Reply::Array(items) => items,
        _ => panic!("not an array: {reply:?}"),
    }
}

pub fn numbers<const N: usize>(items: &[Reply]) -> [i64; N] {
    assert_eq!(items.len(), N);
    std::array::from_fn(|index| match items[index] {
        Reply::Integer(number) => number,
        _ => panic!("not integers: {items:?}"),
    })
}

fn text(reply: &Reply) -> String {
    match reply {
        Reply::Bytes(bytes) => String::from_utf8(bytes.clone()).unwrap(),
        _ => panic!("not a string: {reply:?}"),
    }
}

/// Milliseconds, written as seconds.
pub fn seconds(ms: i64) -> String {
    format!("{}.{:03}", ms / 1000, ms % 1000)
}

/// The Unix milliseconds of a time such as `2026-01-31T00:00+09:00`.
pub fn instant(text: &str) -> i64 {
    text.parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

/// The seeds of a random test. `RL_SEEDS` multiplies their number, for a longer search.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    let times = std::env::var("RL_SEEDS").map_or(1, |times| times.parse().unwrap());
    0..count * times
}
