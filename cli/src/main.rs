//! The `rl` command. Each subcommand is a module with an `Arguments` type and a `run` function.

mod doctor;
mod incident;
mod migrate;
mod output;
mod replay;
mod scan;
mod store;
mod text;
mod top;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use rl_core::policy::Policy;

use crate::incident::{ban, in_force, log, override_limit, reset, usage};
use crate::output::Output;
use crate::store::{Location, Store};

/// Rate limits in Redis and Valkey: look at a caller, change their limits, and choose new ones.
#[derive(Parser)]
#[command(name = "rl", version)]
#[command(after_help = "`rl help <COMMAND>` has examples.")]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    location: Location,

    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    OnStore(OnStore),
    /// Try limits on an access log, with no server
    Replay(replay::Arguments),
    /// Answer the forward-authentication requests of nginx, Traefik and Caddy
    Serve(rl_gateway::Arguments),
}

#[derive(Subcommand)]
enum OnStore {
    /// Show a caller's use of each rule, and their bans and overrides
    Usage(usage::Arguments),
    /// Give a caller another limit
    Override(override_limit::Arguments),
    /// Deny all hits of a caller or a network for a time
    Ban(ban::Ban),
    /// Lift a ban that `rl ban` set
    Unban(ban::Unban),
    /// Forget a caller's use and bans
    Reset(reset::Arguments),
    /// List the bans that are in force
    Bans(in_force::Bans),
    /// List the overrides that are in force
    Overrides(in_force::Overrides),
    /// Show who has banned, overridden or reset whom, and why
    Log(log::Arguments),
    /// List the callers who are denied most, or are nearest to a limit
    Top(top::Arguments),
    /// Check every server, and try the clients' calls on them
    Doctor(doctor::Arguments),
    /// Move the counts and bans that the 0.1 clients stored into the callers' keys
    Migrate(migrate::Arguments),
}

impl OnStore {
    #[tokio::main(flavor = "current_thread")]
    async fn run(self, location: Location, output: Output) -> Result<()> {
        let store = &Store::open(location)?;
        match self {
            Self::Usage(arguments) => usage::run(arguments, store, output).await,
            Self::Override(arguments) => override_limit::run(arguments, store, output).await,
            Self::Ban(arguments) => ban::ban(arguments, store, output).await,
            Self::Unban(arguments) => ban::unban(arguments, store, output).await,
            Self::Reset(arguments) => reset::run(arguments, store, output).await,
            Self::Bans(_) => in_force::bans(store, output).await,
            Self::Overrides(_) => in_force::overrides(store, output).await,
            Self::Log(arguments) => log::run(arguments, store, output).await,
            Self::Top(arguments) => top::run(arguments, store, output).await,
            Self::Doctor(_) => doctor::run(store, output).await,
            Self::Migrate(arguments) => migrate::run(arguments, store, output).await,
        }
    }
}

/// The options that may stand before or after any subcommand. The gateway has its file instead.
const COMMON: [&str; 3] = ["url", "prefix", "json"];

fn run(matches: &ArgMatches) -> Result<()> {
    let cli = Cli::from_arg_matches(matches)?;
    match cli.command {
        Command::OnStore(command) => command.run(cli.location, cli.output),
        Command::Replay(arguments) => replay::run(arguments, cli.output),
        Command::Serve(arguments) => {
            for name in COMMON {
                let is_given = matches.value_source(name) == Some(ValueSource::CommandLine);
                ensure!(
                    !is_given,
                    "serve takes no --{name}: its settings are in its file"
                );
            }
            rl_gateway::run(arguments)
        }
    }
}

/// Hides common options from the help of a subcommand that has no use for them.
fn hide(command: clap::Command, subcommand: &str, names: &[&str]) -> clap::Command {
    let options = command
        .get_arguments()
        .filter(|option| names.contains(&option.get_id().as_str()));
    let hidden: Vec<_> = options.map(|option| option.clone().hide(true)).collect();
    command.mut_subcommand(subcommand, |subcommand| subcommand.args(hidden))
}

fn parse_policy(text: &str) -> Result<Policy> {
    Policy::parse(text).map_err(|error| anyhow!("{}", error.cause()))
}

fn main() -> ExitCode {
    let command = hide(Cli::command(), "replay", &["url", "prefix"]);
    let matches = match hide(command, "serve", &COMMON).try_get_matches() {
        Ok(matches) => matches,
        // It quotes the argument, which a script may have taken from a key or a log.
        Err(error) if error.use_stderr() => {
            let message = text::printable_message(&error.render().to_string());
            _ = write!(io::stderr(), "{message}");
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    let Err(error) = run(&matches) else {
        return ExitCode::SUCCESS;
    };
    // The reader has seen enough, as `head` has.
    if (error.downcast_ref::<io::Error>()).is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    output::print_error(&error);
    ExitCode::FAILURE
}
