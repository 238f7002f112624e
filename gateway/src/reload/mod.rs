//! Reads the rules again at SIGHUP, and when their files have changed and are whole.

#[cfg_attr(not(target_os = "linux"), path = "no_writers.rs")]
mod writers;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::signal::unix::Signal;
use tokio::task::block_in_place;
use tokio::time::timeout;

use crate::file::{Inputs, RulesFile, Version};
use crate::gateway::Gateway;
use writers::Writers;

/// How often the files are looked at, and so how long they must stay the same to be read.
const INTERVAL: Duration = Duration::from_secs(1);
/// Between the tries of a good file whose tokens' keys could not be fetched.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub struct Reloader {
    path: PathBuf,
    gateway: Arc<Gateway>,
    /// Of the last reading, also if it was refused: a bad file is logged once.
    inputs: Inputs,
    /// A change that the last look found.
    pending: Option<Vec<Version>>,
    next_try: Option<Instant>,
    writers: Writers,
}

impl Reloader {
    pub fn new(path: PathBuf, inputs: Inputs, gateway: Arc<Gateway>) -> Self {
        let mut writers = Writers::default();
        writers.look(&inputs.real_paths());
        Self {
            path,
            gateway,
            inputs,
            pending: None,
            next_try: None,
            writers,
        }
    }

    pub async fn run(mut self, mut hang_up: Signal) {
        loop {
            let is_told = timeout(INTERVAL, hang_up.recv()).await.is_ok();
            block_in_place(|| {
                if is_told || self.has_settled_change() || self.is_due_again() {
                    self.reload(is_told);
                }
            });
        }
    }

    fn has_settled_change(&mut self) -> bool {
        let is_being_written = self.writers.look(&self.inputs.real_paths());
        let earlier = std::mem::replace(&mut self.pending, self.inputs.changed());
        !is_being_written && earlier.is_some() && earlier == self.pending
    }

    fn is_due_again(&self) -> bool {
        self.pending.is_none() && self.next_try.is_some_and(|it| it <= Instant::now())
    }

    fn reload(&mut self, is_told: bool) {
        let (file, inputs) = RulesFile::read(&self.path, Some(&self.gateway.loaded().file));
        // A writer that began during the reading may have left half a file.
        let is_whole = self.inputs.changed() == self.pending && inputs.changed().is_none();
        if !is_told && !is_whole {
            return;
        }
        let (is_news, is_good) = (is_told || self.pending.is_some(), file.is_ok());
        (self.inputs, self.pending) = (inputs, None);
        let outcome = file.and_then(|file| {
            (self.gateway.replace(file)).with_context(|| self.path.display().to_string())
        });
        self.next_try = (is_good && outcome.is_err()).then(|| Instant::now() + RETRY_INTERVAL);
        self.gateway.metrics.record_reload(outcome.is_ok());
        match outcome {
            Ok(()) => {
                let limits = self.gateway.loaded().file.count_limits();
                tracing::info!(limits, "reloaded {}", self.path.display());
            }
            Err(error) if is_news => tracing::error!("keeping the running rules: {error:#}"),
            Err(_) => {}
        }
    }
}
