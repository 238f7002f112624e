//! The keys and policies of one command.

use std::borrow::Cow;

use super::RuleDecision;
use crate::command::Hit;

/// Each key once, with its policy. The first stands apart, so that one key needs no allocation.
pub(super) struct Request<'a> {
    first: (&'a str, Cow<'a, str>),
    others: Vec<(&'a str, Cow<'a, str>)>,
}

impl<'a> Request<'a> {
    /// `members` are positions in `parts`: at least one, and those of each key next to each other.
    pub fn new(parts: &'a [RuleDecision], members: &[usize]) -> Self {
        let mut policies = members
            .chunk_by(|one, other| parts[*one].key == parts[*other].key)
            .map(|positions| (&*parts[positions[0]].key, policy(parts, positions)));
        Self {
            first: policies.next().expect("a command has a rule"),
            others: policies.collect(),
        }
    }

    /// Any of the keys finds the server, because they share a slot.
    pub fn key(&self) -> &'a [u8] {
        self.first.0.as_bytes()
    }

    pub fn hit(&self) -> Hit<'_> {
        let first = Hit::new(self.key(), &self.first.1);
        let others = self.others.iter();
        others.fold(first, |hit, (key, policy)| hit.and(*key, policy))
    }
}

fn policy<'a>(parts: &'a [RuleDecision], positions: &[usize]) -> Cow<'a, str> {
    let text = |at: &usize| parts[*at].rule().text_in(parts[*at].scope());
    match positions {
        [only] => text(only),
        _ => positions
            .iter()
            .map(text)
            .collect::<Vec<_>>()
            .join("; ")
            .into(),
    }
}
