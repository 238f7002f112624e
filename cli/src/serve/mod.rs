//! `rl serve`: answers the forward-authentication requests of a proxy.
//!
//! Addresses, identities and responses are the tower layer's. This module adds the rules file, the
//! matching of its limits to requests, and the metrics.

mod check;
mod file;
mod gateway;
mod identity_header;
mod layers;
pub mod matching;
mod metrics;
mod server;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

use file::RulesFile;
use gateway::Gateway;

/// With glibc's allocator, allocating takes an eighth of a check's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(clap::Args)]
#[command(after_help = "Example:
  rl serve rl.toml

where rl.toml is, at its shortest:
  [[limit]]
  policy = \"100/minute\"

SIGHUP reads the file again. SIGTERM finishes the checks in flight.")]
pub struct Arguments {
    /// The rules file
    file: PathBuf,
    /// Only check the file, and list its limits
    #[arg(long)]
    check: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let file = RulesFile::read(&arguments.file)?;
    if arguments.check {
        print!("{file}");
        return Ok(());
    }
    // A log that nobody reads any more must not stop the gateway.
    tracing_subscriber::fmt()
        .log_internal_errors(false)
        .with_target(false)
        .with_writer(std::io::stderr)
        .init();
    // A proxy opens a connection for each check in flight, which can be more than the usual 1,024.
    rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;
    tokio::runtime::Runtime::new()?.block_on(serve(arguments.file, file))
}

async fn serve(path: PathBuf, file: RulesFile) -> Result<()> {
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let address = file.startup.listen;
    let listener =
        server::listen(address).with_context(|| format!("cannot listen on {address}"))?;
    let gateway = Arc::new(Gateway::start(file)?);
    tracing::info!("listening on {}", listener.local_addr()?);

    let reloading = Arc::clone(&gateway);
    tokio::spawn(async move {
        while hang_up.recv().await.is_some() {
            tokio::task::block_in_place(|| reloading.reload(&path));
        }
    });
    let stop = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    // On a worker thread, where a new connection can be served without waking another.
    Ok(tokio::spawn(server::serve(listener, gateway, stop)).await?)
}
