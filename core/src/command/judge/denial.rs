//! The answer to a hit that is not charged, and the bans that a denial starts.

use super::{Decisions, Judge, Set, has};
use crate::Result;
use crate::decision::Wait;
use crate::ledger::Ledger;
use crate::policy::MAX_RULES;

impl Judge<'_, '_> {
    /// The decisions of a denial or a `PEEK`. `shut_out` has each rule's wait for room in its key,
    /// if that is known. Returns whether the hit is allowed.
    #[inline(never)]
    pub(super) fn answer_uncharged(
        &mut self,
        decisions: &mut Decisions,
        shut_out: &[Wait],
    ) -> Result<bool> {
        let estimate;
        let mut shut_out = shut_out;
        if shut_out.is_empty() && self.ledgers.iter().any(Ledger::may_be_full) {
            estimate = self.fit(true)?;
            shut_out = &estimate;
        }
        let key_is_full = shut_out.iter().any(|&wait| wait != Wait::NONE);
        let (mut banning, mut has_override): (Set, _) = (0, false);
        for (index, open) in self.rules.iter().enumerate() {
            let mut decision = open.decision(open.wait());
            if let Some(&wait) = shut_out.get(index).filter(|&&wait| wait != Wait::NONE) {
                decision.lock(wait);
            }
            if decision.ban_ms > 0 {
                decision.lock(Wait::of(decision.ban_ms));
            } else if !decision.allowed && open.rule.ban_ms.is_some() {
                let is_at_fault = !(key_is_full || open.is_booked() || open.is_shut());
                banning |= Set::from(is_at_fault && open.cost > 0) << index;
            }
            has_override |= open.is_overridden();
            decisions.push(decision);
        }
        if banning != 0 {
            self.start_bans(banning, decisions)?;
        }
        let denials = decisions.iter_mut().filter(|it| !it.shadow && !it.allowed);
        let Some(longest) = denials.max_by_key(|it| it.retry_after) else {
            return Ok(true);
        };
        if has_override {
            longest.retry_after = self.when_all_fit(longest.retry_after);
        }
        Ok(false)
    }

    /// Under `PEEK` it only foretells them.
    fn start_bans(&mut self, banning: Set, decisions: &mut Decisions) -> Result<()> {
        let mut waits = [Wait::NONE; MAX_RULES];
        for (index, open) in self.rules.iter_mut().enumerate() {
            if let Some(duration) = open.rule.ban_ms.filter(|_| has(banning, index)) {
                waits[index] = open.ban(duration);
            }
        }
        self.fit(false)?;
        for (index, decision) in decisions.iter_mut().enumerate() {
            if !self.rules[index].record.has_changed() {
                continue;
            } else if self.request.is_peek() {
                decision.foretell(waits[index]);
                self.undo(index)?;
            } else {
                decision.lock(waits[index]);
                decision.ban_ms = self.rules[index].locked_for();
                self.started_ban = true;
            }
        }
        Ok(())
    }
}
