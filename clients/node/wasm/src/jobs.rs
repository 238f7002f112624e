//! Limiters, and stepping their jobs for `src/core/runner.ts`.

use rl_client_core::guard::Client;
use rl_client_core::{
    Command, Decision, Headers, Job, Level, Limiter, Notice, Now, Outcome, Reply, Settings, Step,
};
use slab::Slab;

use crate::record::Records;
use crate::wire::{Reader, Writer};
use crate::{Done, State, kind_of, record};

pub struct Runner {
    pub limiter: Limiter,
    tasks: Slab<Task>,
    /// The lines to log, and the background jobs to start, when JavaScript asks for its chores.
    pub notices: Vec<Notice>,
    due: Vec<usize>,
}

pub struct Task {
    pub job: Job,
    /// For a guard's job: who sent the request, and the style of its headers.
    pub guard: Option<(Client, Headers)>,
}

/// What the rest of a step's output is.
#[derive(Clone, Copy)]
pub enum Kind {
    Send,
    Sleep,
    Decided,
    GaveUp,
    Done,
    Usage,
    /// A guard needs the results of the application's callbacks.
    Ask,
}

/// Every call on a limiter begins with its handle and the time.
pub fn begin<'a>(limiters: &'a mut Slab<Runner>, args: &mut Reader) -> (&'a mut Runner, Now) {
    let runner = &mut limiters[args.index()];
    let (unix_ms, steady_ms) = (args.number(), args.number());
    (runner, Now { unix_ms, steady_ms })
}

pub fn new_limiter(state: &mut State, args: &mut Reader, out: &mut Writer) -> Done {
    let mut settings = Settings {
        location: args.maybe_text().map(Into::into),
        prefix: args.text().into(),
        on_error: args.text().parse()?,
        seed: u64::from_le_bytes(args.bytes().try_into().expect("a seed has 8 bytes")),
        ..Settings::default()
    };
    if let Some(max_keys) = args.maybe_number() {
        settings.memory_bytes = Settings::bytes_for(max_keys.try_into().unwrap_or(usize::MAX));
    }
    let mut limiter = Limiter::new(settings)?;
    limiter.set_cluster(args.flag());
    out.index(state.limiters.insert(Runner {
        limiter,
        tasks: Slab::new(),
        notices: Vec::new(),
        due: Vec::new(),
    }));
    Ok(())
}

pub fn drop_limiter(state: &mut State, args: &mut Reader, _: &mut Writer) -> Done {
    state.limiters.remove(args.index());
    Ok(())
}

/// Takes a job's handle, whether it is cancelled, its record, and the reply that it waits for.
pub fn step(state: &mut State, args: &mut Reader, out: &mut Writer) -> Done {
    let (runner, now) = begin(&mut state.limiters, args);
    let mut task = runner.tasks.remove(args.index());
    if args.flag() {
        task.job.cancel();
    }
    let reply = read_reply(args);
    let record = (&mut state.records, args.maybe_bytes());
    runner.advance(task, reply, record, now, out)
}

/// Gives the lines to log, and the background jobs to step.
pub fn chores(state: &mut State, args: &mut Reader, out: &mut Writer) -> Done {
    let (runner, now) = begin(&mut state.limiters, args);
    runner.has_chores(now);
    out.list(runner.notices.drain(..), |out, notice| {
        out.number(notice.level == Level::Error).bytes(notice.text);
    });
    out.list(runner.due.drain(..), |out, handle| _ = out.index(handle));
    Ok(())
}

/// Takes a command whose job was told that it is lost, and its reply.
pub fn late(state: &mut State, args: &mut Reader, _: &mut Writer) -> Done {
    let (runner, _) = begin(&mut state.limiters, args);
    let command = Command::from_resp(args.bytes());
    let reply = read_reply(args).expect("a late reply is given");
    runner.limiter.late(&command, &reply);
    Ok(())
}

/// A hit that charges nothing. It needs no further right, and goes to its key's node.
pub fn probe(_: &mut State, args: &mut Reader, out: &mut Writer) -> Done {
    let words = [b"RL.HIT", args.bytes(), b"1/second", b"PEEK"];
    write_command(out, &Command::new(&words));
    Ok(())
}

