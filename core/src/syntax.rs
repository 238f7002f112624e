//! The commands' arguments, as tables. Parsing, errors and `COMMAND DOCS` all follow from them.

use crate::error::quoted;
use crate::{Error, Result, number};

pub struct Syntax {
    /// In upper case, without the `RL.` prefix.
    pub name: &'static str,
    pub summary: &'static str,
    pub complexity: &'static str,
    pub required: &'static [Parameter],
    pub options: &'static [Keyword],
}

#[derive(Clone, Copy)]
pub struct Parameter(pub &'static str, pub Kind);

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Key,
    /// A key that the command never changes.
    ReadKey,
    Count,
    Seconds,
    Text,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Keyword {
    Limit,
    Cost,
    /// `COST c` or `COST name=c`.
    CostByName,
    Costs,
    Burst,
    Now,
    Each,
    Packed,
    Refused,
    Ban,
    Peek,
    Force,
    Refund,
    Age,
    Wait,
    Settle,
    Renew,
    Release,
    Gt,
    Full,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Once,
    Repeated,
    /// A call takes at most one mode.
    Mode,
}

pub struct Spelling {
    pub word: &'static str,
    pub role: Role,
    pub values: &'static [Parameter],
}

impl Keyword {
    #[inline(always)]
    pub const fn spelling(self) -> Spelling {
        use Kind::{Count, Key, Seconds, Text};
        use Role::{Mode, Once, Repeated};
        const SECONDS: Parameter = Parameter("seconds", Seconds);
        const RECEIPT: Parameter = Parameter("receipt", Text);
        let (word, role, values): (_, _, &'static [Parameter]) = match self {
            Self::Limit => ("LIMIT", Once, &[Parameter("limit", Count)]),
            Self::Cost => ("COST", Once, &[Parameter("cost", Count)]),
            Self::CostByName => ("COST", Repeated, &[Parameter("cost", Text)]),
            Self::Costs => ("COSTS", Once, &[Parameter("costs", Text)]),
            Self::Burst => ("BURST", Once, &[Parameter("burst", Count)]),
            Self::Now => ("NOW", Once, &[Parameter("unix-seconds", Seconds)]),
            Self::Each => ("EACH", Once, &[]),
            Self::Packed => ("PACKED", Once, &[]),
            Self::Refused => ("REFUSED", Once, &[Parameter("denials", Count)]),
            Self::Ban => ("BAN", Once, &[Parameter("bankey", Key), SECONDS]),
            Self::Peek => ("PEEK", Mode, &[]),
            Self::Force => ("FORCE", Mode, &[]),
            Self::Refund => ("REFUND", Mode, &[]),
            Self::Age => ("AGE", Once, &[SECONDS]),
            Self::Wait => ("WAIT", Mode, &[SECONDS]),
            Self::Settle => ("SETTLE", Mode, &[RECEIPT]),
            Self::Renew => ("RENEW", Mode, &[RECEIPT]),
            Self::Release => ("RELEASE", Mode, &[RECEIPT]),
            Self::Gt => ("GT", Once, &[]),
            Self::Full => ("FULL", Once, &[]),
        };
        Spelling { word, role, values }
    }

    #[inline(always)]
    pub const fn word(self) -> &'static str {
        self.spelling().word
    }
}

const KEY: Parameter = Parameter("key", Kind::Key);
const WINDOW: Parameter = Parameter("window", Kind::Seconds);
const POLICY: Parameter = Parameter("policy", Kind::Text);
const SECONDS: Parameter = Parameter("seconds", Kind::Seconds);

use Keyword::*;

pub const HIT: Syntax = Syntax {
    name: "HIT",
    summary: "Judges a hit by a policy, and charges all of its rules or none.",
    complexity: "The sum of its rules",
    required: &[KEY, POLICY],
    options: &[
        CostByName, Costs, Now, Each, Packed, Refused, Peek, Force, Refund, Wait, Settle, Renew,
        Release,
    ],
};

/// Its options come as one last argument.
pub const MHIT: Syntax = Syntax {
    name: "MHIT",
    summary: "Judges a hit by the policies of several keys, and charges all of them or none.",
    options: &[
        CostByName, Costs, Now, Each, Packed, Refused, Peek, Force, Refund, Settle, Renew, Release,
    ],
    ..HIT
};

pub const USAGE: Syntax = Syntax {
    name: "USAGE",
    summary: "Lists a key's ban and the use, ban and override of each of its rules.",
    complexity: "O(N log N), where N is the number of rules in the key",
    required: &[Parameter("key", Kind::ReadKey)],
    options: &[Full, Now],
};

pub const OVERRIDE: Syntax = Syntax {
    name: "OVERRIDE",
    summary: "Gives one rule another limit in one key, for a time or until it is removed.",
    required: &[
        KEY,
        Parameter("rule", Kind::Text),
        Parameter("limit", Kind::Count),
        Parameter("seconds-or-forever", Kind::Text),
    ],
    options: &[Now],
    ..USAGE
};

pub const BAN: Syntax = Syntax {
    name: "BAN",
    summary: "Makes every rule of a key deny, for a time.",
    required: &[KEY, SECONDS],
    options: &[Gt, Now],
    ..USAGE
};

/// A policy may follow the key.
pub const RESET: Syntax = Syntax {
    name: "RESET",
    summary: "Forgets the use and bans of a policy's rules, or of all rules in a key.",
    required: &[KEY],
    options: &[],
    ..USAGE
};

pub const SLIDE: Syntax = Syntax {
    name: "SLIDE",
    summary: "Limits hits with a sliding window estimated from two counters.",
    required: &[
        KEY,
        Parameter("prevkey", Kind::ReadKey),
        WINDOW,
        Parameter("idx", Kind::Count),
        Parameter("now", Kind::Seconds),
    ],
    ..QUOTA
};

