//! The keys and policies of one command.

use std::sync::Arc;

use super::RuleDecision;
use crate::command::Hit;

#[derive(Debug)]
pub(super) struct Request {
    /// The positions of its rules in the decision, in the order of the command.
    pub members: Vec<usize>,
    /// Each key once, with its policy.
    policies: Vec<(Arc<str>, String)>,
}

impl Request {
    /// `members` has at least one position in `parts`.
    pub fn new(parts: &[RuleDecision], mut members: Vec<usize>) -> Self {
        let first_with_key = |at: &usize| parts.iter().position(|it| it.key == parts[*at].key);
        members.sort_by_key(first_with_key);
        let keys = members.chunk_by(|one, other| parts[*one].key == parts[*other].key);
        let policy = |positions: &[usize]| {
            let mut text = String::with_capacity(32 * positions.len());
            for part in positions.iter().map(|at| &parts[*at]) {
                if !text.is_empty() {
                    text.push_str("; ");
                }
                part.rule().write(&mut text, part.scope());
            }
            (Arc::clone(&parts[positions[0]].key), text)
        };
        let policies = keys.map(policy).collect();
        Self { members, policies }
    }

    /// Any of the keys finds the server, because they share a slot.
    pub fn key(&self) -> &[u8] {
        self.policies[0].0.as_bytes()
    }

    pub fn hit(&self) -> Hit<'_> {
        let first = Hit::new(self.key(), &self.policies[0].1);
        let others = self.policies[1..].iter();
        others.fold(first, |hit, (key, policy)| hit.and(key.as_bytes(), policy))
    }

    pub fn parts<'a>(
        &'a self,
        all: &'a [RuleDecision],
    ) -> impl Iterator<Item = &'a RuleDecision> + Clone {
        self.members.iter().map(|at| &all[*at])
    }
}
