//! What the tests share.

mod client;
mod copies;
mod policy_traffic;
pub mod production;
mod samples;
mod server;
mod time;
mod traffic;

pub use client::{Client, Decision, Entry, Fields, Usage};
pub use copies::Original;
pub use policy_traffic::receipt;
pub use samples::{ONE_OF_TWO, assert_one_of_two_is_used};
pub use server::{Server, eventually, module_path};
pub use time::seconds;
pub use traffic::Traffic;
