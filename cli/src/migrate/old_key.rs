//! The keys of the 0.1 clients, and the call that moves one. Nothing else knows their grammar:
//!
//! ```text
//! <prefix>{<identity>}:<algorithm>:<window>[:name=<name>][:route=<route>][:shadow][:again]...[:<suffix>]
//! ```
//!
//! The window is in milliseconds, or like `3mo` for a quota in months. Names and routes have `%25`
//! for `%` and `%3A` for `:`. The suffix is `ban`, the number of a `slide` counter's window, or the
//! end of a quota's period in Unix milliseconds. A request that met one key twice also charged the
//! key with `:again`.
//!
//! An old key that can't be deleted as it is taken gets a note beside the caller's key, which keeps
//! it from being taken twice: `<the caller's key>:taken:<the old key, less its prefix>`.

use redis_rl::Identity;
use rl_core::policy::{Algorithm, Rule};

/// What follows the prefix in every old key, as `SCAN` takes it.
pub const PATTERN: &str = "{*}:*";

const MOVE: &str = include_str!("move.lua");
const SNAPSHOT: &str = include_str!("snapshot.lua");

/// A key moves together with those that have up to this many `:again`.
const REPEATS: usize = 3;

#[derive(Debug, PartialEq)]
pub struct OldKey<'a> {
    prefix: &'a str,
    identity: &'a str,
    algorithm: &'a str,
    /// All that the key tells of its rule. The limit is not part of that.
    rule: Rule,
    /// The key up to `:again` or the suffix.
    stem: &'a str,
    repeats: usize,
    suffix: Suffix,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Suffix {
    None,
    Period(u64),
    Ban,
}

impl<'a> OldKey<'a> {
    pub fn parse(prefix: &'a str, key: &'a [u8]) -> Option<Self> {
        let key = str::from_utf8(key).ok()?;
        let tagged = key.strip_prefix(prefix)?.strip_prefix('{')?;
        let (identity, rest) = tagged.split_once("}:")?;
        let mut parts = rest.split(':').peekable();
        let (algorithm, window) = (parts.next()?, parts.next()?);
        let mut field = |label| {
            let part = parts.next_if(|part| part.starts_with(label))?;
            Some(
                part[str::len(label)..]
                    .replace("%3A", ":")
                    .replace("%25", "%"),
            )
        };
        let (name, route) = (field("name="), field("route="));
        let shadow = parts.next_if_eq(&"shadow").is_some();
        let tail: usize = parts.clone().map(|part| part.len() + 1).sum();
        let repeats = std::iter::from_fn(|| parts.next_if_eq(&"again")).count();
        let suffix = match (algorithm, parts.next()) {
            (_, Some("ban")) if !shadow => Suffix::Ban,
            ("slide" | "quota", Some(period)) => Suffix::Period(decimal(period)?),
            ("log" | "bucket", None) => Suffix::None,
            _ => return None,
        };
        let rule = rule(algorithm, window, name, route, shadow)?;
        (parts.next().is_none() && identity.contains(':')).then_some(Self {
            prefix,
            identity,
            algorithm,
            rule,
            stem: &key[..key.len() - tail],
            repeats,
            suffix,
        })
    }

    /// The old key that `key` is the note of, if it is one.
    pub fn of_note(prefix: &str, key: &[u8]) -> Option<String> {
        let (_, rest) = str::from_utf8(key).ok()?.split_once("}:taken:{")?;
        Some(format!("{prefix}{{{rest}"))
    }

    /// The rule that would match this key on any route, with `N` for its limit.
    pub fn shape(&self) -> String {
        let mut rule = self.rule.clone();
        let name = rule.name.take().map_or(String::new(), |name| name + "=");
        rule.scope = None;
        name + &rule.to_string().replacen('1', "N", 1)
    }

