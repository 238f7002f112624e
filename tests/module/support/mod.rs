//! What the tests share.

mod client;
mod server;

pub use client::{Client, Entry, Fields};
pub use server::{Server, eventually, module_path};
