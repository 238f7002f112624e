//! Arguments to rules. Pure, and the only place that knows which arguments are keys, so the keys
//! declared to the server are always the keys that a command opens.

use arrayvec::ArrayVec;

use super::number;
use crate::{ALGORITHMS, Algorithm, Ban, Clock, Error, Mode, Result, Rule};

pub const MAX_RULES: usize = 32;

pub type SingleRequest = Request<1, 2>;

/// A rule has up to three keys: its own, `prevkey` and `bankey`.
pub type AllRequest = Request<MAX_RULES, { 3 * MAX_RULES }>;

pub struct Request<const RULES: usize, const KEYS: usize> {
    pub rules: ArrayVec<Rule, RULES>,
    /// After an error, the keys that came before it.
    pub keys: ArrayVec<KeyArgument, KEYS>,
    /// `None` for the form without `LIMIT`, which only counts.
    pub mode: Option<Mode>,
}

#[derive(Clone, Copy)]
pub struct KeyArgument {
    /// Counted from the command's name, which is 0.
    pub position: usize,
    pub read_only: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Single,
    All,
}

impl SingleRequest {
    /// `arguments` starts with the command's name.
    #[inline(always)]
    pub fn parse_single(
        &mut self,
        algorithm: &'static Algorithm,
        arguments: &[impl AsRef<[u8]>],
    ) -> Result<()> {
        let mut cursor = Cursor { arguments, next: 1 };
        let key = self.key(&mut cursor, "key")?;
        self.rule(algorithm, key, &mut cursor, Form::Single)?;
        Ok(())
    }
}

impl AllRequest {
    /// `arguments` starts with the command's name.
    pub fn parse_all(&mut self, arguments: &[impl AsRef<[u8]>]) -> Result<()> {
        let mut cursor = Cursor { arguments, next: 1 };
        for index in 0..MAX_RULES {
            match self.rule_of_all(&mut cursor) {
                Ok(Follows::AnotherRule) => {}
                Ok(Follows::Nothing) => return Ok(()),
                Err(error) => return Err(error.in_rule(index)),
            }
        }
        Err(Error::invalid(format_args!(
            "RL.ALL takes at most {MAX_RULES} rules"
        )))
    }

    fn rule_of_all(&mut self, cursor: &mut Cursor<impl AsRef<[u8]>>) -> Result<Follows> {
        let key = self.key(cursor, "key")?;
        let name = cursor.take("algorithm")?;
        let algorithm = (ALGORITHMS.iter())
            .find(|algorithm| is_word(name, algorithm.name))
            .ok_or_else(|| unknown_algorithm(name))?;
        self.rule(algorithm, key, cursor, Form::All)
    }
}

enum Follows {
    Nothing,
    AnotherRule,
}

impl<const RULES: usize, const KEYS: usize> Request<RULES, KEYS> {
    #[inline(always)]
    pub fn empty() -> Self {
        Self {
            rules: ArrayVec::new(),
            keys: ArrayVec::new(),
            mode: None,
        }
    }

    /// Takes the next argument as a key, and returns its index among the keys.
    #[inline(always)]
    fn key(&mut self, cursor: &mut Cursor<impl AsRef<[u8]>>, name: &str) -> Result<usize> {
        self.keys.push(KeyArgument {
            position: cursor.skip(name)?,
            read_only: false,
        });
        Ok(self.keys.len() - 1)
    }

