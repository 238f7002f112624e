//! A rule's options, given as text by a language that has keyword arguments.

use rl_core::policy::{Policy, Zone};

use super::{Algorithm, Missing, OnError, Rule, Rules, names, split};
use crate::setting::{count, duration_ms, plain_name, seconds_text, switch, unix_ms};
use crate::{Error, Result};

const OPTIONS: &str =
    "algorithm, name, missing, cost, burst, period_end, zone, ban, lease, scope, shadow, on_error";

#[derive(Default)]
struct Options<'a> {
    name: Option<&'a str>,
    /// What is appended to each rule's text.
    words: Vec<String>,
    ban: Option<String>,
    is_shadow: bool,
    missing: Missing,
    on_error: Option<OnError>,
}

impl Rules {
    /// The rules of `policy`, each with these options: `algorithm`, `name`, `missing`, `cost`,
    /// `burst`, `period_end` (Unix seconds), `zone`, `ban`, `lease`, `scope`, `shadow` and
    /// `on_error`. Durations are seconds or text such as `15m`, and a ban may be `1m to 1d`.
    pub fn with_options(
        policy: &str,
        options: &[(impl AsRef<str>, impl AsRef<str>)],
        unix_ms: u64,
    ) -> Result<Self> {
        let mut read = Options::default();
        for (name, text) in options {
            read.set(name.as_ref(), text.as_ref())?;
        }
        // So that adding `shadow` is all it takes to try out a rule that bans.
        (read.words).extend(if read.is_shadow {
            Some("shadow".into())
        } else {
            read.ban
        });
        let head = (read.name).map_or(String::new(), |name| names::name(name) + "=");
        if let Err(error) = Policy::parse(policy) {
            // An option may supply what the text lacks, as `algorithm` does for `in Asia/Tokyo`.
            if read.words.is_empty() || policy.contains(',') || split(policy).next().is_none() {
                return Err(error.into());
            }
        }
        let mut all = Vec::new();
        for text in split(policy) {
            let text = format!("{head}{text} {}", read.words.join(" "));
            let mut rule = Rule::new(&text)?.missing(read.missing);
            if let Some(name) = read.name {
                rule = rule.name(name);
            }
            all.push(read.on_error.into_iter().fold(rule, Rule::on_error));
        }
        let rules = Self::new(all)?;
        rules.check(unix_ms).map(|()| rules)
    }
}

impl<'a> Options<'a> {
    fn set(&mut self, option: &str, text: &'a str) -> Result<()> {
        let words = &mut self.words;
        match &*plain_name(option) {
            "name" | "scope" if text.is_empty() => {
                return Err(Error::bad(option, text, "text that is not empty"));
            }
            "name" => self.name = Some(text),
            "scope" => words.push(format!("on {}", names::scope(text))),
            "algorithm" => words.push(text.parse::<Algorithm>()?.name().into()),
            "burst" => words.push(format!("burst {}", count("burst", text)?)),
            "cost" => words.push(format!("cost {}", count("cost", text)?)),
            "lease" => words.push(format!("lease {}ms", duration_ms("lease", text, 1)?)),
            "zone" => words.push(format!("in {}", text.trim().parse::<Zone>()?)),
            "periodend" => {
                let end = seconds_text(unix_ms("period_end", text)?);
                words.push(format!("until {end}"));
            }
            "ban" => {
                let text = text.to_ascii_lowercase();
                let length = |text| duration_ms("ban", text, 1).map(|ms| format!("{ms}ms"));
                let lengths: Vec<_> = text.split(" to ").map(length).collect::<Result<_>>()?;
                self.ban = Some(format!("ban {}", lengths.join(" to ")));
            }
            "shadow" => self.is_shadow = switch("shadow", text)?,
            "missing" => self.missing = text.parse()?,
            "onerror" => self.on_error = Some(text.parse()?),
            _ => {
                return Err(Error::invalid(format_args!(
                    "a rule has no option {option:?}; the options are `{OPTIONS}`"
                )));
            }
        }
        Ok(())
    }
}
