//! One rule in one key during a command: its clock, override, booking and ban, whatever its
//! algorithm.

use super::gauge::Gauge;
use super::receipt::Part;
use crate::Result;
use crate::algorithm::Meter;
use crate::algorithm::quota::Quota;
use crate::decision::{Decision, Wait};
use crate::ledger::{Entry, Ledger, Use};
use crate::policy::{Algorithm, Id, Rule};

/// One rule's state for the length of a command. The command may change it once: by a charge, a
/// settlement, a lease, a ban or an override.
pub struct Account<'a> {
    pub rule: &'a Rule,
    pub entry: Entry<'a>,
    gauge: Gauge<'a>,
    /// The limit in force.
    pub limit: u64,
    /// The caller's time, from which waits count.
    now: u64,
    /// `now` or the time of the last write, whichever is later, so that a clock which steps back
    /// frees nothing.
    present: u64,
    /// The gauge's time: the present, or the moment that the rule is booked until.
    time: u64,
    /// What a hit has charged.
    pub part: Option<Part>,
}

impl<'a> Account<'a> {
    /// An account that [`Self::load`] has yet to fill. It is large, so it is filled where it lies.
    #[inline(always)]
    pub fn blank(rule: &'a Rule, id: &'a Id, now: u64) -> Self {
        Self::around(Entry::new(id.bytes(), id.shape), rule, now)
    }

    #[inline(always)]
    fn around(entry: Entry<'a>, rule: &'a Rule, now: u64) -> Self {
        Self {
            rule,
            entry,
            gauge: Gauge::Quota(Quota {
                limit: 0,
                count: 0,
                time_left: 0,
            }),
            limit: 0,
            now,
            present: now,
            time: now,
            part: None,
        }
    }

    #[inline(always)]
    pub fn load(&mut self, ledger: &Ledger<'a>, id: &Id) -> Result<()> {
        if let Some(record) = ledger.find(id)? {
            self.entry.read(record)?;
        }
        self.measure();
        Ok(())
    }

    pub fn open(ledger: &Ledger<'a>, rule: &'a Rule, id: &'a Id, now: u64) -> Result<Self> {
        let mut account = Self::blank(rule, id, now);
        account.load(ledger, id)?;
        Ok(account)
    }

    pub fn of(entry: Entry<'a>, rule: &'a Rule, now: u64) -> Self {
        let mut account = Self::around(entry, rule, now);
        account.measure();
        account
    }

    #[inline(always)]
    fn measure(&mut self) {
        if (self.entry.head).is_far_ahead(self.now, self.entry.shape.window) {
            self.entry.start_afresh();
        }
        let head = &self.entry.head;
        self.present = self.now.max(head.last_write());
        self.time = self.present.max(head.booked);
        self.limit = match self.is_overridden() {
            true => head.override_limit,
            false => self.rule.asked_limit(),
        };
        self.gauge = Gauge::read(&self.entry, self.rule, self.limit, self.time);
    }

    #[inline]
    fn is_overridden(&self) -> bool {
        self.entry.head.override_end > self.present
    }

    #[inline]
    pub fn is_booked(&self) -> bool {
        self.time > self.present
    }

    /// The time until `end`, if that is still to come by the rule's clock.
    #[inline]
    fn left_until(&self, end: u64) -> Option<u64> {
        (end > self.present).then(|| end - self.now)
    }

    pub fn override_left(&self) -> Option<u64> {
        self.left_until(self.entry.head.override_end)
    }

    #[inline]
    pub fn ban_left(&self) -> Option<u64> {
        self.left_until(self.entry.head.ban_end)
    }

    pub fn used(&self) -> u64 {
        self.gauge.used()
    }

    /// The shortest wait after which a hit of `cost` passes, bans aside.
    #[inline(always)]
    pub fn wait_for(&self, cost: u64) -> Wait {
        let for_turn = match cost > 0 && self.is_booked() {
            true => Wait::of(self.time - self.now),
            false => Wait::NONE,
        };
        match self.gauge.room() {
            Some(room) if cost <= room => for_turn,
            _ => for_turn.max(self.wait_for_room(cost)),
        }
    }

    #[inline(never)]
    fn wait_for_room(&self, cost: u64) -> Wait {
        if self.limit > 0 || !self.is_overridden() {
            return self.gauge.wait_for(cost).later_by(self.time - self.now);
        }
        self.after_override(|gauge| match gauge.room() {
            Some(room) if cost <= room => Wait::NONE,
            _ => gauge.wait_for(cost),
        })
    }

    /// The time until the override ends, plus a wait as it will be then.
    #[cold]
    fn after_override(&self, wait: impl Fn(&Gauge) -> Wait) -> Wait {
        let time = self.time.max(self.entry.head.override_end);
        let gauge = Gauge::read(&self.entry, self.rule, self.rule.asked_limit(), time);
        (wait(&gauge).later_by(time - self.now)).max(Wait::of(time - self.now))
    }

