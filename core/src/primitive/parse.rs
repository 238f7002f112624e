//! Arguments to rules. This is the only place that knows which arguments of `RL.ALL` are keys, so
//! the keys declared to the server are always the keys that the command opens.

use arrayvec::ArrayVec;

use super::rule::{Ban, Mode, Parameters, Primitive, Rule};
use super::{bucket, fixed, quota, slide};
use crate::error::quoted;
use crate::host::KeyArgument;

use crate::policy::MAX_RULES;
use crate::syntax::{self, Cursor, Keyword, is_word, repeated};
use crate::{Error, Result, number};

/// A rule has up to three keys: its own, `prevkey` and `bankey`.
pub const MAX_KEYS: usize = 3 * MAX_RULES;

pub type SingleRequest = Request<1, 2>;
pub type AllRequest = Request<MAX_RULES, MAX_KEYS>;

pub struct Request<const RULES: usize, const KEYS: usize> {
    pub(super) rules: ArrayVec<Rule, RULES>,
    /// After an error, the keys that came before it.
    pub keys: ArrayVec<KeyArgument, KEYS>,
    /// `None` for the form without `LIMIT`, which only counts.
    pub(super) mode: Option<Mode>,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Single,
    All,
}

enum Follows {
    Nothing,
    AnotherRule,
}

impl SingleRequest {
    #[inline(always)]
    pub(super) fn parse_single(
        &mut self,
        primitive: Primitive,
        arguments: &[impl AsRef<[u8]>],
    ) -> Result<()> {
        let mut cursor = Cursor::at(arguments, 1);
        let key = self.key(&mut cursor, "key")?;
        self.rule(primitive, key, &mut cursor, Form::Single)?;
        Ok(())
    }
}

impl AllRequest {
    pub fn parse_all(&mut self, arguments: &[impl AsRef<[u8]>]) -> Result<()> {
        let mut cursor = Cursor::at(arguments, 1);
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
        let primitive = (Primitive::ALL.into_iter())
            .find(|primitive| is_word(name, primitive.syntax().name))
            .ok_or_else(|| unknown_algorithm(name))?;
        self.rule(primitive, key, cursor, Form::All)
    }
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
        self.keys.push(KeyArgument::at(cursor.skip(name)?));
        Ok(self.keys.len() - 1)
    }

    /// Everything of a rule that follows its key and its algorithm's name.
    #[inline(always)]
    fn rule(
        &mut self,
        primitive: Primitive,
        key: usize,
        cursor: &mut Cursor<impl AsRef<[u8]>>,
        form: Form,
    ) -> Result<Follows> {
        let (window, idx, now_seconds);
        if primitive == Primitive::Slide {
            let previous = self.key(cursor, "prevkey")?;
            self.keys[previous].read_only = true;
            window = number::exact_duration(cursor.take("window")?, "window")?;
            idx = number::count(cursor.take("idx")?, "idx")?;
            now_seconds = number::unix_seconds(cursor.take("now")?, "now")?;
        } else {
            window = number::duration(cursor.take("window")?, "window")?;
            (idx, now_seconds) = (0, 0.0);
        }
        let mut options = Options::default();
        let follows = self.options(primitive, cursor, form, &mut options)?;

        let limit = match options.limit {
            Some(limit) => {
                self.mode = Some(options.mode()?);
                limit
            }
            None if form == Form::Single && primitive.counts() => {
                options.refuse_without_limit()?;
                0
            }
            None => return Err(Error::invalid("LIMIT is required")),
        };
        let (now, burst) = (options.now, options.burst.unwrap_or(limit));
        self.rules.push(Rule {
            parameters: match primitive {
                Primitive::Slide => Parameters::Slide(slide::Parameters {
                    window,
                    idx,
                    now_seconds,
                }),
                Primitive::Fixed => Parameters::Fixed(fixed::Parameters { window, now }),
                Primitive::Bucket => Parameters::Bucket(bucket::Parameters { window, burst, now }),
                Primitive::Quota => Parameters::Quota(quota::Parameters { window }),
            },
            key,
            limit,
            cost: options.cost.unwrap_or(1),
            ban: options.ban,
        });
        Ok(follows)
    }

    #[inline(always)]
    fn options(
        &mut self,
        primitive: Primitive,
        cursor: &mut Cursor<impl AsRef<[u8]>>,
        form: Form,
        options: &mut Options,
    ) -> Result<Follows> {
        let syntax = primitive.syntax();
        while let Some(word) = cursor.next() {
            let keyword = syntax.keyword(word);
            let is_of_mode = matches!(
                keyword,
                Some(Keyword::Peek | Keyword::Force | Keyword::Refund | Keyword::Age)
            );
            let follows_mode = form == Form::All && !is_of_mode && options.has_mode();
            let mode = &mut options.mode;
            match (keyword.or_else(|| syntax::ALL.keyword(word)), form) {
                (Some(it @ Keyword::Limit), _) => {
                    cursor.once(it, &mut options.limit, number::count)
                }
                (Some(it @ Keyword::Cost), _) => cursor.once(it, &mut options.cost, number::count),
                (Some(it @ Keyword::Burst), _) => {
                    cursor.once(it, &mut options.burst, number::count)
                }
                (Some(it @ Keyword::Now), _) => cursor.once(it, &mut options.now, number::unix_ms),
                (Some(it @ Keyword::Age), _) => {
                    cursor.once(it, &mut options.age, number::span_or_zero)
                }
                (Some(Keyword::Peek), _) => syntax.set_mode(mode, Mode::Peek),
                (Some(Keyword::Force), _) => syntax.set_mode(mode, Mode::Force),
                (Some(Keyword::Refund), _) => syntax.set_mode(mode, Mode::Refund { age: 0 }),
                (Some(Keyword::Ban), Form::All) => self.ban(cursor, &mut options.ban),
                (Some(Keyword::Ban), Form::Single) => {
                    Err(syntax.unknown(word, "; BAN needs RL.ALL"))
                }
                (_, Form::All) if is_word(word, "AND") => match follows_mode {
                    true => Ok(()),
                    false => return Ok(Follows::AnotherRule),
                },
                _ => Err(syntax.unknown(word, "")),
            }?;
            if follows_mode {
                return Err(mode_not_last(word));
            }
        }
        Ok(Follows::Nothing)
    }

    fn ban(&mut self, cursor: &mut Cursor<impl AsRef<[u8]>>, ban: &mut Option<Ban>) -> Result<()> {
        if ban.is_some() {
            return Err(repeated("BAN"));
        }
        let key = self.key(cursor, "BAN's bankey")?;
        let duration = number::duration(cursor.take("BAN's seconds")?, "BAN's seconds")?;
        *ban = Some(Ban { key, duration });
        Ok(())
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
}

#[cold]
fn mode_not_last(word: &[u8]) -> Error {
    Error::invalid(format_args!(
        "PEEK, FORCE, REFUND and AGE apply to every rule and must come last, not before {}",
        quoted(word, 32)
    ))
}

#[cold]
fn unknown_algorithm(word: &[u8]) -> Error {
    Error::invalid(format_args!(
        "unknown algorithm {}: a rule is a key, then one of {}",
        quoted(word, 32),
        Primitive::ALL.map(|each| each.syntax().name).join(", ")
    ))
}
