//! What the tests share.

mod copies;
mod policy_traffic;
mod samples;
mod time;
mod traffic;

pub use copies::Original;
pub use policy_traffic::receipt;
pub use rl_harness::*;
pub use samples::{ONE_OF_TWO, assert_one_of_two_is_used};
pub use time::seconds;
pub use traffic::Traffic;