    /// The rule's present figures, as the answer to a call that must wait `retry_after`.
    #[inline(always)]
    pub fn decision(&self, retry_after: Wait) -> Decision {
        let behind = self.time - self.now;
        let mut decision = Decision {
            allowed: retry_after == Wait::NONE,
            remaining: self.gauge.room().unwrap_or(0),
            retry_after,
            reset_after: self.gauge.wait_until_idle().later_by(behind),
        };
        if decision.reset_after == Wait::NEVER && self.is_overridden() {
            decision.reset_after = self.after_override(|gauge| gauge.wait_until_idle());
        }
        if self.is_booked() {
            decision.remaining = 0;
            decision.reset_after = decision.reset_after.max(Wait::of(behind));
        }
        decision
    }

    /// Makes the next charge one for `moment`, and holds later hits back until then.
    #[cold]
    pub fn book(&mut self, moment: u64) {
        if moment > self.time {
            self.time = moment;
            self.gauge = Gauge::read(&self.entry, self.rule, self.limit, moment);
            self.entry.change_head().booked = moment;
        }
    }

    /// Charges `cost` whether or not it fits. A slot's lease runs from `moment`.
    #[inline(always)]
    pub fn charge(&mut self, cost: u64, moment: u64, nonce: impl Fn() -> u32) -> Result<()> {
        if cost == 0 {
            self.part = Some(Part::default());
            return Ok(());
        }
        let times = (self.time, self.time.max(moment));
        self.part = Some((self.gauge).charge(&mut self.entry, self.rule, cost, times, nonce)?);
        if self.entry.head.limit != self.rule.asked_limit() {
            self.entry.change_head().limit = self.rule.asked_limit();
        }
        self.note_write();
        Ok(())
    }

    pub fn force(&mut self, cost: u64, nonce: impl Fn() -> u32) -> Result<()> {
        self.charge(cost, self.now, nonce)?;
        match &self.gauge {
            Gauge::Bucket(bucket) if cost > 0 && !self.is_overridden() => bucket.check_debt(),
            _ => Ok(()),
        }
    }

    /// Corrects the hit of `part` to `cost`.
    pub fn settle(&mut self, part: Part, cost: u64, nonce: impl Fn() -> u32) -> Result<()> {
        if cost >= part.cost {
            return self.force(cost - part.cost, nonce);
        }
        (self.gauge).give_back(&mut self.entry, part, part.cost - cost, self.time);
        if self.entry.has_changed() {
            self.note_write();
        }
        Ok(())
    }

    pub fn holds_slot(&self, part: Part) -> bool {
        self.gauge.lease_end(part).is_some()
    }

    pub fn renew(&mut self, part: Part) {
        if let (Some(old), Algorithm::Concurrent { lease_ms }) =
            (self.gauge.lease_end(part), &self.rule.algorithm)
            && self.present + lease_ms > old
        {
            (self.gauge).set_lease(&mut self.entry, part, Some(self.present + lease_ms));
            self.note_write();
        }
    }

    pub fn release(&mut self, part: Part) {
        if self.holds_slot(part) {
            self.gauge.set_lease(&mut self.entry, part, None);
            self.note_write();
        }
    }

    /// Returns the wait until the ban ends.
    pub fn ban(&mut self, duration: u64) -> Wait {
        self.entry.change_head().ban_end = self.present + duration;
        self.note_mark();
        Wait::of(self.present + duration - self.now)
    }

    /// A `duration` of 0 removes the override.
    pub fn set_override(&mut self, limit: u64, duration: u64) {
        if duration == 0 && !self.is_overridden() {
            return;
        }
        self.gauge.bring_up_to_date(&mut self.entry, self.time);
        let head = self.entry.change_head();
        head.override_limit = limit;
        head.override_end = if duration > 0 {
            self.present + duration
        } else {
            0
        };
        self.note_mark();
    }

    /// Records that a ban or an override was set. A rule may have either without any use, and then
    /// stores its rate's limit.
    fn note_mark(&mut self) {
        if self.gauge.is_idle() {
            let head = self.entry.change_head();
            head.limit = self.rule.limit;
            // A list that has ended may be large, and must not stay for as long as a ban does.
            if let Use::Log { .. } = head.used {
                head.used = Use::None;
            }
        }
        self.note_write();
    }

    /// Records the time of this write, unless the use already shows it. After a plain charge it
    /// does, which spares a log a write to its head.
    #[inline(always)]
    fn note_write(&mut self) {
        if self.entry.head.last_write() < self.present {
            self.entry.change_head().written = self.present;
        }
    }
}
