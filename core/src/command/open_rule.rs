//! One rule in one key during a command: its clock, override, booking and ban, whatever its
//! algorithm.

use super::meter::AnyMeter;
use super::receipt::Part;
use super::request::Asked;
use crate::Result;
use crate::algorithm::Meter;
use crate::algorithm::quota::Quota;
use crate::decision::{Decision, Wait};
use crate::ledger::{FOREVER, Ledger, Record, Use};
use crate::policy::{Algorithm, Id, Rule};

/// A rule of a call, together with its record. The command may change it once: by a charge, a
/// settlement, a lease, a ban or an override.
pub struct OpenRule<'a> {
    pub rule: &'a Rule,
    /// An index into the command's keys.
    pub key: usize,
    /// What a hit is charged.
    pub cost: u64,
    key_ban_left: u64,
    pub record: Record<'a>,
    meter: AnyMeter<'a>,
    /// The limit in force at present.
    pub limit: u64,
    /// The caller's time, from which waits count.
    now: u64,
    /// `now` or the time of the last write, whichever is later, so that a clock which steps back
    /// frees nothing.
    present: u64,
    /// The meter's time: the present, or the moment that the rule is booked until.
    time: u64,
    /// What a hit has charged.
    pub part: Option<Part>,
}

impl<'a> OpenRule<'a> {
    /// A rule that [`Self::load`] has yet to fill. It is large, so it is filled where it lies.
    #[inline(always)]
    pub fn blank(asked: &Asked<'a>, now: u64) -> Self {
        let record = Record::new(asked.id.bytes(), asked.id.shape);
        Self {
            key: asked.key,
            cost: asked.charge(),
            ..Self::around(record, asked.rule, now)
        }
    }

