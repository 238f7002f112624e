//! What the modes mean for the rules of a call, all or nothing. This file has the hit that is
//! allowed.

mod capacity;
mod denial;
mod follow_up;

use arrayvec::ArrayVec;

use super::open_rule::OpenRule;
use super::request::{Mode, Request, check_until};
use crate::Result;
use crate::decision::{Decision, Wait};
use crate::host::Write;
use crate::ledger::{Ledger, Record};
use crate::policy::MAX_RULES;

pub type Decisions = ArrayVec<Decision, MAX_RULES>;

/// A set of the call's rules, by index.
type Set = u32;

fn has(set: Set, index: usize) -> bool {
    set >> index & 1 == 1
}

pub struct Judge<'a, 'r> {
    request: &'r Request<'a>,
    ledgers: &'r [Ledger<'a>],
    now: u64,
    pub rules: ArrayVec<OpenRule<'a>, MAX_RULES>,
    /// The keys whose expiry may now be too late, by index.
    shortened: Set,
    pub started_ban: bool,
    pub delay: u64,
}

impl<'a, 'r> Judge<'a, 'r> {
    #[inline(always)]
    pub fn new(request: &'r Request<'a>, ledgers: &'r [Ledger<'a>], now: u64) -> Self {
        Self {
            request,
            ledgers,
            now,
            rules: ArrayVec::new(),
            shortened: 0,
            started_ban: false,
            delay: 0,
        }
    }

    #[inline(always)]
    pub fn open(&mut self) -> Result<()> {
        for asked in &self.request.rules {
            check_until(asked.rule, self.now)?;
            self.rules.push(OpenRule::blank(asked, self.now));
            let open = self.rules.last_mut().expect("one was just added");
            open.load(&self.ledgers[asked.key], asked.id)?;
        }
        Ok(())
    }

    /// A hit, or the `PEEK` of one. Returns whether it is allowed.
    #[inline(always)]
    pub fn hit(&mut self, decisions: &mut Decisions, nonce: impl Fn() -> u32) -> Result<bool> {
        let (patience, queues) = match self.request.mode {
            Mode::Hit { patience, queues } => (Wait::of(patience), queues),
            _ => (Wait::NONE, false),
        };
        let mut sleep = Wait::NONE;
        let mut shadows_without_room: Set = 0;
        for (index, open) in self.rules.iter().enumerate() {
            let wait = open.wait();
            if open.rule.shadow {
                shadows_without_room |= Set::from(wait != Wait::NONE) << index;
            } else if open.locked_for() > 0 || wait != Wait::NONE && !open.rule.is_rate() {
                sleep = Wait::NEVER;
            } else {
                sleep = sleep.max(wait);
            }
        }
        if sleep != Wait::NONE && sleep <= patience {
            sleep = self.when_all_fit(sleep);
        }
        let is_peek = self.request.is_peek();
        let may_be_full = self.ledgers.iter().any(Ledger::may_be_full);
        if sleep > patience || is_peek && !may_be_full {
            return self.answer_uncharged(decisions, &[]);
        }

        let moment = self.now + sleep.ms().unwrap_or(0);
        for (index, open) in self.rules.iter_mut().enumerate() {
            let rule = open.rule;
            if sleep != Wait::NONE && open.cost > 0 && rule.is_rate() && !rule.shadow {
                open.book(moment);
            }
            if !has(shadows_without_room, index) {
                open.charge(open.cost, moment, &nonce)?;
            }
        }
        if may_be_full {
            let shut_out = self.fit(true)?;
            if is_peek || shut_out.iter().any(|&wait| wait != Wait::NONE) {
                (0..self.rules.len()).try_for_each(|index| self.undo(index))?;
                return self.answer_uncharged(decisions, &shut_out);
            }
        }
        for (index, open) in self.rules.iter().enumerate() {
            let mut decision = open.decision(Wait::NONE);
            if has(shadows_without_room, index) {
                decision.allowed = false;
                decision.retry_after = open.wait();
            }
            if queues {
                decision.retry_after = sleep;
            }
            decisions.push(decision);
        }
        self.delay = moment - self.now;
        Ok(true)
    }

    /// The shortest wait, from `wait` on, after which the enforced rates all have room. One that has
    /// room sooner may have none by then, if its override has ended.
    #[cold]
    fn when_all_fit(&self, mut wait: Wait) -> Wait {
        // A rule puts the hit off at most twice: before its override ends, and after. Only a damaged
        // value would go on.
        for _ in 0..=2 * self.rules.len() {
            let Some(ms) = wait.ms() else { break };
            let waits = (self.rules.iter())
                .filter(|open| open.is_overridden() && open.rule.is_rate() && !open.rule.shadow)
                .map(|open| open.wait_from(ms));
            match waits.max() {
                Some(longer) if longer > wait => wait = longer,
                _ => break,
            }
        }
        wait
    }

    fn undo(&mut self, index: usize) -> Result<()> {
        let asked = &self.request.rules[index];
        self.rules[index] = OpenRule::open(&self.ledgers[asked.key], asked, self.now)?;
        Ok(())
    }

    #[inline(always)]
    fn records(&self, key: usize) -> impl Iterator<Item = &Record<'a>> + Clone {
        (self.rules.iter()).filter_map(move |open| (open.key == key).then_some(&open.record))
    }

    /// Leaves the key's change in `write`, an empty patch. It is large, so it is filled where it lies.
    #[inline(always)]
    pub fn commit(&self, key: usize, write: &mut Write) -> Result<()> {
        let changed = self.records(key).filter(|record| record.has_changed());
        let ledger = &self.ledgers[key];
        if has(self.shortened, key) || !ledger.patch(changed.clone(), self.now, write) {
            *write = ledger.tidy(changed.collect(), Some(self.now))?;
        }
        Ok(())
    }
}
