//! The `rl` command. Each subcommand is a module with an `Arguments` type and a `run` function.

mod serve;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Rate limits in Redis and Valkey: look at a caller, change their limits, and choose new ones.
#[derive(Parser)]
#[command(name = "rl", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Answer the forward-authentication requests of nginx, Traefik and Caddy
    Serve(serve::Arguments),
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve(arguments) => serve::run(arguments),
    }
}

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
