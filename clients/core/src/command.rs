//! The commands that a client sends, and what comes back.

use std::borrow::Cow;

use rl_core::memory;
use smallvec::SmallVec;

use crate::{Charge, Identity};

/// A command, ready to be written to a server. It must be sent at most once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    resp: Vec<u8>,
    /// Its reply must go to [`Limiter::late`](crate::Limiter::late) if it comes after the job was
    /// told that it is lost.
    pub wants_late_reply: bool,
    /// Nobody waits for it. An error in reply is no outage, and the client doesn't log it.
    pub is_background: bool,
}

/// What became of a command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply<'a> {
    /// A string or a status.
    Bytes(Cow<'a, [u8]>),
    Integer(i64),
    Array(Vec<Reply<'a>>),
    /// The server's error, with its code: `OOM command not allowed ...`. The client follows
    /// redirects itself, and passes `CROSSSLOT` on without logging it.
    Error(Cow<'a, str>),
    /// It certainly did not run, for this cause: it was never written, or it was turned away.
    NotRun(Cow<'a, str>),
    /// It may have run: the deadline passed or the connection broke.
    Lost(Cow<'a, str>),
}

impl Command {
    pub fn new(words: &[&[u8]]) -> Self {
        let size = words.iter().map(|word| word.len() + 10).sum::<usize>();
        let mut command = Self::begin(words.len(), size);
        words.iter().for_each(|word| command.push(&[word]));
        command
    }

    /// The inverse of [`resp`](Self::resp).
    pub fn from_resp(resp: &[u8]) -> Self {
        Self {
            resp: resp.into(),
            ..Self::begin(0, 0)
        }
    }

    /// The bytes to write.
    pub fn resp(&self) -> &[u8] {
        &self.resp
    }

    /// The command's name and its arguments.
    pub fn words(&self) -> impl Iterator<Item = &[u8]> {
        fn line(bytes: &[u8]) -> Option<(usize, &[u8])> {
            let (line, rest) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\r')?);
            let number = rl_core::number::plain_count(line.get(1..)?)?;
            Some((number.try_into().ok()?, rest.get(2..)?))
        }
        let mut rest = line(&self.resp).map_or(&[][..], |(_, rest)| rest);
        std::iter::from_fn(move || {
            let (length, after) = line(rest)?;
            rest = after.get(length.checked_add(2)?..)?;
            after.get(..length)
        })
    }

    /// The key by which a cluster routes it.
    pub fn key(&self) -> &[u8] {
        self.words().nth(1).unwrap_or_default()
    }

    /// `RL.HIT`, or `RL.MHIT` for several identities. The charges of one identity are next to
    /// each other.
    pub(crate) fn hit(prefix: &str, charges: &[&Charge], options: &[&[u8]]) -> Self {
        let keys = || charges.chunk_by(|a, b| a.identity() == b.identity());
        let mut command = Self::begin_hit(keys().count(), options, 96 * charges.len());
        let mut policy = String::with_capacity(64 * charges.len());
        for charges in keys() {
            policy.clear();
            for charge in charges {
                charge.write(&mut policy);
                policy.push(';');
            }
            policy.pop();
            command.push(&key_parts(prefix, charges[0].identity()));
            command.push(&[policy.as_bytes()]);
        }
        command.end_hit(keys().count(), options)
    }

    /// The keys and policies of this hit, with other options.
    pub(crate) fn with_options(&self, options: &[&[u8]]) -> Self {
        let words: SmallVec<[_; 8]> = self.words().collect();
        let keys = match words.first() {
            Some(&b"RL.MHIT") => words.len().saturating_sub(2) / 2,
            _ => 1,
        };
        let mut command = Self::begin_hit(keys, options, self.resp.len());
        (words.iter().skip(1).take(2 * keys)).for_each(|word| command.push(&[word]));
        command.end_hit(keys, options)
    }

    pub(crate) fn in_background(mut self) -> Self {
        self.is_background = true;
        self
    }

    fn begin_hit(keys: usize, options: &[&[u8]], size: usize) -> Self {
        let (name, words): (&[u8], _) = match keys {
            1 => (b"RL.HIT", 3 + options.len()),
            _ => (b"RL.MHIT", 2 + 2 * keys),
        };
        let mut command = Self::begin(words, size + 24 * options.len());
        command.push(&[name]);
        command
    }

    fn end_hit(mut self, keys: usize, options: &[&[u8]]) -> Self {
        match keys {
            1 => options.iter().for_each(|word| self.push(&[word])),
            _ => self.push(&[&options.join(&b' ')]),
        }
        self
    }

    fn begin(words: usize, size: usize) -> Self {
        let mut command = Self {
            resp: Vec::with_capacity(size + 24),
            wants_late_reply: false,
            is_background: false,
        };
        command.push_line(b'*', words);
        command
    }

    /// Appends one word, which is given in parts.
    fn push(&mut self, parts: &[&[u8]]) {
        self.push_line(b'$', parts.iter().map(|part| part.len()).sum());
        (parts.iter()).for_each(|part| self.resp.extend_from_slice(part));
        self.resp.extend_from_slice(b"\r\n");
    }

    fn push_line(&mut self, kind: u8, number: usize) {
        self.resp.push(kind);
        (self.resp).extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        self.resp.extend_from_slice(b"\r\n");
    }
}

/// The braces make the identity the key's hash tag.
pub(crate) fn key_parts<'a>(prefix: &'a str, identity: &'a Identity) -> [&'a [u8]; 4] {
    [prefix.as_bytes(), b"{", identity.as_str().as_bytes(), b"}"]
}

/// The value of `COSTS`: each rule's cost, or `-` to give it none.
pub(crate) fn costs_word(costs: impl Iterator<Item = Option<u64>>) -> SmallVec<[u8; 48]> {
    let (mut word, mut digits) = (SmallVec::new(), itoa::Buffer::new());
    for cost in costs {
        word.extend_from_slice(cost.map_or("-", |cost| digits.format(cost)).as_bytes());
        word.push(b';');
    }
    word.pop();
    word
}

impl Reply<'_> {
    /// Why the command failed, if it did.
    pub fn failure(&self) -> Option<&str> {
        match self {
            Self::Error(cause) | Self::NotRun(cause) | Self::Lost(cause) => Some(cause),
            _ => None,
        }
    }

    /// Whether the command certainly changed nothing, and might work later.
    pub(crate) fn can_be_retried(&self) -> bool {
        match self {
            Self::NotRun(_) => true,
            Self::Error(error) => {
                let is_the_servers_state = ["ERR unknown command", "ERR max number of clients"];
                let starts = |words: &[&str]| words.iter().any(|word| error.starts_with(word));
                starts(&is_the_servers_state) || !starts(&["ERR", "WRONGTYPE"])
            }
            _ => false,
        }
    }

    pub(crate) fn packed(&self) -> Option<rl_core::packed::Packed<'_>> {
        match self {
            Self::Bytes(bytes) => rl_core::packed::Packed::read(bytes),
            _ => None,
        }
    }
}

impl From<rl_core::Result<memory::Reply>> for Reply<'static> {
    fn from(reply: rl_core::Result<memory::Reply>) -> Self {
        match reply {
            Ok(memory::Reply::Ok) => Self::Bytes(b"OK"[..].into()),
            Ok(memory::Reply::Integer(number)) => Self::Integer(number),
            Ok(memory::Reply::Bytes(bytes)) => Self::Bytes(bytes.into()),
            Ok(memory::Reply::Array(items)) => {
                Self::Array(items.into_iter().map(|item| Ok(item).into()).collect())
            }
            Err(error) => Self::Error(error.to_string().into()),
        }
    }
}
