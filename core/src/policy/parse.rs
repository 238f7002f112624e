//! The text of one rule.

use super::rule::DEFAULT_LEASE;
use super::units::{self, Parsed, Window, decimal, word};
use super::{Algorithm, Kind, MAX_NAME, MAX_SCOPE, MAX_SLOTS, Rule, Zone};
use crate::algorithm::bucket::fills_in_time;
use crate::error::quoted;
use crate::{DAY, MAX_COUNT, number};

#[derive(Default)]
struct Settings<'a> {
    algorithm: Option<Kind>,
    burst: Option<u64>,
    cost: Option<u64>,
    limit: Option<u64>,
    ban: Option<u64>,
    longest_ban: Option<u64>,
    lease: Option<u64>,
    zone: Option<Zone>,
    until: Option<u64>,
    scope: Option<&'a str>,
    shadow: Option<()>,
}

pub fn rule(text: &str) -> Parsed<Rule> {
    let (name, mut rest) = match text.split_once('=') {
        Some((name, rest)) => (Some(name.trim_end()), rest),
        None => (None, text),
    };
    let is_sound =
        |name: &str| (1..=MAX_NAME).contains(&name.len()) && !name.contains(char::is_whitespace);
    if rest.contains('=') || !name.is_none_or(is_sound) {
        return Err(
            "'=' may only follow a name of 1 to 64 bytes without spaces, as in api=100/minute"
                .into(),
        );
    }
    let limit = limit(&mut rest)?;
    let window = window(&mut rest)?;
    let mut settings = Settings::default();
    while !rest.trim_start().is_empty() {
        settings.read(&mut rest)?;
    }
    if settings.shadow.is_some() && settings.ban.is_some() {
        return Err("a shadow never denies, so it takes no ban".into());
    }
    Ok(Rule {
        name: name.map(Into::into),
        limit,
        window_ms: window.map_or(0, |window| window.ms),
        algorithm: settings.algorithm(limit, window)?,
        call_limit: settings.limit,
        cost: settings.cost,
        ban_ms: settings.ban,
        longest_ban_ms: settings.longest_ban,
        scope: settings.scope.map(Into::into),
        shadow: settings.shadow.is_some(),
    })
}

const SHAPE: &str = "write a whole limit and a window, as in 100/minute or 5/10s, or 5 concurrent";

fn limit(rest: &mut &str) -> Parsed<u64> {
    let text = decimal(rest);
    // Only ".0" may follow the limit: "1.000" is a thousand in much of the world.
    let digits = text.strip_suffix(".0").unwrap_or(text);
    if digits.is_empty() {
        return Err(SHAPE.into());
    } else if digits.contains('.') {
        return Err(
            "the limit must be a whole number without separators: write 0.5/s as 1/2s".into(),
        );
    }
    (digits.parse().ok().filter(|&limit| limit <= MAX_COUNT))
        .ok_or_else(|| "the limit must be at most 2^53 - 1".into())
}

/// `None` for a `concurrent` rule.
fn window(rest: &mut &str) -> Parsed<Option<Window>> {
    if skip(rest, "/") || skip(rest, "per") {
        units::window(rest).map(Some)
    } else if skip(rest, "r/") {
        Err("leave out the r: write 5r/s as 5/s".into())
    } else if word(rest).eq_ignore_ascii_case("concurrent") {
        Ok(None)
    } else {
        Err(SHAPE.into())
    }
}

fn skip(rest: &mut &str, prefix: &str) -> bool {
    match rest.trim_start().split_at_checked(prefix.len()) {
        Some((start, after)) if start.eq_ignore_ascii_case(prefix) => *rest = after,
        _ => return false,
    }
    true
}

fn set<T>(setting: &mut Option<T>, name: &str, value: T) -> Parsed<()> {
    (setting.replace(value)).map_or(Ok(()), |_| Err(format!("{name} is given twice")))
}

fn numeric(
    setting: &mut Option<u64>,
    name: &str,
    rest: &mut &str,
    parse: fn(&[u8], &str) -> crate::Result<u64>,
) -> Parsed<()> {
    let value = parse(word(rest).as_bytes(), name).map_err(|error| error.cause().to_owned())?;
    set(setting, name, value)
}

fn refuse<T>(setting: &Option<T>, cause: &str) -> Parsed<()> {
    setting.as_ref().map_or(Ok(()), |_| Err(cause.into()))
}

