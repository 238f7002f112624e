//! Finds a setting that another limit keeps from ever applying.
//!
//! A count that a request meets twice is charged once, at the higher cost, and otherwise as the rule
//! with the lower limit says, or else the first.

use rl_client_core::Rule;
use rl_core::policy;

use crate::limits::Limit;

pub fn conflict(first: &Limit, later: &Limit) -> Option<String> {
    let first_covers = first.condition.covers(&later.condition);
    let later_covers = later.condition.covers(&first.condition);
    if first.by != later.by || !(first_covers || later_covers) {
        return None;
    }
    let pairs = rules(first).flat_map(|a| rules(later).map(move |b| (a, b)));
    let mut pairs =
        pairs.filter(|(a, b)| a.get_name() == b.get_name() && a.get_scope() == b.get_scope());
    pairs.find_map(|(a, b)| {
        let has_other_outage_policy = a.get_on_error() != b.get_on_error();
        let [a, b] = [a, b].map(|rule| rule.text().parse::<policy::Rule>().ok());
        let (a, b) = a.zip(b).filter(|(a, b)| a.id() == b.id())?;
        for (is_covered, narrow, wide) in [(first_covers, &b, &a), (later_covers, &a, &b)] {
            if is_covered && is_looser(narrow, wide) {
                return Some(format!(
                    "{narrow} would never apply, because all its requests also meet {wide}, and \
                     the lower limit and the higher cost hold"
                ));
            }
        }
        let has_other_ban = (a.ban_ms, a.longest_ban_ms) != (b.ban_ms, b.longest_ban_ms);
        let differs = has_other_outage_policy || has_other_ban;
        (first_covers && differs && a.asked_limit() == b.asked_limit()).then(|| {
            format!(
                "the ban or on_error of {b} would never apply, because an earlier limit charges \
                 that count for all these requests: put this limit first"
            )
        })
    })
}

/// With plans, which of two limits is the lower depends on the caller.
fn rules(limit: &Limit) -> impl Iterator<Item = &Rule> {
    limit.rules().filter(|_| limit.plans.is_none())
}

fn is_looser(rule: &policy::Rule, other: &policy::Rule) -> bool {
    rule.asked_limit() > other.asked_limit() || rule.cost.unwrap_or(1) < other.cost.unwrap_or(1)
}