    #[inline(always)]
    fn around(record: Record<'a>, rule: &'a Rule, now: u64) -> Self {
        Self {
            rule,
            key: 0,
            cost: 0,
            key_ban_left: 0,
            record,
            meter: AnyMeter::Quota(Quota {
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
        if let Some(place) = ledger.find(id)? {
            self.record.read(place)?;
        }
        self.key_ban_left = ledger.ban.saturating_sub(self.now);
        self.measure();
        Ok(())
    }

    pub fn open(ledger: &Ledger<'a>, asked: &Asked<'a>, now: u64) -> Result<Self> {
        let mut open = Self::blank(asked, now);
        open.load(ledger, asked.id)?;
        Ok(open)
    }

    pub fn of(record: Record<'a>, rule: &'a Rule, now: u64) -> Self {
        let mut open = Self::around(record, rule, now);
        open.measure();
        open
    }

    #[inline(always)]
    fn measure(&mut self) {
        if (self.record.head).is_far_ahead(self.now, self.record.shape.window) {
            self.record.start_afresh();
        }
        let head = &self.record.head;
        self.present = self.now.max(head.last_write());
        self.time = self.present.max(head.booked);
        self.limit = head.limit_at(self.present, self.rule.asked_limit());
        self.meter = AnyMeter::read(&self.record, self.rule, self.time);
    }

    #[inline]
    pub fn is_overridden(&self) -> bool {
        self.record.head.override_end > self.present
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

    pub fn override_left(&self) -> Wait {
        match self.record.head.override_end {
            FOREVER => Wait::NEVER,
            end => Wait::of(self.left_until(end).unwrap_or(0)),
        }
    }

    /// The limit and the end of the override in force.
    pub fn r#override(&self) -> Option<(u64, u64)> {
        let head = &self.record.head;
        (self.is_overridden()).then_some((head.override_limit, head.override_end))
    }

    #[inline]
    pub fn ban_left(&self) -> Option<u64> {
        self.left_until(self.record.head.ban_end)
    }

    /// The time left to the bans of an enforced rule and of its key, or 0.
    #[inline(always)]
    pub fn locked_for(&self) -> u64 {
        match self.rule.shadow {
            true => 0,
            false => self.key_ban_left.max(self.ban_left().unwrap_or(0)),
        }
    }

    pub fn used(&self) -> u64 {
        self.meter.used()
    }

    /// The shortest wait after which a hit passes, bans aside.
    #[inline(always)]
    pub fn wait(&self) -> Wait {
        let for_turn = match self.cost > 0 && self.is_booked() {
            true => Wait::of(self.time - self.now),
            false => Wait::NONE,
        };
        match self.meter.fits(self.cost) {
            true => for_turn,
            false => for_turn.max(self.wait_for_room(&self.meter, self.time)),
        }
    }

    /// The same for a hit that cannot come sooner than `earliest`, by which time an override may
    /// have ended.
    pub fn wait_from(&self, earliest: u64) -> Wait {
        let time = self.time.max(self.now + earliest);
        let meter = AnyMeter::read(&self.record, self.rule, time);
        self.wait_for_room(&meter, time).max(Wait::of(earliest))
    }

    #[inline(never)]
    fn wait_for_room(&self, meter: &AnyMeter, time: u64) -> Wait {
        self.across_override(meter, time, |meter| match meter.fits(self.cost) {
            true => Wait::NONE,
            false => meter.wait_for(self.cost),
        })
    }

    /// The `wait` of a `meter` that was read at `time`. If the override will have ended by then, it
    /// is the wait under the rule's own limit from that end on.
    fn across_override(
        &self,
        meter: &AnyMeter,
        time: u64,
        wait: impl Fn(&AnyMeter) -> Wait,
    ) -> Wait {
        let (first, end) = (wait(meter), self.record.head.override_end);
        if end <= time || end == FOREVER || first < Wait::of(end - time) {
            return first.later_by(time - self.now);
        }
        let then = wait(&AnyMeter::read(&self.record, self.rule, end));
        then.later_by(end - self.now).max(Wait::of(end - self.now))
    }

    /// Whether an operator has stopped the rule, so that a denial is no fault of the caller's.
    pub fn is_shut(&self) -> bool {
        self.limit == 0 && self.is_overridden()
    }

    /// The rule's present figures, as the answer to a call that must wait `retry_after`.
    #[inline(always)]
    pub fn decision(&self, retry_after: Wait) -> Decision {
        let behind = self.time - self.now;
        let mut decision = Decision {
            allowed: retry_after == Wait::NONE,
            remaining: self.meter.room().unwrap_or(0),
            retry_after,
            reset_after: self.meter.wait_until_idle().later_by(behind),
            limit: self.limit,
            shadow: self.rule.shadow,
            ban_ms: self.locked_for(),
            key_ban_ms: self.key_ban_left,
            is_booked: self.is_booked(),
        };
        // Only a bucket's use ends sooner or later with its limit.
        if self.is_overridden() && matches!(self.meter, AnyMeter::Bucket(_)) {
            decision.reset_after =
                self.across_override(&self.meter, self.time, |it| it.wait_until_idle());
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
            self.meter = AnyMeter::read(&self.record, self.rule, moment);
            self.record.change_head().booked = moment;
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
        self.part = Some((self.meter).charge(&mut self.record, self.rule, cost, times, nonce)?);
        if self.record.head.limit != self.rule.asked_limit() {
            self.record.change_head().limit = self.rule.asked_limit();
        }
        // A rate's use shows the time of its last charge, unless that was booked.
        if self.time <= self.record.head.booked || !self.rule.is_rate() {
            self.note_write();
        }
        Ok(())
    }

    /// A bucket is charged as far as it can hold debt.
    pub fn force(&mut self, mut cost: u64, nonce: impl Fn() -> u32) -> Result<()> {
        if let AnyMeter::Bucket(bucket) = &self.meter {
            let asked = self.rule.asked_limit();
            let rate = self.record.head.limit_at(self.time, asked).max(asked);
            cost = cost.min(bucket.most_to_force(rate));
        }
        self.charge(cost, self.now, nonce)
    }

    /// Corrects the hit of `part` to `cost`.
    pub fn settle(&mut self, part: Part, cost: u64, nonce: impl Fn() -> u32) -> Result<()> {
        if cost >= part.cost {
            return self.force(cost - part.cost, nonce);
        }
        self.give_back(part, part.cost - cost);
        Ok(())
    }

    /// Gives `cost` back to a quota, whichever hits were charged it.
    pub fn refund(&mut self, cost: u64) {
        let generation = self.record.head.generation;
        if cost > 0 {
            self.give_back(
                Part {
                    generation,
                    ..Part::default()
                },
                cost,
            );
        }
    }

    fn give_back(&mut self, part: Part, amount: u64) {
        (self.meter).give_back(&mut self.record, self.rule, part, amount, self.time);
        if self.record.has_changed() {
            self.note_write();
        }
    }

    pub fn holds_slot(&self, part: Part) -> bool {
        self.meter.lease(part).is_some()
    }

    pub fn renew(&mut self, part: Part) {
        if let (Some((cell, old)), Algorithm::Concurrent { lease_ms }) =
            (self.meter.lease(part), &self.rule.algorithm)
            && self.present + lease_ms > old
        {
            (self.meter).set_lease(&mut self.record, part, cell, Some(self.present + lease_ms));
            self.note_write();
        }
    }

    pub fn release(&mut self, part: Part) {
        if let Some((cell, _)) = self.meter.lease(part) {
            self.meter.set_lease(&mut self.record, part, cell, None);
            self.note_write();
        }
    }

    /// Returns the wait until the ban ends.
    pub fn ban(&mut self, shortest: u64) -> Wait {
        let longest = self.rule.longest_ban_ms.unwrap_or(shortest);
        let head = self.record.change_head();
        let duration = match head.probation_end > self.present {
            true => (2 * head.last_ban).clamp(shortest, longest),
            false => shortest,
        };
        head.ban_end = self.present + duration;
        (head.last_ban, head.probation_end) = match longest > shortest {
            true => (duration, head.ban_end + longest),
            false => (0, 0),
        };
        self.note_mark();
        Wait::of(self.present + duration - self.now)
    }

    /// When something that begins now and lasts for `duration` ends, by the rule's clock.
    pub fn end_after(&self, duration: u64) -> u64 {
        self.present + duration
    }

    /// Takes what [`Self::override`] gives.
    pub fn set_override(&mut self, new: Option<(u64, u64)>) {
        if new.is_none() && !self.is_overridden() {
            return;
        }
        let head = self.record.change_head();
        (head.override_limit, head.override_end) = new.unwrap_or_default();
        self.meter
            .follow_override(&mut self.record, self.rule, self.time);
        self.note_mark();
    }

    /// Records that a ban or an override was set. A rule may have either without any use, and then
    /// stores its rate's limit.
    fn note_mark(&mut self) {
        if self.meter.is_idle() {
            let head = self.record.change_head();
            head.limit = self.rule.limit;
            // A list that has ended may be large, and must not stay for as long as a ban does. A
            // bucket that is full again must not be read at the limit that is stored now.
            if let Use::Log { .. } | Use::Slots { .. } | Use::Bucket { .. } = head.used {
                head.used = Use::None;
            }
        }
        self.note_write();
    }

    /// Records the time of this write, unless the use already shows it.
    fn note_write(&mut self) {
        if self.record.head.last_write() < self.present {
            self.record.change_head().written = self.present;
        }
    }
}
