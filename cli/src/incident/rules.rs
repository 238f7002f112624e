//! Finds the rules that an operator means among those that a caller uses.

use anyhow::{Result, bail};
use rl_core::policy::Rule;

use super::quoted;
use super::usage::Usage;
use crate::output;
use crate::text::{printable, unescape};

/// Takes a policy as `rl usage` shows it, or a rule's name. A refusal tells the caller that name,
/// so it is often all that an operator has.
pub fn resolve(text: &str, usage: &Usage) -> Result<Vec<Rule>> {
    let text = String::from_utf8_lossy(&unescape(text.trim().as_bytes())).into_owned();
    let named = in_use(usage).filter(|rule| rule.name.as_ref() == Some(&text));
    let named: Vec<_> = named.collect();
    let is_word = !text.is_empty() && !text.contains(['/', '=', ' ']);
    match (crate::parse_policy(&text), &named[..]) {
        (Ok(policy), _) => Ok(policy.rules().to_vec()),
        (_, &[rule]) => Ok(vec![rule.clone()]),
        (_, &[one, other]) if are_twins(one, other) => Ok(vec![one.clone(), other.clone()]),
        (Err(_), []) if is_word => bail!(
            "{}\nA rule that is not in use must be written whole, as in api=100/minute",
            lacks(&text, usage)
        ),
        (Err(error), []) => Err(error),
        _ => bail!(
            "several rules have that name. Give one of:{}",
            listed(named)
        ),
    }
}

/// Whether the two are one rule, in shadow and enforced. They share their overrides.
pub fn are_twins(one: &Rule, other: &Rule) -> bool {
    let mut flipped = one.clone();
    flipped.shadow = !one.shadow;
    flipped.id() == other.id()
}

pub fn warn_of_unknown(rule: &Rule, usage: &Usage) {
    output::warn(lacks(&rule.to_string(), usage));
}

fn lacks(rule: &str, usage: &Usage) -> String {
    let start = format!("{} has no rule {}", usage.key, quoted(&printable(rule)));
    match usage.rules.is_empty() {
        true => start + " in use, nor any other. Check the caller, --prefix and --url",
        false => format!("{start} in use. It has:{}", listed(in_use(usage))),
    }
}

fn in_use(usage: &Usage) -> impl Iterator<Item = &Rule> {
    usage.rules.iter().filter_map(|row| row.parsed.as_ref())
}

fn listed<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> String {
    let line = |rule: &Rule| format!("\n  {}", quoted(&printable(rule.to_string())));
    rules.into_iter().map(line).collect()
}
