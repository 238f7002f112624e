//! What every client does, on a simulated Redis and with the time passed in. Each client's own
//! tests have the real servers.

mod ban_list;
mod floods;
mod guards;
mod histories;
mod nesting;
mod outages;
mod primitives;
mod rule_methods;
mod rules;
mod support;
mod url;
mod vectors;
mod waiting;
