//! Correcting what a request was charged, and freeing its slots.

use super::errands::{Errand, Errands, Purpose};
use super::job::Work;
use super::{Job, Limiter, Now, Via};
use crate::command::costs_word;
use crate::decision::Receipt;
use crate::{Command, Costs, Decision, Origin, Record, Result, Verdict};

/// The verdicts of a request that draw on one count, each with the index of its decision.
type Twins<'a> = [(usize, &'a Verdict)];

/// Each of these ends as [`Outcome::Done`](super::Outcome::Done). What certainly did not run is
/// kept for when Redis is back, and counts as done. What may have run is never sent again, and
/// ends as [`Outcome::Failed`](super::Outcome::Failed).
impl Limiter {
    /// Brings every rate that `costs` covers to its true cost, in all of the request's guards. A
    /// record is settled or refunded once.
    pub fn settle(&mut self, record: &mut Record, costs: &Costs) -> Result<Job> {
        record.check(costs)?;
        let (errands, is_whole) = self.settle_once(&mut record.decisions, costs);
        Ok(job(errands, is_whole))
    }

    /// Settles at no cost, and frees the slots.
    pub fn refund(&mut self, record: &mut Record) -> Job {
        let (mut errands, is_whole) = self.settle_once(&mut record.decisions, &Costs::Every(0));
        errands.extend(self.slot_errands(&mut record.decisions, Purpose::Release, |_| true));
        job(errands, is_whole)
    }

    /// For `refund_if`: gives back each rate that has not been settled, if all the guards that met
    /// it are among `agreeing`. Those are indices from [`Record::add`].
    pub fn give_back(&mut self, record: &mut Record, agreeing: &[usize]) -> Job {
        let all_agree = |twins: &Twins| twins.iter().all(|(guard, _)| agreeing.contains(guard));
        let true_cost = |twins: &Twins| all_agree(twins).then_some(0);
        let errands = self.correct(&mut record.decisions, Purpose::Settle, false, true_cost);
        job(errands, true)
    }

    /// After a guard has refused the request: gives back all that the earlier ones took.
    pub fn take_back(&mut self, record: &mut Record) -> Job {
        Job::new(Work::Errands(self.undo(&mut record.decisions)))
    }

    pub fn release(&mut self, record: &mut Record) -> Job {
        let errands = self.slot_errands(&mut record.decisions, Purpose::Release, |_| true);
        let is_any = !errands.is_empty();
        job(errands, is_any)
    }

    /// Frees only the slots that this process's memory gave in an outage. It sends nothing.
    pub fn release_in_memory(&mut self, record: &mut Record, now: Now) {
        let errands = self.slot_errands(&mut record.decisions, Purpose::Release, |it| it.is_local);
        Errands::new(errands, true).step(self, None, now);
    }

    /// Starts the leases of its slots again. A renewal that fails is not kept.
    pub fn renew(&mut self, record: &mut Record) -> Job {
        let errands = self.slot_errands(&mut record.decisions, Purpose::Renew, |_| true);
        let is_any = !errands.is_empty();
        job(errands, is_any)
    }

    /// Takes another process's record as this store's, even if that process reaches the same Redis
    /// by another URL. Each `memory://` is a store of its own, and takes none.
    pub fn adopt(&self, record: &mut Record) {
        for decision in record.decisions.iter_mut().filter(|_| !self.is_in_memory) {
            decision.store = self.store;
        }
    }

    pub(super) fn undo(&mut self, decisions: &mut [Decision]) -> Errands {
        let mut errands = self.slot_errands(decisions, Purpose::Release, |_| true);
        errands.extend(self.correct(decisions, Purpose::Undo, false, |_| Some(0)));
        Errands::new(errands, true)
    }

    /// Also gives whether there was something to settle, and nothing that can't be.
    fn settle_once(&mut self, decisions: &mut [Decision], costs: &Costs) -> (Vec<Errand>, bool) {
        let unsettled = || {
            decisions
                .iter()
                .filter(|it| self.owns(it) && !it.is_settled)
        };
        let verdicts = || unsettled().flat_map(|decision| &decision.verdicts);
        let is_whole = (verdicts().any(|it| it.is_open) || unsettled().any(Decision::holds_slots))
            && verdicts().all(|it| it.origin != Origin::Policy || it.is_open);
        let names: Vec<String> = match costs {
            Costs::EveryOf(guard, _) => (decisions.get(*guard).into_iter())
                .flat_map(|it| &it.verdicts)
                .filter_map(|it| Some(it.rule().get_name()?.into()))
                .collect(),
            _ => Vec::new(),
        };
        let is_meant = |(guard, it): &&(usize, &Verdict)| match costs {
            Costs::EveryOf(meant, _) => {
                guard == meant || names.iter().any(|name| it.rule().is_named(name))
            }
            _ => true,
        };
        let cost = |(_, it): &(usize, &Verdict)| {
            let cost = costs.of(it.rule(), it.charge.position());
            cost.filter(|cost| *cost == 0 || it.charge.via == Via::Hit)
        };
        let true_cost = |twins: &Twins| twins.iter().filter(is_meant).find_map(cost);
        let errands = self.correct(decisions, Purpose::Settle, true, true_cost);
        for decision in decisions.iter_mut().filter(|it| self.owns(it)) {
            decision.is_settled = true;
        }
        (errands, is_whole)
    }

