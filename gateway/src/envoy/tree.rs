//! A domain's descriptors, and the walk that finds the limit of a request's descriptor.

use std::sync::Arc;

use foldhash::HashMap;

use super::limit::Limit;

/// The nodes under one node or domain, by their key.
#[derive(Default)]
pub struct Level(HashMap<String, Siblings>);

#[derive(Default)]
struct Siblings {
    /// The node without a value.
    bare: Option<Node>,
    by_value: HashMap<String, Node>,
    /// The values that have a `*`, in the order of the file.
    patterns: Vec<String>,
}

pub struct Node {
    pub limit: Option<Arc<Limit>>,
    pub share_threshold: bool,
    pub below: Level,
}

/// Which values have one count with the value that reached a node.
pub enum Counted<'a> {
    /// None: the file names this very value.
    Alone,
    /// Those of the same caller, such as the addresses of an IPv6 network.
    ByCaller,
    /// All that match this pattern.
    Together(&'a str),
}

impl Level {
    /// False if the level has that key and value already.
    pub fn add(&mut self, key: &str, value: &str, node: Node) -> bool {
        let siblings = self.0.entry(key.into()).or_default();
        if value.is_empty() {
            return siblings.bare.replace(node).is_none();
        }
        if value.contains('*') {
            siblings.patterns.push(value.into());
        }
        siblings.by_value.insert(value.into(), node).is_none()
    }

    /// The exact value, or else the first pattern that matches, or else the bare key.
    pub fn find(&self, key: &str, value: &str) -> Option<(&Node, Counted<'_>)> {
        let siblings = self.0.get(key)?;
        let exact = siblings.by_value.get_key_value(value);
        let by_pattern = || {
            let pattern = siblings.patterns.iter().find(|it| matches(it, value))?;
            siblings.by_value.get_key_value(pattern)
        };
        let Some((written, node)) = exact.or_else(by_pattern) else {
            return Some((siblings.bare.as_ref()?, Counted::ByCaller));
        };
        let counted = match exact {
            _ if node.share_threshold => Counted::Together(written),
            Some(_) => Counted::Alone,
            None => Counted::ByCaller,
        };
        Some((node, counted))
    }
}

/// A `*` stands for any text, and nothing else is special. The time is linear in the value's length.
fn matches(pattern: &str, value: &str) -> bool {
    let mut pieces = pattern.split('*');
    let (first, last) = (pieces.next(), pieces.next_back());
    let middle = (value.strip_prefix(first.unwrap_or_default()))
        .and_then(|rest| rest.strip_suffix(last.unwrap_or_default()));
    middle.is_some_and(|middle| {
        let rest = pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1));
        rest.is_some()
    })
}