pub const FIXED: Syntax = Syntax {
    name: "FIXED",
    summary: "Limits hits with an exact sliding window.",
    complexity: "O(log N) amortised, where N is the number of hits in the window",
    required: &[KEY, WINDOW],
    options: &[Limit, Cost, Now, Peek, Force, Refund, Age],
};

pub const BUCKET: Syntax = Syntax {
    name: "BUCKET",
    summary: "Limits hits with a token bucket that refills continuously.",
    options: &[Limit, Cost, Burst, Now, Peek, Force, Refund, Age],
    ..QUOTA
};

pub const QUOTA: Syntax = Syntax {
    name: "QUOTA",
    summary: "Limits hits with a counter that lasts one window from its first hit.",
    complexity: "O(1)",
    required: &[KEY, WINDOW],
    options: &[Limit, Cost, Peek, Force, Refund, Age],
};

/// Each rule goes on as its algorithm's command does, and may also take these options.
pub const ALL: Syntax = Syntax {
    name: "ALL",
    summary: "Charges up to 32 limits, all of them or none.",
    complexity: "The sum of its rules",
    required: &[KEY],
    options: &[Ban],
};

impl Syntax {
    #[inline(always)]
    pub(crate) fn keyword(&self, word: &[u8]) -> Option<Keyword> {
        (self.options.iter().copied()).find(|keyword| is_word(word, keyword.word()))
    }

    /// `hint` ends the message.
    #[cold]
    pub(crate) fn unknown(&self, word: &[u8], hint: &str) -> Error {
        Error::invalid(format_args!(
            "unknown option {}: {} takes {}{hint}",
            quoted(word, 32),
            self.name,
            listed(self.options.iter().map(|keyword| keyword.word())),
        ))
    }

    #[inline(always)]
    pub(crate) fn set_mode<T>(&self, mode: &mut Option<T>, value: T) -> Result<()> {
        match mode.replace(value) {
            None => Ok(()),
            Some(_) => Err(self.second_mode()),
        }
    }

    #[cold]
    fn second_mode(&self) -> Error {
        let spellings = self.options.iter().map(|keyword| keyword.spelling());
        let modes = spellings.filter_map(|each| (each.role == Role::Mode).then_some(each.word));
        Error::invalid(format_args!(
            "only one of {} may be given, once",
            listed(modes)
        ))
    }
}

/// Joins words as in `a, b and c`.
pub(crate) fn listed<'a>(words: impl Iterator<Item = &'a str>) -> String {
    match Vec::from_iter(words).split_last() {
        None => "no options".into(),
        Some((only, [])) => (*only).into(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
    }
}

/// Reads a command's arguments in order.
pub(crate) struct Cursor<'a, A> {
    arguments: &'a [A],
    next: usize,
}

impl<'a, A: AsRef<[u8]>> Cursor<'a, A> {
    #[inline(always)]
    pub fn at(arguments: &'a [A], next: usize) -> Self {
        Self { arguments, next }
    }

    #[inline(always)]
    pub fn next(&mut self) -> Option<&'a [u8]> {
        let argument = self.arguments.get(self.next)?;
        self.next += 1;
        Some(argument.as_ref())
    }

    /// Passes over a required argument and returns its position.
    #[inline(always)]
    pub fn skip(&mut self, name: &str) -> Result<usize> {
        if self.next >= self.arguments.len() {
            return Err(missing(name));
        }
        self.next += 1;
        Ok(self.next - 1)
    }

    #[inline(always)]
    pub fn take(&mut self, name: &str) -> Result<&'a [u8]> {
        self.next().ok_or_else(|| missing(name))
    }

    #[inline(always)]
    pub fn value(&mut self, keyword: Keyword) -> Result<&'a [u8]> {
        (self.next()).ok_or_else(|| Error::invalid(format!("{} needs a value", keyword.word())))
    }

    /// Reads the value of an option that may come once.
    #[inline(always)]
    pub fn once(
        &mut self,
        keyword: Keyword,
        option: &mut Option<u64>,
        parse: impl Fn(&[u8], &str) -> Result<u64>,
    ) -> Result<()> {
        match option.replace(parse(self.value(keyword)?, keyword.word())?) {
            None => Ok(()),
            Some(_) => Err(repeated(keyword.word())),
        }
    }

    /// The rest of a command whose options are `NOW` and at most one word without a value. Returns
    /// the time, and whether that word was given.
    pub fn now_and_flag(&mut self, syntax: &Syntax) -> Result<(Option<u64>, bool)> {
        let (mut now, mut has_flag) = (None, false);
        while let Some(word) = self.next() {
            match (syntax.keyword(word)).ok_or_else(|| syntax.unknown(word, ""))? {
                Now => self.once(Now, &mut now, number::unix_ms)?,
                flag if has_flag => return Err(repeated(flag.word())),
                _ => has_flag = true,
            }
        }
        Ok((now, has_flag))
    }
}

/// `keyword` is upper-case letters, which differ from their lower case in one bit.
#[inline(always)]
pub(crate) fn is_word(word: &[u8], keyword: &str) -> bool {
    word.len() == keyword.len() && (word.iter().zip(keyword.bytes())).all(|(a, b)| a & !0x20 == b)
}

#[cold]
pub(crate) fn missing(name: &str) -> Error {
    Error::invalid(format_args!("wrong number of arguments: {name} is missing"))
}

#[cold]
pub(crate) fn repeated(name: &str) -> Error {
    Error::invalid(format_args!("{name} is given twice"))
}
