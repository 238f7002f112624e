//! Asking the store for a decision, in as many commands as it takes.

use std::mem;

use rl_core::policy::MAX_RULES;
use smallvec::{SmallVec, smallvec};

use super::errands::Errands;
use super::floods::Watch;
use super::job::or_lost;
use super::nesting::{call_for_bans, plan};
use super::{Limiter, Now, Outcome, Step, Via, primitives};
use crate::command::costs_word;
use crate::decision::Receipt;
use crate::setting::seconds_text;
use crate::{Charge, Charges, Command, Decision, Error, Figures, Origin, Record, Reply, Verdict};

/// Some of a decision's verdicts, in the order of a command.
pub(super) type Members = SmallVec<[usize; 4]>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mode {
    Hit,
    Peek,
    Force,
    Refund,
    /// A hit that may be booked so many milliseconds ahead, and that an outage refuses.
    Wait(u64),
    /// Only a ban refuses, and nothing is charged.
    Bans,
    /// A slot that an earlier guard has taken is judged under this guard's lower limit.
    Recount,
    /// A hit that has been refused is sent at a cost, to start a ban. It stays refused.
    StartBan,
}

/// One command of a judgement.
pub(super) struct Call {
    pub members: Members,
    pub mode: Mode,
    /// The denials of a flood that it reports.
    refused: u64,
}

pub(super) struct Judging {
    decision: Decision,
    mode: Mode,
    /// How long a hit that is booked must sleep.
    pub delay_ms: u64,
    /// The verdicts that no command has been sent for.
    unasked: Members,
    sent: Option<Call>,
    /// `None` unless the call is one that floods are remembered for.
    watch: Option<Watch>,
    has_begun: bool,
    /// Gives back what earlier commands charged, after a later one has refused.
    undoing: Option<Box<Errands>>,
}

impl Mode {
    pub fn charges(self) -> bool {
        matches!(
            self,
            Self::Hit | Self::Wait(_) | Self::Force | Self::StartBan
        )
    }

    /// Whether it asks for leave, so that a denial ends it.
    pub fn asks_leave(self) -> bool {
        matches!(self, Self::Hit | Self::Wait(_) | Self::Bans | Self::Recount)
    }
}

impl Judging {
    pub fn new(limiter: &Limiter, record: &Record, charges: Charges, mode: Mode) -> Self {
        let mode = if charges.asks_only_for_bans {
            Mode::Bans
        } else {
            mode
        };
        let verdicts = match charges.decider {
            Some((charge, origin)) => vec![Verdict::unasked(charge, origin, 0)],
            None => (charges.list.into_iter())
                .map(|charge| plan(charge, record, limiter.store))
                .collect(),
        };
        let is_unasked = |index: &usize| verdicts[*index].origin == Origin::Skipped;
        Self {
            unasked: (0..verdicts.len()).filter(is_unasked).collect(),
            decision: Decision {
                verdicts,
                left_out: charges.left_out,
                store: limiter.store,
                limiter: limiter.seed,
                ..Decision::default()
            },
            mode,
            delay_ms: 0,
            sent: None,
            watch: None,
            has_begun: false,
            undoing: None,
        }
    }

    pub fn step(
        &mut self,
        limiter: &mut Limiter,
        reply: Option<Reply>,
        now: Now,
        is_cancelled: bool,
    ) -> Step {
        let is_cancelled = is_cancelled && self.mode.asks_leave();
        if let Some(undoing) = &mut self.undoing {
            return match undoing.step(limiter, reply, now) {
                Step::Done(_) => self.finish(is_cancelled),
                step => step,
            };
        }
        if let Some(call) = self.sent.take() {
            if let Err(error) = self.take_reply(limiter, &call, or_lost(reply), now) {
                return Step::Done(Outcome::Failed(error));
            }
            if let Some(command) = self.start_bans(limiter, &call, now) {
                return Step::Send(command);
            }
        } else if !mem::replace(&mut self.has_begun, true) && self.begin(limiter, now) {
            return self.finish(is_cancelled);
        }
        let is_over = is_cancelled || self.mode.asks_leave() && !self.decision.allowed();
        if !is_over && let Some(command) = self.next_command(limiter) {
            return Step::Send(command);
        }
        if !is_over {
            if let Some(watch) = &self.watch {
                limiter.floods.note_room(watch, now);
            }
            return self.finish(false);
        }
        if let Some(watch) = self.watch.take() {
            limiter.floods.note(watch, &self.decision, now);
        }
        if self.decision.receipts.is_empty() {
            return self.finish(is_cancelled);
        }
        let decision = std::slice::from_mut(&mut self.decision);
        self.undoing = Some(Box::new(limiter.undo(decision)));
        self.step(limiter, None, now, is_cancelled)
    }

