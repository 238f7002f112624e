//! What the tests share.

mod client;
mod server;
mod time;

pub use client::{Client, Entry, Fields};
pub use server::{Server, eventually, module_path};
pub use time::seconds;
