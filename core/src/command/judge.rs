//! What the modes mean for the rules of a call, all or nothing.

use arrayvec::ArrayVec;

use super::account::Account;
use super::receipt::Parts;
use super::request::{Mode, Request, check_until};
use crate::Result;
use crate::decision::{Decision, Wait};
use crate::host::Write;
use crate::ledger::{Entry, Ledger};
use crate::policy::MAX_RULES;

/// One rule's answer.
#[derive(Clone, Copy)]
pub struct Row {
    pub decision: Decision,
    pub limit: u64,
    pub shadow: bool,
}

pub type Rows = ArrayVec<Row, MAX_RULES>;

/// A set of the call's rules, by index.
type Set = u32;

fn has(set: Set, index: usize) -> bool {
    set >> index & 1 == 1
}

pub struct Judge<'a, 'r> {
    request: &'r Request<'a>,
    ledgers: &'r [Ledger<'a>],
    now: u64,
    pub accounts: ArrayVec<Account<'a>, MAX_RULES>,
    /// The keys whose expiry may now be too late, by index.
    shortened: Set,
    pub started_ban: bool,
}

impl<'a, 'r> Judge<'a, 'r> {
    #[inline(always)]
    pub fn new(request: &'r Request<'a>, ledgers: &'r [Ledger<'a>], now: u64) -> Self {
        Self {
            request,
            ledgers,
            now,
            accounts: ArrayVec::new(),
            shortened: 0,
            started_ban: false,
        }
    }

    #[inline(always)]
    pub fn open(&mut self) -> Result<()> {
        for (index, asked) in self.request.rules.iter().enumerate() {
            check_until(asked.rule, self.now)?;
            self.accounts
                .push(Account::blank(asked.rule, asked.id, self.now));
            self.accounts[index].load(&self.ledgers[asked.key], asked.id)?;
        }
        Ok(())
    }

    /// A hit, or the `PEEK` of one. Returns whether it is allowed.
    #[inline(always)]
    pub fn hit(&mut self, rows: &mut Rows, nonce: impl Fn() -> u32) -> Result<bool> {
        let (patience, queues) = match self.request.mode {
            Mode::Hit { patience, queues } => (Wait::of(patience), queues),
            _ => (Wait::NONE, false),
        };
        let mut sleep = Wait::NONE;
        let mut shadows_without_room: Set = 0;
        for (index, (account, asked)) in self.accounts.iter().zip(&self.request.rules).enumerate() {
            let wait = account.wait_for(asked.charge());
            if asked.rule.shadow {
                shadows_without_room |= Set::from(wait != Wait::NONE) << index;
            } else if self.ban_left(index).is_some() || wait != Wait::NONE && !asked.rule.is_rate()
            {
                sleep = Wait::NEVER;
            } else {
                sleep = sleep.max(wait);
            }
        }
        let is_peek = self.request.mode == Mode::Peek;
        let may_be_full = self.ledgers.iter().any(Ledger::may_be_full);
        if sleep > patience || is_peek && !may_be_full {
            return self.answer_uncharged(rows, &[]);
        }

        let moment = self.now + sleep.ms().unwrap_or(0);
        for (index, (account, asked)) in self
            .accounts
            .iter_mut()
            .zip(&self.request.rules)
            .enumerate()
        {
            let (rule, cost) = (asked.rule, asked.charge());
            if sleep != Wait::NONE && cost > 0 && rule.is_rate() && !rule.shadow {
                account.book(moment);
            }
            if !has(shadows_without_room, index) {
                account.charge(cost, moment, &nonce)?;
            }
        }
        if may_be_full {
            let shut_out = self.fit(true)?;
            if is_peek || shut_out.iter().any(|&wait| wait != Wait::NONE) {
                (0..self.accounts.len()).try_for_each(|index| self.undo(index))?;
                return self.answer_uncharged(rows, &shut_out);
            }
        }
        for (index, (account, asked)) in self.accounts.iter().zip(&self.request.rules).enumerate() {
            let mut row = row(account, Wait::NONE);
            if has(shadows_without_room, index) {
                row.decision.allowed = false;
                row.decision.retry_after = account.wait_for(asked.charge());
            }
            if queues {
                row.decision.retry_after = sleep;
            }
            rows.push(row);
        }
        Ok(true)
    }

    /// The rows of a denial or a `PEEK`. A real denial starts its bans. `shut_out` has each rule's
    /// wait for room in its key, if that is known. Returns whether the hit is allowed.
    #[inline(never)]
    fn answer_uncharged(&mut self, rows: &mut Rows, shut_out: &[Wait]) -> Result<bool> {
        let estimate;
        let mut shut_out = shut_out;
        if shut_out.is_empty() && self.ledgers.iter().any(Ledger::may_be_full) {
            estimate = self.fit(true)?;
            shut_out = &estimate;
        }
        let key_is_full = shut_out.iter().any(|&wait| wait != Wait::NONE);
        let mut banning: Set = 0;
        for (index, (account, asked)) in self.accounts.iter().zip(&self.request.rules).enumerate() {
            let mut row = row(account, account.wait_for(asked.charge()));
            if let Some(&wait) = shut_out.get(index).filter(|&&wait| wait != Wait::NONE) {
                row.decision.lock(wait);
            }
            if let Some(left) = self.ban_left(index) {
                row.decision.lock(Wait::of(left));
            } else if !row.decision.allowed && asked.charge() > 0 && !account.is_booked() {
                banning |= Set::from(asked.rule.ban_ms.is_some() && !key_is_full) << index;
            }
            rows.push(row);
        }
        if banning != 0 {
            self.start_bans(banning, rows)?;
        }
        Ok(rows.iter().all(|row| row.shadow || row.decision.allowed))
    }

    fn start_bans(&mut self, banning: Set, rows: &mut Rows) -> Result<()> {
        let mut waits = [Wait::NONE; MAX_RULES];
        for (index, account) in self.accounts.iter_mut().enumerate() {
            if let Some(duration) = account.rule.ban_ms.filter(|_| has(banning, index)) {
                waits[index] = account.ban(duration);
            }
        }
        self.fit(false)?;
        for index in 0..rows.len() {
            if !self.accounts[index].entry.has_changed() {
                continue;
            } else if self.request.mode == Mode::Peek {
                rows[index].decision.foretell(waits[index]);
                self.undo(index)?;
            } else {
                rows[index].decision.lock(waits[index]);
                self.started_ban = true;
            }
        }
        Ok(())
    }

    /// The time left to the bans of an enforced rule and of its key.
    #[inline(always)]
    fn ban_left(&self, index: usize) -> Option<u64> {
        let asked = &self.request.rules[index];
        let of_key = (self.ledgers[asked.key].ban.checked_sub(self.now)).filter(|&left| left > 0);
        (self.accounts[index].ban_left().max(of_key)).filter(|_| !asked.rule.shadow)
    }

    pub fn force(&mut self, rows: &mut Rows, nonce: impl Fn() -> u32) -> Result<()> {
        for (account, asked) in self.accounts.iter_mut().zip(&self.request.rules) {
            if asked.rule.is_rate() {
                account.force(asked.charge(), &nonce)?;
            }
        }
        self.describe(rows)
    }

    /// `SETTLE`, `RENEW` or `RELEASE`.
    pub fn follow_up(
        &mut self,
        parts: &Parts,
        rows: &mut Rows,
        nonce: impl Fn() -> u32,
    ) -> Result<()> {
        let mode = self.request.mode;
        let has_lapsed = |(account, part): (&Account, &Option<_>)| {
            let is_renewal = matches!(mode, Mode::Renew(_)) && !account.rule.is_rate();
            is_renewal && part.is_some_and(|part| !account.holds_slot(part))
        };
        let lapsed: ArrayVec<_, MAX_RULES> =
            self.accounts.iter().zip(parts).map(has_lapsed).collect();
        let may_renew = (self.accounts.iter().zip(&lapsed))
            .all(|(account, lapsed)| account.rule.shadow || !lapsed);

        for ((account, asked), part) in self.accounts.iter_mut().zip(&self.request.rules).zip(parts)
        {
            let Some(part) = *part else { continue };
            let old_end = account.entry.end();
            match (mode, asked.cost) {
                (Mode::Settle(_), Some(cost)) => account.settle(part, cost, &nonce)?,
                (Mode::Renew(_), _) if may_renew => account.renew(part),
                (Mode::Release(_), _) => account.release(part),
                _ => {}
            }
            let entry = &account.entry;
            if entry.end() < old_end && self.ledgers[asked.key].outlasts(entry, old_end, self.now) {
                self.shortened |= 1 << asked.key;
            }
        }
        self.describe(rows)?;
        for (row, lapsed) in rows.iter_mut().zip(lapsed) {
            row.decision.allowed = !lapsed;
        }
        Ok(())
    }

    /// The rows of a mode that is never denied, after it has passed over the rules that do not fit.
    fn describe(&mut self, rows: &mut Rows) -> Result<()> {
        self.fit(false)?;
        rows.extend(self.accounts.iter().map(|account| row(account, Wait::NONE)));
        Ok(())
    }

    /// Finds room in the keys for the changes, and returns each rule's wait for room. In a hit, an
    /// enforced rule without room gets such a wait. Any other change without room is undone.
    #[inline(never)]
    fn fit(&mut self, is_hit: bool) -> Result<ArrayVec<Wait, MAX_RULES>> {
        let rules = &self.request.rules;
        let mut waits: ArrayVec<_, _> = rules.iter().map(|_| Wait::NONE).collect();
        for (key, ledger) in self
            .ledgers
            .iter()
            .enumerate()
            .filter(|(_, each)| each.may_be_full())
        {
            let is_required = |index: usize| is_hit && !rules[index].rule.shadow;
            // For each rule that grows: its index, and the records and bytes that it adds.
            let mut growing = ArrayVec::<_, MAX_RULES>::new();
            for index in (0..rules.len()).filter(|&index| rules[index].key == key) {
                let (records, bytes) = self.accounts[index].entry.growth();
                // A denied hit has changed nothing, but a new rule will need a record when the hit
                // is retried, so its wait must cover that too.
                if bytes > 0 || records > 0 && is_required(index) && rules[index].charge() > 0 {
                    growing.push((index, records, bytes));
                }
            }
            if growing.is_empty() {
                continue;
            }
            let mut room = ledger.room(self.entries(key), self.now)?;
            let required = || growing.iter().filter(|each| is_required(each.0));
            let (records, bytes) = (
                required().map(|it| it.1).sum(),
                required().map(|it| it.2).sum(),
            );
            if let Err(wait) = room.take(records, bytes) {
                required().for_each(|&(index, ..)| waits[index] = wait);
            }
            for &(index, records, bytes) in growing.iter().filter(|each| !is_required(each.0)) {
                if room.take(records, bytes).is_err() {
                    self.undo(index)?;
                }
            }
        }
        Ok(waits)
    }

    fn undo(&mut self, index: usize) -> Result<()> {
        let asked = &self.request.rules[index];
        self.accounts[index] =
            Account::open(&self.ledgers[asked.key], asked.rule, asked.id, self.now)?;
        Ok(())
    }

    #[inline(always)]
    fn entries(&self, key: usize) -> impl Iterator<Item = &Entry<'a>> + Clone {
        (self.accounts.iter().zip(&self.request.rules))
            .filter_map(move |(account, asked)| (asked.key == key).then_some(&account.entry))
    }

    #[inline(always)]
    pub fn commit(&self, key: usize) -> Result<Write> {
        let changed = self.entries(key).filter(|entry| entry.has_changed());
        match has(self.shortened, key) {
            true => self.ledgers[key].tidy(changed.collect(), Some(self.now)),
            false => self.ledgers[key].commit(changed, self.now),
        }
    }
}

#[inline(always)]
fn row(account: &Account, retry_after: Wait) -> Row {
    Row {
        decision: account.decision(retry_after),
        limit: account.limit,
        shadow: account.rule.shadow,
    }
}