    /// Gives true if the call is answered from memory.
    fn begin(&mut self, limiter: &mut Limiter, now: Now) -> bool {
        for verdict in self.decision.verdicts.iter_mut().filter(|it| !it.is_repeat) {
            verdict.figures.at_ms = now.unix_ms;
        }
        let is_watched = matches!(self.mode, Mode::Hit | Mode::Bans) && !limiter.is_in_memory;
        if is_watched && !self.unasked.is_empty() {
            self.watch = limiter.floods.ask(&mut self.decision, self.mode, now);
        }
        self.decision.is_remembered
    }

    /// Gives the command for that, unless it was this process's memory that refused.
    fn start_bans(&mut self, limiter: &mut Limiter, after: &Call, now: Now) -> Option<Command> {
        if self.mode != Mode::Hit || self.decision.allowed() {
            return None;
        }
        let call = call_for_bans(&mut self.decision.verdicts, after)?;
        let command = call.command(&limiter.prefix, &self.decision.verdicts);
        if self.decision.verdicts[call.members[0]].origin == Origin::Local {
            let reply = limiter.call_memory(&command, now.unix_ms);
            call.read(&reply, Origin::Local, &mut self.decision);
            return None;
        }
        self.sent = Some(call);
        Some(command)
    }

    fn finish(&mut self, is_cancelled: bool) -> Step {
        let mut decision = mem::take(&mut self.decision);
        if self.mode == Mode::Bans && decision.allowed() {
            decision
                .left_out
                .extend(decision.verdicts.drain(..).map(|it| it.rule().clone()));
        }
        Step::Done(match is_cancelled {
            true => Outcome::Done(false),
            false => Outcome::Decided(decision),
        })
    }

    /// Takes as many unasked verdicts as one command can hold, with each identity's together.
    fn next_command(&mut self, limiter: &mut Limiter) -> Option<Command> {
        let verdicts = &self.decision.verdicts;
        let mode_of = |index: usize| match &verdicts[index] {
            it if self.mode == Mode::Hit && it.rule().is_concurrent() && it.paid == 0 => {
                Mode::Recount
            }
            _ => self.mode,
        };
        let first = *self.unasked.first()?;
        let (mode, via) = (mode_of(first), &verdicts[first].charge.via);
        let is_alike = |index: usize| {
            mode_of(index) == mode && (limiter.is_in_memory || verdicts[index].charge.via == *via)
        };
        let mut members = Members::new();
        while let Some(&first) = self.unasked.iter().find(|index| is_alike(**index)) {
            let identity = verdicts[first].charge.identity();
            self.unasked.retain(|&mut index| {
                let is_taken = members.len() < MAX_RULES
                    && is_alike(index)
                    && verdicts[index].charge.identity() == identity;
                members.extend(is_taken.then_some(index));
                !is_taken
            });
            if limiter.is_cluster || members.len() == MAX_RULES {
                break;
            }
        }
        if *via != Via::Hit && !limiter.is_in_memory {
            let call = self.sent.insert(Call::new(members, mode));
            let members: Vec<_> = call.members.iter().map(|at| &verdicts[*at]).collect();
            return Some(primitives::command(&limiter.prefix, &members, None));
        }
        let report = |watch: &Watch| limiter.floods.take_refused(watch, &members);
        let refused = self.watch.as_ref().map_or(0, report);
        let call = self.sent.insert(Call {
            members,
            mode,
            refused,
        });
        Some(call.command(&limiter.prefix, verdicts))
    }

    fn take_reply(
        &mut self,
        limiter: &mut Limiter,
        call: &Call,
        reply: Reply,
        now: Now,
    ) -> Result<(), Error> {
        if call.mode == Mode::Refund {
            for verdict in call.members.iter().map(|at| &self.decision.verdicts[*at]) {
                limiter.floods.forget(verdict.charge.identity());
            }
        }
        if let Some((server_ms, delay_ms)) = call.read(&reply, Origin::Store, &mut self.decision) {
            self.delay_ms = delay_ms;
            if !limiter.is_in_memory {
                limiter.set_server_time(server_ms, now);
                for verdict in call.members.iter().map(|at| &self.decision.verdicts[*at]) {
                    limiter.seen.note(verdict, call.mode, now.unix_ms);
                }
            }
            return Ok(());
        }
        if self.decision.verdicts[call.members[0]].charge.via != Via::Hit
            && primitives::read(&reply, &call.members, &mut self.decision, now.unix_ms).is_some()
        {
            for verdict in call.members.iter().map(|at| &self.decision.verdicts[*at]) {
                (limiter.seen).note_count(&verdict.charge, &verdict.figures, now.unix_ms);
            }
            return Ok(());
        }
        if let (Some(watch), Reply::NotRun(_) | Reply::Error(_)) = (&self.watch, &reply) {
            limiter.floods.put_back_refused(watch, call.refused);
        }
        let identity = |index: &usize| self.decision.verdicts[*index].charge.identity();
        // Another call may have learnt of the cluster since this one was sent.
        let has_several_keys =
            (call.members.iter()).any(|it| identity(it) != identity(&call.members[0]));
        match &reply {
            _ if call.mode == Mode::StartBan => Ok(()),
            Reply::Error(error) if error.starts_with("CROSSSLOT") && has_several_keys => {
                limiter.is_cluster = true;
                self.unasked.extend_from_slice(&call.members);
                self.unasked.sort_unstable();
                Ok(())
            }
            _ if limiter.is_in_memory => Err(Error::invalid(reply.failure().unwrap_or_default())),
            _ => {
                limiter.decide_in_outage(&mut self.decision, call, reply.can_be_retried(), now);
                if let Reply::Lost(_) = reply {
                    let verdicts = &self.decision.verdicts;
                    let command = call.command(&limiter.prefix, verdicts);
                    let is_refused = !self.decision.allowed();
                    (limiter.lost).note(&command, call.takes_slots(verdicts), is_refused);
                }
                Ok(())
            }
        }
    }
}