impl<'a> Settings<'a> {
    fn read(&mut self, rest: &mut &'a str) -> Parsed<()> {
        let typed = word(rest);
        let name = &*typed.to_ascii_lowercase();
        match name {
            "log" => set(&mut self.algorithm, "the algorithm", Kind::Log),
            "slide" => set(&mut self.algorithm, "the algorithm", Kind::Slide),
            "bucket" => set(&mut self.algorithm, "the algorithm", Kind::Bucket),
            "quota" => set(&mut self.algorithm, "the algorithm", Kind::Quota),
            "burst" => numeric(&mut self.burst, name, rest, number::count),
            "cost" => numeric(&mut self.cost, name, rest, number::count),
            "limit" => numeric(&mut self.limit, name, rest, number::count),
            "until" => numeric(&mut self.until, name, rest, number::unix_ms),
            "ban" => self.read_ban(rest),
            "lease" => set(&mut self.lease, name, units::duration(rest)?),
            "in" => {
                let zone = word(rest).parse::<Zone>();
                set(
                    &mut self.zone,
                    name,
                    zone.map_err(|error| error.cause().to_owned())?,
                )
            }
            "on" => match word(rest) {
                scope if (1..=MAX_SCOPE).contains(&scope.len()) => {
                    set(&mut self.scope, name, scope)
                }
                _ => Err("on takes a scope of 1 to 256 bytes, as in: on POST/login".into()),
            },
            "shadow" => set(&mut self.shadow, name, ()),
            _ => Err(format!(
                "unknown setting {}; use log, slide, bucket, quota, burst, cost, limit, ban, lease, \
                 in, until, on or shadow, and ';' between rules",
                quoted(typed, 32)
            )),
        }
    }

    /// `15m`, or `1m to 1d`.
    fn read_ban(&mut self, rest: &mut &str) -> Parsed<()> {
        let first = units::duration(rest)?;
        set(&mut self.ban, "ban", first)?;
        let mut after = *rest;
        if word(&mut after).eq_ignore_ascii_case("to") {
            self.longest_ban = Some(units::duration(&mut after)?);
            *rest = after;
        }
        match self.longest_ban {
            Some(longest) if longest < first => {
                Err("a ban grows from the shorter time to the longer, as in: ban 1m to 1d".into())
            }
            _ => Ok(()),
        }
    }

    fn algorithm(&self, limit: u64, window: Option<Window>) -> Parsed<Algorithm> {
        let kind = match (window, self.algorithm, self.burst) {
            (None, Some(_), _) => return Err("a concurrent rule takes no algorithm".into()),
            (None, ..) => Kind::Slots,
            (_, Some(kind), _) => kind,
            (_, None, Some(_)) => Kind::Bucket,
            (_, None, None) => Kind::Log,
        };
        if kind != Kind::Bucket {
            refuse(&self.burst, "burst applies only to a bucket")?;
        }
        if kind != Kind::Quota {
            refuse(&self.zone, "in applies only to a quota; add quota")?;
            refuse(&self.until, "until applies only to a quota; add quota")?;
        }
        let in_force = self.limit.unwrap_or(limit);
        let Some(Window { ms, months }) = window else {
            refuse(
                &self.cost,
                "a concurrent rule takes no cost: a hit holds one slot",
            )?;
            if limit.max(in_force) > MAX_SLOTS {
                return Err("a concurrent rule has at most 65536 slots".into());
            }
            let lease_ms = self.lease.unwrap_or(DEFAULT_LEASE);
            return Ok(Algorithm::Concurrent { lease_ms });
        };
        refuse(&self.lease, "lease applies only to a concurrent rule")?;
        if ms % DAY != 0 {
            refuse(
                &self.zone,
                "in needs a window of whole days, weeks or months",
            )?;
        }
        Ok(match (kind, self.burst) {
            (_, Some(0)) => return Err("burst must be at least 1".into()),
            (_, Some(burst)) if !fills_in_time(in_force, burst, ms) => {
                return Err("burst is too large: the bucket must fill within 366 days".into());
            }
            (Kind::Bucket, burst) => Algorithm::Bucket { burst },
            (Kind::Quota, _) => Algorithm::Quota {
                months,
                zone: self.zone.clone().filter(|zone| !zone.is_utc()),
                until_ms: self.until,
            },
            (Kind::Slide, _) => Algorithm::Slide,
            _ => Algorithm::Log,
        })
    }
}