    /// Everything of a rule that follows its key and its algorithm's name.
    #[inline(always)]
    fn rule(
        &mut self,
        algorithm: &'static Algorithm,
        key: usize,
        cursor: &mut Cursor<impl AsRef<[u8]>>,
        form: Form,
    ) -> Result<Follows> {
        let (window, idx, now_seconds);
        let mut options = Options::default();
        if algorithm.clock == Clock::Caller {
            let previous = self.key(cursor, "prevkey")?;
            self.keys[previous].read_only = true;
            window = number::exact_duration(cursor.take("window")?, "window")?;
            idx = number::count(cursor.take("idx")?, "idx")?;
            now_seconds = number::unix_seconds(cursor.take("now")?, "now")?;
            options.now = Some(number::to_ms(now_seconds));
        } else {
            window = number::duration(cursor.take("window")?, "window")?;
            (idx, now_seconds) = (0, 0.0);
        }
        let follows = self.options(algorithm, cursor, form, &mut options)?;

        let limit = match options.limit {
            Some(limit) => {
                self.mode = Some(options.mode()?);
                limit
            }
            None if form == Form::Single && algorithm.count.is_some() => {
                options.refuse_without_limit()?;
                0
            }
            None => return Err(Error::invalid("LIMIT is required")),
        };
        self.rules.push(Rule {
            algorithm,
            key,
            window,
            limit,
            cost: options.cost.unwrap_or(1),
            burst: options.burst.unwrap_or(limit),
            now: options.now,
            now_seconds,
            idx,
            ban: options.ban,
        });
        Ok(follows)
    }

    #[inline(always)]
    fn options(
        &mut self,
        algorithm: &Algorithm,
        cursor: &mut Cursor<impl AsRef<[u8]>>,
        form: Form,
        options: &mut Options,
    ) -> Result<Follows> {
        while let Some(word) = cursor.next() {
            if is_word(word, "LIMIT") {
                set(&mut options.limit, cursor.count("LIMIT")?, "LIMIT")?;
            } else if is_word(word, "COST") {
                set(&mut options.cost, cursor.count("COST")?, "COST")?;
            } else if is_word(word, "BURST") && algorithm.takes_burst {
                set(&mut options.burst, cursor.count("BURST")?, "BURST")?;
            } else if is_word(word, "NOW") && algorithm.clock == Clock::ServerOrNow {
                let seconds = number::unix_seconds(cursor.value("NOW")?, "NOW")?;
                set(&mut options.now, number::to_ms(seconds), "NOW")?;
            } else if is_word(word, "BAN") && form == Form::All {
                if options.ban.is_some() {
                    return Err(repeated("BAN"));
                }
                let key = self.key(cursor, "BAN's bankey")?;
                let duration = number::duration(cursor.take("BAN's seconds")?, "BAN's seconds")?;
                options.ban = Some(Ban { key, duration });
            } else if is_word(word, "AND") && form == Form::All {
                options.refuse_mode_before(word)?;
                return Ok(Follows::AnotherRule);
            } else {
                options.mode_word(word, cursor, algorithm)?;
                continue;
            }
            if form == Form::All {
                options.refuse_mode_before(word)?;
            }
        }
        Ok(Follows::Nothing)
    }
}

#[derive(Default)]
struct Options {
    limit: Option<u64>,
    cost: Option<u64>,
    burst: Option<u64>,
    now: Option<u64>,
    ban: Option<Ban>,
    mode: Option<Mode>,
    age: Option<u64>,
}

impl Options {
    #[inline]
    fn mode_word(
        &mut self,
        word: &[u8],
        cursor: &mut Cursor<impl AsRef<[u8]>>,
        algorithm: &Algorithm,
    ) -> Result<()> {
        let mode = if is_word(word, "PEEK") {
            Mode::Peek
        } else if is_word(word, "FORCE") {
            Mode::Force
        } else if is_word(word, "REFUND") {
            Mode::Refund { age: 0 }
        } else if is_word(word, "AGE") {
            return set(&mut self.age, number::age(cursor.value("AGE")?)?, "AGE");
        } else {
            return Err(unknown_option(word, algorithm));
        };
        match self.mode.replace(mode) {
            Some(_) => Err(Error::invalid(
                "only one of PEEK, FORCE and REFUND may be given, once",
            )),
            None => Ok(()),
        }
    }

