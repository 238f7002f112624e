//! What a hit asks: its rules, their costs and its mode.

use arrayvec::ArrayVec;

use crate::error::quoted;
use crate::policy::{Algorithm, Id, MAX_POLICY, MAX_RULES, Policy, Rule, bad_rule, too_many_rules};
use crate::syntax::{Cursor, Keyword, Syntax, repeated};
use crate::{Error, MAX_DURATION, MAX_REFUSED, Result, number};

#[derive(Clone, Copy)]
pub enum Mode<'a> {
    /// A plain hit is one that will not wait.
    Hit {
        patience: u64,
        queues: bool,
    },
    Peek,
    Force,
    Refund,
    Settle(&'a [u8]),
    Renew(&'a [u8]),
    Release(&'a [u8]),
}

/// The form of the reply.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Tightest,
    Each,
    Packed,
}

pub struct Asked<'a> {
    pub rule: &'a Rule,
    pub id: &'a Id,
    /// An index into the command's keys.
    pub key: usize,
    /// The cost that a `COST` option gives this rule, if one does.
    pub cost: Option<u64>,
}

pub struct Request<'a> {
    /// The rules of one key are next to each other.
    pub rules: ArrayVec<Asked<'a>, MAX_RULES>,
    pub mode: Mode<'a>,
    pub now: Option<u64>,
    pub form: Form,
    /// The denials of this call that the client has answered itself.
    pub refused: u64,
}

impl Asked<'_> {
    /// What a hit is charged.
    #[inline]
    pub fn charge(&self) -> u64 {
        self.cost.or(self.rule.cost).unwrap_or(1)
    }
}

impl<'a> Request<'a> {
    #[inline(always)]
    pub fn empty() -> Self {
        Self {
            rules: ArrayVec::new(),
            mode: Mode::Hit {
                patience: 0,
                queues: false,
            },
            now: None,
            form: Form::Tightest,
            refused: 0,
        }
    }

    #[inline]
    pub fn is_peek(&self) -> bool {
        matches!(self.mode, Mode::Peek)
    }

    #[inline(always)]
    pub fn add(&mut self, key: usize, policy: &'a Policy) -> Result<()> {
        for (rule, id) in policy.rules().iter().zip(&policy.ids) {
            let cost = None;
            (self.rules.try_push(Asked {
                rule,
                id,
                key,
                cost,
            }))
            .map_err(|_| too_many_rules())?;
        }
        Ok(())
    }