    /// Brings each count to the cost that `true_cost` gives it. `is_by_application` passes over
    /// the decisions that the application has settled before.
    fn correct(
        &mut self,
        decisions: &mut [Decision],
        purpose: Purpose,
        is_by_application: bool,
        true_cost: impl Fn(&Twins) -> Option<u64>,
    ) -> Vec<Errand> {
        let is_open = |guard: usize, verdict: &Verdict| {
            verdict.is_open && !(is_by_application && decisions[guard].is_settled)
        };
        let own = decisions.iter().enumerate().filter(|(_, it)| self.owns(it));
        let all = own.flat_map(|(guard, it)| it.verdicts.iter().map(move |it| (guard, it)));
        // The earlier guards keep their share as far as it goes, and the last takes the rest.
        let share = |guard: usize, verdict: &Verdict| {
            let is_twin = |(_, it): &(_, &Verdict)| it.charge.shares_count_with(&verdict.charge);
            let twins: Vec<_> = all.clone().filter(is_twin).collect();
            let others = twins
                .iter()
                .filter(|(at, it)| *at < guard || !is_open(*at, it));
            let left = others.fold(true_cost(&twins)?, |left, (_, it)| {
                left.saturating_sub(it.paid)
            });
            let is_last = !twins.iter().any(|(at, it)| *at > guard && is_open(*at, it));
            Some(if is_last {
                left
            } else {
                left.min(verdict.paid)
            })
        };
        let shares_of = |(guard, decision): (usize, &Decision)| {
            let share =
                |it| (self.owns(decision) && is_open(guard, it)).then(|| share(guard, it))?;
            decision.verdicts.iter().map(share).collect()
        };
        let shares: Vec<Vec<_>> = decisions.iter().enumerate().map(shares_of).collect();

        let mut errands = Vec::new();
        for (decision, shares) in decisions.iter_mut().zip(shares) {
            let change =
                |index: &usize| shares[*index].filter(|it| *it != decision.verdicts[*index].paid);
            for receipt in &decision.receipts {
                if receipt.members.iter().any(|index| change(index).is_some()) {
                    let costs = costs_word(receipt.members.iter().map(change));
                    let mode = [&b"COSTS"[..], &costs, b"SETTLE"];
                    errands.extend(self.errand(decision, receipt, purpose, &mode));
                }
            }
            for (verdict, share) in decision.verdicts.iter_mut().zip(shares) {
                let Some(share) = share else { continue };
                if let Some(owing) = verdict.owing {
                    let more = (share as i64).saturating_sub_unsigned(verdict.paid);
                    // A debt is lowered only by the process that knows that it owes it.
                    if more > 0 || !owing.may_have_run && decision.limiter == self.seed {
                        self.add_debt(&verdict.charge, owing.until_ms, more);
                    }
                }
                (verdict.paid, verdict.is_open) = (share, false);
            }
        }
        errands
    }

    fn slot_errands(
        &self,
        decisions: &mut [Decision],
        purpose: Purpose,
        is_meant: fn(&Receipt) -> bool,
    ) -> Vec<Errand> {
        let mode: &[u8] = if purpose == Purpose::Renew {
            b"RENEW"
        } else {
            b"RELEASE"
        };
        let mut errands = Vec::new();
        for decision in decisions.iter_mut().filter(|it| self.owns(it)) {
            for index in 0..decision.receipts.len() {
                let receipt = &decision.receipts[index];
                if receipt.holds_slots && is_meant(receipt) {
                    errands.extend(self.errand(decision, receipt, purpose, &[mode]));
                    decision.receipts[index].holds_slots = purpose == Purpose::Renew;
                }
            }
        }
        errands
    }

    /// `None` for a receipt of another process's memory.
    fn errand(
        &self,
        decision: &Decision,
        receipt: &Receipt,
        purpose: Purpose,
        mode: &[&[u8]],
    ) -> Option<Errand> {
        if receipt.is_local && decision.limiter != self.seed {
            return None;
        }
        let charges: Vec<_> = (receipt.members.iter())
            .map(|at| &decision.verdicts[*at].charge)
            .collect();
        let options = [&[&b"PACKED"[..]], mode, &[receipt.text.as_bytes()]].concat();
        Some(Errand {
            purpose,
            command: Command::hit(&self.prefix, &charges, &options),
            charges: charges.into_iter().cloned().collect(),
            is_local: receipt.is_local,
            aging: (receipt.members.iter())
                .filter(|_| receipt.text.is_empty())
                .map(|at| decision.verdicts[*at].clone())
                .collect(),
        })
    }

    fn owns(&self, decision: &Decision) -> bool {
        decision.store == self.store
    }
}

fn job(errands: Vec<Errand>, result: bool) -> Job {
    Job::new(Work::Errands(Errands::new(errands, result)))
}
