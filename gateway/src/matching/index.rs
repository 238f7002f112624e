//! Finds the conditions that a request meets, in a time that doesn't grow with their number.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::path::Segment;
use super::readings::segments;
use super::{Condition, Needs, Target};

pub struct Index {
    conditions: Vec<Condition>,
    any_host: Node,
    /// By a name, or for `*.example.com` by `.example.com`.
    by_host: HashMap<String, Node>,
    longest_host: usize,
    pub needs: Needs,
}

/// The conditions whose paths have the same segments up to here. Each is given by its position.
#[derive(Default)]
struct Node {
    ending_here: Vec<usize>,
    /// Those that end in `*` here, by what their last segment starts with.
    by_start: HashMap<String, Vec<usize>>,
    start_lengths: BTreeSet<usize>,
    /// Those for all that follows.
    for_the_rest: Vec<usize>,
    by_segment: HashMap<String, Node>,
    by_parameter: Option<Box<Node>>,
}

impl Index {
    pub fn new(conditions: Vec<Condition>) -> Self {
        let (mut any_host, mut by_host) = (Node::default(), HashMap::<String, Node>::default());
        for (position, condition) in conditions.iter().enumerate() {
            let root = match &condition.host {
                Some(host) => by_host.entry(host.0.replace('*', "")).or_default(),
                None => &mut any_host,
            };
            root.list_for(condition).push(position);
        }
        Self {
            needs: Needs::of(conditions.iter()),
            longest_host: by_host.keys().map(String::len).max().unwrap_or(0),
            conditions,
            any_host,
            by_host,
        }
    }

    /// The positions of the conditions that hold, in order.
    pub fn matching(&self, target: &Target) -> Vec<usize> {
        let mut found = Vec::new();
        if target.path.as_ref().is_some_and(|path| path.climbs()) {
            // With `..`, any segment may be skipped, and the tree is of no help.
            found.extend(0..self.conditions.len());
        } else {
            self.any_host.gather_for(target, &mut found);
            for root in self.roots_of_host(target) {
                root.gather_for(target, &mut found);
            }
            found.sort_unstable();
            found.dedup();
        }
        // The tree knows no methods, and would take any path's unsplit reading.
        let is_odd = target
            .path
            .iter()
            .any(|it| it.climbs() || it.unsplit().is_some());
        found.retain(|position| match &self.conditions[*position] {
            condition if is_odd => condition.holds(target),
            condition => condition
                .methods
                .iter()
                .all(|it| it.contain(&target.method)),
        });
        found
    }

    fn roots_of_host<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = &'a Node> {
        let names = target.host.iter().flat_map(|host| &host.0);
        let keys = names.flat_map(|name| {
            let domains = name.rmatch_indices('.').map(|(dot, _)| &name[dot..]);
            (domains.chain([name.as_str()])).take_while(|key| key.len() <= self.longest_host)
        });
        keys.filter_map(|key| self.by_host.get(key))
    }
}

impl Node {
    fn list_for(&mut self, condition: &Condition) -> &mut Vec<usize> {
        let Some(path) = &condition.path else {
            return &mut self.for_the_rest;
        };
        let node = (path.segments.iter()).fold(self, |node, segment| match segment {
            Segment::Fixed(name) => node.by_segment.entry(name.clone()).or_default(),
            Segment::Parameter(_) => node.by_parameter.get_or_insert_default(),
        });
        match path.start.as_deref() {
            None => &mut node.ending_here,
            Some("") => &mut node.for_the_rest,
            Some(start) => {
                node.start_lengths.insert(start.len());
                node.by_start.entry(start.into()).or_default()
            }
        }
    }

    fn gather_for(&self, target: &Target, found: &mut Vec<usize>) {
        let Some(path) = &target.path else {
            return found.extend(&self.for_the_rest);
        };
        for reading in path.usual().chain(path.unsplit()) {
            self.gather(segments(reading), found);
        }
    }

    fn gather<'a>(&self, mut rest: impl Iterator<Item = &'a str> + Clone, found: &mut Vec<usize>) {
        found.extend(&self.for_the_rest);
        let Some(segment) = rest.next() else {
            return found.extend(&self.ending_here);
        };
        let starts = (self.start_lengths.iter()).filter_map(|length| segment.get(..*length));
        found.extend(starts.filter_map(|it| self.by_start.get(it)).flatten());
        let next = [self.by_segment.get(segment), self.by_parameter.as_deref()];
        for node in next.into_iter().flatten() {
            node.gather(rest.clone(), found);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Host, Methods, Readings};
    use super::*;

    fn join(random: &mut fastrand::Rng, pieces: &[&str], most: usize) -> String {
        let length = random.usize(..=most);
        (0..length)
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect()
    }

    #[test]
    fn it_finds_what_trying_every_condition_does() {
        let random = &mut fastrand::Rng::with_seed(23);
        let hosts = [
            "a.example",
            "*.example",
            "*.a.example",
            "b.a.example",
            "",
            "",
        ];
        let mut condition = || {
            let path = join(random, &["/a", "/b", "/ab", "/é", "/{x}", "/{y}"], 3);
            let path = path + &join(random, &["/", "*", "/*"], 1);
            Condition {
                methods: Methods::parse(&[join(random, &["GET", "PUT"], 1)]).ok(),
                host: join(random, &hosts, 1).parse().ok(),
                path: path.parse().ok(),
            }
        };
        let conditions: Vec<_> = (0..200).map(|_| condition()).collect();
        let index = Index::new(conditions.clone());
        for _ in 0..2000 {
            let pieces = [
                "/a", "/B", "/", "b", "/É", "%2F", ";", "#", "/a", "/ab", "/..",
            ];
            let (path, host) = (
                join(random, &pieces, 5),
                join(random, &["a", "b.", ".", "a.example", ","], 3),
            );
            let target = Target {
                method: http::Method::GET,
                host: Some(Host::of(host.as_bytes())),
                path: Some(Readings::of(path.as_bytes())),
            };
            let all = (0..conditions.len()).filter(|it| conditions[*it].holds(&target));
            assert_eq!(
                index.matching(&target),
                Vec::from_iter(all),
                "{host} {path}"
            );
        }
    }
}