    /// The options and the mode, once every policy has been added.
    #[inline(always)]
    pub fn parse(
        &mut self,
        syntax: &Syntax,
        mut cursor: Cursor<'a, impl AsRef<[u8]>>,
    ) -> Result<()> {
        let (mut mode, mut common_cost, mut has_cost) = (None, None, false);
        let (mut refused, mut list) = (None, None);
        while let Some(word) = cursor.next() {
            let keyword = syntax
                .keyword(word)
                .ok_or_else(|| syntax.unknown(word, ""))?;
            let mut set = |value| syntax.set_mode(&mut mode, value);
            match keyword {
                Keyword::Each if self.form == Form::Each => return Err(repeated(keyword.word())),
                Keyword::Each | Keyword::Packed if self.form != Form::Tightest => {
                    return Err(Error::invalid(
                        "only one of EACH and PACKED may be given, once",
                    ));
                }
                Keyword::Each => self.form = Form::Each,
                Keyword::Packed => self.form = Form::Packed,
                Keyword::Refused => cursor.once(keyword, &mut refused, number::count)?,
                Keyword::Now => cursor.once(keyword, &mut self.now, number::unix_ms)?,
                Keyword::Costs if list.is_some() => return Err(repeated(keyword.word())),
                Keyword::Costs => list = Some(cursor.value(keyword)?),
                Keyword::CostByName => {
                    self.cost(cursor.value(keyword)?, &mut common_cost)?;
                    has_cost = true;
                }
                Keyword::Peek => set(Mode::Peek)?,
                Keyword::Force => set(Mode::Force)?,
                Keyword::Refund => set(Mode::Refund)?,
                Keyword::Wait => set(Mode::Hit {
                    patience: number::span_or_zero(cursor.value(keyword)?, keyword.word())?,
                    queues: true,
                })?,
                Keyword::Settle => set(Mode::Settle(cursor.value(keyword)?))?,
                Keyword::Renew => set(Mode::Renew(cursor.value(keyword)?))?,
                Keyword::Release => set(Mode::Release(cursor.value(keyword)?))?,
                _ => return Err(syntax.unknown(word, "")),
            }
        }
        if common_cost.is_some() {
            for asked in self.rules.iter_mut().filter(|asked| asked.rule.is_rate()) {
                asked.cost = asked.cost.or(common_cost);
            }
        }
        match list {
            Some(_) if has_cost => return Err(Error::invalid("give COST or COSTS, not both")),
            Some(list) => self.costs(list)?,
            None => {}
        }
        self.refused = refused.unwrap_or(0);
        if self.refused > MAX_REFUSED {
            return Err(Error::invalid("REFUSED must be at most 2^32 - 1"));
        }
        self.mode = mode.unwrap_or(self.mode);
        if matches!(self.mode, Mode::Settle(_)) && !has_cost && list.is_none() {
            return Err(Error::invalid(
                "SETTLE needs COST: the hit's true cost, or 0 for a refund",
            ));
        }
        let is_quota = |asked: &Asked| matches!(asked.rule.algorithm, Algorithm::Quota { .. });
        if matches!(self.mode, Mode::Refund) && !self.rules.iter().all(is_quota) {
            return Err(Error::invalid(
                "REFUND takes only quotas; give other rules back with COST 0 SETTLE and the receipt",
            ));
        }
        Ok(())
    }

    /// One cost for each rule, as in `2;-;0`, where `-` gives none.
    #[inline(never)]
    fn costs(&mut self, list: &[u8]) -> Result<()> {
        let mismatch =
            || Error::invalid("COSTS must have one cost or - for each rule, as in 2;-;0");
        let list = Some(list).filter(|it| it.len() <= MAX_POLICY);
        let mut costs = list.ok_or_else(mismatch)?.split(|&byte| byte == b';');
        for asked in &mut self.rules {
            asked.cost = match costs.next().ok_or_else(mismatch)?.trim_ascii() {
                b"-" => None,
                cost => Some(number::count(cost, "COSTS")?).filter(|_| asked.rule.is_rate()),
            };
        }
        costs.next().map_or(Ok(()), |_| Err(mismatch()))
    }

    /// `c`, or `name=c`.
    #[inline(never)]
    fn cost(&mut self, text: &[u8], common: &mut Option<u64>) -> Result<()> {
        let Some(at) = text.iter().take(256).position(|&byte| byte == b'=') else {
            let earlier = common.replace(number::count(text, "COST")?);
            return earlier.map_or(Ok(()), |_| Err(repeated("COST")));
        };
        let (name, cost) = (&text[..at], number::count(&text[at + 1..], "COST")?);
        let has_name = |rule: &Rule| rule.name.as_ref().is_some_and(|own| own.as_bytes() == name);
        let mut found = false;
        for asked in
            (self.rules.iter_mut()).filter(|asked| asked.rule.is_rate() && has_name(asked.rule))
        {
            if asked.cost.replace(cost).is_some() {
                return Err(repeated(&format!("COST for {}", quoted(name, 64))));
            }
            found = true;
        }
        if !found {
            return Err(Error::invalid(format_args!(
                "COST names {}, but no rate has that name; name a rule as in tokens=1000/minute",
                quoted(name, 64)
            )));
        }
        Ok(())
    }
}

/// The one check of a rule that needs the time.
#[inline]
pub fn check_until(rule: &Rule, now: u64) -> Result<()> {
    match rule.algorithm {
        Algorithm::Quota {
            until_ms: Some(until),
            ..
        } if until > now + MAX_DURATION => Err(bad_rule(
            &rule.to_string(),
            "until must be Unix seconds at most 366 days ahead",
        )),
        _ => Ok(()),
    }
}
