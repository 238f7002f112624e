//! `rl serve`: answers the forward-authentication requests of a proxy.
//!
//! Addresses, identities and responses are those of the clients' core. This crate adds the rules
//! file, the matching of its limits to requests, tokens and the metrics. `judge` shows the order.

mod check;
mod cryptography;
pub mod envoy;
mod file;
mod gateway;
mod judge;
mod limits;
pub mod matching;
mod metrics;
mod reload;
mod response;
mod server;
pub mod servers;
mod stop;
mod token;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use file::{Inputs, RulesFile};
use gateway::Gateway;
pub use limits::{Prefixes, combination};
use reload::Reloader;
pub use server::http_settings;
use stop::Stop;

/// How long the checks in flight get after a signal to stop.
const GRACE: Duration = Duration::from_secs(10);

/// With glibc's allocator, allocating takes an eighth of a check's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(clap::Args)]
#[command(after_help = "Example:
  rl serve rl.toml

where rl.toml is, at its shortest:
  [[limit]]
  policy = \"100/minute\"

A changed file is read again by itself, and at SIGHUP. SIGTERM finishes the checks in flight.")]
pub struct Arguments {
    /// The rules file
    file: PathBuf,
    /// Only check the file, and list its limits
    #[arg(long)]
    check: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let (file, inputs) = RulesFile::read(&arguments.file, None);
    let file = file?;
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
    let descriptors = rlimit::increase_nofile_limit(u64::MAX);
    let descriptors = descriptors.context("cannot raise the limit on open files")?;
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(serve(arguments.file, file, inputs, descriptors));
    runtime.shutdown_background();
    outcome
}

async fn serve(path: PathBuf, file: RulesFile, inputs: Inputs, descriptors: u64) -> Result<()> {
    let hang_up = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    tracing::info!("counting {}", file.startup.place());
    let http = listen(file.startup.listen)?;
    let grpc = (file.envoy.as_ref().map(|envoy| listen(envoy.listen))).transpose()?;
    let gateway = Arc::new(Gateway::start(file)?);
    tokio::spawn(Arc::clone(&gateway).keep_ban_list_fresh());
    tokio::spawn(Reloader::new(path, inputs, Arc::clone(&gateway)).run(hang_up));

    // On worker threads, where a new connection can be served without waking another.
    let (mut servers, stop) = (JoinSet::new(), Stop::default());
    if let Some(grpc) = grpc {
        tracing::info!("answering Envoy on {}", grpc.local_addr()?);
        servers.spawn(envoy::serve(grpc, Arc::clone(&gateway), stop.clone()));
    }
    tracing::info!("listening on {}", http.local_addr()?);
    servers.spawn(server::serve(
        http,
        Arc::clone(&gateway),
        descriptors,
        stop.clone(),
    ));

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        _ = servers.join_next() => anyhow::bail!("a server has stopped by itself"),
    }
    tracing::info!("stopping");
    stop.begin();
    _ = tokio::time::timeout(GRACE, servers.join_all()).await;
    _ = tokio::time::timeout(GRACE, gateway.limiter.close()).await;
    Ok(())
}

fn listen(address: SocketAddr) -> Result<TcpListener> {
    server::listen(address).with_context(|| format!("cannot listen on {address}"))
}