    /// The rule that takes over from this key, if `given` matches it. A rule without a scope
    /// matches on every route.
    pub fn heir(&self, given: &Rule) -> Option<Rule> {
        let mut heir = Rule {
            scope: self.rule.scope.clone(),
            cost: None,
            ban_ms: None,
            longest_ban_ms: None,
            ..given.clone()
        };
        let is_same_kind = match (&self.rule.algorithm, &mut heir.algorithm) {
            (
                Algorithm::Quota { months, .. },
                Algorithm::Quota {
                    months: given,
                    until_ms,
                    ..
                },
            ) => {
                *until_ms = self.period();
                months == given
            }
            (Algorithm::Bucket { .. }, Algorithm::Bucket { burst }) => {
                *burst = None;
                true
            }
            (old, new) => old == new,
        };
        let is_in_months = matches!(heir.algorithm, Algorithm::Quota { months: 1.., .. });
        let matches = is_same_kind
            && (is_in_months || given.window_ms == self.rule.window_ms)
            && (&given.name, given.shadow) == (&self.rule.name, self.rule.shadow)
            && (given.scope.is_none() || given.scope == self.rule.scope);
        matches.then_some(heir)
    }

    /// Whether the clients now spell the identity otherwise, and so use a key in another slot.
    pub fn changes_slot(&self) -> bool {
        self.present_identity() != self.identity
    }

    /// The key of the caller.
    pub fn target(&self) -> String {
        format!("{}{{{}}}", self.prefix, self.present_identity())
    }

    /// The limiters in Sanic's `REQUEST_LIMITERS` still count in such keys, and nothing tells theirs
    /// from those of a rule. So they are copied, and left to expire.
    fn may_be_sanics(&self) -> bool {
        let is_plain = self.rule.scope.is_none() && !self.rule.shadow;
        self.algorithm == "log" && self.suffix == Suffix::None && is_plain && !self.changes_slot()
    }

    /// This key, and those that differ from it only in their number of `:again`.
    fn family(&self) -> Vec<String> {
        let suffix = match self.suffix {
            Suffix::None => String::new(),
            Suffix::Period(period) => format!(":{period}"),
            Suffix::Ban => ":ban".into(),
        };
        let member = |repeats| [self.stem, &":again".repeat(repeats), &suffix].concat();
        (0..=self.repeats.max(REPEATS)).map(member).collect()
    }

    /// The call that reads this key, for a caller whose key lies in another slot.
    pub fn snapshot_call(&self) -> redis::Cmd {
        let keys = self.family();
        let mut call = redis::cmd("EVAL");
        call.arg(SNAPSHOT).arg(keys.len()).arg(keys).take()
    }

    /// The call that adds this key's use or ban to `heirs`, and in the same step deletes it or
    /// writes its note. With the reply to [`Self::snapshot_call`], it keeps to the caller's slot.
    pub fn moving_call(&self, heirs: &[Rule], snapshot: Option<&[Vec<u8>]>) -> redis::Cmd {
        let (target, mut family) = (self.target(), self.family());
        let note = format!("{target}:taken:{}", &family[0][self.prefix.len()..]);
        let way = match snapshot {
            Some(_) => {
                let stand_in = |index| format!("{target}:snapshot:{index}");
                family = (0..family.len()).map(stand_in).collect();
                "import"
            }
            None if self.may_be_sanics() => "copy",
            None => "move",
        };
        let kind = match self.suffix {
            Suffix::Ban => "ban",
            _ => self.algorithm,
        };
        let mut call = redis::cmd("EVAL");
        call.arg(MOVE).arg(3 + family.len());
        call.arg((&target, format!("{target}:absent"), note, family));
        call.arg((kind, self.rule.window_ms, self.period().unwrap_or(0)));
        call.arg(way).arg(heirs.len());
        for heir in heirs {
            // A bucket that never drains can't be charged. The script gives a ban its own limits.
            let limit = heir.call_limit.unwrap_or(heir.limit).max(1);
            let call_limit = (self.suffix != Suffix::Ban).then_some(limit);
            let rule = Rule {
                call_limit,
                ..heir.clone()
            };
            call.arg(rule.to_string()).arg(limit);
        }
        call.arg(snapshot.unwrap_or_default()).take()
    }

    fn period(&self) -> Option<u64> {
        match self.suffix {
            Suffix::Period(period) => Some(period),
            _ => None,
        }
    }

    /// The 0.1 clients took a path as it came, and an address that was given by hand too.
    fn present_identity(&self) -> String {
        let present = match self.identity.split_once(':') {
            Some(("path", path)) if path.starts_with('/') => Identity::path(path),
            Some(("ip", address)) if Identity::ip(address) != Identity::ip("unknown") => {
                Identity::ip(address)
            }
            _ => return self.identity.into(),
        };
        present.to_string()
    }
}

/// Only the spelling that the clients wrote, so that the key can be put together again.
fn decimal(text: &str) -> Option<u64> {
    text.parse()
        .ok()
        .filter(|number: &u64| number.to_string() == text)
}