impl Runner {
    /// Takes the first step of a job that needs no record, or a new one.
    pub fn start(&mut self, job: Job, records: &mut Records, now: Now, out: &mut Writer) -> Done {
        self.advance(Task { job, guard: None }, None, (records, None), now, out)
    }

    /// `record` has the bytes to which a decision is added. They come with each step, since the
    /// application may settle the request while a job runs.
    pub fn advance(
        &mut self,
        mut task: Task,
        reply: Option<Reply>,
        record: (&mut Records, Option<&[u8]>),
        now: Now,
        out: &mut Writer,
    ) -> Done {
        match self.limiter.step(&mut task.job, reply, now) {
            Step::Send(command) => {
                self.head(Kind::Send, now, out)
                    .index(self.tasks.insert(task));
                write_command(out, &command);
            }
            Step::Sleep(ms) => {
                self.head(Kind::Sleep, now, out)
                    .index(self.tasks.insert(task));
                out.number(ms);
            }
            Step::Done(Outcome::Decided(decision)) => {
                self.decided(decision, task.guard, record, now, out);
            }
            Step::Done(Outcome::GaveUp(denial, error)) => {
                self.head(Kind::GaveUp, now, out).index(kind_of(&error));
                record::write_decision(out.bytes(error.to_string()), &denial);
            }
            Step::Done(Outcome::Done(result)) => _ = self.head(Kind::Done, now, out).number(result),
            Step::Done(Outcome::Usage(usage)) => {
                self.head(Kind::Usage, now, out).number(usage.ban_ms);
                out.list(usage.rules, |out, it| {
                    out.bytes(it.rule).number(it.limit).number(it.used);
                    out.maybe_number(it.reset_after_ms).number(it.ban_ms);
                    out.maybe_number(it.override_ms);
                });
            }
            Step::Done(Outcome::Failed(error)) => return Err(error),
        }
        Ok(())
    }

    /// Gives the decision, for a guard what the response needs, and the record with the decision.
    pub fn decided(
        &mut self,
        decision: Decision,
        guard: Option<(Client, Headers)>,
        (records, bytes): (&mut Records, Option<&[u8]>),
        now: Now,
        out: &mut Writer,
    ) {
        record::write_decision(self.head(Kind::Decided, now, out), &decision);
        let (client, style) = guard.unzip();
        let (_, mut record) = records.take(bytes);
        let index = record.add(decision, style.unwrap_or_default());
        if style.is_some() {
            let decision = &record.decisions()[index];
            out.number(decision.is_news());
            record::write_headers(out, &record.headers(&[]));
            if let Some(refusal) = decision.refusal() {
                out.number(refusal.status)
                    .maybe_number(refusal.retry_after)
                    .bytes(refusal.body());
            }
        }
        out.maybe_number(record.renewal_ms());
        records.write(out, (client, record));
    }

    /// Every step's output begins with whether there are chores, and its kind.
    pub fn head<'a>(&mut self, kind: Kind, now: Now, out: &'a mut Writer) -> &'a mut Writer {
        out.number(self.has_chores(now)).number(kind as u8)
    }

    fn has_chores(&mut self, now: Now) -> bool {
        self.notices.extend(self.limiter.notices());
        while let Some(job) = self.limiter.background(now) {
            self.due.push(self.tasks.insert(Task { job, guard: None }));
        }
        !self.notices.is_empty() || !self.due.is_empty()
    }
}

fn write_command(out: &mut Writer, command: &Command) {
    out.bytes(command.resp()).bytes(command.key());
    out.number(command.wants_late_reply);
    out.number(command.is_background);
}

fn read_reply<'a>(args: &mut Reader<'a>) -> Option<Reply<'a>> {
    Some(match args.index() {
        0 => return None,
        1 => Reply::Bytes(args.bytes().into()),
        2 => Reply::Integer(args.float() as i64),
        3 => Reply::Array(args.list::<_, Option<_>>(read_reply)?),
        4 => Reply::Error(args.text().into()),
        5 => Reply::NotRun(args.text().into()),
        _ => Reply::Lost(args.text().into()),
    })
}
