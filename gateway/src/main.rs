//! `rl serve` by itself. The gateway's tests run this, so that they needn't link all of `rl`.

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
struct Serve {
    #[command(flatten)]
    arguments: rl_gateway::Arguments,
}

fn main() -> ExitCode {
    let Err(error) = rl_gateway::run(Serve::parse().arguments) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