impl Call {
    pub fn new(members: Members, mode: Mode) -> Self {
        let refused = 0;
        Self {
            members,
            mode,
            refused,
        }
    }

    pub fn command(&self, prefix: &str, verdicts: &[Verdict]) -> Command {
        let members = || self.members.iter().map(|index| &verdicts[*index]);
        let with_room_for_one_more: Vec<_>;
        let mut charges: SmallVec<[&Charge; 4]> = members().map(|it| &it.charge).collect();
        if self.mode == Mode::Recount {
            // The request's own slot is among those in use.
            let raised = |charge: &&Charge| (*charge).clone().with_limit(charge.limit() + 1);
            with_room_for_one_more = charges.iter().map(raised).collect();
            charges = with_room_for_one_more.iter().collect();
        }

        let (costs, patience, mut digits);
        let mut options: SmallVec<[&[u8]; 8]> = smallvec![&b"PACKED"[..]];
        let cost = |it: &Verdict| (!it.rule().is_concurrent()).then_some(it.paid);
        if self.mode == Mode::Bans {
            options.extend([&b"COST"[..], b"0"]);
        } else if members().filter_map(cost).any(|cost| cost != 1) {
            costs = costs_word(members().map(cost));
            options.extend([&b"COSTS"[..], &costs]);
        }
        match self.mode {
            Mode::Hit | Mode::Wait(0) | Mode::StartBan => {}
            Mode::Peek | Mode::Bans | Mode::Recount => options.push(b"PEEK"),
            Mode::Force => options.push(b"FORCE"),
            Mode::Refund => options.push(b"REFUND"),
            Mode::Wait(ms) => {
                patience = seconds_text(ms);
                options.extend([b"WAIT", patience.as_bytes()]);
            }
        }
        if self.refused > 0 {
            digits = itoa::Buffer::new();
            options.extend([b"REFUSED", digits.format(self.refused).as_bytes()]);
        }
        let mut command = Command::hit(prefix, &charges, &options);
        command.wants_late_reply = matches!(self.mode, Mode::Hit | Mode::Wait(_));
        command
    }

    fn takes_slots(&self, verdicts: &[Verdict]) -> bool {
        matches!(self.mode, Mode::Hit | Mode::Wait(_) | Mode::StartBan)
            && (self.members.iter()).any(|index| verdicts[*index].rule().is_concurrent())
    }

    /// Puts a reply into the decision, and gives the store's time and a booked hit's delay. `None`
    /// if it is no answer to this call.
    pub fn read(
        &self,
        reply: &Reply,
        origin: Origin,
        decision: &mut Decision,
    ) -> Option<(u64, u64)> {
        let packed = reply.packed()?;
        if packed.decisions().len() != self.members.len() {
            return None;
        }
        for (index, row) in self.members.iter().zip(packed.decisions()) {
            let verdict = &mut decision.verdicts[*index];
            let mut figures = Figures::of(row, packed.now_ms);
            match self.mode {
                Mode::Bans if row.ban_ms > 0 => figures.retry_after_ms = Some(row.ban_ms),
                Mode::Bans => figures.allowed = true,
                // An override has the same limit at every guard, and the earlier one allowed it.
                Mode::Recount if row.limit != verdict.charge.limit() + 1 => figures.allowed = true,
                Mode::Recount => {
                    figures.limit -= 1;
                    figures.remaining = figures.remaining.saturating_sub(1);
                }
                Mode::StartBan if row.allowed => figures = verdict.figures,
                _ => {}
            }
            if figures.allowed {
                figures.retry_after_ms = Some(0);
            }
            (verdict.origin, verdict.figures) = (origin, figures);
            verdict.is_open = packed.receipt.is_some() && !verdict.rule().is_concurrent();
        }
        if let Some(text) = packed.receipt.filter(|_| self.mode.charges()) {
            decision.receipts.push(Receipt {
                text: text.into(),
                members: self.members.to_vec(),
                is_local: origin == Origin::Local,
                holds_slots: self.takes_slots(&decision.verdicts),
            });
        }
        Some((packed.now_ms, packed.delay_ms))
    }
}
