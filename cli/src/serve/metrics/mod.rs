//! `/metrics`. Labels come from the rules file and the list of servers, never from a request.

mod exposition;
mod nodes;
mod rules;
mod totals;

pub use exposition::Exposition;
pub use nodes::Nodes;
pub use rules::RuleCounts;
pub use totals::{Answer, Totals};
