//! Identities, rules, and the values that a hit gives its rules.

use foldhash::HashMap;
use rl_client_core::{Error, Identity, Missing, Result, Rule, Rules, Setting, Target, Value};

use crate::wire::{Reader, Writer};
use crate::{Done, State};

const MOST_KNOWN: usize = 4096;

/// JavaScript names a rule by the arguments that made it. This spares parsing them for each hit.
#[derive(Default)]
pub struct Known(HashMap<Box<[u8]>, Rule>);

impl Known {
    pub fn read(&mut self, args: &mut Reader, unix_ms: u64) -> Result<Rule> {
        self.get(args.bytes(), unix_ms)
    }

    fn get(&mut self, source: &[u8], unix_ms: u64) -> Result<Rule> {
        if let Some(rule) = self.0.get(source) {
            return Ok(rule.clone());
        }
        let mut args = Reader(source);
        let text = args.text();
        let rules = Rules::with_options(text, &args.pairs(), unix_ms)?;
        let Some(rule) = rules.iter().next().filter(|_| rules.iter().len() == 1) else {
            let cause = format!("a Rule's text must be one rule, such as 100/minute, not {text:?}");
            return Err(Error::Invalid(cause));
        };
        if self.0.len() >= MOST_KNOWN {
            self.0.clear();
        }
        self.0.insert(source.into(), rule.clone());
        Ok(rule.clone())
    }
}

/// Gives the text of each rule.
pub fn split_policy(_: &mut State, args: &mut Reader, out: &mut Writer) -> Done {
    let rules: Rules = args.text().parse()?;
    out.list(rules.iter(), |out, rule| _ = out.bytes(rule.text()));
    Ok(())
}

/// Takes the time, the options that are callbacks, and then the rule's text and other options.
pub fn new_rule(state: &mut State, args: &mut Reader, out: &mut Writer) -> Done {
    let (unix_ms, callbacks): (_, Vec<_>) = (args.number(), args.list(Reader::text));
    let rule = state.rules.get(args.0, unix_ms)?;
    // A callback whose setting doesn't apply to the rule fails here, and not in a request.
    if callbacks.contains(&"periodEnd") {
        rule.clone().period_end(std::time::UNIX_EPOCH).validate()?;
    }
    if callbacks.contains(&"cost") && rule.is_concurrent() {
        return Err(Error::Invalid(format!(
            "{rule} takes one slot, and no cost"
        )));
    }
    out.bytes(args.0).bytes(rule.text()).bytes(rule.label());
    out.number(rule.is_concurrent());
    out.number(matches!(rule.get_missing(), Missing::Skip | Missing::Deny));
    Ok(())
}

pub fn identity(_: &mut State, args: &mut Reader, out: &mut Writer) -> Done {
    out.bytes(Identity::new(args.text(), args.bytes())?.as_str());
    Ok(())
}

/// A kind and a value, or no kind and an identity's text. `None` if both are absent.
pub fn read_maybe_identity(args: &mut Reader) -> Result<Option<Identity>> {
    match args.maybe_text() {
        Some("id") => Ok(Some(Identity::id(args.bytes()))),
        Some(kind) => Identity::new(kind, args.bytes()).map(Some),
        None => args.maybe_text().map(Identity::from_text).transpose(),
    }
}

pub fn read_identity(args: &mut Reader) -> Result<Identity> {
    Ok(read_maybe_identity(args)?.expect("an identity is given"))
}

/// A setting, the position or the name of its rule or neither, and its text.
pub fn read_value(args: &mut Reader) -> Value {
    let setting = match args.text() {
        "cost" => Setting::Cost,
        "limit" => Setting::Limit,
        _ => Setting::PeriodEnd,
    };
    let target = match (args.maybe_number(), args.maybe_text()) {
        (Some(position), _) => Target::Position(position as usize),
        (_, Some(name)) => Target::Name(name.into()),
        _ => Target::All,
    };
    Value {
        setting,
        target,
        text: args.text().into(),
    }
}