    #[inline]
    fn mode(&self) -> Result<Mode> {
        match (self.mode, self.age) {
            (mode, None) => Ok(mode.unwrap_or(Mode::Hit)),
            (Some(Mode::Refund { .. }), Some(age)) => Ok(Mode::Refund { age }),
            _ => Err(Error::invalid("AGE needs REFUND")),
        }
    }

    #[inline]
    fn has_mode(&self) -> bool {
        self.mode.is_some() || self.age.is_some()
    }

    #[inline]
    fn refuse_without_limit(&self) -> Result<()> {
        if self.cost.is_some() || self.has_mode() {
            return Err(Error::invalid(
                "COST, PEEK, FORCE, REFUND and AGE need LIMIT",
            ));
        }
        Ok(())
    }

    #[inline]
    fn refuse_mode_before(&self, word: &[u8]) -> Result<()> {
        if self.has_mode() {
            return Err(Error::invalid(format_args!(
                "PEEK, FORCE, REFUND and AGE apply to every rule and must come last, not before {}",
                quoted(word)
            )));
        }
        Ok(())
    }
}

struct Cursor<'a, A> {
    arguments: &'a [A],
    next: usize,
}

impl<'a, A: AsRef<[u8]>> Cursor<'a, A> {
    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let argument = self.arguments.get(self.next)?;
        self.next += 1;
        Some(argument.as_ref())
    }

    /// Passes over a required argument and returns its position.
    #[inline(always)]
    fn skip(&mut self, name: &str) -> Result<usize> {
        if self.next >= self.arguments.len() {
            return Err(missing(name));
        }
        self.next += 1;
        Ok(self.next - 1)
    }

    #[inline(always)]
    fn take(&mut self, name: &str) -> Result<&'a [u8]> {
        self.next().ok_or_else(|| missing(name))
    }

    #[inline(always)]
    fn value(&mut self, option: &str) -> Result<&'a [u8]> {
        (self.next()).ok_or_else(|| Error::invalid(format_args!("{option} needs a value")))
    }

    #[inline(always)]
    fn count(&mut self, option: &str) -> Result<u64> {
        number::count(self.value(option)?, option)
    }
}

/// `keyword` is upper-case letters, which differ from their lower case in one bit.
#[inline(always)]
fn is_word(word: &[u8], keyword: &str) -> bool {
    word.len() == keyword.len() && (word.iter().zip(keyword.bytes())).all(|(a, b)| a & !0x20 == b)
}

#[inline(always)]
fn set(option: &mut Option<u64>, value: u64, name: &str) -> Result<()> {
    option
        .replace(value)
        .map_or(Ok(()), |_| Err(repeated(name)))
}

#[cold]
fn missing(name: &str) -> Error {
    Error::invalid(format_args!("wrong number of arguments: {name} is missing"))
}

#[cold]
fn repeated(name: &str) -> Error {
    Error::invalid(format_args!("{name} is given twice"))
}

#[cold]
fn unknown_option(word: &[u8], algorithm: &Algorithm) -> Error {
    let only = |taken: bool, text| if taken { text } else { "" };
    Error::invalid(format_args!(
        "unknown option {}: {} takes LIMIT, COST, {}{}PEEK, FORCE, REFUND and AGE{}",
        quoted(word),
        algorithm.name,
        only(algorithm.takes_burst, "BURST, "),
        only(algorithm.clock == Clock::ServerOrNow, "NOW, "),
        only(is_word(word, "BAN"), "; BAN needs RL.ALL"),
    ))
}

#[cold]
fn unknown_algorithm(word: &[u8]) -> Error {
    let names: Vec<_> = ALGORITHMS.iter().map(|algorithm| algorithm.name).collect();
    Error::invalid(format_args!(
        "unknown algorithm {}: a rule is a key, then one of {}",
        quoted(word),
        names.join(", ")
    ))
}

/// A client's bytes, cut short and escaped so that they cannot end the error's line.
fn quoted(word: &[u8]) -> String {
    format!("'{}'", word[..word.len().min(32)].escape_ascii())
}
