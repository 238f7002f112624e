//! Turns logs into one stream of hits, in the order of their times.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::panic::resume_unwind;
use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::{mem, thread};

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;

use super::callers::{CallerId, Callers};
use super::filter::Filter;
use super::input::Input;
use super::line::{Cause, Parser};
use crate::text::printable;

/// How far out of order a line may be.
const DISORDER_MS: u64 = 60_000;
/// The hits that pass between the threads at a time.
const BATCH: usize = 4096;

const UNFINISHED: Cause = "it has no line feed, so the caller at its end may be cut short";

/// The lines of a log that need a warning of one kind.
#[derive(Default)]
pub struct Noted {
    pub count: u64,
    /// Where the first is, what is wrong with it, and its text.
    pub first: Option<String>,
}

/// The start of a line, short of any query and headers, which may hold secrets.
fn excerpt(line: &[u8]) -> &[u8] {
    let line = &line[..line.len().min(300)];
    let starts = ["?", " {", "\"headers\"", "\"request_"].into_iter();
    let end = starts.filter_map(|start| memchr::memmem::find(line, start.as_bytes()));
    &line[..end.min().unwrap_or(line.len())]
}

pub struct Log {
    name: String,
    input: Input,
    parser: Parser,
    has_requests: bool,
    /// The hits that a later line could still come before, by their time.
    waiting: BTreeMap<u64, Vec<CallerId>>,
    /// Hits before this time are in their final order. It follows the last line rather than the
    /// latest time, so that one line with a wrong date doesn't make all after it late.
    settled_before: u64,
    /// The time of the hits that were last handed out.
    reached: u64,
    pub unread: Noted,
    pub late: Noted,
    /// They are counted, but perhaps for the wrong caller.
    pub doubtful: Noted,
}

impl Log {
    pub fn open(path: &Path, parser: Parser, progress: &ProgressBar) -> Result<Self> {
        let name = match path == Path::new("-") {
            true => "standard input".into(),
            false => printable(path.as_os_str().as_encoded_bytes()),
        };
        Ok(Self {
            input: Input::open(path, progress).with_context(|| format!("can't open {name}"))?,
            name,
            parser,
            has_requests: false,
            waiting: BTreeMap::new(),
            settled_before: 0,
            reached: 0,
            unread: Noted::default(),
            late: Noted::default(),
            doubtful: Noted::default(),
        })
    }

    /// The next millisecond that has hits, and their callers.
    fn next(&mut self, filter: &Filter, callers: &mut Callers) -> Result<Option<Moment>> {
        loop {
            if let Some(first) = self.waiting.first_entry()
                && *first.key() < self.settled_before
            {
                self.reached = *first.key();
                return Ok(Some(first.remove_entry()));
            }
            if self.settled_before == u64::MAX {
                return Ok(None);
            }
            let has_line = self.input.advance();
            if has_line.with_context(|| format!("can't read {}", self.name))? {
                self.take_line(filter, callers);
            } else if let (false, Some(first)) = (self.has_requests, &self.unread.first) {
                bail!("no line of {} can be read. The first is {first}", self.name);
            } else {
                self.settled_before = u64::MAX;
            }
        }
    }

    fn take_line(&mut self, filter: &Filter, callers: &mut Callers) {
        let line = self.input.line();
        if line.is_empty() {
            return;
        }
        let is_shown = !self.parser.may_meet_secrets();
        let note = |lines: &mut Noted, cause: Cause| {
            lines.count += 1;
            lines.first.get_or_insert_with(|| {
                let place = format!("line {} of {}", self.input.line_number, self.name);
                match is_shown {
                    true => format!("{place}, since {cause}:\n  {}", printable(excerpt(line))),
                    false => format!("{place}, since {cause}"),
                }
            });
        };
        let request = match self.parser.parse(line) {
            Ok(request) => request,
            Err(cause) => return note(&mut self.unread, cause),
        };
        if !filter.admits(&request) {
            self.has_requests = true;
            return;
        }
        if request.time_ms < self.reached {
            let cause = "it is more than a minute older than a line before it";
            return note(&mut self.late, cause);
        }
        let (caller, doubt) = match callers.of(&request) {
            Ok(found) => found,
            Err(cause) => return note(&mut self.unread, cause),
        };
        let may_be_cut = self.input.is_unfinished && self.parser.ends_in_caller();
        if let Some(cause) = doubt.or(may_be_cut.then_some(UNFINISHED)) {
            note(&mut self.doubtful, cause);
        }
        self.has_requests = true;
        self.settled_before = request.time_ms.saturating_sub(DISORDER_MS);
        self.waiting
            .entry(request.time_ms)
            .or_default()
            .push(caller);
    }
}

/// A time in Unix milliseconds, and the callers of the hits that it had.
type Moment = (u64, Vec<CallerId>);

/// Calls `visit` for each hit of all the logs, by time. So the logs may be of several servers, or
/// rotated files in any order. Reading takes about as long as judging, so `visit` has a thread of
/// its own.
pub fn merge(
    logs: &mut [Log],
    filter: &Filter,
    callers: &mut Callers,
    mut visit: impl FnMut(u64, CallerId) -> Result<()> + Send,
) -> Result<()> {
    thread::scope(|scope| {
        let (sender, batches) = mpsc::sync_channel(4);
        let mut hits = batches.into_iter().flatten();
        let visitor = scope.spawn(move || hits.try_for_each(|(time, caller)| visit(time, caller)));
        send_in_order(logs, filter, callers, sender)?;
        visitor.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

/// It stops early if the receiver has gone.
fn send_in_order(
    logs: &mut [Log],
    filter: &Filter,
    callers: &mut Callers,
    sender: SyncSender<Vec<(u64, CallerId)>>,
) -> Result<()> {
    let (mut heads, count) = (BinaryHeap::new(), logs.len());
    let mut next_of = |index: usize| -> Result<_> {
        let moment = logs[index].next(filter, callers)?;
        Ok(moment.map(|(time_ms, hits)| Reverse((time_ms, index, hits))))
    };
    for index in 0..count {
        heads.extend(next_of(index)?);
    }
    let mut batch = Vec::new();
    while let Some(Reverse((time_ms, index, hits))) = heads.pop() {
        batch.extend(hits.into_iter().map(|caller| (time_ms, caller)));
        heads.extend(next_of(index)?);
        let is_due = batch.len() >= BATCH || heads.is_empty();
        if is_due && sender.send(mem::take(&mut batch)).is_err() {
            break;
        }
    }
    Ok(())
}
