//! `rl serve`: the gateway.

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_: Arguments) -> Result<()> {
    bail!("the gateway is not part of this build")
}
