//! What a migration moved, and what it left.

use std::fmt::{self, Display};

use rl_core::policy::Rule;
use serde::Serialize;

use crate::output::{Table, counted, number};
use crate::text::printable;

const MOST_GROUPS: usize = 100;

#[derive(Serialize)]
pub struct Report {
    pub dry_run: bool,
    pub moved: u64,
    /// In the order in which they were given.
    pub rules: Vec<Matches>,
    /// By the shape of the rule that would match.
    pub unmatched: Groups,
    /// By the cause.
    pub failed: Groups,
}

#[derive(Serialize)]
pub struct Matches {
    rule: String,
    pub keys: u64,
}

impl Report {
    pub fn new(rules: &[Rule], dry_run: bool) -> Self {
        let rules = rules.iter().map(|rule| Matches {
            rule: printable(rule.to_string()),
            keys: 0,
        });
        Self {
            dry_run,
            moved: 0,
            rules: rules.collect(),
            unmatched: Groups::default(),
            failed: Groups::default(),
        }
    }
}

/// Keys that were left, counted under a label.
#[derive(Default, Serialize)]
pub struct Groups(Vec<Group>);

#[derive(Serialize)]
struct Group {
    label: String,
    keys: u64,
    example: String,
}

impl Groups {
    pub fn add(&mut self, label: String, key: &[u8]) {
        let mut label = printable(label);
        if self.0.len() >= MOST_GROUPS && self.find(&label).is_err() {
            label = "(others)".into();
        }
        match self.find(&label) {
            Ok(index) => self.0[index].keys += 1,
            Err(index) => {
                let (keys, example) = (1, printable(key));
                self.0.insert(
                    index,
                    Group {
                        label,
                        keys,
                        example,
                    },
                );
            }
        }
    }

    pub fn keys(&self) -> u64 {
        self.0.iter().map(|group| group.keys).sum()
    }

    fn find(&self, label: &str) -> Result<usize, usize> {
        self.0.binary_search_by_key(&label, |group| &group.label)
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, title: &str, heading: &str) -> fmt::Result {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut table = Table::new(&[heading, ">KEYS", "FOR EXAMPLE"]);
        for group in &self.0 {
            table.row([
                group.label.clone(),
                number(group.keys),
                group.example.clone(),
            ]);
        }
        write!(f, "\n{title}:\n{table}")
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.dry_run { "Would move" } else { "Moved" };
        let mut table = Table::new(&["RULE", ">KEYS"]);
        for each in &self.rules {
            table.row([each.rule.clone(), number(each.keys)]);
        }
        write!(f, "{verb} {}.\n{table}", counted(self.moved, "key"))?;
        (self.unmatched).write(f, "Left, since no rule matches", "SHAPE")?;
        (self.failed).write(f, "Left, although a rule matches", "CAUSE")
    }
}