/// The client makes the rule, since it knows what becomes of names that a policy can't hold.
fn rule(
    algorithm: &str,
    window: &str,
    name: Option<String>,
    route: Option<String>,
    shadow: bool,
) -> Option<Rule> {
    let window = match (algorithm, window.strip_suffix("mo")) {
        ("quota", Some(months)) => format!("{}mo", decimal(months)?),
        ("log" | "slide" | "bucket" | "quota", _) => format!("{}ms", decimal(window)?),
        _ => return None,
    };
    let mut rule = redis_rl::Rule::new(&format!("1/{window} {algorithm}")).ok()?;
    if let Some(name) = name {
        rule = rule.name(name);
    }
    if let Some(route) = route {
        rule = rule.scope(&route);
    }
    Some(Rule {
        shadow,
        ..rule.text().parse().ok()?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(key: &str) -> Option<OldKey<'_>> {
        OldKey::parse("rl:", key.as_bytes())
    }

    fn heir(key: &str, given: &str) -> Option<Rule> {
        parse(key).unwrap().heir(&given.parse().unwrap())
    }

    #[test]
    fn a_key_goes_to_the_rule_of_its_algorithm_window_name_and_shadow() {
        for (key, given, expected) in [
            (
                "rl:{ip:2001:db8::/56}:log:60000",
                "9 per 60s cost 2",
                "9/minute",
            ),
            (
                "rl:{id:a}:log:60000:route=GET/a%3Ab/%253A:ban",
                "9/m ban 1h",
                "9/m on GET/a:b/%3A",
            ),
            (
                "rl:{id:a}:log:60000:route=GET/a",
                "9/m on GET/a",
                "9/m on GET/a",
            ),
            (
                "rl:{id:a}:slide:1000:name=ban:shadow:again:17",
                "ban=9/s slide shadow",
                "ban=9/s slide shadow",
            ),
            (
                "rl:{id:a}:bucket:1000:again:again",
                "9/s burst 20",
                "9/s bucket",
            ),
            (
                "rl:{id:a}:quota:12mo:1800000000001",
                "9/year quota",
                "9/year quota until 1800000000.001",
            ),
            ("rl:{id:a}:log:2592000000", "9/month", "9/month"),
        ] {
            assert_eq!(heir(key, given), Some(expected.parse().unwrap()), "{key}");
        }
    }

    #[test]
    fn and_to_no_other() {
        for (key, given) in [
            ("rl:{id:a}:log:60000", "9/m slide"),
            ("rl:{id:a}:log:60000", "9/61s"),
            ("rl:{id:a}:log:60000", "a=9/m"),
            ("rl:{id:a}:log:60000", "9/m shadow"),
            ("rl:{id:a}:log:60000", "9/m on GET/a"),
            ("rl:{id:a}:log:60000", "9 concurrent"),
            ("rl:{id:a}:log:60000:name=a", "A=9/m"),
            ("rl:{id:a}:log:60000:route=GET/b", "9/m on GET/a"),
            ("rl:{id:a}:quota:1mo:1800000000000", "9/30d quota"),
            ("rl:{id:a}:quota:2592000000:1800000000000", "9/month quota"),
        ] {
            assert_eq!(heir(key, given), None, "{key} {given}");
        }
    }

    #[test]
    fn other_keys_are_not_taken_for_old_ones() {
        for rest in [
            "",
            ":log",
            ":log:0",
            ":log:1mo",
            ":log:060000",
            ":log:60000:7",
            ":slide:60000",
            ":slide:60000:+7",
            ":log:60000:ban:ban",
            ":log:60000:shadow:ban",
            ":log:60000:name=",
            ":log:60000:shadow:name=a",
            ":fixed:60000",
            ":fixed:60000:ban",
            ":log:60000:absent",
        ] {
            assert_eq!(parse(&format!("rl:{{id:a}}{rest}")), None, "{rest}");
        }
        assert_eq!(parse("rl:x{id:a}:log:60000"), None);
        assert_eq!(parse("rl:{a}:log:60000"), None);
    }

    #[test]
    fn a_shape_is_the_rule_to_give() {
        let key = parse("rl:{id:a}:slide:10000:name=v1:route=GET/a:shadow:7").unwrap();
        assert_eq!(key.shape(), "v1=N/10s slide shadow");
    }
}
